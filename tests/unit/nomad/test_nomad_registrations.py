"""Native service registrations that outlive their allocation."""

import pytest

from fleetmend.core.journal import Journal
from tests.unit.builders import kept
from tests.unit.builders.nomad_api import Cluster

IGNORE = {"fleetmend": "ignore"}


@pytest.fixture
def cluster(monkeypatch):
    """`web-1` is the registration of a complete allocation on a ready client."""
    made = Cluster(monkeypatch, "1.3.14")
    made.client("client")
    made.allocation("alloc", "client", "complete")
    made.registration("web-1", "alloc", "client", Namespace="shop")
    return made


@pytest.mark.parametrize(
    ("allocation", "client", "stays"),
    [
        ("complete", "ready", False),
        ("failed", "ready", False),
        ("complete", "down", False),
        ("running", "ready", True),
        ("running", None, True),
        ("pending", "ready", True),
        ("lost", "ready", True),
        ("lost", None, True),
        ("unknown", "disconnected", True),
        ("a status of the future", "ready", True),
        (None, "ready", False),
        (None, None, False),
        (None, "down", True),
        (None, "disconnected", True),
        (None, "initializing", True),
    ],
)
def test_a_registration_goes_only_if_its_allocation_has_ended(cluster, allocation, client, stays):
    cluster.allocation("alloc", "client", allocation) if allocation else cluster.allocations.clear()
    cluster.lose("client", client) if client else cluster.nodes.clear()
    assert cluster.run("nomad-clients").status == "done"
    assert ("web-1" in cluster.registrations) is stays


def test_a_copy_of_the_registration_is_stored(cluster):
    registration, journal = cluster.registrations["web-1"], Journal(cluster.store)
    cluster.run("nomad-clients")
    (copy,) = journal.copies(journal.passes(cluster.run_id)[0])
    assert copy["data"]["registration"] == registration


def test_an_allocation_that_the_token_may_not_see_keeps_its_registration(cluster):
    cluster.hidden.add("alloc")
    assert "read-job" in kept(cluster.run("nomad-clients"))["web-1"]


@pytest.mark.parametrize("status", [403, 404, 500])
@pytest.mark.parametrize("call", ["services", "service/web", "allocations", "allocation/alloc", "node/client"])
def test_no_failed_read_removes_a_registration(cluster, call, status):
    cluster.run("nomad-clients", "plan")
    cluster.allocations.clear()
    cluster.errors[f"get {call}"] = status
    cluster.run("nomad-clients")
    assert "web-1" in cluster.registrations


@pytest.mark.parametrize(("status", "ending"), [(403, "done"), (404, "done"), (500, "failed")])
def test_dead_clients_go_though_services_cannot_be_listed(cluster, status, ending):
    cluster.run("nomad-clients", "plan")
    cluster.ec2.terminate("client")
    cluster.lose("client")
    cluster.errors["get services"] = status
    assert cluster.run("nomad-clients").status == ending
    assert cluster.nodes == {}


@pytest.mark.parametrize("where", ["service", "node", "instance"])
def test_an_exemption_keeps_a_registration(cluster, where):
    if where == "instance":
        cluster.ec2.change("client", tags=IGNORE)
    elif where == "node":
        cluster.run("nomad-clients", "plan")  # The ledger does not read a ready node's meta twice.
        cluster.nodes["client"]["Meta"] = IGNORE
    else:
        cluster.registrations["web-1"]["Tags"] = ["fleetmend=ignore"]
    assert "exempt" in kept(cluster.run("nomad-clients"))["web-1"]


def test_a_token_that_may_not_delete_keeps_the_registration_and_names_the_right(cluster):
    cluster.errors["delete service/web/web-1"] = 403
    result = cluster.run("nomad-clients")
    assert result.status == "done"
    assert result.actions[0].outcome == "kept"
    assert "submit-job" in result.actions[0].detail


def test_an_id_that_no_url_can_name_does_not_fail_the_sweep(cluster):
    cluster.registration("web/2", "alloc", "client")
    assert "slash" in kept(cluster.run("nomad-clients"))["web/2"]


@pytest.mark.parametrize("change", ["it is registered again", "its allocation runs again"])
def test_a_registration_is_looked_at_again_before_it_is_deleted(cluster, change):
    cluster.after_the_plan = {
        "it is registered again": lambda: cluster.registrations["web-1"].update(ModifyIndex=2),
        "its allocation runs again": lambda: cluster.allocation("alloc", "client", "running"),
    }[change]
    (action,) = cluster.run("nomad-clients").actions
    assert action.outcome == "kept"
    assert "web-1" in cluster.registrations


def test_a_registration_that_its_client_removed_meanwhile_is_done(cluster):
    cluster.after_the_plan = cluster.registrations.clear
    (action,) = cluster.run("nomad-clients").actions
    assert action.outcome == "done"


def test_an_event_about_an_instance_reads_no_service(cluster):
    cluster.run("nomad-clients", instance_ids=["i-0123456789abcdef0"])
    assert "get services" not in cluster.calls


def test_running_registrations_cost_one_call_for_each_service_and_are_not_reported(cluster):
    cluster.run("nomad-clients")
    for number in range(50):
        cluster.allocation(f"alloc-{number}", "client")
        cluster.registration(f"web-{number}", f"alloc-{number}", "client")
    cluster.calls.clear()
    assert cluster.run("nomad-clients").skipped == []
    assert cluster.calls == ["get status/leader", "get nodes", "get services", "get service/web", "get allocations"]
