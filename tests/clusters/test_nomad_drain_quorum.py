"""Servers that scale in on real Nomad and Consul, while the witnesses fail. Each test has its own fleet."""

import time

from lab.aws.scaling import Group
from lab.aws.stack import Stack
from lab.clusters.balancer import balancer
from lab.clusters.consul import ConsulCluster
from lab.clusters.fleet import Fleet
from lab.clusters.nomad import NomadCluster
from lab.process import until
from lab.world import Host

CLOSED_PORT = 14646


def tried_again(fleet, *hosts):
    """Waits for two more passes of each host's drain."""
    before = {host: fleet.scaling.heartbeats.count(host) for host in hosts}
    until(lambda: all(fleet.scaling.heartbeats.count(host) > before[host] + 2 for host in hosts), "the retries")


def test_two_of_three_servers_scale_in_while_nomad_is_unreachable_ec2_throttles_and_the_stack_is_paused(own_lab, cli):
    fleet = Fleet(own_lab, clients=0)
    nomad, leader = fleet.nomad, fleet.nomad.leader()
    followers = [host for host in fleet.servers.hosts if host is not leader]
    ports = [1]
    address = balancer(own_lab, lambda: (leader.address, ports[-1]))
    stack = Stack(own_lab, {"nomad": [fleet.settings() | {"address": f"https://{address}"}]})
    own_lab.cloud.faults["ec2"] = "RequestLimitExceeded"
    cli("pause", "network maintenance", "--stack", stack.name)
    seated_at_exit = []
    fleet.scaling.before_exit = lambda host: seated_at_exit.append(nomad.member(host) in nomad.peers())

    for host in followers:
        stack.emit(fleet.servers.scale_in(host))
    for mend in (own_lab.cloud.faults.clear, lambda: ports.append(4646), lambda: stack.command("resume")):
        tried_again(fleet, *followers)
        assert fleet.scaling.completed == []
        assert len(nomad.peers()) == 3
        mend()
    stack.finished(120)

    assert seated_at_exit == [False, False]
    assert fleet.servers.hosts == [leader]
    assert nomad.leader() is leader
    assert nomad.api("PUT", "namespace/still-writes", {"Name": "still-writes"}) is None


def test_a_server_of_both_is_held_until_each_quorum_can_spare_it(own_lab):
    fleet, consul = Fleet(own_lab, clients=0), ConsulCluster(own_lab)
    nomad = fleet.nomad
    going, other = (host for host in fleet.servers.hosts if host is not nomad.leader())
    for host in (going, other):
        consul.add(host, server=True)
    own_group = Group(fleet.scaling, "only-one", [going], boot=None)  # So that only the quorums have a say.
    consul.settle()
    consul.autopilot(False)
    stack = Stack(own_lab, {"nomad": [fleet.settings()], "consul": [consul.settings()]})

    def held_for(system):
        until(lambda: f"in {system} lab" in stack.logged()[-1]["message"], f"the hold for {system}")
        assert len(nomad.peers()) == 3
        assert fleet.scaling.completed == []

    other.processes["consul"].stop()
    stack.emit(own_group.scale_in(going))
    held_for("Consul")

    other.processes["nomad"].stop()  # Gossip takes 42 s to notice.
    other.processes["consul"].start()
    held_for("Nomad")
    assert "does not answer" in stack.logged()[-1]["message"]

    other.processes["nomad"].start()
    stack.finished()
    assert fleet.scaling.completed == [(going, "CONTINUE")]
    assert len(nomad.healthy_voters()) == 2
    assert consul.api("GET", "status/leader")


def test_with_no_server_in_reach_a_drain_still_tells_a_dead_voter_from_a_live_one(own_lab):
    nomad = NomadCluster(own_lab, servers=3)
    nomad.settle()
    leader = nomad.leader()
    going, other = (host for host in nomad.servers if host is not leader)
    stack = Stack(own_lab, {"nomad": [nomad.settings(on=leader, server_port=CLOSED_PORT)]})
    other.processes["nomad"].stop()  # Gossip and autopilot take 42 s to notice.

    (held,) = stack.invoke("nomad-drain", {"mode": "plan", "instance_id": going.id})["results"]

    assert held["status"] == "refused"
    assert f"which is no majority ({other.address} does not answer at its own address)" in held["message"]


def test_a_client_with_a_server_on_a_second_interface_is_held_while_ec2_fails(own_lab):
    fleet, ec2 = Fleet(own_lab, servers=1, clients=1), own_lab.cloud.client("ec2")
    (host,), server = fleet.clients.hosts, Host(own_lab, None, own_lab.address())
    subnet = next(iter(own_lab.subnets.values()))
    interface = ec2.create_network_interface(SubnetId=subnet, PrivateIpAddress=server.address)["NetworkInterface"]
    ec2.attach_network_interface(NetworkInterfaceId=interface["NetworkInterfaceId"], InstanceId=host.id, DeviceIndex=1)
    fleet.nomad.add(server, server=True)
    stack = Stack(own_lab, {"nomad": [fleet.settings(drain_deadline="1s")]})
    for fix in ("nomad-servers", "nomad-clients"):
        assert stack.invoke(fix, {"mode": "apply"})["status"] == "done"
    own_lab.cloud.faults["ec2"] = "UnauthorizedOperation"
    seated_at_exit = []
    fleet.scaling.before_exit = lambda _: seated_at_exit.append(fleet.nomad.member(server) in fleet.nomad.peers())

    stack.emit(fleet.clients.scale_in(host))
    past_its_deadline = time.time() + 1
    until(lambda: time.time() > past_its_deadline, "its deadline")
    tried_again(fleet, host)
    assert fleet.scaling.completed == []
    own_lab.cloud.faults.clear()
    stack.finished()

    assert seated_at_exit == [False]
