"""The guards of host-roll, each with the in-memory test that must fail without it."""

from lab.mutants.guard import Guard

NOT_TERMINATED = "test_a_client_is_not_terminated_and_the_roll_backs_out[{}]".format
LAST_LOOK = "test_the_last_look_spares_a_host[{}]".format
NO_START = "test_a_roll_does_not_start[{}]".format
CONSULS_LAST_LOOK = "test_the_last_look_reads_consul[{}]".format
NOT_SHED = "test_a_new_host_that_may_run_work_is_not_shed_as_one_that_never_joined"

GUARDS = {
    "roll: only in the cluster where it began": Guard(
        code="self.objection_to_cluster(origin, seen)",
        without="''",
        test="test_a_roll_takes_no_step_in_another_cluster_and_goes_on_in_its_own",
    ),
    "roll: one at a time": Guard(
        "state and state.names != list(seen.names)", "False", "test_a_roll_of_other_groups_is_refused_with_the_way_out"
    ),
    "roll: the right group": Guard("not host.is_member", "False", "test_a_group_that_is_in_no_cluster_is_refused"),
    "roll: a token that sees all work": Guard(
        "host.node and seen.nomad.hides_namespaces", "False", NO_START("a token that hides work")
    ),
    "roll: an exempt host is not old": Guard(
        "not host.exempt", "True", "test_an_exempt_host_is_not_replaced", within="old"
    ),
    "roll: an exempt host leaves the batch": Guard(
        code="host is None or group is None or host.exempt",
        without="host is None or group is None",
        test="test_a_server_that_has_left_raft_and_is_exempted_is_named",
    ),
    "roll: an exempt host is not shed": Guard(
        "not host.exempt", "True", "test_an_exempt_host_is_not_shed", within="sheddable"
    ),
    "roll: the pinned target": Guard(
        "group.launched_from.get(i) not in rolled.targets", "True", "test_the_target_is_pinned_when_the_roll_begins"
    ),
    "roll: an old replacement joins too": Guard(
        "not_counted_on & set(rolled.found)", "not_counted_on", "test_a_replacement_from_a_warm_pool_is_waited_for"
    ),
    "roll: the replacement is still there": Guard(
        "_lacking_replacements(state, seen)", "[]", "test_an_old_host_stays_when_its_replacement_dies"
    ),
    "roll: work runs elsewhere": Guard(
        "shortfall(state.jobs, seen.nomad.running)",
        "[]",
        NOT_TERMINATED("its work runs nowhere else"),
        within="wait_for_jobs",
    ),
    "roll: an empty host": Guard(
        "work_on(host)", '""', NOT_TERMINATED("a system task is still stopping"), within="drain"
    ),
    "roll: hidden work": Guard(
        "host.hides_allocations", "False", NOT_TERMINATED("the token no longer sees all work"), within="work_on"
    ),
    "roll: a client that is not to be found": Guard(
        "was_client and not only_a_server", "False", NOT_TERMINATED("Nomad has forgotten it")
    ),
    "roll: a new host's unseen work": Guard("instance in seen.nomad.untraced_work", "False", NOT_SHED),
    "roll: a drain that somebody ended": Guard(
        "_drain_was_cancelled(state, host)", "False", NOT_TERMINATED("somebody ends its drain")
    ),
    "roll: a busy group": Guard(
        "_waits_for_quiet(host, group) and (busy := seen.busy(state, group.name))",
        "False",
        "test_no_host_is_terminated_during_an_instance_refresh",
    ),
    "roll: the quorums": Guard(
        "way_out_of(state, seen, host).objection",
        '""',
        "test_nothing_of_a_host_is_changed_while_one_quorum_cannot_spare_it",
    ),
    "roll: the rafts' leases": Guard(
        "way.leases", "()", "test_a_consul_server_is_terminated_only_under_consuls_lease", within="retire"
    ),
    "roll: a last look at the exemption": Guard(
        "RolledHost.of(instances[0], views).exempt", "False", LAST_LOOK("it is exempted")
    ),
    "roll: a last look at the work": Guard(
        "work_on(host)", '""', LAST_LOOK("it is given work"), within="objection_of_nomad"
    ),
    "roll: a last look at the eligibility": Guard(
        "host.eligible", "False", LAST_LOOK("it is made eligible"), within="objection_of_nomad"
    ),
    "roll: a last look at the size": Guard("group.desired != step.desired", "False", LAST_LOOK("the group is resized")),
    "roll: a last look at the members": Guard(
        "step.target not in group.instances", "False", LAST_LOOK("it is detached")
    ),
    "roll: a last look before a resize": Guard(
        "step.seen not in (None, (group.desired, group.maximum))",
        "False",
        "test_a_resize_is_not_made_over_somebody_elses",
    ),
    "roll: a last look at a drain": Guard(
        code="reader.is_drained_by_another(step.node)",
        without="False",
        test="test_a_drain_that_begins_between_the_plan_and_the_step_goes_on",
    ),
    "roll: somebody else's size": Guard(
        "rolled.changed(desired=group.desired, added=0, least_size=min(least, group.desired))",
        "rolled.changed(desired=group.desired)",
        "test_nothing_is_shed_once_somebody_else_has_set_the_size",
    ),
    "roll: somebody else's maximum": Guard(
        "group.maximum != rolled.maximum", "False", "test_a_maximum_that_somebody_else_has_set_stands"
    ),
    "roll: a change that a crash left unbooked": Guard(
        code="group and _shows(group, change, state)",
        without="False",
        test="test_a_crash_changes_nothing_in_how_a_roll_ends[update_auto_scaling_group-after]",
    ),
    "roll: somebody else's drain": Guard(
        "is_taken_over(closed, node)", "False", "test_somebody_elses_drain_goes_on", within="_reopen"
    ),
    "roll: a scale-in's client": Guard(
        code="seen.is_leaving(instance)",
        without="False",
        test="test_a_roll_that_fails_leaves_a_client_that_is_being_scaled_in",
        within="_reopen",
    ),
    "roll: a scale-in's voter": Guard(
        "not seen.is_leaving(seat.instance)", "True", "test_a_consul_server_is_put_back_only_if_it_stays"
    ),
    "roll: a server that has left raft": Guard(
        "seen.has_left_raft(state, host)", "False", "test_a_server_that_has_left_raft_is_finished", within="still_goes"
    ),
    "roll: a purge needs EC2's word": Guard(
        "gone.instance not in seen.lingering",
        "True",
        "test_a_client_is_not_purged_until_ec2_calls_it_terminated",
        within="clean",
    ),
    "roll: a wait keeps its deadline": Guard(
        "wait.what == what",
        "wait == state.wait and wait.what == what",
        "test_a_job_that_flaps_does_not_keep_a_drain_alive",
        within="waiting",
    ),
    "roll: an outage uses up no other wait": Guard(
        "wait.until + seen.now - outage.since", "wait.until", "test_an_outage_does_not_use_up_another_waits_time"
    ),
    "roll: a pause uses up no wait": Guard(
        "state.wait is None", "False", "test_a_long_pause_does_not_use_up_a_waits_time", within="plan"
    ),
    "roll: a termination that was never made": Guard(
        code="change.desired < before == group.desired",
        without="False",
        test="test_a_host_that_its_group_replaces_after_a_crash_is_not_booked_as_the_rolls_termination",
    ),
    "roll: its own maximum after a crash": Guard(
        code="group and group.maximum == change.maximum",
        without="False",
        test="test_the_rolls_maximum_is_put_back_when_only_the_desired_size_is_set_after_a_crash",
    ),
    "roll: an eligible replacement": Guard(
        "in_nomad.ready and is_open", "in_nomad.ready", "test_a_replacement_that_is_ineligible_has_not_joined"
    ),
    "roll: a system job on a new host": Guard(
        code="not any(_runs(seen, host, job) for host in new)",
        without="False",
        test="test_no_old_host_is_drained_while_its_system_job_runs_on_no_new_one[2]",
    ),
    "roll: the system job of a lone host": Guard(
        code="len(hosts) == 1 and has_others",
        without="len(hosts) == 1",
        test="test_no_old_host_is_drained_while_its_system_job_runs_on_no_new_one[1]",
    ),
    "roll: the jobs of earlier batches": Guard(
        "{} if self.stopped else self.jobs", "{}", "test_no_drain_begins_while_a_job_of_an_earlier_batch_is_down"
    ),
    "roll: the jobs at its end": Guard(
        "jobs.wait_for_jobs(state, seen)", "None", "test_a_roll_whose_work_dies_after_the_last_termination_fails"
    ),
    "roll: a job that has grown": Guard(
        "is_first_look or job not in jobs",
        "job not in jobs",
        "test_a_job_that_grows_between_batches_is_held_to_its_new_count",
    ),
    "roll: an unhealthy allocation": Guard(
        code='unhealthy and allocation["NodeID"] in new',
        without="False",
        test="test_an_allocation_on_a_new_host_counts_unless_nomad_calls_it_unhealthy[False-False]",
    ),
    "roll: a live namesake is not pruned": Guard(
        "namesake and namesake.alive", "False", "test_a_server_that_takes_a_retired_name_after_the_plan_is_not_pruned"
    ),
    "roll: a cluster keeps its voters": Guard(
        "left < began", "False", "test_no_cluster_is_left_with_fewer_voters_than_it_began_with"
    ),
    "roll: min_voters": Guard(
        "below_min_voters(host.id, seen.views)", '""', "test_min_voters_holds_an_old_host_and_no_surplus"
    ),
    "roll: every cluster is joined": Guard(
        "_lack(host, role)", '""', "test_new_hosts_that_join_nomad_but_not_consul_stop_the_roll"
    ),
    "roll: the same role": Guard(
        "role.server and not membership.is_server",
        "False",
        "test_a_replacement_must_be_a_voter_that_has_caught_up[a client]",
        within="_lack",
    ),
    "roll: the roles of an earlier state": Guard(
        "with_roles_noted(state, seen)", "state", "test_a_state_without_roles_learns_them_from_the_hosts_that_it_found"
    ),
    "roll: a host that may run work needs Nomad": Guard(
        "may_run_work and not (host.server or host.node)", "False", "test_a_host_whose_nomad_client_is_down_is_refused"
    ),
    "roll: another Nomad's client": Guard(
        "membership.is_client and key in seen.untouched", "False", "test_a_client_of_another_nomad_is_refused"
    ),
    "roll: a lone server": Guard("_only_voter(seen, host)", '""', "test_the_only_consul_server_is_refused"),
    "roll: a cluster that the config lacks": Guard(
        "self._missing_cluster(known)", '""', "test_a_roll_does_not_go_on_under_a_config_that_lacks_one_of_its_clusters"
    ),
    "roll: only in the Consul where it began": Guard(
        "_objection_to_cluster(other, state.origins, view, instances)",
        '""',
        "test_a_cancel_terminates_no_voter_while_the_config_leads_to_another_consul",
    ),
    "roll: a last look at which Consul it is": Guard(
        "_objection_to_cluster(other, noted, view, [step.target])", '""', "test_the_last_look_notices_another_consul"
    ),
    "roll: no start in another cluster": Guard(
        "elsewhere.objection_of_the_sweeps(store, self.participants, seen)",
        '""',
        "test_a_roll_does_not_begin_in_a_cluster_that_knows_none_of_the_servers_on_record",
    ),
    "roll: one roll of a group": Guard(
        "elsewhere.objection_of_other_rolls(store, self.key, self.names)",
        '""',
        "test_a_roll_that_began_without_nomad_holds_its_group_until_it_is_cancelled",
    ),
    "roll: no start below min_voters": Guard(
        "objection_of_min_voters(state, seen)", '""', "test_a_roll_that_min_voters_would_stop_does_not_start"
    ),
    "roll: the floor falls only below the least size": Guard(
        "least - group.desired",
        "rolled.own_size - group.desired",
        "test_a_size_that_goes_up_and_comes_down_again_leaves_the_floor",
    ),
    "roll: a last look at the quorums": Guard(
        "way.objection or way.step", "way.step", CONSULS_LAST_LOOK("another voter dies"), within="objection_to"
    ),
    "roll: a last look at the seats": Guard(
        "way.objection or way.step",
        "way.objection",
        "test_the_last_look_spares_a_host_that_has_become_a_server",
        within="objection_to",
    ),
    "roll: a last look at the services": Guard(
        "found.withdraw",
        "False",
        "test_a_withdrawal_that_lapses_is_repeated_up_to_the_last_look",
        within="objection_to",
    ),
    "roll: services are withdrawn first": Guard(
        "services.withdraw(state, seen, host.id)", "None", "test_work_moves_and_then_the_services_are_withdrawn"
    ),
    "roll: services are given back": Guard(
        "services.restore(state, seen)", "(state, [])", "test_a_cancel_gives_a_host_its_services_back"
    ),
    "roll: a host that has left Consul's raft": Guard(
        "state.retiring_from or [self.nomad.key]",
        "[]",
        "test_a_cancel_finishes_a_host_that_has_left_any_raft[leave-raft-False]",
    ),
    "roll: an election comes last": Guard(
        "all(map(hands_over, host.leads))", "False", "test_the_leader_that_can_be_steered_may_be_the_later_host"
    ),
    "roll: a removal from Consul needs EC2's word": Guard(
        "leftover.trace in ended", "True", "test_a_member_is_not_removed_until_ec2_calls_its_host_terminated"
    ),
    "roll: an address that has been reused": Guard(
        "holder.id != trace.instance", "False", "test_a_member_at_an_address_that_another_instance_has_taken_stays"
    ),
    "roll: somebody else's suspension": Guard(
        "REBALANCING not in group.suspended", "True", "test_somebody_elses_suspension_stays"
    ),
    "roll: a resume at every ending": Guard(
        "resume(state, seen)", "None", "test_it_is_resumed_at_every_ending", within="end"
    ),
    "roll: a cancel sheds by zone": Guard(
        "rolled.will_rebalance if state.stopped else rolled.is_evening_out",
        "rolled.is_evening_out and not state.stopped",
        "test_a_cancel_sheds_a_leader_rather_than_leave_it_to_azrebalance",
    ),
    "roll: evening out ends": Guard(
        "moves < rolled.misplaced", "True", "test_a_zone_without_capacity_costs_one_more_host_and_a_warning"
    ),
    "roll: services pass on the new hosts": Guard(
        "len(passing) < needed", "False", "test_a_service_that_does_not_pass_on_the_new_hosts_backs_the_roll_out"
    ),
    "roll: a withdrawn service still counts": Guard(
        'filter(_is_no_withdrawal, entry["Checks"])',
        'entry["Checks"]',
        "test_a_service_that_fails_after_the_withdrawal_keeps_the_old_host",
    ),
    "roll: a back-out keeps the hosts that serve": Guard(
        "host.id not in rolled.not_serving",
        "True",
        "test_each_old_host_needs_a_replacement_that_serves_and_the_back_out_keeps_that",
    ),
}
