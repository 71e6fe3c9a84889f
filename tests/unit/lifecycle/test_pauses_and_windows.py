"""What a narrow pause and a window mean to the workflows that touch several clusters."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from fleetmend.app import pausing
from fleetmend.app.runner import run_pass
from fleetmend.core.config import FixSettings
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Request
from fleetmend.fixes.consul.participant import ConsulParticipant
from lab.simulation.context import context_over
from tests.unit.builders import NOW
from tests.unit.builders.consul_api import client, server
from tests.unit.builders.drain import HOOK
from tests.unit.builders.drain_passes import Drains
from tests.unit.builders.roll import World
from tests.unit.builders.windows import HOUR, closed_at, open_at


def pause(store, **what):
    pausing.pause(store, "freeze", by="a test", now=NOW, **what)


def with_window(config, fix, window):
    return config.model_copy(update={"fixes": {fix: FixSettings(window=window)}})


@pytest.mark.parametrize("what", [{"fix": "host-drain"}, {"fix": "nomad-drain"}, {"cluster": "dc1"}])
def test_a_narrow_pause_holds_a_server_from_the_drains_first_pass(monkeypatch, what):
    drains = Drains(monkeypatch, server())
    pause(drains.consul.context.store, **what)
    assert "paused" in drains.notify("leaving", hook=HOOK).message
    assert drains.go_on_for(5).actions == []


@pytest.mark.parametrize("what", [{"fix": "host-roll"}, {"cluster": "staging"}])
def test_the_pause_of_something_else_lets_no_client_go_undrained(monkeypatch, what):
    drains = Drains(monkeypatch, client())
    pause(drains.consul.context.store, **what)
    drains.notify("leaving", hook=HOOK)
    drains.go_on_for(3)
    assert drains.node.maintenance


def test_a_host_that_comes_back_is_not_put_back_in_a_paused_cluster(monkeypatch):
    drains = Drains(monkeypatch, client())
    drains.notify("leaving", hook=HOOK)
    drains.go_on_for(3)
    pause(drains.consul.context.store, cluster="dc1")
    assert drains.notify("back").status == "refused"
    assert drains.node.maintenance


def test_a_paused_cluster_that_is_silent_refuses_a_drain_by_hand(monkeypatch):
    world = World(monkeypatch, clients=2, consul="1.7.3")
    consul = world.config.consul[0].model_copy(update={"name": "discovery"})
    world.config = world.config.model_copy(update={"consul": (consul,)})
    pause(world.store, cluster="discovery")
    monkeypatch.setattr(ConsulParticipant, "look", Mock(side_effect=RemoteError("connection refused")))
    references = SimpleNamespace(secret=lambda *_: "")
    context = context_over(
        world.config, world.store, aws=world, provider=world, clock=lambda: world.now, references=references
    )
    request = Request(mode="apply", instance_ids=[world["c1"].id])
    assert run_pass(context, ["host-drain"], request, world.run, world.now + 180).status == "refused"
    assert world["c1"].eligible


def test_a_host_that_aws_is_taking_waits_for_no_window(monkeypatch):
    drains = Drains(monkeypatch, client())
    context = drains.consul.context
    context.config = with_window(context.config, "host-drain", closed_at(drains.consul.now))
    assert drains.ask().status == "refused"

    drains.notify("leaving", hook=HOOK)
    drains.go_on_for(3)
    assert drains.released


@pytest.mark.parametrize("passes_before", [0, 3])
def test_the_pause_of_any_cluster_that_has_its_hosts_stops_a_roll(monkeypatch, passes_before):
    world = World(monkeypatch, clients=2, consul="1.7.3")
    consul = world.config.consul[0].model_copy(update={"name": "discovery"})
    world.config = world.config.model_copy(update={"consul": (consul,)})
    for _ in range(passes_before):
        world.one_pass()
    taken = list(world.taken)
    pause(world.store, cluster="discovery")
    assert world.one_pass().status == "refused"
    assert world.taken == taken


def test_a_narrow_pause_does_not_use_up_a_waits_time(monkeypatch):
    world = World(monkeypatch, clients=1)
    world.groups["clients"].joins = False
    world.apply(until=lambda: "to join" in world.result.message)
    pause(world.store, fix="host-roll")
    world.tick(86400)
    pausing.resume(world.store, by="a test", now=world.now, fix="host-roll")
    assert world.one_pass().message.startswith("waiting")


@pytest.fixture
def overrunning(monkeypatch):
    """A roll of three clients whose window closes while it drains the first."""
    world = World(monkeypatch, clients=3)
    world.config = with_window(world.config, world.fix, open_at(world.now))
    world.take("drain-node")
    world.config = with_window(world.config, world.fix, closed_at(world.now))
    world.apply(until=lambda: "window" in world.result.message)
    return world


def test_a_roll_finishes_its_host_and_takes_the_next_in_the_next_window(overrunning):
    world = overrunning
    assert len(world.targets("drain-node")) == 1
    assert len(world.targets("terminate-instance")) == 1
    world.tick(9 * HOUR)
    assert world.one_pass().status == "waiting"
    assert len(world.targets("drain-node")) == 1

    world.tick(HOUR)
    assert world.apply().status == "done"
    assert len(world.targets("terminate-instance")) == 3


@pytest.mark.parametrize(("hosts", "upset"), [("clients", "lingers"), ("servers", "exempt"), ("servers", "dies")])
def test_however_a_hosts_turn_ends_the_next_waits_for_the_window(monkeypatch, hosts, upset):
    world = World(monkeypatch, **{hosts: 3})
    world.reach("draining")
    (first,) = world.work.read()["state"]["batch"]
    host = next(host for host in world.hosts.values() if host.id == first)
    world.config = with_window(world.config, world.fix, closed_at(world.now))
    world.notices_deaths = upset != "lingers"
    host.exempt = upset == "exempt"
    if upset == "dies":
        world.kill(host)
        world._fill(world.groups[hosts])
    world.apply(until=lambda: "window" in world.result.message)
    assert "window" in world.result.message
    assert set(world.targets("terminate-instance")) <= {host.name}


def test_a_cancel_waits_for_no_window(overrunning):
    overrunning.cancel()
    assert overrunning.phase == "cancelled"


def test_a_roll_that_a_person_asks_for_outside_its_window_does_not_begin(monkeypatch):
    world = World(monkeypatch, clients=1)
    world.config = with_window(world.config, world.fix, closed_at(world.now))
    result = world.one_pass()
    assert (result.status, result.retry_after) == ("refused", 0)
    assert result.work is None
