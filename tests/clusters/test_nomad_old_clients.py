"""nomad-clients on Nomad 1.3, which strands CSI claims and lets service registrations outlive their allocation."""

import pytest

from lab.clusters import crowd
from lab.clusters.nomad import SAMPLE_POLICY, NomadCluster
from lab.process import until

NO_NAMESPACES = 'node { policy = "write" }'
RELEASED_POLICY = NO_NAMESPACES + '\nnamespace "*" { capabilities = ["list-jobs", "read-job"] }'


@pytest.fixture(scope="module")
def nomad(lab):
    return NomadCluster(lab, binary="old-nomad")


@pytest.fixture(autouse=True)
def _configured_and_tidied(nomad, lab, cli):
    cli.config, first = {"nomad": [nomad.settings()]}, len(lab.hosts)
    yield
    for job in nomad.api("GET", "jobs"):
        nomad.api("DELETE", f"job/{job['ID']}?purge=true")
    for host in lab.hosts[first:]:
        host.terminate(forget=True)
    for node in nomad.api("GET", "nodes"):
        nomad.api("PUT", f"node/{node['ID']}/purge")


def with_policy(nomad, rules, name):
    return {"nomad": [nomad.settings(token=nomad.token_for(rules, name))]}


def terminated_client(nomad, lab, csi_plugin=None):
    """Returns its name."""
    ((instance, address),) = launched = crowd.launch(lab, 1)
    crowd.register(nomad, launched, csi_plugin)
    lab.cloud.terminate(instance)
    return crowd.name_at(address)


def test_a_terminated_client_stays_until_its_claim_is_released(nomad, lab, cli):
    host = nomad.add()
    cli("plan")
    (allocation,) = nomad.run_job("database")
    bystander = terminated_client(nomad, lab, csi_plugin="ebs")
    crowd.claim_volume(nomad, "data", "ebs", allocation)
    host.terminate()
    until(lambda: set(nomad.nodes().values()) == {"down"}, "Nomad to notice")

    ran = cli("apply", "nomad-clients")
    assert "default/data" in ran.skipped[host.nomad_name]
    assert ran.targets() == {bystander}
    released = cli("apply", "nomad-clients", **with_policy(nomad, RELEASED_POLICY, "released"))
    assert "default/data" in released.skipped[host.nomad_name]

    crowd.release_volume(nomad, "data", allocation)
    assert cli("apply", "nomad-clients").targets() == {host.nomad_name}


def test_a_token_that_cannot_list_volumes_or_allocations_keeps_every_old_client(nomad, lab, cli):
    with_plugin, plain = terminated_client(nomad, lab, csi_plugin="efs"), terminated_client(nomad, lab)
    until(lambda: set(nomad.nodes().values()) == {"down"}, "Nomad to notice")
    ran = cli("apply", "nomad-clients", **with_policy(nomad, NO_NAMESPACES, "no-namespaces"))
    assert ran.code == 0
    assert ran.targets() == set()
    assert "csi-list-volume" in ran.skipped[with_plugin]
    assert "csi-list-volume" in ran.skipped[plain]
    assert cli("apply", "nomad-clients").targets() == {with_plugin, plain}


@pytest.mark.parametrize("allocation", ["complete", "collected"])
def test_a_registration_that_outlives_its_allocation_goes_and_a_running_one_stays(nomad, cli, allocation):
    host, service = nomad.add(), f"web-{allocation}"
    group = {
        "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
        "Services": [{"Name": service, "Provider": "nomad", "PortLabel": "http"}],
    }
    nomad.run_job("old", **group)
    (orphan,) = until(lambda: nomad.registrations(service), "the registration")
    nomad.api("DELETE", "job/old")
    until(lambda: nomad.api("GET", f"allocation/{orphan['AllocID']}")["ClientStatus"] == "complete", "the job to end")
    if allocation == "collected":

        def collected():
            nomad.api("PUT", "system/gc")
            return nomad.api("GET", f"allocation/{orphan['AllocID']}", allow=(404,)) is None

        until(collected, "the allocation to be collected")
    (running,) = nomad.run_job("new", **group)
    until(lambda: [found["AllocID"] for found in nomad.registrations(service)] == [running["ID"]], "the new one")
    crowd.register_services(nomad, host, [orphan])

    may_not_delete = cli("apply", "nomad-clients", **with_policy(nomad, RELEASED_POLICY, "released"))
    assert may_not_delete.code == 0
    assert "submit-job" in may_not_delete.actions("kept")[0]["detail"]

    policy = SAMPLE_POLICY.read_text().replace('# "submit-job"', '"submit-job"')
    assert orphan["ID"] in cli("apply", "nomad-clients", **with_policy(nomad, policy, "may-delete")).targets()
    assert [found["AllocID"] for found in nomad.registrations(service)] == [running["ID"]]
    nomad.api("DELETE", "job/new")
    until(lambda: nomad.registrations(service) == [], "the client to deregister")
