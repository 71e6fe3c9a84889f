"""The guards of Consul's part in a drain, a roll and a join, each with the test that must fail without it."""

from lab.mutants.guard import Guard

WHAT_IT_IS = "test_what_a_host_is_in_consul"
CANNOT_SAY = "test_a_consul_that_cannot_say_does_not_call_a_host_unknown"
UNTOUCHED = "test_a_server_that_must_not_be_touched_goes_with_its_seat"
LAST_LOOK = "test_the_last_look_keeps_a_server"

GUARDS = {
    "consul: a token that hides members": Guard(code="consul.hides_members()", without="False", test=CANNOT_SAY),
    "consul: a shared address": Guard(code="agent.member.address not in shared", without="True", test=UNTOUCHED),
    "consul: an exempt host": Guard(code="not self._is_exempt(instance)", without="True", test=UNTOUCHED),
    "consul: a predecessor's seat": Guard(code="seat.id not in presence.predecessors", without="True", test=WHAT_IT_IS),
    "consul: a newcomer that lags": Guard(code="peer.lags", without="False", test=WHAT_IT_IS),
    "consul: where the token may go": Guard(
        code="agents.may_call(self.address, agents.servers)",
        without="True",
        test="test_a_members_name_alone_does_not_get_it_the_token",
    ),
    "consul: maintenance for that very node": Guard(
        code="not is_that_node", without="False", test="test_an_agent_that_is_another_node_is_not_changed"
    ),
    "consul: only our maintenance is ended": Guard(
        code="in_our_maintenance(checks)",
        without="True",
        test="test_a_maintenance_that_has_become_an_operators_is_not_ended",
    ),
    "consul: a check for that very node": Guard(
        code='is_same_node(record["node"], step.node_id, step.address)',
        without="True",
        test="test_no_check_is_put_on_a_node_that_has_taken_the_name",
    ),
    "consul: a leave for that very server": Guard(
        code="node_id_of(step.agent(consul, server=True)) != step.server",
        without="False",
        test="test_a_leave_is_not_sent_to_another_server",
    ),
    "consul: the quorum just before a leave": Guard(
        code="_last_look(reader, reader.raft(members, probed=True), step, context)", without='""', test=LAST_LOOK
    ),
    "consul: a new leader does not leave": Guard(
        code="raft.quorum().leader == step.server", without="False", test=LAST_LOOK
    ),
    "consul: those that have just left may return": Guard(
        code="[*raft.seats, *back]",
        without="raft.seats",
        test="test_four_voters_become_two_only_once_the_first_cannot_return",
    ),
    "consul: dead before the leave is sent": Guard(
        code="departures.count_as_dead(step.server, may_stay=step.may_stay)",
        without="None",
        test="test_a_leave_that_gets_no_answer_counts_as_a_dead_seat",
        within="_tell_to_leave",
    ),
    "consul: one leave for each server": Guard(
        code="departures.note_leave(step.server, step.host)",
        without="None",
        test="test_a_server_that_is_back_counts_as_dead_and_is_not_told_to_leave_again",
    ),
    "consul: an unseen maintenance is taken back": Guard(
        code="_end_our_maintenance(consul, step)",
        without="None",
        test="test_a_maintenance_that_the_catalog_does_not_show_is_taken_back",
        within="withdraw_by_maintenance",
    ),
    "consul: a server that has just left may return": Guard(
        code="_just_left(reader, raft, context.clock())",
        without="{}",
        test="test_four_voters_become_two_only_once_the_first_cannot_return",
    ),
}
