"""A host that is rebuilt under its name offers a new key, which the master denies. So does a clone."""

import pytest

from fleetmend.core.config import Config
from lab.simulation.minions.world import World

SETTINGS = {"rate": 1e9, "deadline": 20}
REPORTING, DELETING = Config(salt=[SETTINGS]), Config(salt=[SETTINGS | {"delete_keys": True}])


@pytest.fixture
def world():
    made = World()
    made.add("steady")
    made.web = made.add("web")
    made.wake(REPORTING)
    made.offer_another_key("web")
    return made


def last(world, config, **request):
    return world.wake(config, **request)[-1].results[0]


def test_a_denied_key_is_named_in_every_report_and_is_a_warning_once(world):
    world.terminate(world.web.machine)
    first, second = last(world, REPORTING), last(world, REPORTING)
    assert any("A key was denied under the name of 'web'" in warning for warning in first.warnings)
    assert second.warnings == []
    assert second.skipped[0].reason.endswith("another key was denied under its name")


def test_a_further_denied_key_is_a_warning_again(world):
    last(world, REPORTING)
    world.offer_another_key("web")
    assert "'web'" in last(world, REPORTING).warnings[0]


def test_a_further_denied_key_has_another_text_and_so_is_sent(world):
    first = last(world, REPORTING).warnings[0]
    world.offer_another_key("web")
    assert last(world, REPORTING).warnings[0] != first


def test_a_plan_names_it(world):
    assert "denied under the name of 'web'" in last(world, REPORTING, mode="plan").warnings[0]


def test_without_delete_keys_both_keys_stay(world):
    world.terminate(world.web.machine)
    world.wake(REPORTING)
    assert "web" in world.masters[0].keys
    assert "web" in world.masters[0].denied


def test_both_keys_go_once_the_old_host_is_proven_terminated(world):
    world.terminate(world.web.machine)
    world.wake(DELETING)
    assert world.masters[0].keys.keys() == {"steady"}
    assert world.masters[0].denied == {}


@pytest.mark.parametrize("original", ["answers", "has crashed", "is stopped"])
def test_a_clone_of_a_live_minion_changes_nothing(world, original):
    if original == "has crashed":
        world.web.master = None
    if original == "is stopped":
        world.web.machine.state = "stopped"
    (skip,) = last(world, DELETING).skipped
    assert "another key was denied under its name" in skip.reason
    assert world.deleted == []
    assert "web" in world.masters[0].denied


@pytest.mark.parametrize(("denied", "deletions"), [(False, 1), (True, 0)])
def test_weak_evidence_does_not_free_a_name_for_a_denied_key(world, denied, deletions):
    unseen = world.add("{ip}")
    world.terminate(unseen.machine)
    if denied:
        world.offer_another_key(unseen.name)
    for _ in range(2):
        world.now += 4000
        world.wake(DELETING)
    assert len(world.deleted) == deletions


def test_a_rebuilt_host_that_has_the_old_address_may_have_the_old_key_too(world):
    world.terminate(world.web.machine)
    world.now += 60
    world.launch(world.web.machine.address)
    world.wake(DELETING)
    assert world.deleted == []
