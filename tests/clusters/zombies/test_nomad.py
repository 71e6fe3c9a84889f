"""A real Nomad as the witness to the entries of its tasks."""

import uuid

import pytest

from lab import ROOT
from lab.clusters.nomad import NomadCluster
from lab.clusters.registrars import nomad_task
from lab.process import until
from tests.clusters.zombies import ids


@pytest.fixture(scope="module")
def nomad(cluster, lab):
    """Its first client shares a host with a Consul agent."""
    made = NomadCluster(lab)
    made.add(cluster.agent)
    made.api("POST", "namespace/private", {"Name": "private"})
    made.up = made.run_job("up")[0]["ID"]
    return made


def test_what_has_ended_or_is_absent_goes_and_what_runs_or_is_hidden_stays(consul, nomad, sweep):
    ended, unseen = nomad.run_job("ended")[0]["ID"], nomad.run_job("unseen", namespace="private")[0]["ID"]
    nomad.api("DELETE", "job/ended")
    until(lambda: not nomad.running("ended"), "the job to stop")
    going = {nomad_task(consul, consul.agent, ended, status) for status in ("critical", "passing")}
    going.add(nomad_task(consul, consul.agent, uuid.uuid4(), "critical"))
    staying = {nomad_task(consul, consul.agent, nomad.up, status) for status in ("critical", "passing")}
    staying.add(nomad_task(consul, consul.agent, unseen, "critical"))
    policy = (ROOT / "samplecfg/nomad-policy.hcl").read_text() + 'namespace "private" { policy = "deny" }'

    failed = sweep("--critical-for", "0s", nomad=[nomad.settings(token=str(uuid.uuid4()))])
    assert failed.code == 1
    assert failed.targets() == set()
    partial = nomad.settings(token=nomad.token_for(policy, "partial"))
    assert ids(sweep("--critical-for", "0s", nomad=[partial])) == going
    assert consul.services() == staying


def test_a_cut_off_clients_entries_outlast_the_collection_of_its_lost_allocation(consul, nomad, sweep):
    nomad.add(consul.other)
    here = {"LTarget": "${node.unique.name}", "RTarget": consul.other.nomad_name, "Operand": "="}
    allocation = nomad.run_job("cut-off", Constraints=[here])[0]["ID"]
    nomad_task(consul, consul.agent, nomad.up, "passing")
    entries = {nomad_task(consul, consul.other, allocation, status) for status in ("critical", "passing")}
    assert ids(sweep(nomad=[nomad.settings()])) == set()

    consul.other.processes.pop("nomad").stop()
    until(lambda: nomad.api("GET", f"allocation/{allocation}")["ClientStatus"] == "lost", "the allocation to be lost")
    assert ids(sweep(nomad=[nomad.settings()])) == set()
    nomad.api("DELETE", "job/cut-off?purge=true")

    def collected():
        nomad.api("PUT", "system/gc")
        return nomad.api("GET", f"allocation/{allocation}", allow=(404,)) is None

    until(collected, "Nomad to collect it", pause=0.5)
    assert ids(sweep(nomad=[nomad.settings()])) == set()
    assert consul.services() >= entries
