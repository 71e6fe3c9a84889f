"""What a drain knows of a cluster's servers while the cluster cannot be asked."""

import pytest

from fleetmend.core.hosts import Node
from fleetmend.core.ledger import Binding
from fleetmend.core.state import Sheet
from fleetmend.fixes.lifecycle.drain.records import role_on_record
from fleetmend.fixes.shared.server_list import KnownServer, ServerList
from lab.simulation.hosts.run import MemoryStore

HOST, FIRST, SECOND, ELSEWHERE = "i-host", "10.0.0.1", "10.0.0.2", "10.0.0.9"
"""A client's instance, its two addresses, and one that is not its own."""
OTHER = {ELSEWHERE: "i-other"}


def sweep(servers, seats):
    """`seats` gives the instance at each peer's address, as far as the ledger knows it."""
    nodes = [Node(at, at, at, alive=True, status="alive", data={"peer": {"address": at, "id": at}}) for at in seats]
    servers.update(nodes, {address: Binding(address, instance) for address, instance in seats.items()})


def test_a_server_that_has_left_raft_stays_listed_because_it_may_have_joined_again():
    servers = ServerList(MemoryStore(), "nomad/default")
    sweep(servers, {FIRST: "i-1", SECOND: ""})
    sweep(servers, {SECOND: "i-2"})
    assert servers.read() == [
        KnownServer(SECOND, "i-2", seated=True, id=SECOND, lineage=FIRST),
        KnownServer(FIRST, "i-1", seated=False, id=FIRST, lineage=FIRST),
    ]


def role(*nomad_sweeps, consul=None, in_gossip=None, from_ec2=()):
    store = MemoryStore()
    Sheet(store, "ledger/nomad-clients/default").save({}, {"client": [FIRST, HOST]})
    Sheet(store, "ledger/nomad-servers/default").save({}, {"server": in_gossip} if in_gossip else {})
    for seats in nomad_sweeps:
        sweep(ServerList(store, "nomad/default"), seats)
    sweep(ServerList(store, "consul/dc1"), consul or OTHER)
    return role_on_record(store, ["nomad/default", "consul/dc1"], HOST, from_ec2=from_ec2)


ROLES = {
    "every server is elsewhere": (lambda: role(OTHER), "client"),
    "no sweep has seen the servers": (role, "unknown"),
    "a server has its address": (lambda: role({FIRST: "i-other"}), "server"),
    "a server has its second address": (lambda: role({SECOND: ""}, from_ec2=(FIRST, SECOND)), "server"),
    "EC2 fails, and a server's instance is not known": (lambda: role({SECOND: ""}), "unknown"),
    "EC2 fails, and a Consul server's instance is not known": (lambda: role(OTHER, consul={SECOND: ""}), "unknown"),
    "EC2 shows that such a server is elsewhere": (lambda: role({ELSEWHERE: ""}, from_ec2=(FIRST,)), "client"),
    "a Consul server is named after it, at another address": (lambda: role(OTHER, consul={SECOND: HOST}), "server"),
    "a server without a seat is named after it": (lambda: role(OTHER, in_gossip=[SECOND, HOST]), "server"),
    "it was a server": (lambda: role({FIRST: HOST}, OTHER), "server"),
    "another instance was a server at its address": (lambda: role({FIRST: "i-gone"}, OTHER), "client"),
    "an unknown instance was a server at its address": (lambda: role({FIRST: ""}, OTHER), "server"),
}


@pytest.mark.parametrize(("found", "expected"), ROLES.values(), ids=ROLES.keys())
def test_the_role_on_record(found, expected):
    assert found() == expected


def role_of_a_consul_member(*swept, silent, in_the_ledger=True, seats=OTHER, **asked):
    store = MemoryStore()
    Sheet(store, "ledger/consul-hosts/dc1").save({}, {"node": [FIRST, HOST]} if in_the_ledger else {})
    for cluster in swept:
        sweep(ServerList(store, cluster), seats)
    return role_on_record(store, silent, HOST, from_ec2=[FIRST], **asked)


CONSUL, NOMAD = "consul/dc1", "nomad/default"
MEMBERS = {
    "Consul is silent": (lambda: role_of_a_consul_member(CONSUL, silent=[CONSUL]), "client"),
    "it is among the servers": (
        lambda: role_of_a_consul_member(CONSUL, silent=[CONSUL], seats={FIRST: HOST}),
        "server",
    ),
    "no sweep has seen it": (lambda: role_of_a_consul_member(CONSUL, silent=[CONSUL], in_the_ledger=False), "unknown"),
    "Nomad is silent": (lambda: role_of_a_consul_member(NOMAD, silent=[NOMAD], is_a_member=True), "client"),
    "Nomad is silent, and was never swept": (
        lambda: role_of_a_consul_member(CONSUL, silent=[NOMAD], is_a_member=True),
        "unknown",
    ),
}


@pytest.mark.parametrize(("found", "expected"), MEMBERS.values(), ids=MEMBERS.keys())
def test_the_role_of_a_host_without_work(found, expected):
    assert found() == expected
