"""An edit of the config changes a master's name, under which all its records are stored."""

import pytest

from fleetmend.core.config import Config
from fleetmend.core.model import Request
from lab.simulation.minions.world import World

EDITS = {
    "a second master": ({"masters": 1}, {"masters": 2}),
    "one master less": ({"masters": 2}, {"masters": 1}),
    "another name": ({"masters": 1}, {"masters": 1, "name": "live"}),
}
every_edit = pytest.mark.parametrize(("before", "after"), EDITS.values(), ids=EDITS)


@pytest.fixture
def world():
    made = World(masters=2)
    made.add("steady")
    made.add("steady-too", master=made.masters[1])
    return made


def config(world, masters=1, **settings):
    instances = [master.machine.id for master in world.masters[:masters]]
    entry = {"name": "prod", "instances": instances, "rate": 1e9, "deadline": 20, "delete_keys": True}
    return Config(salt=[entry | settings])


def wake(world, **settings):
    """The warnings of a whole run."""
    world.now += 5
    reports = world.wake(config(world, **settings))
    return [warning for report in reports for result in report.results for warning in result.warnings]


def forget_the_answers(world):
    """The first release stored none."""
    for space in [space for space in world.store.spaces if space.startswith("answers/")]:
        del world.store.spaces[space]


@every_edit
def test_a_moved_key_stays(world, before, after):
    minion = world.add("app-{id}")
    wake(world, **before)
    world.move(minion)
    wake(world, **before)
    minion.master = None
    wake(world, **after)
    assert world.deleted == []


@every_edit
def test_an_exempt_key_stays(world, before, after):
    minion = world.add("app-{id}", world.launch(tags={"fleetmend": "ignore"}))
    wake(world, **before)
    world.terminate(minion.machine)
    wake(world, **after)
    assert world.deleted == []


@every_edit
def test_a_dead_key_still_goes(world, before, after):
    minion = world.add("app")
    wake(world, **before)
    world.terminate(minion.machine)
    wake(world, **after)
    assert [name for _, name in world.deleted] == ["app"] * after["masters"]


@every_edit
def test_a_silence_is_not_told_again(world, before, after):
    minion = world.add("app")
    wake(world, **before)
    minion.master = None
    assert "'app'" in str(wake(world, **before))
    assert "'app'" not in str(wake(world, **after))


@every_edit
def test_a_minion_is_not_restarted_again(world, before, after):
    minion = world.add("app")
    wake(world, **before)
    minion.master = None
    wake(world, **before, restart_minions=True)
    wake(world, **after, restart_minions=True)
    assert world.restarted.count(minion.machine.id) == 1


def test_an_exemption_that_only_the_ledger_has_stays(world):
    minion = world.add("app-{id}", world.launch(tags={"fleetmend": "ignore"}))
    wake(world)
    forget_the_answers(world)
    world.terminate(minion.machine)
    wake(world, name="live")
    assert world.deleted == []


def test_a_name_that_comes_back_learns_what_happened_meanwhile(world):
    minion = world.add("app")
    wake(world, name="live")
    wake(world)
    world.move(minion)
    wake(world, name="live")
    minion.master = None
    wake(world)
    assert world.deleted == []


def test_a_renamed_master_that_hears_nobody_keeps_its_minions(world):
    minion = world.add("app")
    wake(world)
    world.move(minion)
    world.masters[0].fault = "deaf"
    wake(world, masters=2)
    assert world.deleted == []


def test_work_under_the_old_name_says_how_to_cancel_it(world):
    run = world.new_run()
    world.add("app").master = None
    world.one_pass(config(world), Request(mode="apply"), run)
    renamed = config(world, name="live")

    (result,) = world.one_pass(renamed, Request(mode="apply", cluster="prod"), run).results
    assert result.status == "refused"
    assert result.message.endswith(f"fleetmend cancel {run}")

    world.one_pass(renamed, Request(mode="apply", cancel=run), world.new_run())
    assert world.under_way() == []
