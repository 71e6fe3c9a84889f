"""The guards of salt-wake, each with the in-memory test that must fail without it."""

from lab.mutants.guard import Guard

ENOUGH_PINGS = "test_past_the_deadline_the_opt_ins_wait_for_enough_pings"
ANSWERED_SINCE = "test_a_key_that_has_answered_since_the_termination_stays"
NEW_HOLDER = "test_a_key_that_may_be_on_the_new_holder_of_its_address_stays_when_ec2_leaves_that_out"
FAILOVER = "test_a_minion_on_the_other_master_is_not_restarted_even_in_the_first_run"
OTHER_MASTERS_ANSWER = "test_an_answer_that_only_the_other_masters_wake_up_heard_counts"
DEAF = "test_a_master_whose_pings_reach_nobody_is_not_believed"


def scenario(name):
    return f"test_the_next_step_of_a_wake_up[{name}]"


GUARDS = {
    "salt: a key at stake is worth the wait": Guard(
        code="return seen.config.delete_keys",
        without="return False",
        test="test_a_moved_key_that_misses_pings_stays",
    ),
    "salt: a ping at the deadline": Guard("record.at < deadline_of(wake_up, seen)", "False", ENOUGH_PINGS),
    "salt: several missed pings": Guard("LEAST_PINGS = 3", "LEAST_PINGS = 1", ENOUGH_PINGS),
    "salt: a fresh ping": Guard("seen.now - record.at > FRESH + BATCH_TIME * batches", "False", ENOUGH_PINGS),
    "salt: a new key has missed no ping": Guard(
        code='record.key in ("", keys[name])',
        without="True",
        test="test_a_new_key_does_not_inherit_the_missed_pings_of_its_name",
    ),
    "salt: only a ping that was sent is missed": Guard(
        code="before.pinged == record.pinged",
        without="True",
        test="test_a_master_that_has_only_just_accepted_a_key_pings_it_more_than_once",
    ),
    "salt: an answer is stored": Guard(
        code="self.answers.note(answers, self.listing, now, place=self._place)",
        without="None",
        test=ANSWERED_SINCE,
    ),
    "salt: an answer outranks the name": Guard(
        code="node.address = ledger.known[node.id].address",
        without="node.address, node.instance = ledger.known[node.id].address, instance_in(name)",
        test=ANSWERED_SINCE,
    ),
    "salt: an answer from nowhere needs an approval": Guard(
        code="verdict.removes and answer and not answer.instance",
        without="False",
        test="test_a_key_whose_last_answer_ec2_could_not_place_goes_only_with_an_approval",
    ),
    "salt: a later holder did not answer": Guard(
        code="holder.since <= asked.answer.at",
        without="True",
        test="test_an_answer_is_not_put_down_to_an_instance_that_took_the_address_later",
    ),
    "salt: an answer from two holders": Guard(
        code="len(candidates) == 1",
        without="len(candidates) >= 1",
        test="test_an_answer_from_an_address_with_two_holders_is_put_down_to_neither",
        within="_by_address",
    ),
    "salt: a new holder is remembered": Guard(
        code="last_answers[name]._replace(contested=True)",
        without="last_answers[name]",
        test=NEW_HOLDER,
    ),
    "salt: a new holder's interface": Guard("answer.at < interface.since", "False", NEW_HOLDER),
    "salt: a master that hears nobody": Guard("name in seen.deaf_master_of", "False", DEAF),
    "salt: so does one of several": Guard(
        code="its_master in masters and its_master not in hearing",
        without="False",
        test="test_a_master_that_hears_nobody_keeps_its_minions_while_another_hears_some",
    ),
    "salt: an answer with no address": Guard(
        code="earlier and set(addresses) <= {LOOPBACK}",
        without="False",
        test="test_an_answer_with_no_address_goes_by_the_address_of_the_one_before",
    ),
    "salt: the other masters are asked": Guard("_ask_other_masters(wake_up, seen)", "[]", FAILOVER),
    "salt: so are those of other entries": Guard(
        code="at_stake or master.config.name == self._config.name",
        without="master.config.name == self._config.name",
        test=FAILOVER,
    ),
    "salt: one restart for all masters": Guard("host.id in seen.restarted_hosts", "False", FAILOVER),
    "salt: the other masters' earlier answers": Guard(
        code="[other.answers for other in others]",
        without="[]",
        test=OTHER_MASTERS_ANSWER,
    ),
    "salt: a retired master's answers": Guard(
        code="absent.missing + absent.retired",
        without="[]",
        test="test_an_answer_through_a_master_that_is_retired_before_its_own_first_wake_up_counts",
    ),
    "salt: a master that cannot be asked": Guard(
        code="seen.unheard.items()",
        without="()",
        test="test_a_master_that_cannot_be_asked_keeps_every_silent_minion_and_is_named",
        within="_from_the_masters",
    ),
    "salt: a master that EC2 leaves out": Guard(
        code="now - since > MISSED_FOR",
        without="True",
        test="test_a_master_that_ec2_leaves_out_keeps_every_silent_minion_for_an_hour",
    ),
    "salt: a host that answers with another key": Guard(
        code="name in seen.replaced_by",
        without="False",
        test="test_a_host_whose_minion_answers_with_another_key_is_not_restarted",
    ),
    "salt: another master's bad key file": Guard(
        code='unusable[name].why if name in unusable else ""',
        without='""',
        test="test_a_bad_key_file_on_the_other_master_keeps_only_that_minion",
    ),
    "salt: answers outlast a bad key file": Guard(
        code="minion_of(key) in unusable",
        without="False",
        test="test_a_minions_answers_outlast_a_bad_key_file",
        within="update",
    ),
    "salt: a cancel stops it": Guard(
        code="state and seen.cancelled",
        without="False",
        test="test_a_cancel_during_the_last_look_stops_the_restarts_and_deletions",
        within="plan",
    ),
    "salt: a cancel ends every request so far": Guard(
        code='state.changed(phase="cancelled", triggers=seen.triggers.count)',
        without='state.changed(phase="cancelled")',
        test="test_a_request_that_had_no_turn_before_the_cancel_does_not_start_the_work_again",
    ),
    "salt: so it does one that never joined": Guard(
        code="previous.state.triggers >= seen.triggers.count",
        without="False",
        test="test_nor_does_a_request_that_was_made_before_the_work_began",
    ),
    "salt: and one from before an upgrade": Guard(
        code='return work.state.phase == "cancelled"',
        without="return False",
        test="test_what_the_release_began_can_be_cancelled_by_its_run",
        within="_taken_up_by_the_first_release",
    ),
    "salt: a cancel ends an approval": Guard(
        code="seen.approval and seen.approval.cancelled",
        without="False",
        test="test_a_cancelled_approval_does_not_pass_to_the_next_wake_up",
    ),
    "salt: an approval covers only what it names": Guard(
        code="step.action().key not in approval.targets",
        without="False",
        test=scenario("an approval covers what it names"),
    ),
    "salt: a cancel asks nothing of the master": Guard(
        code="asked if turn.cancelled else self._observer.look(turn.state, asked)",
        without="self._observer.look(turn.state, asked)",
        test="test_a_cancel_needs_only_the_store",
    ),
    "salt: a new request starts it again": Guard(
        code="seen.triggers.count > state.triggers",
        without="False",
        test="test_a_request_during_a_wake_up_has_every_minion_pinged_again",
    ),
    "salt: and voids the pings so far": Guard(
        code="triggers > self.triggers",
        without="False",
        test="test_the_answers_before_a_request_do_not_end_its_wake_up",
    ),
    "salt: a pause starts it again": Guard(
        code="was_paused = self.wait is None",
        without="was_paused = False",
        test="test_a_long_pause_does_not_use_up_the_minions_time",
    ),
    "salt: a fast clock does not put it off": Guard(
        code="min(self.triggers.last_event, self.now)",
        without="self.triggers.last_event",
        test=scenario("an event that a fast clock dated waits no longer"),
    ),
    "salt: a rotation does not use up the time": Guard(
        code='state.changed(phase="rotating", wait=wait).with_wake_up(deadline_from=seen.now)',
        without='state.changed(phase="rotating", wait=wait)',
        test="test_the_minions_time_starts_after_a_rotation",
    ),
    "salt: the work outlives a crash before a deletion": Guard(
        code='state.changed(phase="acting", wait=None, steps_to_clear=len(steps), changes=changes)',
        without='state.changed(phase="done", wait=None, steps_to_clear=len(steps), changes=changes)',
        test="test_a_crash_just_before_a_deletion_does_not_end_the_run",
    ),
    "salt: an outage is not waited for without end": Guard(
        code="state.overdue(seen.now)",
        without="False",
        test=scenario("the master stays down"),
        within="_unreachable",
    ),
    "salt: nor are pings that fail": Guard(
        code="wake_up.failed_pings >= MOST_FAILED_PINGS",
        without="False",
        test="test_the_work_ends_when_its_master_fails_for_good[refuses pings]",
    ),
    "salt: nor is a rotation": Guard(
        code="seen.now < wake_up.began + ROTATION_TIME",
        without="True",
        test=scenario("a rotation never comes"),
    ),
    "salt: nor are deletions that fail": Guard(
        code="state.lap >= MOST_LAPS",
        without="False",
        test="test_a_deletion_that_always_fails_ends_the_work",
    ),
    "salt: one restart for one request": Guard(
        code="last.at >= self._state.asked_at",
        without="False",
        test=scenario("a short window allows no second restart for one request"),
    ),
    "salt: a denied key needs proof": Guard(
        code='name in seen.denied and host.verdict.kind != "proven"',
        without="False",
        test="test_weak_evidence_does_not_free_a_name_for_a_denied_key",
    ),
    "salt: a host that EC2 leaves out may be exempt": Guard(
        code="_objection(shown.get(step.host))",
        without="step.host in shown and _objection(shown[step.host])",
        test="test_a_minion_whose_host_ec2_leaves_out_at_the_last_check_is_not_restarted",
    ),
    "salt: so may a master": Guard(
        code='return Outcome("kept", f"EC2 does not show the master {instance}, which may be exempt")',
        without="return None",
        test="test_no_key_is_deleted_on_a_master_that_ec2_leaves_out_at_the_last_check",
    ),
    "salt: without AWS, EC2 is not asked": Guard(
        code="not has_ec2(self._config, self._context)",
        without="False",
        test="test_minions_are_woken_with_no_call_to_aws",
    ),
    "salt: one run gathers the terminations": Guard(
        code="not self._turn.take(now + max(settle, LOOK_AGAIN) + SLACK)",
        without="False",
        test="test_500_terminations_at_once_are_one_run_and_two_pings_for_a_live_minion",
    ),
    "salt: a termination starts no wake-up again": Guard(
        code="run_that_wakes(master, store) is not None",
        without="False",
        test="test_terminations_that_never_cease_do_not_put_the_deletions_off",
    ),
    "salt: nor does it wait without end": Guard(
        code="now - gathering.since < PATIENCE",
        without="True",
        test="test_a_run_does_not_wait_without_end_for_a_wake_up_that_nobody_carries_on",
    ),
    "salt: a stranger's termination wakes nobody": Guard(
        code="notes.keys() & self._hosts_of(master)",
        without="True",
        test="test_an_instance_that_had_no_minion_causes_no_ping",
    ),
    "salt: answers outlast a master's name": Guard(
        code="LastAnswers(store, target).take_over(answers)",
        without="None",
        test="test_a_moved_key_stays[a second master]",
    ),
    "salt: so does the ledger": Guard(
        code="_copy_bindings(store, sources=due, target=own.cluster)",
        without="None",
        test="test_an_exemption_that_only_the_ledger_has_stays",
    ),
    "salt: a renamed master that hears nobody": Guard(
        code="self._name_at.get(answer.place, answer.master)",
        without="answer.master",
        test="test_a_renamed_master_that_hears_nobody_keeps_its_minions",
    ),
    "salt: a missed master outlasts a rename": Guard(
        code="earlier[name].place == own.place",
        without="False",
        test="test_a_tagged_master_that_ec2_leaves_out_is_missed_after_a_rename",
    ),
    "salt: a name that passes to another master": Guard(
        code="_set_aside(store, master.cluster, before)",
        without="None",
        test="test_an_exempt_key_stays_when_the_old_name_goes_to_another_master",
    ),
    "salt: and its missed pings": Guard(
        code="_forget_pings(store, master.cluster, on_record)",
        without="None",
        test="test_a_master_does_not_inherit_the_missed_pings_of_its_name",
    ),
    "salt: a key that appears after a rename": Guard(
        code="keys_before.get(minion) != keys[minion]",
        without="False",
        test="test_a_key_that_is_absent_at_first_after_a_rename_keeps_its_records",
    ),
    "salt: a clone's original": Guard(
        code="answer.other_sources()",
        without="[]",
        test="test_a_key_stays_while_the_original_of_a_terminated_clone_exists",
        within="other_sources_shown",
    ),
    "salt: an original that EC2 leaves out": Guard(
        code="unseen and not host.doubt",
        without="False",
        test="test_an_original_that_ec2_does_not_show_takes_an_approval",
    ),
    "salt: an original that EC2 did not place": Guard(
        code="sources.with_unplaced([earlier.as_unplaced()])",
        without="sources",
        test="test_an_original_that_answered_while_ec2_failed_keeps_the_key",
    ),
    "salt: nor does a former holder of its address": Guard(
        code="source.at >= answer.at",
        without="True",
        test="test_a_former_holder_of_its_address_does_not_account_for_an_answer",
    ),
    "salt: an original outside EC2": Guard(
        code="earlier.addresses and not in_ec2",
        without="False",
        test="test_an_original_on_premises_keeps_the_key_even_with_an_approval",
    ),
    "salt: an original that only the ledger has": Guard(
        code="binding.instance not in known",
        without="False",
        test="test_an_original_that_only_the_ledger_has_keeps_the_key",
    ),
    "salt: an original that found no room": Guard(
        code="answer.sources.incomplete",
        without="False",
        test="test_a_key_with_more_hosts_than_are_kept_takes_an_approval",
    ),
    "salt: a silence is news once": Guard(
        code="name not in seen.silence_told",
        without="True",
        test="test_another_minions_silence_and_return_do_not_tell_it_again",
    ),
    "salt: and is told only by the last pass": Guard(
        code="result.groups and not self.underway",
        without="result.groups",
        test="test_a_deletion_in_the_same_run_does_not_swallow_the_news",
    ),
}
