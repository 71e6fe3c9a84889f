"""Which of Nomad's clients is a given instance's."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest

from fleetmend.core.hosts import Instance
from fleetmend.core.ledger import Binding
from fleetmend.core.state import Sheet
from fleetmend.fixes.nomad.participant import NomadView
from fleetmend.fixes.nomad.region import RegionReader
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW
from tests.unit.builders.drain import cluster, server

INSTANCE = Instance("i-0000000a", "running", "10.0.0.1", other_addresses=["10.0.0.2"])


def node(name, status="ready", address=INSTANCE.address, carries="", meta=None):
    attributes = {"unique.platform.aws.instance-id": carries}
    return {"ID": name, "Name": name, "Status": status, "Address": address, "Attributes": attributes, "Meta": meta}


def host(*nodes, shared=(), ledger=None, **member):
    leader, store = server("s1", leader=True), MemoryStore()
    leader.host.server = replace(leader.host.server, **member)
    Sheet(store, "ledger/nomad-clients/default").save({}, ledger or {})
    nomad = mock.Mock(node={found["ID"]: found for found in nodes}.get, **{"config.name": "default"})
    nomad.members.return_value, nomad.peers.return_value = {"s1": leader.host.server}, [leader.peer]
    nomad.nodes.return_value = list(nodes)
    participant = RegionReader(nomad, SimpleNamespace(store=store, clock=lambda: NOW))
    return participant.look([INSTANCE], leaving=(), shared=shared).hosts[INSTANCE.id]


CLIENTS = {
    "at its address": (lambda: host(node("own")), "own"),
    "another instance's, at its address": (lambda: host(node("other", carries="i-0000000b")), None),
    "at its second address": (lambda: host(node("own", address="10.0.0.2")), "own"),
    "a dead predecessor": (lambda: host(node("own"), node("old", "down")), "own"),
    "a shared address": (lambda: host(node("whose"), shared=[INSTANCE.address]), None),
    "a shared address, and its id": (lambda: host(node("own", carries=INSTANCE.id), shared=[INSTANCE.address]), "own"),
    "another address, which the ledger knows": (
        lambda: host(
            node("own", address="172.17.0.1", carries=INSTANCE.id),
            ledger={"own": Binding("172.17.0.1", INSTANCE.id, carried=True)},
        ),
        "own",
    ),
}


@pytest.mark.parametrize(("look", "expected"), CLIENTS.values(), ids=CLIENTS.keys())
def test_an_instances_client(look, expected):
    assert (look().node or {}).get("ID") == expected


def test_a_client_at_a_shared_address_makes_the_host_ambiguous():
    assert host(node("whose"), shared=[INSTANCE.address]).ambiguous


def test_a_clients_exemption_lasts_while_it_is_down():
    assert host(node("own", "down", meta={"fleetmend": "ignore"})).exempt


def test_a_dead_predecessors_exemption_does_not_pass_to_a_live_client():
    assert not host(node("own"), node("old", "down", meta={"fleetmend": "ignore"})).exempt


@pytest.mark.parametrize("member", [{"address": "10.0.0.1"}, {"address": "10.0.0.2"}, {"name": "i-0000000a.global"}])
def test_a_server_is_known_by_any_address_of_its_instance_or_by_its_id(member):
    assert host(**member).server


def test_a_server_at_a_shared_address_is_not_taken_for_the_instances():
    found = host(address="10.0.0.2", shared=["10.0.0.2"])
    assert found.server is None
    assert found.ambiguous


def test_an_exempt_server_is_offered_no_way_out_but_with_its_seat():
    exempt = server("s2", exempt=True)
    view = NomadView(cluster(exempt, server("s1", leader=True), server("s3")))
    assert [step.name for step in view.exit_of(exempt.host.instance.id).steps] == ["count-as-dead"]
