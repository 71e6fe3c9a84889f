"""The guards of etcd-restart, each with the in-memory test that must fail without it."""

from lab.mutants.guard import Guard

STEPS = "test_the_steps_of_a_roll"
REFUSED = "test_what_could_cost_the_quorum_is_refused"
WAITS = "test_the_next_member_waits_for_the_last"
EXEMPT = "test_an_exempt_member_gets_no_command"
COMMITTED = "test_once_something_may_trust_the_new_ca_alone_the_new_certificates_stay"
MOVED = "test_old_certificates_stay_away_from_a_member_that_somebody_has_moved_to_the_new_ca"
UNSEEN = "test_while_a_member_with_a_new_certificate_cannot_be_seen_the_bundles_stay"

_BEFORE_A_STEP = {
    "the leader goes last": Guard(
        code="(member.leads, str(member))",
        without="str(member)",
        test=STEPS,
    ),
    "every member is healthy": Guard(
        code="_unhealthy_members(members)",
        without='""',
        test=f"{REFUSED}[a member is down]",
        within="to_roll",
    ),
    "the hosts are the voters": Guard(
        code="len(voters) != len(members) or not found <= voters",
        without="False",
        test=REFUSED,
    ),
    "a small cluster needs the opt-in": Guard(
        code="not seen.config.allow_downtime",
        without="False",
        test=REFUSED,
    ),
    "a lock-out needs the opt-in": Guard(
        code="seen.config.coordinated_restart",
        without="True",
        test=REFUSED,
        within="to_roll",
    ),
    "an expiry is no lock-out": Guard(
        code="not only_expired",
        without="True",
        test="test_an_expired_certificate_beside_a_touched_ca_file_is_no_lock_out",
    ),
    "what the peers accept is no lock-out": Guard(
        code="peers_accept(member, side)",
        without="False",
        test="test_a_member_whose_peers_accept_its_certificate_is_no_lock_out",
        within="locked_out",
    ),
    "a forbidden name is no lock-out": Guard(
        code="_is_refused_for_its_name(member, side)",
        without="False",
        test="test_a_forbidden_name_beside_a_new_ca_file_is_no_lock_out",
    ),
    "a bundle comes first": Guard(
        code="shut_out_by(ca_after(member, Install.CA), members, now)",
        without="False",
        test=STEPS,
    ),
    "a restart waits for the certificates": Guard(
        code="shut_out_by(ca_after(member, Install.NONE), members, now)",
        without="False",
        test=STEPS,
    ),
    "no roll into a dead end": Guard(
        code="trust.dead_end(seen.members, seen.now)",
        without='""',
        test=REFUSED,
    ),
    "a restarted member trusts what is in use": Guard(
        code="shut_out_by(ca_after(member, install), members, now)",
        without="None",
        test=REFUSED,
    ),
    "the peers accept a member that restarts": Guard(
        code="admission(member, peer).live != Handshake.ACCEPTED",
        without="False",
        test=REFUSED,
    ),
    "a member that restarts accepts its peers": Guard(
        code="admission(peer, member).live == Handshake.REFUSED",
        without="False",
        test=REFUSED,
    ),
    "the peers accept a new certificate": Guard(
        code="admission(member, peer).wanted != Handshake.ACCEPTED",
        without="False",
        test=REFUSED,
    ),
    "a refusal is found before the first install": Guard(
        code="admission(member, peer).wanted == Handshake.REFUSED",
        without="False",
        test="test_a_certificate_that_the_peers_refuse_is_found_before_any_is_installed",
    ),
    "the host asks the other voters": Guard(
        code="Restart(if_healthy=voters)",
        without="Restart(if_healthy=[])",
        test="test_a_member_that_dies_while_a_restart_waits_in_ssm_holds_that_restart",
    ),
    "an exemption at the look": Guard(
        code="host.ignored",
        without="False",
        test=EXEMPT,
        within="_with_absences",
    ),
    "an exemption at the command": Guard(
        code="host.ignored",
        without="False",
        test=f"{EXEMPT}[during a look]",
        within="_on_hosts",
    ),
    "the window": Guard(
        code="closed_for(seen.config.window, seen.now)",
        without="0",
        test="test_a_closed_window_holds_the_next_step",
        within="_take_first",
    ),
    "newer certificates are staged": Guard(
        code="seen.with_newer_files",
        without="False",
        test="test_certificates_that_arrive_during_an_interruption_are_the_ones_installed",
        within="_go_on",
    ),
    "a change is not repeated for ever": Guard(
        code="state.taken.count(same) >= MOST_REPEATS",
        without="False",
        test="test_a_puppet_that_keeps_undoing_the_bundle_ends_the_roll",
    ),
}
_OTHER_SET_UPS = {
    "each host is another member": Guard(
        code="hosts_by_id.setdefault(member.id, member) is not member",
        without="hosts_by_id.setdefault(member.id, member) is None",
        test="test_two_hosts_that_lead_to_one_member_do_not_stand_for_two_voters",
    ),
    "no learner is left behind": Guard(
        code="_learner_left_behind(due, members)",
        without='""',
        test="test_a_learner_holds_a_new_ca_but_no_renewal",
    ),
    "no restart of another unit": Guard(
        code="str(member) in restarting and member.cannot_restart",
        without="False",
        test="test_a_member_that_cannot_be_restarted_holds_a_new_ca_but_no_renewal",
    ),
    "the unit runs this etcd": Guard(
        code='main in facts.all("lineage")',
        without="True",
        test="test_a_unit_is_restarted_only_if_it_runs_this_etcd",
    ),
    "only an expiry waives health": Guard(
        code="has_expired(member, now)",
        without="True",
        test="test_only_an_expired_certificate_is_replaced_on_a_member_that_is_not_healthy",
    ),
    "the dependants trust a new issuer first": Guard(
        code="dependants_go_first(seen)",
        without="False",
        test="test_a_new_issuer_reaches_the_dependants_first",
        within="remaining",
    ),
    "no new issuer for peers with no CA file": Guard(
        code='port == "peer" and not side.checks_callers and has_new_issuer(side)',
        without="False",
        test="test_peers_that_trust_the_system_s_cas_get_no_new_issuer",
    ),
    "no voter is asked on loopback": Guard(
        code="not url.is_local",
        without="True",
        test="test_no_peer_is_sent_to_a_url_that_leads_to_itself",
        within="for_peers",
    ),
}
_AFTER_A_STEP = {
    "a new process": Guard(
        code='member.process in ("", before[str(member)])',
        without="False",
        test=WAITS,
    ),
    "healthy again": Guard(
        code="not member.healthy",
        without="False",
        test="test_a_member_that_runs_and_stays_unhealthy_ends_the_roll_at_the_deadline",
        within="_setback",
    ),
    "a member stays up": Guard(
        code="state.unstable_for(seen.now, stable_for) <= 0",
        without="True",
        test="test_a_member_that_dies_soon_after_its_restart_is_the_only_one_to_restart",
    ),
    "a dependant stays up": Guard(
        code="state.unstable_for(now, self.config.stable_for) <= 0",
        without="True",
        test="test_a_dependant_that_does_not_stay_up_holds_the_next_step",
    ),
    "the same process stays up": Guard(
        code='f"healthy: {process}"',
        without='"healthy"',
        test="test_a_member_that_is_healthy_at_each_look_in_another_process_ends_the_roll",
    ),
    "a slow look is no time up": Guard(
        code="seen.now + seen.took",
        without="seen.now",
        test="test_a_slow_look_does_not_count_towards_stable_for",
    ),
    "caught up": Guard(
        code='int(member.status.get("raftAppliedIndex") or member.status["raftIndex"]) < raft_index',
        without="False",
        test=WAITS,
    ),
    "the peers' word on an installed certificate": Guard(
        code="trust.admission(member, peer).live == Handshake.REFUSED",
        without="False",
        test="test_a_certificate_that_is_refused_only_once_installed_goes_back_on_the_first_member",
    ),
    "no step beside a command in flight": Guard(
        code="state.pending.may_still_run(seen.now)",
        without="False",
        test="test_no_other_step_is_sent_while_a_command_may_still_arrive",
        within="_go_on",
    ),
    "no stop beside a command in flight": Guard(
        code="state.pending.may_still_run(seen.now)",
        without="False",
        test="test_a_roll_does_not_stop_while_a_command_may_still_arrive",
        within="stop",
    ),
}
_LASTING_SIGNS = {
    "a lock-out must last": Guard(
        code="state.sign_has_lasted(seen.now, seen.config.timeout)",
        without="True",
        test="test_an_alert_that_passes_does_not_restart_all_members",
        within="_take_first",
    ),
    "a refusal must last": Guard(
        code="state.sign_has_lasted(seen.now, seen.config.timeout)",
        without="True",
        test="test_one_refusal_of_an_installed_certificate_is_no_reason_to_go_back",
        within="_refused",
    ),
    "a setback must last": Guard(
        code="state.sign_has_lasted(seen.now, seen.config.timeout)",
        without="True",
        test="test_a_step_that_first_seems_to_fail_at_the_deadline_is_looked_at_again",
        within="_not_working",
    ),
    "a lost quorum is no sign": Guard(
        code="too_few_for_a_quorum or any(other.healthy for other in others)",
        without="True",
        test="test_a_lost_quorum_is_not_blamed_on_the_member_that_restarted",
    ),
    "unwatched time does not count": Guard(
        code="0 <= gap <= LONGEST_GAP",
        without="True",
        test="test_a_caller_whose_clock_is_off_takes_over_without_going_back",
    ),
}
_GOING_BACK = {
    "a restarting member comes back first": Guard(
        code="not state.overdue(seen.now)",
        without="False",
        test="test_a_member_that_is_restarting_comes_back_before_its_files_change",
        within="_await_last_step",
    ),
    "no cancel beside a command in flight": Guard(
        code="pending.may_still_run(seen.now)",
        without="False",
        test="test_it_waits_out_a_command_that_may_still_arrive",
    ),
    "a command's time is not overrated": Guard(
        code="self.pending.sent_at + uncredited",
        without="self.pending.sent_at",
        test="test_neither_a_slow_look_nor_the_canceller_s_clock_shortens_the_wait_for_a_command",
    ),
    "no old certificate once committed": Guard(
        code="all(certificates.verifies(chain, new.ca, seen.now) for new in commitments)",
        without="True",
        test=f"{COMMITTED}[the dependant]",
    ),
    "no old CA file once committed": Guard(
        code='all(certificates.verifies(chain, cas["client"], seen.now) for chain in new_chains)',
        without="True",
        test="test_once_the_dependant_has_moved_the_members_keep_trusting_its_ca",
    ),
    "no old certificate that a member distrusts": Guard(
        code="trust.distrust_of(chains, member, seen.members, seen.now)",
        without='""',
        test=MOVED,
    ),
    "a process may trust less than its file": Guard(
        code="not side.stale",
        without="True",
        test=MOVED,
        within="trusts",
    ),
    "only a mismatched pair goes back unchecked": Guard(
        code="_has_mismatched_key(member)",
        without="True",
        test="test_a_whole_certificate_of_an_unfinished_step_is_judged_like_any_other",
    ),
    "no expired certificate": Guard(
        code="certificates.out_of_date(chain[0], seen.now)",
        without='""',
        test="test_an_expired_certificate_does_not_come_back",
    ),
    "no CA file that shuts a member out": Guard(
        code="trust.shut_out_by(cas, seen.members, seen.now)",
        without="None",
        test="test_a_certificate_that_somebody_else_has_installed_stays_and_so_do_the_bundles",
    ),
    "nothing while a member is unseen": Guard(
        code="next(iter(seen.absent.values()), None)",
        without="None",
        test=UNSEEN,
    ),
    "the step that failed goes back first": Guard(
        code="not state.is_of_the_interrupted_step(backup)",
        without="True",
        test="test_the_step_that_failed_goes_back_at_once_while_another_member_is_out_of_reach",
    ),
    "no file stays without a try": Guard(
        code="overdue and not backup.why_left",
        without="False",
        test="test_a_member_that_is_in_reach_again_at_the_deadline_gets_its_files_back",
    ),
    "what a stopped roll left is named": Guard(
        code="list(_inherited(last, seen))",
        without="[]",
        test="test_what_a_roll_that_stopped_has_installed_is_named_when_the_next_is_cancelled",
    ),
    "the same certificates are held": Guard(
        code="previous_roll.objection_to_retry(seen)",
        without='""',
        test="test_the_same_certificates_are_held",
    ),
}
_ALL = _BEFORE_A_STEP | _OTHER_SET_UPS | _AFTER_A_STEP | _LASTING_SIGNS | _GOING_BACK
GUARDS = {f"etcd: {name}": guard for name, guard in _ALL.items()}
