"""Voters in a drain that goes wrong: the config leads elsewhere, the hook ends early, or no majority would be left."""

import pytest

from fleetmend.core.hosts import Node
from fleetmend.core.ledger import Binding
from fleetmend.core.model import HOOK_LIMIT
from fleetmend.fixes.shared.raft import released_in
from fleetmend.fixes.shared.server_list import ServerList
from tests.unit.builders.consul_api import client, host_of, server
from tests.unit.builders.drain import HOOK
from tests.unit.builders.drain_passes import Drains

LONER = server("loner", address="10.9.0.1", seat="leader")


def sweep(drains):
    seated = [node for node in drains.consul.nodes.values() if node.seat]
    peers = {node.id: {"id": node.id, "address": node.address} for node in seated}
    nodes = [Node(n.id, n.name, n.address, alive=True, status="alive", data={"peer": peers[n.id]}) for n in seated]
    bindings = {node.id: Binding(node.address, host_of(node)) for node in seated}
    ServerList(drains.consul.context.store, "consul/dc1").update(nodes, bindings)


def answers_with(drains, *nodes):
    drains.consul.nodes = {node.name: node for node in nodes}


@pytest.fixture
def swept(monkeypatch):
    drains = Drains(monkeypatch, server())
    sweep(drains)
    return drains


@pytest.mark.parametrize("sweeps", [0, 2])
def test_a_server_on_record_is_not_released_on_the_word_of_another_cluster(swept, sweeps):
    answers_with(swept, LONER)
    for _ in range(sweeps):
        sweep(swept)
    swept.notify("leaving", hook=HOOK)

    result = swept.go_on(after=3600)

    assert not swept.released
    assert "may be another cluster" in result.message


def test_nor_if_that_cluster_has_it_as_a_client(swept):
    answers_with(swept, LONER, client())
    swept.notify("leaving", hook=HOOK)
    swept.go_on_for(3)
    assert not swept.released


def test_it_is_drained_once_the_config_leads_to_its_own_cluster_again(swept):
    own = swept.consul.nodes
    answers_with(swept, LONER)
    swept.notify("leaving", hook=HOOK)
    swept.consul.nodes = own
    swept.go_on_for(5)
    assert swept.node.status == "left"
    assert swept.released


def test_the_server_of_a_rebuilt_cluster_goes_once_it_is_stopped(swept):
    answers_with(swept, LONER)
    swept.notify("leaving", hook=HOOK)
    swept.ec2_says(state="stopping")
    swept.go_on()
    assert swept.released


def test_a_former_server_is_released_by_the_successors_of_its_fellows(swept):
    answers_with(swept, swept.consul.nodes["s3"], LONER)
    sweep(swept)
    answers_with(swept, LONER)
    swept.notify("leaving", hook=HOOK)
    assert swept.released


def test_the_last_server_of_a_roll_is_released_though_no_sweep_has_seen_the_new_ones(swept):
    swept.consul.departures.count_as_dead(swept.node.id)
    answers_with(swept, LONER)
    swept.notify("leaving", hook=HOOK)
    assert swept.released


@pytest.fixture
def held(monkeypatch):
    drains = Drains(monkeypatch, server(), min_voters=3)
    assert drains.notify("leaving", hook=HOOK).status == "refused"
    return drains


def counts_as_dead(drains):
    return drains.node.id in released_in(drains.consul.departures.read())


ENDS = {
    "somebody completes its hook": lambda drains: setattr(drains, "released", True),
    "it is shutting down": lambda drains: drains.ec2_says(state="shutting-down"),
    "its time is up": lambda drains: setattr(drains.consul, "now", drains.consul.now + HOOK_LIMIT),
}


def test_a_held_voter_still_counts(held):
    held.go_on()
    assert not counts_as_dead(held)


@pytest.mark.parametrize("end", ENDS)
def test_a_voter_that_goes_unreleased_counts_as_dead(held, end):
    ENDS[end](held)
    held.go_on()
    assert counts_as_dead(held)


@pytest.mark.parametrize("end", ENDS)
def test_it_counts_again_when_it_returns(held, end):
    ENDS[end](held)
    held.go_on()
    held.ec2_says(state="running")
    held.notify("back")
    assert not counts_as_dead(held)


def one_of_two(monkeypatch, **settings):
    drains = Drains(monkeypatch, server(), **settings)
    del drains.consul.nodes["s3"]
    return drains


def test_one_of_two_voters_is_held_with_the_safe_way_out(monkeypatch):
    assert "run `consul leave` on the host" in one_of_two(monkeypatch).notify("leaving", hook=HOOK).message


def test_that_way_is_not_offered_past_a_floor(monkeypatch):
    message = one_of_two(monkeypatch, min_voters=2).notify("leaving", hook=HOOK).message
    assert message.endswith("its min_voters is 2")


def test_one_of_two_voters_is_released_once_it_has_left(monkeypatch):
    drains = one_of_two(monkeypatch)
    drains.notify("leaving", hook=HOOK)
    drains.node.status = "left"
    drains.node.seat = ""
    drains.go_on()
    assert drains.released
