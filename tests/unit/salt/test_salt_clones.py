"""A clone has the same key as its original, and may be the last to answer."""

import copy

import pytest

from fleetmend.core.config import Config
from fleetmend.fixes.salt.sources import MOST_SOURCES, MOST_UNPLACED, Source, Sources, Unplaced
from lab.simulation.minions.world import World

CONFIG = Config(salt=[{"rate": 1e9, "deadline": 20, "delete_keys": True}])


def with_original(masters=1, address=None):
    """A world in which no wake-up has run yet, and its minion `web`."""
    world = World(masters)
    for number, master in enumerate(world.masters):
        world.add(f"steady-{number}", master=master)
    return world, world.add("web", world.launch(address))


def clone(world, original):
    """The original falls silent. Its clone answers the last master, and is terminated."""
    made = copy.copy(original)
    made.machine, made.master, made.grain, original.master = world.launch(), world.masters[-1], None, None
    world.minions.append(made)
    world.wake(CONFIG)
    world.terminate(made.machine)


def cloned(masters=1):
    """The original has answered before its clone."""
    world, original = with_original(masters)
    world.wake(CONFIG)
    clone(world, original)
    return world, original.machine


def wake_unplaced(world, fault="fails"):
    """The minions answer, and EC2 shows none of their hosts. The masters are listed, since no tags can be read."""
    ids = [master.machine.id for master in world.masters]
    listed = [{"name": f"default.{instance}", "instances": instance, "rate": 1e9, "deadline": 20} for instance in ids]
    world.ec2.fault = fault
    world.answered.clear()
    world.wake(Config(salt=listed))
    world.ec2.fault = ""
    assert len(world.answered) >= len(world.minions)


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
    original = Source("original", "10.0.0.1", at=0)
    sources = Sources((original,))
    for number in range(1, 3 * MOST_SOURCES):
        sources = sources.with_placed([Source(f"clone-{number}", "10.0.0.2", at=number, terminated=True)])
    assert len(sources.placed) == MOST_SOURCES
    assert original in sources.placed
    assert not sources.incomplete


def test_a_key_with_more_hosts_than_are_kept_takes_an_approval():
    world, minion = with_original()
    clones = [world.launch() for _ in range(MOST_SOURCES)]
    for machine in (minion.machine, *clones):
        minion.machine = machine
        world.wake(CONFIG)
    for machine in clones:
        world.terminate(machine)
    report = world.wake(CONFIG)[-1]
    assert world.deleted == []
    assert report.status == "refused"


def test_too_many_unplaced_answers_leave_a_mark():
    answers = [Unplaced(number, (f"192.168.0.{number}",)) for number in range(MOST_UNPLACED + 1)]
    sources = Sources().with_unplaced(answers)
    assert sources.unplaced == tuple(answers[:MOST_UNPLACED])
    assert sources.incomplete


def test_an_original_that_only_the_ledger_has_keeps_the_key():
    world, original = with_original()
    world.wake(CONFIG)
    del world.store.spaces[f"answers/default.{world.masters[0].machine.id}"]
    clone(world, original)
    world.wake(CONFIG)
    assert world.deleted == []


# ---- An earlier answer that EC2 did not place


@pytest.mark.parametrize("masters", [1, 2])
@pytest.mark.parametrize("fault", ["fails", "lags", "wrong account"])
def test_an_original_that_answered_while_ec2_failed_keeps_the_key(masters, fault):
    world, original = with_original(masters)
    wake_unplaced(world, fault)
    clone(world, original)
    report = world.wake(CONFIG)[-1]
    assert world.deleted == []
    (skip,) = report.results[-1].skipped
    assert skip.reason.endswith(f"has also answered from {original.machine.id}, which is running")


@pytest.mark.parametrize("masters", [1, 2])
def test_an_original_on_premises_keeps_the_key_even_with_an_approval(masters):
    world, original = with_original(masters, address="192.168.1.5")
    world.wake(CONFIG)
    clone(world, original)
    report = world.wake(CONFIG)[-1]
    world.wake(CONFIG, approve=report.run)
    assert world.deleted == []
    assert "192.168.1.5, which is in no subnet" in report.results[-1].skipped[0].reason


@pytest.mark.parametrize("grain", [None, []], ids=["its address", "no address"])
def test_an_original_that_ec2_never_shows_takes_an_approval(grain):
    world, original = with_original()
    original.grain = grain
    by_address = world.ec2.by_address
    world.ec2.by_address = lambda addresses: by_address(set(addresses) - {original.machine.address})
    world.wake(CONFIG)
    clone(world, original)
    report = world.wake(CONFIG)[-1]
    assert world.deleted == []
    world.wake(CONFIG, approve=report.run)
    assert [name for _, name in world.deleted] == ["web"]


def test_a_former_holder_of_its_address_does_not_account_for_an_answer():
    world, original = with_original()
    world.wake(CONFIG)
    world.move(original, original.machine.address)
    wake_unplaced(world)
    clone(world, original)
    world.wake(CONFIG)
    assert world.deleted == []


@pytest.mark.parametrize("masters", [1, 2])
@pytest.mark.parametrize("also_reported", [[], ["172.17.0.1"]], ids=["one address", "a bridge that then goes"])
@pytest.mark.parametrize("moves", [False, True])
def test_after_a_hiccup_of_ec2_a_dead_key_still_goes_unattended(masters, also_reported, moves):
    world, minion = with_original(masters)
    minion.grain = [minion.machine.address, *also_reported]
    wake_unplaced(world)
    minion.grain = None
    world.wake(CONFIG)
    if moves:
        world.move(minion)
        world.wake(CONFIG)
    world.terminate(minion.machine)
    world.wake(CONFIG)
    assert [name for _, name in world.deleted] == ["web"] * masters


@pytest.mark.parametrize("grain", [None, []], ids=["its address", "no address"])
def test_another_masters_unplaced_copy_of_an_answer_takes_no_approval(grain):
    world = World(masters=2)
    for number, master in enumerate(world.masters):
        world.add(f"steady-{number}", master=master)
    minion = world.add("web-{id}", master=world.masters[1])
    minion.grain = grain
    first = f"default.{world.masters[0].machine.id}"
    world.wake(CONFIG, cluster=first)
    world.terminate(minion.machine)
    world.wake(CONFIG)
    assert [name for _, name in world.deleted] == [minion.name] * 2
