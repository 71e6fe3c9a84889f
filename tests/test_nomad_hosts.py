"""nomad-clients and nomad-servers on a real cluster, over mTLS and with the sample ACL policy.

Gossip takes 40 s to give up on a server, so the servers of all tests die together in one fixture.
"""

import shutil
import signal
from types import SimpleNamespace

import pytest

from fleetmend.fixes.nomad_clients import NomadClients
from lab.nomad import REGION, NomadCluster
from lab.process import until
from lab.stack import Stack, about, sample


def member(host):
    return f"{host.nomad_name}.{REGION}"


@pytest.fixture(scope="module")
def nomad(lab):
    return NomadCluster(lab, servers=9)


@pytest.fixture(autouse=True)
def _configured(nomad, cli):
    cli.config = {"nomad": [nomad.settings()]}


@pytest.fixture(scope="module")
def rebuilt(lab, nomad):
    """5 live servers and 4 that departed with autopilot's clean-up off: two proven, and two that EC2 has forgotten.

    Of each pair, one has failed and one has left.
    """
    nomad.autopilot(False)
    clients, old_clients = ([nomad.add(wait=False) for _ in range(count)] for count in (6, 3))
    nomad.joined(*clients, *old_clients)
    nomad.settle()
    # A new leader would give the dead clients five minutes.
    followers = [host for host in nomad.servers if host is not nomad.leader()]
    servers, forgotten = followers[-4:-2], followers[-2:]
    stack = Stack(lab, {"nomad": [nomad.settings()]})
    stack.emit(sample("schedule"))
    stack.drain()
    for host in (servers[1], forgotten[1]):
        host.kill(signal.SIGINT)
    for host in servers + clients[:3]:
        host.terminate()
    for host in forgotten + old_clients:
        host.terminate(forget=True)
    early = stack.invoke("nomad-servers", about(servers[0]))
    nomad.noticed(*servers, *clients[:3], *forgotten, *old_clients)
    live = clients[3:]
    return SimpleNamespace(**locals())


def test_an_event_before_the_cluster_has_noticed_waits(rebuilt):
    assert rebuilt.early["status"] == "waiting"
    assert rebuilt.early["results"][0]["actions"] == []


def test_a_sweep_removes_the_proven_and_keeps_the_rest_for_the_grace_time(rebuilt, nomad):
    assert [nomad.members()[member(host)] for host in rebuilt.servers] == ["failed", "left"]
    assert member(rebuilt.servers[0]) in nomad.peers()
    rebuilt.stack.emit(about(rebuilt.servers[0], "autoscaling-terminated"))
    rebuilt.stack.emit(sample("schedule"))
    rebuilt.stack.drain()

    asked = nomad.live_servers[0]  # Gossip may not have brought the prune to the others.
    assert nomad.members(on=asked).keys() == {member(host) for host in nomad.live_servers + rebuilt.forgotten}
    assert nomad.nodes().keys() == {host.nomad_name for host in rebuilt.live + rebuilt.old_clients}
    assert not {member(host) for host in rebuilt.servers} & nomad.peers()
    assert nomad.root_token not in rebuilt.stack.log.getvalue()


def test_day_one_leaves_exactly_the_live_through_a_client_agent_with_no_management_token(rebuilt, nomad, cli):
    cli.config = {"nomad": [nomad.settings(on=rebuilt.live[0], management_token=None)], "grace": 0}
    refused = cli("apply", limits={"count": 1, "share": "0%"})
    assert (refused.code, refused.targets()) == (3, set())
    expected = {*map(member, rebuilt.forgotten), *(host.nomad_name for host in rebuilt.old_clients)}
    assert expected <= refused.targets("refused")

    ran = cli("apply", "--approve", refused.report["run"], limits={"count": 1, "share": "0%"})

    assert ran.code == 0
    assert {host.nomad_name for host in rebuilt.old_clients} <= ran.targets() <= refused.targets("refused")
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
    assert nomad.nodes() == {host.nomad_name: "ready" for host in rebuilt.live}


@pytest.fixture
def tidy(nomad, lab):
    first = len(lab.hosts)
    yield
    lab.cloud.faults.clear()
    for host in lab.hosts[first:]:
        host.terminate(forget=bool(host.id))
        nomad.api("PUT", f"node/{nomad.node_id(host)}/purge", allow=(404, 500))


@pytest.mark.usefixtures("tidy")
@pytest.mark.parametrize("ledger", [True, False])
def test_what_may_come_back_is_kept(nomad, cli, lab, ledger):
    hosts = [nomad.add(host, wait=False) for host in (lab.launch(), lab.launch(), lab.launch(), lab.on_premises())]
    stopped, frozen, running, outside = hosts
    nomad.joined(*hosts)
    if ledger:
        cli("plan")
    stopped.stop()
    frozen.freeze()
    outside.freeze()
    nomad.noticed(stopped, frozen, outside)

    ran = cli("apply", "nomad-clients", grace=0)
    assert {host.nomad_name for host in (stopped, frozen, outside)} <= ran.skipped.keys()
    for host in (stopped, frozen, running):
        assert cli("apply", "--instance-id", host.id, grace=0).targets() == set()
    assert {host.nomad_name for host in hosts} <= nomad.nodes().keys()


@pytest.mark.usefixtures("tidy")
def test_of_two_nodes_with_one_name_and_address_only_the_dead_one_goes(nomad, cli, lab):
    old = nomad.add()
    cli("plan")
    old.terminate()
    new = nomad.add(lab.launch(old.address))
    nomad.noticed(old)
    assert len(cli("apply", "--instance-id", old.id).actions()) == 1
    assert (nomad.status(old), nomad.status(new)) == (None, "ready")


@pytest.mark.usefixtures("tidy")
def test_the_cli_waits_for_the_cluster_to_notice(nomad, cli, lab):
    host = lab.launch()
    nomad.add(host, meta={"instance-id": host.id})
    lab.cloud.terminate(host.id)
    impatient = cli("apply", "nomad-clients", "--instance-id", host.id, "--timeout", "0s")
    assert (impatient.code, nomad.status(host)) == (1, "ready")
    host.kill()
    assert cli("apply", "nomad-clients", "--instance-id", host.id).targets() == {host.nomad_name}


@pytest.mark.usefixtures("tidy")
def test_a_node_that_returns_between_plan_and_purge_is_kept(nomad, cli, lab, monkeypatch):
    host = nomad.add()
    cli("plan")
    lab.cloud.terminate(host.id)
    host.freeze()
    nomad.noticed(host)
    created = nomad.api("GET", f"node/{nomad.node_id(host)}")["CreateIndex"]
    apply = NomadClients.apply

    def late(fix, actions):
        host.freeze(False)
        nomad.joined(host)
        return apply(fix, actions)

    monkeypatch.setattr(NomadClients, "apply", late)
    assert cli("apply", "--instance-id", host.id).targets("kept") == {host.nomad_name}
    assert nomad.api("GET", f"node/{nomad.node_id(host)}")["CreateIndex"] == created


@pytest.mark.usefixtures("tidy")
def test_a_disconnected_node_goes_only_on_proof(nomad, cli, lab):
    host = lab.launch()
    nomad.add(host, meta={"role": "edge"})
    cli("plan")
    shutil.copy(cli.state, cli.directory / "with-ledger.db")
    cli.forget()
    only_there = [{"LTarget": "${meta.role}", "RTarget": "edge", "Operand": "="}]
    nomad.run_job("edge", Disconnect={"LostAfter": 3600 * 10**9}, Constraints=only_there)
    host.terminate()
    until(lambda: nomad.status(host) == "disconnected", "the node to disconnect")
    assert "only a proven termination" in cli("apply", "nomad-clients", grace=0).skipped[host.nomad_name]
    cli.state = cli.directory / "with-ledger.db"
    assert cli("apply", "--instance-id", host.id).targets() == {host.nomad_name}


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"ca_cert": None}, "certificate verify failed"), ({"server_name": None}, "mismatch"), ({"token": None}, "403")],
)
def test_tls_and_the_token_are_checked(nomad, cli, change, cause):
    ran = cli("plan", "nomad-clients", nomad=[nomad.settings(**change)])
    assert ran.code == 1
    assert cause in ran.message


def test_without_a_leader_nothing_is_removed(nomad, cli):
    host = nomad.add()
    cli("plan")
    host.terminate()
    nomad.noticed(host)
    for server in nomad.live_servers[1:]:
        server.kill()
    until(lambda: nomad.api("GET", "status/leader?stale") == "", "the leader to be lost")
    ran = cli("apply")
    assert (ran.code, ran.targets()) == (3, set())
    assert all("no leader" in result["message"] for result in ran.report["results"])
    assert host.nomad_name in {node["Name"] for node in nomad.api("GET", "nodes?stale")}
