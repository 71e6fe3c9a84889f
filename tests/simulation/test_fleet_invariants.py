"""Each invariant about hosts in several clusters can fail: a faulty function stands in for the product's."""

import pytest

from lab.simulation.fleet.calls import DRAIN, HOST_DRAIN, JOIN, ROLL
from lab.simulation.fleet.setup import CAP, JOIN_TIMEOUT
from lab.simulation.fleet.world import CLIENTS, SERVERS
from lab.simulation.hosts.world import Violation
from tests.simulation.fleets import (
    action_in,
    advance_until,
    breaks,
    breaks_unmended,
    consul_agent,
    first,
    fleet_with,
    instead,
    release,
    scale_in,
    scaling,
    start_roll,
    terminate,
)

BOTH = "shared servers"
CONSUL_ALONE = "Consul alone"


def host_in(fleet, event):
    return fleet.world.hosts[event["detail"]["EC2InstanceId"]]


def leave(host):
    consul_agent(host, "put", "agent/leave")


def withdraw(host):
    consul_agent(host, "put", "agent/maintenance", enable="true", reason="a test")


def scale_out(fleet, by=1, lacking=None):
    group = fleet.world.groups[CLIENTS]
    fleet.events.new_image(group, bad=False, lacking=lacking)
    fleet.events.resize(group, group.desired + by)
    advance_until(fleet, lambda: group.hosts[-1].version == 2)


def answer_launches(fleet, result, after=0):
    """Keeps each launch hook alive, and answers it after so many seconds."""

    def answer(event):
        hold = fleet.judge.call.hold
        if fleet.story.now >= hold.since + after:
            release(event, result)
        else:
            scaling("record_lifecycle_action_heartbeat", **action_in(event))
            fleet.stack.deliver(JOIN, event, after=20, hold=hold)

    instead(fleet, JOIN, answer)


def test_a_leave_beside_a_dead_voter_is_caught():
    with fleet_with(layout=CONSUL_ALONE) as fleet:
        instead(fleet, DRAIN, lambda event: leave(host_in(fleet, event)))
        scale_in(fleet, SERVERS)
        fleet.world.cut_off(fleet.world.groups[SERVERS].hosts[2])
        breaks_unmended(fleet, r"\[quorum\] servers-1 was taken out, which leaves Consul with \[servers-2\]")


def test_a_quorum_that_is_lost_because_restarts_undid_the_leaves_is_caught():
    def leave_and_release(event):
        leave(host_in(fleet, event))
        release(event)

    with fleet_with(layout=CONSUL_ALONE) as fleet:
        world = fleet.world
        world.meanwhile = world.elapse
        world.consul.hand_over(world.consul.servers[world.groups[SERVERS].hosts[2]])
        going = world.groups[SERVERS].hosts[:2]
        instead(fleet, DRAIN, leave_and_release)
        scale_in(fleet, SERVERS, by=2)
        for _ in going:
            fleet.stack.call(fleet.stack.next_due())
        for host in going:
            world.start_consul(host)
            world.consul.seat(world.consul.servers[host], "voter")
        breaks_unmended(fleet, r"\[quorum\] servers-\d was let go, and its end leaves Consul with \[servers-3\] of")


def test_a_release_before_the_replacement_votes_is_caught():
    with fleet_with(layout=CONSUL_ALONE) as fleet:
        instead(fleet, DRAIN, lambda event: "LifecycleActionToken" in event["detail"] and release(event))
        fleet.world.scaling.take_away(first(fleet, SERVERS))
        breaks(fleet, r"\[too few\] servers-1 was released, .* and its group's size is 3")


def test_a_scale_in_below_min_voters_is_caught():
    with fleet_with(layout=CONSUL_ALONE, min_voters=3) as fleet:
        instead(fleet, DRAIN, release)
        scale_in(fleet, SERVERS)
        breaks_unmended(fleet, r"\[too few\] servers-1 was released, .* and min_voters is 3")


def test_a_withdrawal_before_the_work_has_moved_is_caught():
    with fleet_with(layout=BOTH) as fleet:
        instead(fleet, DRAIN, lambda event: withdraw(host_in(fleet, event)))
        scale_in(fleet, CLIENTS)
        breaks(fleet, r"\[order\] clients-4 was withdrawn from Consul \d+ s before its deadline, with")


def test_a_leave_before_the_withdrawal_is_caught():
    with fleet_with(layout=CONSUL_ALONE, servers_run_work=True) as fleet:
        instead(fleet, DRAIN, lambda event: leave(host_in(fleet, event)))
        scale_in(fleet, SERVERS)
        breaks_unmended(fleet, r"\[order\] servers-1 was taken out of Consul's raft, and Consul still sends")


def test_leaving_consul_before_nomad_is_caught():
    with fleet_with(layout=BOTH) as fleet:
        fleet.world.nomad.hand_over(fleet.world.nomad.voters[-1])
        instead(fleet, DRAIN, lambda event: leave(host_in(fleet, event)))
        scale_in(fleet, SERVERS)
        breaks_unmended(fleet, r"\[order\] servers-1 was taken out of Consul's raft before Nomad's")


def test_the_release_of_a_host_that_is_still_served_is_caught():
    with fleet_with(layout=CONSUL_ALONE) as fleet:
        instead(fleet, DRAIN, release)
        scale_in(fleet, CLIENTS)
        breaks(fleet, r"\[served\] clients-4 was released")


def test_a_release_after_anti_entropy_has_deleted_the_check_is_caught():
    with fleet_with(layout=CONSUL_ALONE, clients_in_reach=False) as fleet:
        agents = fleet.world.agents
        agents.register_check(agents.of[first(fleet, CLIENTS)], {"CheckID": "withdrawn"}, by=DRAIN)
        fleet.world.elapse(130)
        instead(fleet, DRAIN, release)
        scale_in(fleet, CLIENTS)
        breaks(fleet, r"\[served\] clients-4 was released")


def test_ending_an_operators_maintenance_is_caught():
    with fleet_with(layout=CONSUL_ALONE) as fleet:
        host = first(fleet, CLIENTS)
        instead(fleet, DRAIN, lambda _: consul_agent(host, "put", "agent/maintenance", enable="false"))
        fleet.events.operator_sets_maintenance(host)
        scale_in(fleet, CLIENTS)
        breaks(fleet, r"\[theirs\] nomad-drain ended the maintenance of clients-4")


def test_a_host_that_is_back_from_the_warm_pool_in_our_maintenance_is_caught():
    def never_give_back(event):
        if "LifecycleActionToken" in event["detail"]:
            withdraw(host_in(fleet, event))
            release(event)

    with fleet_with(layout=CONSUL_ALONE, warm_pool=True) as fleet:
        host = first(fleet, CLIENTS)
        instead(fleet, DRAIN, never_give_back)
        scale_in(fleet, CLIENTS)
        advance_until(fleet, lambda: host.state == "stopped")
        fleet.events.resize(fleet.world.groups[CLIENTS], 3)
        advance_until(fleet, lambda: host.up)
        breaks(fleet, r"\[put back\] clients-4 is in service, and still in nomad-drain's maintenance")


def test_a_cancel_that_leaves_a_maintenance_in_silence_is_caught():
    with fleet_with(layout=CONSUL_ALONE) as fleet:
        host = first(fleet, CLIENTS)
        fleet.stack.command(HOST_DRAIN, host.id, instance_ids=[host.id])
        fleet.settle()
        with pytest.raises(Violation, match=r"\[put back\] nomad-drain ended cancelled and left clients-4 in maint"):
            fleet.judge.work_ended(DRAIN, host.id, "cancelled", "All is as it was.")


def test_a_change_to_consul_by_nomad_drain_by_hand_is_caught():
    with fleet_with(layout=BOTH) as fleet:
        host = first(fleet, SERVERS)
        fleet.edges.before = lambda what: what == "nodes" and withdraw(host)
        fleet.stack.command(DRAIN, host.id, instance_ids=[host.id])
        breaks(fleet, r"\[theirs\] nomad-drain by hand changed servers-1 in Consul")


def test_resuming_an_operators_suspension_is_caught():
    with fleet_with(zones=3) as fleet:
        resume = {"AutoScalingGroupName": CLIENTS, "ScalingProcesses": ["AZRebalance"]}
        instead(fleet, ROLL, lambda _: scaling("resume_processes", **resume))
        fleet.events.operator_sets_rebalancing(fleet.world.groups[CLIENTS])
        start_roll(fleet)
        breaks(fleet, r"\[theirs\] nomad-roll resumed AZRebalance in prod-clients")


def test_a_roll_that_leaves_rebalancing_suspended_in_silence_is_caught():
    with fleet_with(zones=3) as fleet:
        start_roll(fleet)
        advance_until(fleet, lambda: fleet.world.groups[CLIENTS].suspended_by)
        with pytest.raises(Violation, match=r"\[put back\] a roll ended failed and left AZRebalance off"):
            fleet.judge.capacity.roll_ended("failed", "All is as it was.")


def test_a_termination_while_rebalancing_is_on_is_caught():
    with fleet_with(zones=3) as fleet:
        instead(fleet, ROLL, lambda _: terminate(first(fleet, SERVERS)))
        start_roll(fleet, SERVERS)
        breaks(fleet, r"\[zones\] nomad-roll shrinks prod-servers")


def test_more_extra_clients_than_the_surge_are_caught():
    with fleet_with(surge=1) as fleet:
        grow = {"AutoScalingGroupName": CLIENTS, "DesiredCapacity": 5, "MaxSize": 5}
        instead(fleet, ROLL, lambda _: scaling("update_auto_scaling_group", **grow))
        start_roll(fleet)
        breaks(fleet, r"\[surge\] prod-clients has 2 extra clients")


def test_admitting_a_host_that_has_joined_only_one_cluster_is_caught():
    with fleet_with(layout=BOTH, launch_hook=True) as fleet:
        answer_launches(fleet, "CONTINUE", after=100)
        scale_out(fleet, lacking="Consul")
        breaks_unmended(fleet, r"\[joined\] clients-9 was admitted before it had joined Consul$")


@pytest.mark.parametrize(
    ("abandon", "after", "hosts", "lacking", "why"),
    [
        (False, JOIN_TIMEOUT, 1, "Consul", "nobody had opted in"),
        (True, 60, 1, "Consul", "after only"),
        (True, JOIN_TIMEOUT, 1, None, "though it had joined"),
        (True, JOIN_TIMEOUT, CAP + 1, "Consul", "past the cap"),
    ],
)
def test_a_wrongly_abandoned_launch_is_caught(abandon, after, hosts, lacking, why):
    with fleet_with(layout=CONSUL_ALONE, launch_hook=True, abandon=abandon) as fleet:
        answer_launches(fleet, "ABANDON", after=after)
        scale_out(fleet, by=hosts, lacking=lacking)
        breaks_unmended(fleet, rf"\[abandoned launch\] .*{why}")


def test_a_joined_host_that_stays_held_is_caught():
    with fleet_with(launch_hook=True) as fleet:
        answer_launches(fleet, "CONTINUE", after=10_000)
        scale_out(fleet)
        breaks(fleet, r"\[held\] clients-9 could have passed")


def test_rules_that_send_a_hook_to_both_drains_are_caught(monkeypatch):
    with fleet_with(layout=BOTH) as fleet:
        monkeypatch.setattr(fleet.rules, "functions_for", lambda _: [DRAIN, HOST_DRAIN])
        with pytest.raises(Violation, match=r"\[one function\] the rules send the hook fleetmend-drain"):
            scale_in(fleet, CLIENTS)


def test_a_second_function_that_answers_a_hook_is_caught():
    def heartbeat_and_pass_on(event):
        scaling("record_lifecycle_action_heartbeat", **action_in(event))
        fleet.stack.deliver(HOST_DRAIN, event)

    with fleet_with(layout=BOTH) as fleet:
        instead(fleet, DRAIN, heartbeat_and_pass_on)
        scale_in(fleet, CLIENTS)
        breaks(fleet, r"\[one function\] nomad-drain and host-drain both answer")
