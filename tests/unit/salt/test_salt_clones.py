"""A clone has the same key as its original, and may be the last to answer."""

import copy

import pytest

from fleetmend.core.config import Config
from fleetmend.fixes.salt.answers import MOST_SOURCES, Answer
from lab.simulation.minions.world import World

CONFIG = Config(salt=[{"rate": 1e9, "deadline": 20, "delete_keys": True}])


def cloned(masters=1):
    """The original has answered and fallen silent. Its clone has then answered the last master, and is terminated."""
    world = World(masters)
    for number, master in enumerate(world.masters):
        world.add(f"steady-{number}", master=master)
    original = world.add("web")
    world.wake(CONFIG)
    clone = copy.copy(original)
    clone.machine, clone.master, original.master = world.launch(), world.masters[-1], None
    world.minions.append(clone)
    world.wake(CONFIG)
    world.terminate(clone.machine)
    return world, original.machine


@pytest.mark.parametrize("masters", [1, 2])
@pytest.mark.parametrize("state", ["running", "stopped"])
def test_a_key_stays_while_the_original_of_a_terminated_clone_exists(masters, state):
    world, original = cloned(masters)
    original.state = state
    (skip,) = world.wake(CONFIG)[-1].results[-1].skipped
    assert world.deleted == []
    assert skip.reason.endswith(f"has also answered from {original.id}, which is {state}")


def test_it_goes_once_both_are_terminated():
    world, original = cloned()
    world.terminate(original)
    world.wake(CONFIG)
    assert [name for _, name in world.deleted] == ["web"]


def test_an_original_that_ec2_does_not_show_takes_an_approval():
    world, original = cloned()
    world.machines.remove(original)
    report = world.wake(CONFIG)[-1]
    assert world.deleted == []
    assert report.status == "refused"
    world.wake(CONFIG, approve=report.run)
    assert [name for _, name in world.deleted] == ["web"]


@pytest.mark.parametrize("seen_terminated", ["before the key moved", "after"])
def test_an_earlier_hosts_termination_is_remembered_when_ec2_has_forgotten_it(seen_terminated):
    world = World()
    world.add("steady")
    minion = world.add("web")
    world.wake(CONFIG)
    if seen_terminated == "before the key moved":
        world.terminate(minion.machine)
        world.wake(Config(salt=[{"rate": 1e9, "deadline": 20}]))
        world.now += 7200
    world.move(minion)
    world.wake(CONFIG)
    world.now += 7200
    world.terminate(minion.machine)
    world.wake(CONFIG)
    assert [name for _, name in world.deleted] == ["web"]


def test_terminated_clones_do_not_crowd_the_original_out():
    answer = Answer(at=0, addresses=[], sources={"original": False})
    for number in range(3 * MOST_SOURCES):
        answer = answer.with_sources({f"clone-{number}": True})
    assert len(answer.sources) == MOST_SOURCES
    assert answer.other_sources() == ["original"]
