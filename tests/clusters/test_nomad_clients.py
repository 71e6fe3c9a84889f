"""nomad-clients on a real cluster, over mTLS and with the sample ACL policy."""

import shutil
import uuid

import pytest

from fleetmend.fixes.nomad.clients.fix import NomadClients
from lab.clusters import crowd
from lab.clusters.nomad import SAMPLE_POLICY, NomadCluster
from lab.process import until


@pytest.fixture(scope="module")
def nomad(lab):
    return NomadCluster(lab)


@pytest.fixture(autouse=True)
def _configured_and_tidied(nomad, lab, cli):
    cli.config, first = {"nomad": [nomad.settings()]}, len(lab.hosts)
    yield
    for host in lab.hosts[first:]:
        host.terminate(forget=bool(host.id))
        nomad.api("PUT", f"node/{nomad.node_id(host)}/purge", allow=(404, 500))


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


@pytest.mark.quick("nomad-clients")
def test_of_two_nodes_with_one_name_and_address_only_the_dead_one_goes(nomad, cli, lab):
    old = nomad.add()
    cli("plan")
    old.terminate()
    new = nomad.add(lab.launch(old.address))
    nomad.noticed(old)
    assert len(cli("apply", "--instance-id", old.id).actions()) == 1
    assert nomad.status(old) is None
    assert nomad.status(new) == "ready"


def test_a_client_that_lost_its_state_loses_its_old_record_after_the_grace_time(nomad, cli):
    host = nomad.add()
    cli("plan")
    old = nomad.rejoin(host)
    until(lambda: nomad.api("GET", f"node/{old}")["Status"] == "down", "the old record to be down")
    created = nomad.node(host)["CreateIndex"]
    assert "it stays for `grace`" in cli("apply", "nomad-clients").skipped[host.nomad_name]

    no_jobs = nomad.token_for('node { policy = "write" }', name="nodes-only")
    blind = cli("apply", "nomad-clients", grace=0, nomad=[nomad.settings(token=no_jobs)])
    assert "lacks read-job" in blind.skipped[host.nomad_name]

    (action,) = cli("apply", "nomad-clients", grace=0).actions()
    assert action["weak"]
    assert nomad.api("GET", f"node/{old}", allow=(404,)) is None
    assert nomad.node(host)["CreateIndex"] == created


def test_the_narrow_right_to_delete_a_registration_is_enough_on_a_current_nomad(nomad, cli):
    host = nomad.add()
    orphan = {"ID": "orphan", "ServiceName": "web", "Namespace": "default", "Datacenter": "dc1", "JobID": "web"}
    orphan |= {"NodeID": nomad.node_id(host), "AllocID": str(uuid.uuid4()), "Address": host.address, "Port": 80}
    crowd.register_services(nomad, host, [orphan])
    assert cli("apply", "nomad-clients").targets("kept") == {"orphan"}

    policy = SAMPLE_POLICY.read_text().replace('# "delete-service-registration"', '"delete-service-registration"')
    token = nomad.token_for(policy, name="may-delete")
    assert cli("apply", "nomad-clients", nomad=[nomad.settings(token=token)]).targets() == {"orphan"}
    assert nomad.registrations("web") == []


def test_the_cli_waits_for_the_cluster_to_notice(nomad, cli, lab):
    host = lab.launch()
    nomad.add(host, meta={"instance-id": host.id})
    lab.cloud.terminate(host.id)
    impatient = cli("apply", "nomad-clients", "--instance-id", host.id, "--timeout", "0s")
    assert impatient.code == 1
    assert nomad.status(host) == "ready"
    host.kill()
    assert cli("apply", "nomad-clients", "--instance-id", host.id).targets() == {host.nomad_name}


def test_a_node_that_returns_between_plan_and_purge_is_kept(nomad, cli, lab, monkeypatch):
    host = nomad.add()
    cli("plan")
    lab.cloud.terminate(host.id)
    host.freeze()
    nomad.noticed(host)
    created = nomad.node(host)["CreateIndex"]
    apply = NomadClients.apply

    def late(fix, actions):
        host.freeze(False)
        nomad.joined(host)
        return apply(fix, actions)

    monkeypatch.setattr(NomadClients, "apply", late)
    assert cli("apply", "--instance-id", host.id).targets("kept") == {host.nomad_name}
    assert nomad.node(host)["CreateIndex"] == created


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
    nomad.api("DELETE", "job/edge?purge=true")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"ca_cert": None}, "certificate verify failed"), ({"server_name": None}, "mismatch"), ({"token": None}, "403")],
)
def test_tls_and_the_token_are_checked(nomad, cli, change, cause):
    ran = cli("plan", "nomad-clients", nomad=[nomad.settings(**change)])
    assert ran.code == 1
    assert cause in ran.message
