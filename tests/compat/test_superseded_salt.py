"""The released names of salt-wake, whose state was a dict, and the state that the release stored. All in memory."""

import pytest

from fleetmend.core.config import Config
from fleetmend.core.engine import Engine
from fleetmend.core.ledger import Ledger
from fleetmend.core.model import Action, Request
from fleetmend.core.state import Cell
from fleetmend.fixes.context import Context
from fleetmend.fixes.salt_hosts import addresses_of, silent_hosts
from fleetmend.fixes.salt_wake import SaltWake, Seen, build
from lab.simulation.minions.world import World
from tests.compat import released, stored

pytestmark = pytest.mark.no_cluster

APPLY = Request(mode="apply")


@pytest.fixture
def world():
    made = World()
    made.add("web")
    made.add("db")
    return made


def config_of(world, **settings):
    return Config(salt=[{"name": "lab", "instances": world.masters[0].machine.id, "rate": 1e9} | settings])


def context_of(world, **settings):
    return Context(config_of(world, **settings), world.store, world.ssm, world.ec2, None, lambda: world.now)


def plan(world, state=None, **seen):
    context, now = context_of(world), world.now
    fix = SaltWake(context.config.salt[0], "lab", world.masters[0].machine.id, context, APPLY)
    state = state or {"asked": now, "began": now, "round": 1, "due": now}
    return fix.plan(Seen(now, state, {"web": "0a", "db": "0b"}, **seen))


def test_a_seen_with_a_dict_for_its_state_is_planned_from(world):
    (action,) = plan(world, marks={"web": {"round": 1, "addresses": []}}).actions
    assert action.action == "ping"
    assert action.data["ids"] == ["db"]


def test_the_plan_has_its_next_state_as_a_dict(world):
    made = plan(world, marks={"web": {"round": 1, "addresses": []}, "db": {"round": 1}})
    assert made.state == {"asked": world.now, "began": world.now, "round": 2, "due": world.now + 2}


def test_the_last_plan_has_an_ended_state_which_a_later_plan_repeats(world):
    made = plan(world, marks={name: {"round": 1, "addresses": []} for name in ("web", "db")})
    assert made.state["ended"] == world.now
    assert plan(world, made.state).message == "2 answered at once"


def test_a_program_can_take_the_steps_itself(world):
    (fix,) = build(context_of(world), APPLY)
    fix.announce()
    seen = fix.observe()
    assert seen.state["round"] == 1
    del seen.keys["db"]
    assert [outcome.detail for outcome in fix.apply(fix.plan(seen).actions)] == ["1 of 1 answered"]


def test_actions_in_their_released_form_are_applied(world):
    (fix,) = build(context_of(world), APPLY)
    host = world.minions[1].machine.id
    fix.apply([Action("ping", "web", "", data={"began": world.now, "round": 1, "ids": ["web"]})])
    fix.apply([Action("restart-minion", "db", "silent", weak=True, host=host)])
    assert [names for _, names, _ in world.pings] == [["web"]]
    assert world.restarted == [host]


def test_the_released_class_does_a_whole_wake_up_under_the_engine(world):
    world.wake(config_of(world))
    world.terminate(world.minions[1].machine)
    context = context_of(world, delete_keys=True, deadline=0)
    for _ in range(6):
        engine = Engine(context.config, world.store, world.now + 180, context.clock)
        report = engine.run(context.run_id, APPLY, build(context, APPLY))
        world.now += 2
    assert report.why == "lab: 1 answered at once"
    assert [name for _, name in world.deleted] == ["db"]


def test_the_hosts_of_silent_minions_are_found_from_earlier_answers(world):
    context, keys = context_of(world), {"web": "0a", "db": "0b"}
    answers = {minion.name: ["127.0.0.1", minion.machine.address] for minion in world.minions}
    assert addresses_of(answers, context)["db"] == world.minions[1].machine.address
    silent_hosts(keys, answers, Ledger(world.store, "salt"), context)
    world.terminate(world.minions[1].machine)
    del answers["db"]
    assert silent_hosts(keys, answers, Ledger(world.store, "salt"), context)["db"].verdict.kind == "proven"


# ---- Stored state


def restore(world, name):
    """Returns the fixture. The release's `web` has answered, and its `db` has missed one ping."""
    fixture = released(f"state/{name}")
    for item in map(stored.encoded, fixture["items"]):
        world.store.put(item.space, item.key, item.value)
    world.now = fixture["written"]
    return fixture


def go_on(world, fixture):
    return world.go_on(config_of(world), Request(mode="apply", trigger="event"), fixture["execution"]["step"]["run"])


def test_a_running_execution_goes_on_with_its_round(world):
    assert go_on(world, restore(world, "salt"))[-1].why == "lab: 1 answered at once, 1 woke after retry"


def test_a_request_that_the_release_had_not_taken_up_starts_the_wake_up_again(world):
    fixture = restore(world, "salt")
    Cell(world.store, "dirty", "salt-wake/lab").write(world.now)
    assert go_on(world, fixture)[-1].why == "lab: 2 answered at once"


@pytest.mark.parametrize("name", ["salt", "salt-ended"])
def test_a_new_run_pings_every_minion_whatever_the_release_left(world, name):
    restore(world, name)
    world.wake(config_of(world))
    assert world.pings[0][1] == ["db", "web"]


def test_what_the_release_began_can_be_cancelled_by_its_run(world):
    fixture = restore(world, "salt")
    world.cancel(config_of(world), {"run": fixture["execution"]["step"]["run"], "cluster": "lab"})
    assert go_on(world, fixture)[-1].status == "refused"
    assert world.pings == []
