"""Hosts in several clusters, where nothing goes wrong but what a test says. The invariants watch throughout."""

import pytest

from fleetmend.app.unfinished import running
from lab.simulation.fleet.calls import DRAIN, HOST_DRAIN, HOST_ROLL
from lab.simulation.fleet.setup import LAYOUTS
from lab.simulation.fleet.world import CLIENTS, SERVERS, STRANGERS, WORKERS
from lab.simulation.hosts.run import Crash
from tests.simulation.fleets import advance_until, first, fleet_with, scale_in, start_roll

HOOKED = {"layout": "shared servers", "zones": 3, "launch_hook": True}


def versions(fleet, groups):
    return {host.version for name in groups for host in fleet.world.groups[name].in_service}


def go_on(fleet, seconds):
    until = fleet.story.now + seconds
    advance_until(fleet, lambda: fleet.story.now >= until, steps=5000)


def last_message(fleet):
    return fleet.stack.reports[-1].results[0].message if fleet.stack.reports else ""


@pytest.mark.parametrize("group_for_each_zone", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_roll_replaces_every_host(layout, group_for_each_zone):
    with fleet_with(layout=layout, zones=3, group_for_each_zone=group_for_each_zone, launch_hook=True) as fleet:
        groups = sorted(fleet.world.groups.keys() - {WORKERS, STRANGERS})
        start_roll(fleet, *groups, function=HOST_ROLL)
        fleet.settle()
        assert versions(fleet, groups) == {2}


@pytest.mark.parametrize(
    "hindrance",
    [{"agent_write": False}, {"servers_in_reach": False, "clients_in_reach": False}, {"consul_restarts": True}],
    ids=lambda hindrance: next(iter(hindrance)),
)
def test_a_roll_gets_through_where_no_consul_server_can_leave(hindrance):
    with fleet_with(**HOOKED, **hindrance, old_consul=True, servers_run_work=True) as fleet:
        start_roll(fleet, SERVERS, function=HOST_ROLL)
        fleet.settle()
        assert versions(fleet, [SERVERS]) == {2}


def test_a_roll_leaves_the_zones_balanced():
    with fleet_with(**HOOKED, clients=6, surge=1) as fleet:
        group = fleet.world.groups[CLIENTS]
        start_roll(fleet, function=HOST_ROLL)
        fleet.settle()
        assert group.hosts_by_zone(host for host in group.in_service if host.version == 2) == {"a": 2, "b": 2, "c": 2}


@pytest.mark.parametrize("launches_first", [False, True])
def test_a_refresh_with_both_hooks_replaces_every_server(launches_first):
    with fleet_with(**HOOKED) as fleet:
        group = fleet.world.groups[SERVERS]
        fleet.events.new_image(group, bad=False)
        fleet.events.instance_refresh(group, launches_first=launches_first)
        advance_until(fleet, lambda: not group.refresh, steps=1000)
        assert fleet.tally["lapsed"] == 0
        assert versions(fleet, [SERVERS]) == {2}


@pytest.mark.parametrize("launches_first", [False, True])
def test_an_image_without_consul_stops_a_refresh(launches_first):
    with fleet_with(**HOOKED) as fleet:
        group = fleet.world.groups[SERVERS]
        old = group.in_service
        fleet.events.new_image(group, lacking="Consul")
        fleet.events.instance_refresh(group, launches_first=launches_first)
        go_on(fleet, 700)
        assert [voter.host for voter in fleet.world.consul.voters if voter.up] == old


def test_an_image_without_consul_stops_a_roll():
    with fleet_with(layout="shared servers") as fleet:
        old = fleet.world.groups[SERVERS].in_service
        start_roll(fleet, SERVERS, function=HOST_ROLL, lacking="Consul")
        fleet.settle()
        assert fleet.tally["nomad-roll: failed"] == 1
        assert [voter.host for voter in fleet.world.consul.voters if voter.up] == old


def test_a_host_that_is_back_from_the_warm_pool_is_served_again():
    with fleet_with(**HOOKED, warm_pool=True) as fleet:
        host = first(fleet, CLIENTS)
        scale_in(fleet, CLIENTS)
        advance_until(fleet, lambda: host.state == "stopped")
        assert fleet.world.agents.of[host].maintenance
        fleet.events.resize(fleet.world.groups[CLIENTS], 3)
        go_on(fleet, 200)
        assert fleet.world.agents.of[host].is_served


def test_clients_that_reach_their_deadline_together_are_all_withdrawn():
    with fleet_with(layout="shared servers", clients=8) as fleet:
        for job in fleet.world.scheduler.jobs:
            job.stops_in = 10_000
        scale_in(fleet, CLIENTS, by=7)
        fleet.settle()
        assert fleet.tally["released in maintenance"] == 7


def test_a_spot_drain_that_missed_its_hosts_stop_does_not_drain_it_again():
    with fleet_with(layout="shared servers") as fleet:
        world, host = fleet.world, first(fleet, CLIENTS)
        world.scheduler.jobs[-1].stops_in = 10_000
        world.warn(host)
        go_on(fleet, 70)
        (execution,) = fleet.stack.callers
        execution.due += 110
        go_on(fleet, 40)
        world.stop(host, "stopped")
        fleet.world.elapse(60)
        world.start(host)
        fleet.settle()
        assert world.agents.of[host].is_served


def test_a_host_that_is_made_exempt_while_it_is_away_gets_its_services_back():
    with fleet_with(layout="Consul alone", warm_pool=True) as fleet:
        host = first(fleet, CLIENTS)
        scale_in(fleet, CLIENTS)
        advance_until(fleet, lambda: host.state == "stopped")
        fleet.events.exempt(host)
        fleet.events.resize(fleet.world.groups[CLIENTS], 3)
        go_on(fleet, 200)
        assert fleet.world.agents.of[host].is_served


def test_a_client_whose_server_has_died_does_not_lower_its_groups_size():
    with fleet_with(servers=5, servers_run_work=True) as fleet:
        nomad = fleet.world.nomad
        nomad.force_leave(nomad.servers[fleet.world.groups[SERVERS].hosts[-1]], prune=True)
        host = first(fleet, SERVERS)
        scale_in(fleet, SERVERS)
        go_on(fleet, 300)
        assert host.lifecycle == "Terminating:Wait"


def test_a_roll_takes_no_more_hosts_once_it_has_resumed_rebalancing():
    with fleet_with(zones=3, surge=1) as fleet:
        group = fleet.world.groups[CLIENTS]
        start_roll(fleet)
        advance_until(fleet, lambda: len(group.hosts) == 4)
        newcomer = group.hosts[-1]
        fleet.events.exempt(newcomer)
        fleet.events.cancel()
        advance_until(fleet, lambda: not group.suspended_by)
        fleet.events.exempt(newcomer)
        fleet.settle()
        assert newcomer.in_service


def test_a_spot_warning_that_arrives_after_its_host_is_back_drains_nothing():
    with fleet_with(layout="shared servers") as fleet:
        world, host = fleet.world, first(fleet, CLIENTS)
        world.warn(host)
        fleet.stack.callers[0].due += 160
        world.elapse(115)
        world.stop(host, "stopped")
        world.start(host)
        fleet.settle()
        assert world.scheduler.nodes[host].drain is None


def test_a_server_that_is_back_from_the_warm_pool_is_held_until_it_votes():
    with fleet_with(layout="Consul alone", servers=5, launch_hook=True, warm_pool=True) as fleet:
        host = first(fleet, SERVERS)
        scale_in(fleet, SERVERS)
        advance_until(fleet, lambda: host.state == "stopped")
        fleet.events.resize(fleet.world.groups[SERVERS], 5)
        fleet.events.pause()
        advance_until(fleet, lambda: host.lifecycle == "InService")
        assert fleet.world.consul.servers[host].seat == "voter"


def test_a_roll_is_carried_on_after_a_crash_just_before_its_execution_starts():
    def crash_once(what):
        if what == "start_execution":
            fleet.edges.before = lambda _: None
            raise Crash

    with fleet_with() as fleet:
        fleet.edges.before = crash_once
        start_roll(fleet)
        fleet.advance()
        fleet.stack.callers[0].due = fleet.story.now + 30
        fleet.settle()
        assert versions(fleet, [CLIENTS]) == {2}


def test_nomad_drain_by_hand_leaves_consul_alone_on_a_host_that_has_just_returned():
    with fleet_with(layout="shared servers", warm_pool=True) as fleet:
        host = first(fleet, CLIENTS)
        agent = fleet.world.agents.of[host]
        scale_in(fleet, CLIENTS)
        advance_until(fleet, lambda: host.state == "stopped")
        fleet.events.resize(fleet.world.groups[CLIENTS], 3)
        fleet.world.elapse(1)
        fleet.advance()
        fleet.world.elapse(60)
        for caller in fleet.stack.callers:
            caller.due = fleet.story.now + 5
        assert [work.phase for work in fleet.stack.running.values()] == ["returning"]
        fleet.world.agents.disable_maintenance(agent, by=DRAIN)
        fleet.stack.command(DRAIN, host.id, instance_ids=[host.id])
        fleet.settle()
        assert agent.is_served


def test_a_cancel_ends_while_the_return_of_its_host_waits_for_a_silent_consul():
    with fleet_with(layout="Consul alone") as fleet:
        world, host = fleet.world, first(fleet, CLIENTS)
        fleet.stack.command(HOST_DRAIN, host.id, instance_ids=[host.id])
        fleet.settle()
        world.stop(host, "stopped")
        fleet.events.outage("Consul", 10_000)
        world.start(host)
        advance_until(fleet, lambda: fleet.stack.running)
        fleet.events.cancel()
        go_on(fleet, 700)
        assert fleet.stack.running == {}


def test_a_roll_of_consul_alone_can_be_cancelled_after_a_refresh_has_replaced_every_server():
    with fleet_with(layout="Consul alone") as fleet:
        servers = fleet.world.groups[SERVERS]
        start_roll(fleet, SERVERS, function=HOST_ROLL)
        fleet.advance()
        fleet.stack.callers.clear()
        fleet.events.instance_refresh(servers, launches_first=True)
        advance_until(fleet, lambda: not servers.refresh, steps=1000)
        go_on(fleet, 100)
        fleet.events.cancel()
        go_on(fleet, 600)
        assert fleet.tally["nomad-roll: cancelled"] == 1


def test_a_hold_names_the_nomad_that_has_no_leader():
    with fleet_with(layout="shared servers") as fleet:
        for host in fleet.world.groups[SERVERS].hosts[1:]:
            fleet.world.nomad.servers[host].hangs = True
        fleet.world.elapse(30)
        scale_in(fleet, SERVERS)
        advance_until(fleet, lambda: "no leader" in last_message(fleet))
        assert "is held: nomad default: the cluster has no leader" in last_message(fleet)


def test_the_status_after_a_crash_shows_no_wait_of_an_earlier_phase():
    def crash_at_the_maintenance(what):
        if "maintenance" in what:
            raise Crash

    with fleet_with(layout="shared servers") as fleet:
        host = first(fleet, CLIENTS)
        fleet.edges.before = crash_at_the_maintenance
        fleet.stack.command(HOST_DRAIN, host.id, instance_ids=[host.id])
        advance_until(fleet, lambda: not fleet.stack.callers)
        (work,) = running(fleet.edges.store)
        assert work["phase"] == "withdrawing"
        assert work["waiting_for"] == "its services to be withdrawn"
