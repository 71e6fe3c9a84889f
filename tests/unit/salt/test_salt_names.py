"""An edit of the config changes a master's name, under which all its records are stored."""

import pytest

from fleetmend.core.config import Config
from fleetmend.core.model import Request
from fleetmend.fixes.salt.records import ABOUT_MASTERS, ABOUT_MINIONS, NOT_CARRIED, Record
from fleetmend.fixes.salt.verdicts import LEAST_PINGS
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


def separate(world, *names):
    """An entry for each master, in the order of the world's. A master whose name is empty is left out."""
    entries = [
        {"name": name, "instances": [master.machine.id], "rate": 1e9, "deadline": 20, "delete_keys": True}
        for name, master in zip(names, world.masters, strict=False)
        if name
    ]
    return Config(salt=entries)


def by_tags(name, **settings):
    return Config(salt=[{"name": name, "rate": 1e9, "deadline": 20, "delete_keys": True} | settings])


def leave_out(world, master):
    """From EC2's listing by tags."""
    select = world.ec2.select
    world.ec2.select = lambda ids, tags: [found for found in select(ids, tags) if found.id != master.machine.id]


def test_a_tagged_master_that_ec2_leaves_out_is_missed_after_a_rename(world):
    minion = world.add("app")
    world.wake(by_tags("prod"))
    world.move(minion)
    minion.master = world.masters[1]
    leave_out(world, world.masters[1])
    world.wake(by_tags("live"))
    assert world.deleted == []


def test_a_tagged_master_is_not_missed_under_its_old_name(world):
    minion = world.add("app")
    world.wake(by_tags("prod"))
    world.terminate(minion.machine)
    world.wake(by_tags("live"))
    assert [name for _, name in world.deleted] == ["app", "app"]


@pytest.mark.parametrize("first_to_wake", ["prod", "legacy"])
@pytest.mark.parametrize("before", [("prod",), ("prod", "legacy")], ids=["a new master", "a swap"])
@pytest.mark.parametrize("first_release", [False, True])
def test_an_exempt_key_stays_when_the_old_name_goes_to_another_master(world, before, first_to_wake, first_release):
    minion = world.add("app-{id}", world.launch(tags={"fleetmend": "ignore"}), accepted_by=world.masters[:1])
    world.wake(separate(world, *before))
    world.now += 2 * 86400
    world.terminate(minion.machine)
    world.wake(separate(world, *before))
    if first_release:
        forget_the_answers(world)
        del world.store.spaces["place"]

    after = separate(world, "legacy", "prod")
    world.wake(after, cluster=first_to_wake)
    world.wake(after)
    assert world.deleted == []


def test_a_master_does_not_inherit_the_missed_pings_of_its_name(world):
    old, new = world.masters
    new.fingerprint = old.fingerprint
    minion = world.add("app")
    world.wake(separate(world, "prod"))
    world.move(minion)
    minion.master = new
    request, run = Request(mode="apply"), world.new_run()
    world.pings.clear()
    while len(world.pings) < LEAST_PINGS:
        report = world.one_pass(separate(world, "prod"), request, run)
        world.now += report.retry_after
    world.go_on(separate(world, "", "prod"), request, run)
    assert world.deleted == []


@every_edit
def test_a_key_that_is_absent_at_first_after_a_rename_keeps_its_records(world, before, after):
    minion = world.add("app-{id}", accepted_by=world.masters[:1])
    wake(world, **before)
    world.move(minion)
    wake(world, **before)
    minion.master = None
    key = world.masters[0].keys.pop(minion.name)
    wake(world, **after)
    world.masters[0].keys[minion.name] = key
    wake(world, **after)
    assert world.deleted == []


def test_a_master_knows_that_a_renamed_one_hears_nobody(world):
    minion = world.add("app", master=world.masters[1])
    world.wake(separate(world, "east", "prod"))
    world.move(minion)
    world.masters[1].fault = "deaf"
    world.wake(separate(world, "east", "west"))
    assert world.deleted == []


def test_each_record_is_in_one_group():
    assert sorted([*ABOUT_MINIONS, *ABOUT_MASTERS, *NOT_CARRIED]) == sorted(Record)


def kinds_stored_under(world, name):
    spaces = world.store.spaces
    return {space.partition("/")[0] for space in spaces for key in spaces[space] if name in f"{space} {key}"}


@pytest.fixture
def renamed(world):
    """`prod` has a record of every kind. It is then renamed to `live`, whose first pass has yet to hear any minion."""
    minion = world.add("app")
    world.wake(by_tags("first"))
    minion.master = None
    world.offer_another_key("steady")
    world.wake(by_tags("prod", restart_minions=True))
    for master in world.masters:
        master.fault = "refuses pings"
    world.one_pass(by_tags("live"), Request(mode="apply"), world.new_run())
    return world


def test_every_record_under_a_masters_name_is_listed(renamed):
    the_engines = {"work", "joined", "triggers", "dirty", "message", "cap", "lease", "last", "sweep", "notes"}
    assert kinds_stored_under(renamed, "prod") - the_engines == set(Record)


@pytest.mark.parametrize("record", [*ABOUT_MINIONS, *ABOUT_MASTERS])
def test_a_listed_record_is_carried_over(renamed, record):
    assert record in kinds_stored_under(renamed, "live")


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
