"""A down Nomad client that may hold a CSI claim."""

import pytest

from fleetmend.core.config import NomadCluster
from fleetmend.fixes.nomad.clients.fix import purge
from fleetmend.systems.nomad import Nomad
from tests.unit.builders import kept
from tests.unit.builders.nomad_api import Cluster

PLUGIN = {"CSINodePlugins": {"ebs": {}}}
CSI_VOLUME = {"data": {"Type": "csi"}}


def with_a_terminated_client(monkeypatch, version="1.9.7", **fields):
    cluster = Cluster(monkeypatch, version)
    cluster.client("dead", **fields)
    cluster.run("nomad-clients", "plan")
    cluster.ec2.terminate("dead")
    cluster.lose("dead")
    return cluster


def claim(cluster, node="dead", **volume):
    cluster.allocation("db", node, "lost", volumes=CSI_VOLUME)
    cluster.volume("data", **volume or {"writers": ["db"]})


@pytest.mark.parametrize("mode", ["writers", "readers"])
@pytest.mark.parametrize("fields", [PLUGIN, {}], ids=["with its plugin", "after its plugin has stopped"])
def test_a_client_is_kept_until_its_claim_is_released(monkeypatch, mode, fields):
    cluster = with_a_terminated_client(monkeypatch, **fields)
    claim(cluster, **{mode: ["db"]})
    assert "default/data" in kept(cluster.run("nomad-clients"))["dead"]
    cluster.volume("data")
    cluster.run("nomad-clients")
    assert "dead" not in cluster.nodes


@pytest.mark.parametrize(
    ("servers", "client", "stays"),
    [("1.10.0", "1.10.0", False), ("1.10.0", "1.9.7", True), ("1.9.7", "1.10.0", True), ("1.10.0", "", True)],
)
def test_a_claim_keeps_a_client_unless_it_and_the_servers_are_new_enough(monkeypatch, servers, client, stays):
    cluster = with_a_terminated_client(monkeypatch, servers, Attributes={"nomad.version": client}, **PLUGIN)
    claim(cluster)
    cluster.run("nomad-clients")
    assert ("dead" in cluster.nodes) is stays


def test_a_nomad_that_cannot_list_all_namespaces_at_once_is_asked_for_each(monkeypatch):
    cluster = with_a_terminated_client(monkeypatch, "1.0.18", **PLUGIN)
    claim(cluster, writers=["db"], namespace="shop")
    assert "shop/data" in kept(cluster.run("nomad-clients"))["dead"]


def test_the_claim_of_another_client_keeps_nothing(monkeypatch):
    cluster = with_a_terminated_client(monkeypatch, **PLUGIN)
    claim(cluster, node="other")
    cluster.run("nomad-clients")
    assert "dead" not in cluster.nodes


@pytest.mark.parametrize(("plugin", "stays"), [("ebs", True), ("efs", False)])
def test_a_claim_whose_allocation_was_collected_keeps_the_clients_of_its_plugin(monkeypatch, plugin, stays):
    cluster = with_a_terminated_client(monkeypatch, **PLUGIN)
    cluster.volume("data", writers=["collected"], plugin=plugin)
    cluster.run("nomad-clients")
    assert ("dead" in cluster.nodes) is stays


@pytest.mark.parametrize(("call", "right"), [("volumes", "csi-list-volume"), ("volume/csi/data", "csi-read-volume")])
def test_a_token_that_cannot_see_claims_keeps_the_client_and_names_the_right(monkeypatch, call, right):
    cluster = with_a_terminated_client(monkeypatch, **PLUGIN)
    claim(cluster, node="other")
    cluster.errors[f"get {call}"] = 403
    assert right in kept(cluster.run("nomad-clients"))["dead"]


@pytest.mark.parametrize("denied", [["volume/csi/data"], ["volumes", "allocations"]], ids=str)
def test_a_claimant_stays_if_the_token_hides_its_allocation_too(monkeypatch, denied):
    cluster = with_a_terminated_client(monkeypatch)
    claim(cluster)
    cluster.hidden, cluster.errors = {"db"}, {f"get {call}": 403 for call in denied}
    assert "may hold a CSI claim" in kept(cluster.run("nomad-clients"))["dead"]


def test_a_client_that_cannot_hold_a_claim_goes_whatever_the_token_may_see(monkeypatch):
    cluster = with_a_terminated_client(monkeypatch)
    cluster.allocation("web", "dead", "lost", volumes={"logs": {"Type": "host"}})
    cluster.errors["get volumes"] = 403
    assert cluster.run("nomad-clients").status == "done"
    assert "dead" not in cluster.nodes


@pytest.mark.parametrize("status", [403, 404, 500])
@pytest.mark.parametrize("calls", [["volumes"], ["volume/csi/data"], ["volumes", "node/dead/allocations"]], ids=str)
@pytest.mark.parametrize("fields", [PLUGIN, {}], ids=["with its plugin", "after its plugin has stopped"])
def test_no_failed_read_lets_a_claimant_go(monkeypatch, fields, calls, status):
    cluster = with_a_terminated_client(monkeypatch, **fields)
    claim(cluster)
    cluster.errors = {f"get {call}": status for call in calls}
    cluster.run("nomad-clients")
    assert "dead" in cluster.nodes


def test_a_claim_that_shows_after_the_plan_stops_the_purge(monkeypatch):
    cluster = with_a_terminated_client(monkeypatch, **PLUGIN)
    cluster.after_the_plan = lambda: claim(cluster)
    cluster.run("nomad-clients")
    assert "dead" in cluster.nodes


def test_the_rolls_purge_leaves_a_claimant(monkeypatch):
    cluster = with_a_terminated_client(monkeypatch, **PLUGIN)
    nomad, judged = Nomad(NomadCluster(address="nomad"), None), cluster.nodes["dead"]
    claim(cluster)
    assert purge(nomad, "dead", judged).state == "kept"
    cluster.volume("data")
    assert purge(nomad, "dead", judged).state == "done"


def test_a_sweep_of_healthy_clients_reads_no_volume(monkeypatch):
    cluster = Cluster(monkeypatch)
    cluster.client("up", **PLUGIN)
    claim(cluster, node="up")
    cluster.run("nomad-clients")
    cluster.calls.clear()
    cluster.run("nomad-clients")
    assert cluster.calls == ["get status/leader", "get nodes", "get services"]
