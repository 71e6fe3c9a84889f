"""nomad-servers, and both Nomad clean-ups after a rebuild. Each test loses servers, so each has its own cluster."""

import signal

import pytest

from lab.aws.events import about, sample
from lab.aws.stack import Stack
from lab.clusters.nomad import REGION, NomadCluster
from lab.process import until


def member(host):
    return f"{host.nomad_name}.{REGION}"


@pytest.mark.quick("nomad-servers")
def test_an_event_prunes_a_terminated_server_and_keeps_a_stopped_one(own_lab):
    nomad = NomadCluster(own_lab, servers=3)
    nomad.settle()
    leader = nomad.leader()
    terminated, stopped = (host for host in nomad.servers if host is not leader)
    stack = Stack(own_lab, {"nomad": [nomad.settings(on=leader)]})
    stack.invoke("nomad-servers", sample("schedule"))
    terminated.terminate(signal.SIGINT)
    stopped.kill(signal.SIGINT)
    stopped.stop()
    nomad.noticed(terminated, stopped)

    for host in (terminated, stopped):
        stack.emit(about(host))
    stack.drain("nomad-servers")

    assert nomad.members() == {member(leader): "alive", member(stopped): "left"}


def test_after_a_rebuild_the_proven_go_at_once_and_the_rest_with_an_approval(own_lab, cli):
    """Gossip takes 40 s to give up on a server, so one test follows all four departures.

    Autopilot's clean-up is off. Two servers are proven dead and EC2 has forgotten two; of each pair, one has left.
    """
    nomad = NomadCluster(own_lab, servers=9)
    nomad.autopilot(False)
    proven_clients, forgotten_clients, live_clients = ([nomad.add(wait=False) for _ in range(3)] for _ in range(3))
    nomad.joined(*proven_clients, *forgotten_clients, *live_clients)
    nomad.settle()
    # A new leader would give the dead clients five minutes.
    followers = [host for host in nomad.servers if host is not nomad.leader()]
    proven, forgotten = followers[-4:-2], followers[-2:]
    stack = Stack(own_lab, {"nomad": [nomad.settings()]})
    stack.emit(sample("schedule"))
    stack.drain()
    for host in (proven[1], forgotten[1]):
        host.kill(signal.SIGINT)
    for host in proven + proven_clients:
        host.terminate()
    for host in forgotten + forgotten_clients:
        host.terminate(forget=True)

    # An event that comes before the cluster has noticed waits.
    early = stack.invoke("nomad-servers", about(proven[0]))
    assert early["status"] == "waiting"
    assert early["results"][0]["actions"] == []

    # A sweep removes the proven, and keeps the rest for the grace time.
    nomad.noticed(*proven, *proven_clients, *forgotten, *forgotten_clients)
    assert [nomad.members()[member(host)] for host in proven] == ["failed", "left"]
    assert member(proven[0]) in nomad.peers()
    stack.emit(about(proven[0], "autoscaling-terminated"))
    stack.emit(sample("schedule"))
    stack.drain()
    asked = nomad.live_servers[0]  # Gossip may not have brought the prune to the others.
    assert nomad.members(on=asked).keys() == {member(host) for host in nomad.live_servers + forgotten}
    assert nomad.nodes().keys() == {host.nomad_name for host in live_clients + forgotten_clients}
    assert not {member(host) for host in proven} & nomad.peers()
    assert nomad.root_token not in stack.log.getvalue()

    # Day one, with no ledger and no management token, and through a client agent: the rest is past the cap.
    cli.config = {"nomad": [nomad.settings(on=live_clients[0], management_token=None)], "grace": 0}
    refused = cli("apply", limits={"count": 1, "share": "0%"})
    assert refused.code == 3
    assert refused.targets() == set()
    expected = {*map(member, forgotten), *(host.nomad_name for host in forgotten_clients)}
    assert expected <= refused.targets("refused")

    # An approval leaves exactly the live.
    ran = cli("apply", "--approve", refused.report["run"], limits={"count": 1, "share": "0%"})
    assert ran.code == 0
    assert {host.nomad_name for host in forgotten_clients} <= ran.targets() <= refused.targets("refused")
    # A client agent's calls end at the leader, and its reads at any server.
    assert not expected & (nomad.members(on=nomad.leader()).keys() | nomad.peers())
    live = {member(host) for host in nomad.live_servers}
    assert len(live) == 5
    for server in nomad.live_servers:
        # Gossip can miss a server, which then needs a sweep of its own.
        def clean(server=server):
            cli("apply", "nomad-servers", nomad=[nomad.settings(on=server)])
            return nomad.members(on=server) == dict.fromkeys(live, "alive")

        until(clean, "a clean member list")
    assert nomad.peers() == live
    assert nomad.nodes() == {host.nomad_name: "ready" for host in live_clients}


def test_a_retired_regions_servers_are_pruned_through_the_surviving_one(own_lab, cli):
    nomad, west = NomadCluster(own_lab), NomadCluster(own_lab, servers=3, region="west")
    nomad.federate(west)
    cli.config = {"nomad": [nomad.settings()]}
    cli("plan")

    def retire(host):
        host.terminate(signal.SIGINT)
        until(lambda: nomad.members()[west.member(host)] == "left", "the server to have left")

    first, *rest = sorted(west.servers, key=lambda host: host is west.leader())
    retire(first)
    assert "west is not retired" in cli("apply", "nomad-servers").skipped[west.member(first)]

    for host in rest:
        retire(host)
    both = [nomad.settings(), nomad.settings(name="west", region="west")]
    assert (
        "the config has it" in cli("apply", "nomad-servers", "--cluster", "lab", nomad=both).skipped[west.member(first)]
    )

    ran = cli("apply", "nomad-servers")
    assert ran.code == 0
    assert ran.targets() == set(map(west.member, west.servers))
    assert nomad.members() == {member(nomad.servers[0]): "alive"}
    assert nomad.peers() == {member(nomad.servers[0])}


def test_without_a_leader_nothing_is_removed(own_lab, cli):
    nomad = NomadCluster(own_lab, servers=3)
    cli.config = {"nomad": [nomad.settings()]}
    host = nomad.add()
    cli("plan")
    host.terminate()
    nomad.noticed(host)
    for server in nomad.live_servers[1:]:
        server.kill()
    until(lambda: nomad.api("GET", "status/leader?stale") == "", "the leader to be lost")
    ran = cli("apply")
    assert ran.code == 3
    assert ran.targets() == set()
    assert all("no leader" in result["message"] for result in ran.report["results"])
    assert host.nomad_name in {node["Name"] for node in nomad.api("GET", "nodes?stale")}
