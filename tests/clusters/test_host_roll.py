"""host-roll on real Consul, with no Nomad. test_replacing_hosts.py rolls hosts that are in both."""

from functools import partial

import pytest

from lab.aws.group import ZONES, Group
from lab.aws.scaling import Scaling
from lab.clusters.consul import ConsulCluster, restarting_crashed_agents
from lab.clusters.watching import RaftWatch
from lab.process import repeating, until


@pytest.mark.quick("host-roll")
def test_a_server_and_a_client_are_replaced_and_consul_keeps_nothing_of_them(own_lab, cli):
    consul = ConsulCluster(own_lab, servers=3)
    gateway = consul.add()
    old_client = consul.add(service="web")
    until(lambda: consul.served("web"), "web to be served")
    leader = consul.api("GET", "status/leader").partition(":")[0]
    followers_first = sorted(consul.servers, key=lambda host: host.address == leader)
    old_server = followers_first[0]
    scaling = Scaling(own_lab)
    servers = Group(scaling, "servers", followers_first, partial(consul.add, server=True, wait=False), ZONES)
    clients = Group(scaling, "clients", [old_client], partial(consul.add, service="web", wait=False))
    servers.outdate(old_server)
    clients.new_image()
    cli.config = {"consul": [consul.settings(address=f"https://{gateway.address}:8501")]}
    options = ["host-roll", "--group", "servers", "--group", "clients"]

    planned = cli("plan", *options).actions("planned")
    raft = RaftWatch(consul)
    with restarting_crashed_agents(scaling), repeating(raft.sample, 0.25):
        ran = cli("apply", *options)

    assert [action["host"] for action in planned if action["host"]] == [old_server.id, old_client.id]
    assert ran.message == "replaced 2 instances"
    assert ran.report["results"][0]["warnings"] == []
    assert old_server.terminated
    assert old_client.terminated
    assert min(raft.voters) == 3
    assert len(raft.leaders) == 1
    names = {host.consul_name for host in (gateway, *servers.hosts, *clients.hosts)}
    assert consul.members(on=gateway) == dict.fromkeys(names, "alive")
    assert set(consul.catalog()) == names
    assert consul.peers() == {host.consul_id for host in servers.hosts}
    assert consul.served("web") == {host.address for host in clients.hosts}
    assert servers.suspended == set()
