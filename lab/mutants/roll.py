"""The guards of nomad-roll, each with the in-memory test that must fail without it."""

from lab.mutants.guard import Guard

NOT_TERMINATED = "test_a_client_is_not_terminated_and_the_roll_backs_out[{}]".format
LAST_LOOK = "test_the_last_look_spares_a_host[{}]".format
NO_START = "test_a_roll_does_not_start[{}]".format
CONSUL = "test_a_host_that_may_be_a_consul_server_is_held_for_that_quorum[{}]".format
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
    "roll: the right group": Guard("not (host.server or host.node)", "False", NO_START("another cluster's group")),
    "roll: a token that sees all work": Guard(
        "host.node and seen.hides_namespaces", "False", NO_START("a token that hides work")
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
        "shortfall(state.jobs, seen.running)",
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
    "roll: a new host's unseen work": Guard("instance in seen.untraced_work", "False", NOT_SHED),
    "roll: a drain that somebody ended": Guard(
        "_drain_was_cancelled(state, host)", "False", NOT_TERMINATED("somebody ends its drain")
    ),
    "roll: a busy group": Guard(
        "(host.node or host.server) and (busy := seen.busy(state, group.name))",
        "False",
        "test_no_host_is_terminated_during_an_instance_refresh",
    ),
    "roll: the quorums": Guard("way.objection", '""', CONSUL("another is down"), within="retire"),
    "roll: a silent Consul": Guard("seen.consul_outage", '""', CONSUL("Consul is silent"), within="retire"),
    "roll: the rafts' leases": Guard(
        "way.leases", "()", "test_a_consul_server_is_terminated_only_under_consuls_lease", within="retire"
    ),
    "roll: a last look at the exemption": Guard(
        "host.exempt", "False", LAST_LOOK("it is exempted"), within="objection_to"
    ),
    "roll: a last look at the work": Guard("work_on(host)", '""', LAST_LOOK("it is given work"), within="objection_to"),
    "roll: a last look at the eligibility": Guard(
        "host.eligible", "False", LAST_LOOK("it is made eligible"), within="objection_to"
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
        code="self.reader.is_drained_by_another(step.node)",
        without="False",
        test="test_a_drain_that_begins_between_the_plan_and_the_step_goes_on",
    ),
    "roll: somebody else's size": Guard(
        "rolled.changed(desired=group.desired, added=0)",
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
    ),
    "roll: a scale-in's voter": Guard(
        "not seen.is_leaving(seat.instance)", "True", "test_a_consul_server_counts_again_only_if_it_stays"
    ),
    "roll: a server that has left raft": Guard(
        "seen.has_left_raft(state, host)", "False", "test_a_server_that_has_left_raft_is_finished", within="still_goes"
    ),
    "roll: a purge needs EC2's word": Guard(
        "gone.instance not in seen.lingering", "True", "test_a_client_is_not_purged_until_ec2_calls_it_terminated"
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
        "host.ready and is_open", "host.ready", "test_a_replacement_that_is_ineligible_has_not_joined"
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
    "roll: Consul keeps its voters": Guard(
        "left < began", "False", "test_no_consul_server_goes_while_no_new_host_joins_consul", within="missing_voter"
    ),
    "roll: the voters that Consul began with": Guard(
        "voters.get(raft.cluster, 0)", "0", "test_one_new_consul_voter_makes_up_for_only_one_old_one"
    ),
    "roll: a live namesake is not pruned": Guard(
        "namesake and namesake.alive", "False", "test_a_server_that_takes_a_retired_name_after_the_plan_is_not_pruned"
    ),
    "roll: a Consul server's second address": Guard(
        code="host.instance.addresses",
        without="[host.instance.address]",
        test="test_a_consul_server_is_known_by_its_second_address",
        within="_consul",
    ),
}
