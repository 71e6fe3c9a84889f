"""The released planner of nomad-roll, and the plain dicts that it stored, under today's rules."""

import pytest

from fleetmend.core.config import RollSettings
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Request
from fleetmend.fixes.context import Context
from fleetmend.fixes.nomad.region import Cluster, Host
from fleetmend.fixes.nomad_roll import build
from fleetmend.fixes.nomad_roll_steps import Seen, Steps, begin, preview
from fleetmend.systems.autoscaling import Group
from fleetmend.systems.gossip import Member, Peer
from tests.unit.builders import NOW, steps
from tests.unit.builders.roll import World

pytestmark = pytest.mark.no_cluster


def seeing(*clients, state=None, maximum=None):
    """A group of clients, of which the one named `old` is."""
    node = {"Status": "ready", "Drain": False, "SchedulingEligibility": "eligible"}
    hosts = {name: Host(Instance(name, "running", name), node=node | {"ID": name, "Name": name}) for name in clients}
    cluster = Cluster({"s": Member("s", "s", "s", "alive", {})}, [Peer("s", "s", True, True, True)], hosts)
    stale = [name for name in clients if name == "old"]
    group = Group("clients", len(clients), maximum or len(clients), list(clients), stale, "")
    return Seen(NOW, state or {}, [group], cluster)


def test_seen_names_the_old_hosts_and_the_server_groups():
    seen = seeing("old", "new")
    assert seen.old(seen.groups[0]) == seen.hosts(["old", "unknown"])
    assert seen.server_groups() == []


def test_begin_notes_the_sizes_and_preview_lists_the_hosts():
    state = begin(seeing("old"))
    assert state["sizes"]["clients"]["desired"] == 1
    assert [action.action for action in preview(seeing("old", state=state), RollSettings())] == ["replace-client"]


def test_steps_go_on_from_the_state_that_they_returned():
    first = Steps(seeing("old", state=begin(seeing("old"))), RollSettings()).next()
    assert steps(first) == ["resize-group clients"]
    assert steps(Steps(seeing("old", "new", state=first.state), RollSettings()).next()) == ["make-ineligible old"]


def test_there_is_no_next_step_when_nothing_is_old():
    assert Steps(seeing("new", state=begin(seeing("new"))), RollSettings()).next() is None


@pytest.mark.parametrize("look", [lambda roll: roll.observe(), lambda roll: seeing("old")], ids=["its own", "a Seen"])
def test_a_program_can_observe_plan_and_apply(monkeypatch, look):
    made = World(monkeypatch, clients=1)
    context = Context(made.config, made.store, made, made, None, lambda: NOW)
    (roll,) = build(context, Request(mode="apply", groups=["clients"]))
    roll.apply(roll.plan(look(roll)).actions)
    assert made.groups["clients"].size == (2, 2)


def left_by_the_release(made, **state):
    size = {"desired": 2, "maximum": 2, "instances": [made["c1"].id, made["c2"].id], "servers": False, "clients": True}
    empty = {"marked": [], "batch": [], "gone": {}, "retired": {}, "replaced": 0}
    made.work.write({"sizes": {"clients": size}} | empty | state)


def test_a_termination_that_the_release_booked_but_never_made_is_checked_again(monkeypatch):
    made = World(monkeypatch, clients=2)
    made.resize("clients", 4)
    left_by_the_release(made, gone={made["c1"].id: {"node": "c1", "server": None}}, replaced=1)
    assert made.apply().message == "replaced 2 instances"
    assert made.targets("drain-node") == ["c1", "c2"]
    assert made.groups["clients"].size == (2, 2)


def test_a_size_that_the_release_cannot_have_set_stands(monkeypatch):
    made = World(monkeypatch, clients=2)
    made.resize("clients", 5)
    left_by_the_release(made)
    made.apply()
    assert made.groups["clients"].size == (5, 5)
