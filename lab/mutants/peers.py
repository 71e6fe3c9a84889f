"""The guards of the clean-up and the participant that etcd and Vault share."""

from lab.mutants.guard import Guard

NO_TAKEOVER = "test_a_replacement_that_may_have_the_seat_keeps_it"
NO_STRANGER = "test_a_presumed_life_binds_no_stranger_at_its_address"
STILL_HEALTHY = "test_a_killed_peer_that_is_still_called_healthy_does_not_move_with_its_name"


def _last_look(code, change, within="_last_look"):
    return Guard(code, "False", f"test_a_seat_stays_if_something_changes_after_the_plan[{change}]", within=within)


_BINDING = {
    "seats: an id on another host is another node": Guard(
        'f"{peer.id} at {peer.host}"', "peer.id", "test_a_seat_stays_if_something_changes_after_the_plan[its id moves]"
    ),
    "seats: a silent peer stays where it was last alive": Guard(
        "peer.is_seen_alive and peer.address",
        "peer.address",
        "test_a_presumed_life_does_not_move_a_seat_to_the_host_that_has_its_name",
    ),
    "seats: a presumed life undoes no proof": Guard(
        "node.is_seen_alive", "node.alive", "test_a_presumed_life_does_not_undo_an_old_proof", within="_has_moved"
    ),
    "seats: a sweep binds on no presumed life": Guard(
        "node.is_seen_alive", "node.alive", f"{NO_STRANGER}[a sweep]", within="_bind_by_address"
    ),
    "seats: a drain binds on no presumed life": Guard(
        "one.peer.is_seen_alive", "one.peer.life", f"{NO_STRANGER}[a drain]"
    ),
    "seats: a move is probed": Guard("peer.id in moved and peer.doubt", "False", f"{STILL_HEALTHY}[a sweep]"),
    "seats: a shared address binds nothing": Guard(
        'not one.ambiguous and one.instance.state == "running"',
        "True",
        "test_a_drain_binds_no_seat_to_a_host_that_may_not_be_its_own",
    ),
    "seats: a takeover is followed": Guard(
        "ledger.bind(key_of(peer), address, found[0])",
        "None",
        "test_a_takeover_is_followed_although_no_pass_saw_the_old_hosts_end",
    ),
    "seats: a new host has taken nothing over": Guard(
        "now - found[0].since >= SETTLED_AFTER",
        "True",
        "test_a_stranger_that_gets_a_killed_nodes_address_at_once_is_not_taken_for_a_takeover",
    ),
    "seats: a later tag is noted": Guard(
        "own.ignored != binding.tagged", "False", "test_a_tag_that_came_after_the_binding_outlasts_its_host[Vault]"
    ),
    "seats: a name may have moved with its disk": Guard(
        "peer.address not in held", "True", "test_a_name_that_has_moved_with_its_disk_is_bound_to_the_new_host"
    ),
    "seats: a peer may outlive the instance in its name": Guard(
        "not has_outlived_it", "True", "test_a_name_is_not_believed_once_its_peer_has_outlived_that_instance"
    ),
}
_VERDICT = {
    "seats: no leader, no answers": Guard(
        "not reading.leader", "False", "test_without_a_leader_no_seat_is_judged", within="roster"
    ),
    "seats: any sign of life": Guard(
        "bool(peer.life)", "peer.is_healthy_voter", "test_a_peer_with_any_sign_of_life_stays_whatever_ec2_says", "_node"
    ),
    "seats: an exempt host": Guard(
        "exempted(survey, node)", "False", "test_the_tag_of_a_host_that_showed_its_peer_outlasts_the_host", "verdict_on"
    ),
    "seats: a spared peer": Guard(
        'return Verdict("keep", peer.spared)', "pass", "test_a_spared_peer_stays_and_is_reported_with_the_command"
    ),
    "seats: a learner may still be joining": Guard(
        'verdict.kind == "weak" and not peer.voter', "False", "test_a_peer_without_a_vote_never_goes_on_weak_evidence"
    ),
    "seats: another host has its address": Guard("holder.id != own", "False", f"{NO_TAKEOVER}[its address]"),
    "seats: its name leads elsewhere": Guard(
        "peer.address != node.address", "False", "test_a_name_that_leads_out_of_ec2_keeps_the_seat"
    ),
    "seats: members: report": Guard(
        "verdict.removes and self.raft.removal_is_off",
        "False",
        "test_with_removal_off_a_dead_peer_is_reported_by_name_with_the_command",
    ),
    "seats: weak evidence needs an approval": Guard(
        "self._ask_for_approval(plan)", "None", "test_weak_evidence_needs_an_approval_even_within_the_cap"
    ),
    "seats: no command for a host that exists": Guard(
        "not host_exists",
        "True",
        "test_a_silent_peer_stays_while_its_host_exists[stopped]",
    ),
}
_LAST_LOOK = {
    "seats: a last look at its life": _last_look("peer.life or peer.leader", "it shows a sign of life"),
    "seats: a last look at its id": _last_look("key_of(peer) != action.key", "its id moves"),
    "seats: a last look at its name": _last_look('peer.address != action.data["leads_to"]', "its name moves"),
    "seats: a last look at what spares it": Guard(
        'return Outcome("kept", peer.spared)',
        "pass",
        "test_a_seat_stays_if_something_changes_after_the_plan[it is spared]",
    ),
    "seats: a last look at its replacement": Guard(
        'action.data["peer"]["replaced"] and not peer.replaced',
        "False",
        "test_a_seat_stays_if_its_replacement_no_longer_shows_that_it_is_another_node",
    ),
    "seats: the voters are probed": Guard(
        "self.raft.probe(self.raft.read())",
        "self.raft.read()",
        "test_a_seat_stays_if_something_changes_after_the_plan[a voter fails its probe]",
    ),
    "seats: an empty reading is no removal": Guard(
        'return Outcome("waiting", NO_LEADER)',
        "pass",
        "test_a_vault_that_loses_its_leader_after_the_plan_has_removed_nothing",
        within="PeerFix",
    ),
    "seats: a removal is read back": Guard("not is_gone", "False", "test_a_removal_that_has_no_effect_is_not_done"),
    "seats: a peer that has moved": Guard(
        "peer.moved",
        "False",
        "test_a_peer_that_has_run_elsewhere_does_not_go_for_its_first_hosts_termination[False]",
        within="_name_counts",
    ),
    "seats: no stranger before the first sweep": Guard(
        "not servers", "False", "test_before_the_first_sweep_no_host_is_a_stranger", within="_are_strangers"
    ),
    "seats: a server with an unknown seat": Guard(
        "not set(instance.addresses).isdisjoint(reading.unseated)",
        "False",
        "test_a_host_that_runs_a_server_with_an_unknown_seat_is_no_stranger",
    ),
}
_PARTICIPANT = {
    "seats: a release needs a probe": Guard(
        "self._raft.probe(reading)", "reading", "test_a_host_is_held_while_another_voter_fails_its_probe"
    ),
    "seats: one that was let go counts as dead": Guard(
        "not self._was_taken_over(binding, hosts)",
        "False",
        "test_a_host_is_held_while_another_has_been_let_go",
    ),
    "seats: each host has a release of its own": Guard(
        "instance in self.released_with",
        "True",
        "test_a_replacement_of_a_host_that_was_let_go_gets_a_release_of_its_own",
    ),
    "seats: a late vote": Guard(
        "seat.address in going", "False", "test_a_seat_that_was_taken_over_on_a_released_host_is_not_counted_on"
    ),
    "seats: a drain follows a move": Guard(
        "follow_moves(ledger, reading.peers)", "None", "test_a_move_that_another_hosts_drain_has_seen_keeps_the_seat"
    ),
    "seats: a lagging ledger is no takeover": Guard(
        'host.state == "terminated"',
        "True",
        "test_a_replacement_that_was_let_go_while_sealed_does_not_count_once_it_is_unsealed",
        within="_was_taken_over",
    ),
    "seats: no leader, no word on a host": Guard(
        "not reading.leader and not reading.no_raft",
        "False",
        "test_a_cluster_without_a_leader_says_nothing_about_a_host",
    ),
    "seats: an exempt leader": Guard("not placed.instance.ignored", "True", "test_an_exempt_leader_is_not_touched"),
    "seats: only the leaving leader hands over": Guard(
        "leader.id != step.server", "False", "test_a_repeated_hand_over_does_not_depose_the_new_leader"
    ),
    "seats: the successor is probed": Guard(
        "not successor.is_healthy_voter",
        "False",
        "test_the_leadership_is_not_handed_to_a_voter_that_has_failed_since_the_plan",
    ),
    "seats: hand-overs keep their distance": Guard(
        "not turn.take(self._context.clock() + pause)", "False", "test_two_hand_overs_keep_their_distance"
    ),
    "seats: joined means a vote": Guard(
        '"" if seat.voter else "its server has no vote yet"',
        '""',
        "test_a_host_has_joined_once_it_votes_and_has_caught_up",
    ),
    "seats: a predecessor's seat is not the new host's": Guard(
        "not is_a_predecessor", "True", "test_a_new_host_does_not_get_the_dead_seat_at_its_address"
    ),
    "seats: a presumed peer's host is no stranger": Guard(
        "peer.presumed and peer.address in instance.addresses",
        "False",
        "test_a_host_at_a_presumed_peers_new_address_is_no_stranger",
    ),
    "seats: a peer that is nowhere may be anywhere": Guard(
        "nowhere and len(placed) < len(instances)",
        "False",
        "test_while_a_live_peers_name_does_not_resolve_no_host_counts_as_a_stranger",
    ),
    "seats: one server to a host": Guard(
        "len([one for one in found if one.peer.life]) > 1", "False", "test_two_servers_on_one_host_are_refused"
    ),
    "seats: a known server is no stranger": Guard(
        "server.may_run_on(host.id, host.addresses)",
        "False",
        "test_a_server_that_a_sweep_has_seen_is_no_stranger_although_it_is_not_selected",
        within="_are_strangers",
    ),
    "seats: the list of hosts is younger than the host": Guard(
        'stored["at"] > last_start + LISTED_WITHIN',
        "True",
        "test_a_host_that_has_just_started_is_not_judged_by_an_older_list",
    ),
    "seats: no roll with fixed names": Guard(
        "_goes_by_its_instance(placed)", "True", "test_a_fixed_name_speaks_against_a_roll"
    ),
    "seats: no roll of a cluster that cannot grow": Guard(
        "return self.cannot_grow", "pass", "test_a_cluster_that_cannot_grow_objects_only_for_its_own_hosts"
    ),
    "seats: a roll removes only on proof": Guard(
        'verdict.kind != "proven"',
        "not verdict.removes",
        "test_a_roll_removes_no_seat_on_weak_evidence",
        within="_step",
    ),
}
GUARDS = _BINDING | _VERDICT | _LAST_LOOK | _PARTICIPANT
