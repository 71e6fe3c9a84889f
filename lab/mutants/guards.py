"""The guards, each with the test that must fail without it. A number is that of a rule in docs/safety.md."""

from lab.mutants import consul, drain, etcd, join, nomad, peer_adapters, peers, roll, salt, zombies
from lab.mutants.guard import Guard

VERDICT = "test_verdict"
SIMULATION = "test_nothing_alive_goes_no_quorum_is_lost_and_all_the_dead_go"
CAP = "test_the_cap_counts_across_invocations_until_its_window_has_passed"
MAJORITY = "test_a_voter_stays_unless_a_healthy_majority_remains"

GUARDS = {
    "1: the provider's word": Guard('instance and instance.state != "terminated"', "False", VERDICT),
    "1: the cluster's word": Guard(
        code="_from_its_cluster(survey, node)",
        without="None",
        test="test_a_node_that_the_cluster_calls_alive_stays_whatever_ec2_says",
    ),
    "1: no leader, no answers": Guard(
        code="not self.nomad.leader()",
        without="False",
        test="test_without_a_leader_every_sweep_refuses",
        within="NomadClients",
    ),
    "2: proof needs a termination": Guard("binding.terminated is None", "False", SIMULATION),
    "2: a node that moved": Guard("may_run_it or node.agentless", "node.agentless", VERDICT),
    "2: an address with two holders": Guard(
        code="len(found := holders[node.address]) == 1",
        without="len(found := holders[node.address]) >= 1",
        test="test_an_address_with_two_holders_binds_neither",
    ),
    "3: a configured subnet": Guard(
        code="not any(subnet.holds(node.address) for subnet in survey.subnets)",
        without="False",
        test="test_an_address_outside_every_subnet_is_named_as_such",
    ),
    "3: an older instance": Guard("holder.since <= died", "False", VERDICT),
    "3: an older interface": Guard("interface.since <= died", "False", VERDICT),
    "3: the listing explains the live": Guard("_doubt(survey, subnet.vpc, subnet.owner)", '""', VERDICT),
    "3: the grace time": Guard("survey.now - died < grace", "False", VERDICT, within="_too_soon_or_elsewhere"),
    "4: the cap": Guard("self._guard_cap(actions, plan, cap)", "None", CAP),
    "4: across invocations": Guard("cap.spend([action for action in batch if action.weak])", "None", CAP),
    "4: only what was reviewed": Guard(
        code="action.key in keys",
        without="True",
        test="test_an_approval_covers_only_what_was_reviewed_and_is_still_dead",
    ),
    "5: a peer that lives in raft": Guard(
        code="peer and _lives_in_raft(peer)",
        without="False",
        test="test_a_peer_that_has_come_to_life_in_raft_keeps_its_seat",
    ),
    "5: a leader": Guard("not quorum.leader", "False", MAJORITY),
    "5: a healthy majority now": Guard("healthy <= voters // 2", "False", MAJORITY),
    "5: a healthy majority after": Guard("sum(staying) <= size // 2", "False", MAJORITY),
    "5: a restart keeps its seat": Guard(
        code="voters if action.returns else len(staying)",
        without="len(staying)",
        test="test_a_restart_needs_a_majority_of_all_seats_where_a_removal_needs_one_of_the_rest",
    ),
    "5: one voter at a time": Guard(
        code="self.applying and len(voters) > 1",
        without="False",
        test="test_voters_go_one_at_a_time_with_a_fresh_look_between",
    ),
    "6: the lease": Guard(
        code="leases.enter_context(lease.held(self.engine.deadline))",
        without="True",
        test="test_a_held_lease_means_waiting_until_it_expires",
    ),
    "6: a drain takes the raft lease": Guard(
        code="needed.add(self.fix.raft_lease)",
        without="None",
        test="test_a_fix_with_a_lease_of_its_own_still_takes_the_clusters_for_a_voter",
    ),
    "6: no step outlives its lease": Guard(
        code="self.engine.clock() > self.engine.deadline - RESERVE",
        without="False",
        test="test_no_batch_starts_that_could_outlive_the_lease",
    ),
    "7: plan mode": Guard(
        code="not self.applying",
        without="False",
        test="test_plan_mode_changes_nothing",
        within="_plan_and_act",
    ),
    "7: the pause": Guard(
        "Pauses(self.store).reason(self.fix.pause_scope())", "None", "test_a_pause_stops_a_run_at_its_next_step"
    ),
    "7: a narrow pause": Guard(
        "Selection.of(key).covers(scope)", "False", "test_a_pause_stops_what_it_names_and_nothing_else", within="reason"
    ),
    "7: a pause of a cluster that a drain finds": Guard(
        code="found - self.clusters",
        without="False",
        test="test_a_narrow_pause_holds_a_server_from_the_drains_first_pass",
    ),
    "7: a fix's window": Guard(
        code="self._window_is_closed(plan, actions)",
        without="False",
        test="test_outside_its_window_a_person_is_refused_and_told_the_way_round_it",
    ),
    "7: a fix's mode, in a command": Guard(
        'mode in ("apply", asked)', "True", "test_an_apply_that_names_no_fix_acts_only_in_apply_mode"
    ),
    "7: a mode that cannot be read": Guard(
        code="modes.may_be_in_apply_mode(self.fix, self.without_config)",
        without="self.settings.mode == 'apply'",
        test="test_a_drain_that_was_last_in_apply_mode_holds_its_host_in_a_stack_in_plan_mode",
    ),
    "7: fleetmend=ignore": Guard("binding.marked or binding.tagged", "False", VERDICT),
    "8: evidence first": Guard(
        code="self.entry.intend(batch)",
        without="None",
        test="test_nothing_is_removed_if_the_copy_cannot_be_stored",
    ),
    "last look: a Nomad client": Guard(
        code="now = nomad.node(node)",
        without="now = judged",
        test="test_a_nomad_client_is_read_again_before_it_is_purged",
    ),
    "last look: a refuted leave": Guard(
        code='(left := gossip.targets_that_are("left"))',
        without="(left := list(gossip.targets))",
        test="test_a_member_that_refutes_its_leave_is_not_pruned",
    ),
    "last look: a check's index": Guard(
        code="map(delete_check, own_checks(item))",
        without="[]",
        test="test_an_instance_is_deleted_only_while_its_check_has_the_index_of_the_plan",
    ),
    "last look: an agent": Guard(
        code="_has_changed(owned, is_sidecar=owned.item is not removal.item)",
        without="False",
        test="test_an_agent_keeps_an_instance_that_has_recovered_since_the_plan",
    ),
    "no redirects": Guard(
        code="_Session()",
        without="requests.Session()",
        test="test_no_redirect_is_followed_no_write_is_repeated_and_no_wait_is_endless[consul-put-301-1-HTTP 301]",
    ),
    **consul.GUARDS,
    **drain.GUARDS,
    **etcd.GUARDS,
    **join.GUARDS,
    **nomad.GUARDS,
    **peers.GUARDS,
    **peer_adapters.GUARDS,
    **roll.GUARDS,
    **salt.GUARDS,
    **zombies.GUARDS,
}
