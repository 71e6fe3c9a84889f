"""The guards of salt-wake, each with the in-memory test that must fail without it."""

from lab.mutants.guard import Guard

ENOUGH_PINGS = "test_past_the_deadline_the_opt_ins_wait_for_enough_pings"
ANSWERED_SINCE = "test_a_key_that_has_answered_since_the_termination_stays"
NEW_HOLDER = "test_a_key_that_may_be_on_the_new_holder_of_its_address_stays_when_ec2_leaves_that_out"
FAILOVER = "test_a_minion_on_the_other_master_is_not_restarted_even_in_the_first_run"
OTHER_MASTERS_ANSWER = "test_an_answer_that_only_the_other_masters_wake_up_heard_counts"
DEAF = "test_a_master_whose_pings_reach_nobody_is_not_believed"

GUARDS = {
    "salt: a key at stake is worth the wait": Guard(
        code="return self.config.delete_keys",
        without="return False",
        test="test_a_moved_key_that_misses_pings_stays",
    ),
    "salt: a ping at the deadline": Guard('mark.get("at", 0) < deadline_of(seen.state, config)', "False", ENOUGH_PINGS),
    "salt: several missed pings": Guard("LEAST_PINGS = 3", "LEAST_PINGS = 1", ENOUGH_PINGS),
    "salt: a fresh ping": Guard('seen.now - mark.get("at", 0) > FRESH + BATCH_TIME * batches', "False", ENOUGH_PINGS),
    "salt: a new key has missed no ping": Guard(
        code='mark.get("key", keys[name]) == keys[name]',
        without="True",
        test="test_a_new_key_does_not_inherit_the_missed_pings_of_its_name",
    ),
    "salt: only a ping that was sent is missed": Guard(
        code='before.get("pinged") == marks[name]["pinged"]',
        without="before",
        test="test_a_master_that_has_only_just_accepted_a_key_pings_it_more_than_once",
    ),
    "salt: an answer is stored": Guard("self.answers.note(answers, self.listing, now)", "None", ANSWERED_SINCE),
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
        code="host.since <= answers[name].at",
        without="True",
        test="test_an_answer_is_not_put_down_to_an_instance_that_took_the_address_later",
    ),
    "salt: an answer from two holders": Guard(
        code="len(candidates) == 1",
        without="len(candidates) >= 1",
        test="test_an_answer_from_an_address_with_two_holders_is_put_down_to_neither",
        within="_by_address",
    ),
    "salt: a new holder is remembered": Guard("last[name]._replace(contested=True)", "last[name]", NEW_HOLDER),
    "salt: a new holder's interface": Guard("answer.at < interface.since", "False", NEW_HOLDER),
    "salt: a master that hears nobody": Guard("name in seen.deaf", "False", DEAF),
    "salt: so does one of several": Guard(
        code="its_master in masters and its_master not in hearing",
        without="False",
        test="test_a_master_that_hears_nobody_keeps_its_minions_while_another_hears_some",
    ),
    "salt: an answer with no address": Guard(
        code="earlier and set(addresses) <= {LOOPBACK}",
        without="False",
        test="test_an_answer_with_no_address_does_not_send_a_moved_key_back_to_the_host_in_its_name",
    ),
    "salt: the other masters are asked": Guard("self._questions_for_siblings(seen)", "[]", FAILOVER),
    "salt: so are those of other entries": Guard(
        code="at_stake or master.config.name == self.config.name",
        without="master.config.name == self.config.name",
        test=FAILOVER,
    ),
    "salt: one restart for all masters": Guard("host.id in self.seen.restarted_hosts", "False", FAILOVER),
    "salt: the other masters' earlier answers": Guard("books.append(book)", "None", OTHER_MASTERS_ANSWER),
    "salt: a retired master's answers": Guard("absent.missing + absent.retired", "[]", OTHER_MASTERS_ANSWER),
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
        code="name in seen.displaced",
        without="False",
        test="test_a_host_whose_minion_answers_with_another_key_is_not_restarted",
    ),
    "salt: another master's bad key file": Guard(
        code='"unusable" in mark',
        without="False",
        test="test_a_bad_key_file_on_the_other_master_keeps_only_that_minion",
    ),
    "salt: answers outlast a bad key file": Guard(
        code='key.rpartition(" ")[0] in bad',
        without="False",
        test="test_a_minions_answers_outlast_a_bad_key_file",
    ),
}
