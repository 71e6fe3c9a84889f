"""EC2's termination events reach the key clean-up, and many of them cost few pings."""

import heapq
from unittest.mock import Mock

import pytest

from fleetmend.aws.events import request_for
from fleetmend.core.config import Config
from fleetmend.core.model import Request
from fleetmend.fixes.salt.answers import LastAnswers, minion_of
from fleetmend.fixes.salt.terminations import NOTES, PATIENCE
from lab.aws.events import sample
from lab.simulation.minions.world import World

SETTINGS = {"rate": 1e9, "delete_keys": True}
CONFIG = Config(salt=[SETTINGS])
DEADLINE = 300


def fleet(size, masters=1):
    world = World(masters)
    world.add("steady", accepted_by=world.masters[:1])
    doomed = [world.add(f"web-{number}", accepted_by=world.masters[:1]) for number in range(size)]
    world.wake(CONFIG)
    world.pings.clear()
    return world, [minion.machine for minion in doomed]


def end(world, machine, mode="apply"):
    """Terminates it, and returns what the function makes of the event."""
    world.terminate(machine)
    event = sample("ec2-terminated")
    event["detail"]["instance-id"] = machine.id
    return request_for("salt-wake", event, mode)


def play(world, machines, apart, config=CONFIG):
    """Terminates them so many seconds apart, and drives every run. Returns how many runs took a second pass."""
    due = [(world.now + number * apart, number, None) for number in range(len(machines))]
    went_on, world.statuses = set(), set()
    while due:
        at, number, run = heapq.heappop(due)
        world.now = max(world.now, at)
        request, run_id = run or (end(world, machines[number]), world.new_run())
        report = world.one_pass(config, request, run_id)
        world.statuses.add(report.status)
        if wait := report.retry_after:
            went_on.add(run_id)
            heapq.heappush(due, (world.now + wait, number, (request, run_id)))
    return len(went_on)


def provably_dead(world):
    """The keys that are left. One whose host ended just after it answered needs an approval, and does not count."""
    answers = LastAnswers(world.store, f"default.{world.masters[0].machine.id}").read()
    return {minion_of(key) for key, answer in answers.items() if answer.instance} & world.masters[0].keys.keys() - {
        "steady"
    }


def pings_to(name, world):
    return sum(name in names for _, names, _ in world.pings)


def test_a_termination_has_its_minions_key_deleted():
    world, machines = fleet(1)
    play(world, machines, apart=0)
    assert world.masters[0].keys.keys() == {"steady"}
    assert list(world.store.scan(NOTES)) == []


def test_500_terminations_at_once_are_one_run_and_two_pings_for_a_live_minion():
    world, machines = fleet(500)
    assert play(world, machines, apart=0) == 1
    assert len(world.deleted) == 500
    assert pings_to("steady", world) == 2  # The second follows the rotation that the deletion causes.


def test_500_terminations_over_eight_minutes_do_not_start_the_wake_up_again_and_again():
    world, machines = fleet(500)
    play(world, machines, apart=1)
    assert provably_dead(world) == set()
    assert len(world.deleted) > 450
    assert pings_to("steady", world) <= 5


def test_terminations_that_never_cease_do_not_put_the_deletions_off():
    world, machines = fleet(30)
    began, times, delete = world.now, [], world.delete
    world.delete = lambda master, name: (times.append(world.now), delete(master, name))
    play(world, machines, apart=60)
    assert times[0] - began < DEADLINE + 60
    assert provably_dead(world) == set()
    assert "failed" not in world.statuses


def test_an_instance_that_had_no_minion_causes_no_ping():
    world, _ = fleet(1)
    play(world, [world.launch()], apart=0)
    assert world.pings == []


def test_only_the_master_that_has_lost_a_minion_is_woken():
    world, machines = fleet(1, masters=2)
    world.add("elsewhere", master=world.masters[1], accepted_by=world.masters[1:])
    play(world, machines, apart=0)
    assert pings_to("elsewhere", world) == 0
    assert len(world.deleted) == 1


@pytest.mark.parametrize(("delete_keys", "mode"), [(False, "apply"), (True, "plan")])
def test_with_nothing_to_delete_an_event_asks_nobody_and_ends_at_once(delete_keys, mode):
    world, (machine,) = fleet(1)
    request = end(world, machine, mode)
    world.ec2, world.ssm = Mock(), Mock()
    report = world.one_pass(Config(salt=[{"delete_keys": delete_keys}]), request, world.new_run())
    assert report.status == "done"
    assert world.ec2.mock_calls + world.ssm.mock_calls == []
    assert list(world.store.scan(NOTES)) == []


def test_the_event_is_no_evidence():
    world, (machine,) = fleet(1)
    request = end(world, machine)
    machine.state = "stopped"
    world.go_on(CONFIG, request, world.new_run())
    assert world.deleted == []


def test_another_run_takes_over_from_one_that_died_while_it_gathered():
    world, (first, second) = fleet(2)
    world.one_pass(CONFIG, end(world, first), world.new_run())
    world.now += 300
    play(world, [second], apart=0)
    assert len(world.deleted) == 2


def test_a_run_does_not_wait_without_end_for_a_wake_up_that_nobody_carries_on():
    world, (machine,) = fleet(1)
    world.one_pass(CONFIG, Request(mode="apply"), world.new_run())
    began = world.now
    assert "left to a sweep" in world.go_on(CONFIG, end(world, machine), world.new_run())[-1].why
    assert world.now - began < PATIENCE + 60


def test_what_such_a_run_was_refused_can_be_approved():
    world, (machine,) = fleet(1)
    crashed = world.add("crashed")
    world.wake(CONFIG)
    crashed.master = None
    capped = Config(salt=[SETTINGS | {"restart_minions": True}], limits={"count": 0, "share": "0%"})
    refused = world.go_on(capped, end(world, machine), world.new_run())[-1]
    world.wake(capped, approve=refused.run)
    assert world.restarted == [crashed.machine.id]
