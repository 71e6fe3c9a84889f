"""Servers of both Nomad and Consul that are to go at the same time: the first finishes before the second begins."""

from contextlib import contextmanager

from fleetmend.fixes.lifecycle import instances
from fleetmend.fixes.lifecycle.half_out import WAITED_FOR
from lab.simulation.fleet.calls import HOST_DRAIN, HOST_ROLL
from lab.simulation.fleet.world import SERVERS
from tests.simulation.fleets import advance_until, fleet_with, scale_in, start_roll


def hosts_of(raft):
    return {voter.host for voter in raft.voters}


def half_out(fleet):
    return hosts_of(fleet.world.consul) - hosts_of(fleet.world.nomad)


def drain_by_hand(fleet, host):
    fleet.stack.command(HOST_DRAIN, host.id, instance_ids=[host.id])


def scale_in_two_with_a_slow_first(fleet):
    """The second's passes come between the first's two leaves."""
    scale_in(fleet, SERVERS, by=2)
    advance_until(fleet, lambda: half_out(fleet))
    (slow,) = half_out(fleet)
    next(caller for caller in fleet.stack.callers if caller.subject == slow.id).due += 60


def go_on_until(fleet, moment):
    advance_until(fleet, lambda: fleet.story.now >= moment, steps=1000)


def detached_server(fleet):
    """No group's size holds it, and its drain keeps no group busy."""
    group = fleet.world.groups[SERVERS]
    fleet.events.resize(group, group.desired - 1)
    return group.hosts.pop()


@contextmanager
def with_an_abandoned_drain():
    """Its host has just left Nomad's raft. Yields the fleet, and a second server that could be spared."""
    with fleet_with(layout="shared servers", servers=5, drain_deadline=900) as fleet:
        drain_by_hand(fleet, detached_server(fleet))
        advance_until(fleet, lambda: half_out(fleet))
        fleet.stack.interrupt(*fleet.stack.callers)
        yield fleet, detached_server(fleet)


def test_of_two_scale_ins_the_one_that_consul_holds_keeps_its_seat_in_nomad():
    with fleet_with(layout="shared servers") as fleet:
        world = fleet.world
        stays = world.groups[SERVERS].hosts[-1]
        for raft in (world.nomad, world.consul):
            raft.hand_over(raft.servers[stays])
        scale_in_two_with_a_slow_first(fleet)
        go_on_until(fleet, fleet.story.now + 300)
        assert len(hosts_of(world.consul)) == 2
        assert hosts_of(world.nomad) == hosts_of(world.consul)


def test_two_that_can_both_be_spared_both_go_in_turn():
    with fleet_with(layout="shared servers", servers=5) as fleet:
        began = fleet.story.now
        scale_in_two_with_a_slow_first(fleet)
        while fleet.stack.callers:
            fleet.advance()
            assert len(half_out(fleet)) <= 1
        assert len(hosts_of(fleet.world.consul)) == 3
        assert fleet.story.now - began < WAITED_FOR


def test_a_server_that_has_begun_finishes_though_other_drains_take_every_turn_to_ask_ec2(monkeypatch):
    with fleet_with(layout="shared servers", servers=5) as fleet:
        scale_in(fleet, SERVERS, by=1)
        advance_until(fleet, lambda: half_out(fleet))
        monkeypatch.setattr(instances, "take_turn", lambda *_: False)
        go_on_until(fleet, fleet.story.now + 120)
        assert len(hosts_of(fleet.world.consul)) == 4


def test_an_abandoned_drain_is_waited_for_only_for_a_time():
    with with_an_abandoned_drain() as (fleet, second):
        began = fleet.story.now
        drain_by_hand(fleet, second)
        go_on_until(fleet, began + WAITED_FOR - 30)
        assert second in hosts_of(fleet.world.nomad)
        go_on_until(fleet, began + WAITED_FOR + 100)
        assert second not in hosts_of(fleet.world.consul)


def test_a_cancel_ends_the_wait():
    with with_an_abandoned_drain() as (fleet, second):
        fleet.events.cancel()
        drain_by_hand(fleet, second)
        go_on_until(fleet, fleet.story.now + 100)
        assert second not in hosts_of(fleet.world.consul)


def test_a_spot_host_does_not_wait():
    with with_an_abandoned_drain() as (fleet, second):
        fleet.world.warn(second)
        go_on_until(fleet, fleet.story.now + 60)
        assert second not in hosts_of(fleet.world.nomad)


def test_a_roll_waits_for_a_drain_and_then_goes_on():
    with with_an_abandoned_drain() as (fleet, _):
        began = fleet.story.now
        voters = hosts_of(fleet.world.nomad)
        start_roll(fleet, SERVERS, function=HOST_ROLL)
        go_on_until(fleet, began + WAITED_FOR - 30)
        assert voters <= hosts_of(fleet.world.nomad)
        advance_until(fleet, lambda: fleet.tally["nomad-roll: done"], steps=1000)


def test_a_drain_waits_for_a_roll():
    with fleet_with(layout="shared servers", servers=5) as fleet:
        second = detached_server(fleet)
        start_roll(fleet, SERVERS, function=HOST_ROLL)
        advance_until(fleet, lambda: fleet.tally["retire-server: done"])
        fleet.stack.callers[0].due += 300
        drain_by_hand(fleet, second)
        go_on_until(fleet, fleet.story.now + 100)
        assert "servers go one at a time" in fleet.stack.reports[-1].results[0].message
