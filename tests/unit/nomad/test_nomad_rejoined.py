"""The record that a Nomad client leaves behind when it loses its state and joins again."""

import pytest

from fleetmend.core.config import Config
from tests.unit.builders import kept
from tests.unit.builders.nomad_api import Cluster

IGNORE = {"fleetmend": "ignore"}


@pytest.fixture
def cluster(monkeypatch):
    """`old` and `new` are one host's records. The grace time is over, and the ledger has seen neither."""
    made = Cluster(monkeypatch, "1.11.3")
    old = made.client("old", Name="web")
    made.lose("old")
    made.client("new", old["Address"], Name="web")
    made.elapse(Config().grace)
    return made


def test_the_old_record_goes_on_weak_evidence_though_its_instance_runs(cluster):
    cluster.nodes["old"]["Status"] = "ready"
    cluster.run("nomad-clients", "plan")
    cluster.nodes["old"]["Status"] = "down"
    (action,) = cluster.run("nomad-clients").actions
    assert action.weak
    assert list(cluster.nodes) == ["new"]


def test_every_old_record_of_a_client_goes_without_a_ledger(cluster):
    cluster.nodes["older"] = cluster.nodes["old"] | {"ID": "older", "CreateIndex": 0}
    cluster.run("nomad-clients")
    assert list(cluster.nodes) == ["new"]


def test_an_old_record_stays_for_the_grace_time(cluster):
    cluster.elapse(-1)
    assert "it stays for `grace`" in kept(cluster.run("nomad-clients"))["web"]


@pytest.mark.parametrize(
    ("node", "change"),
    [
        ("new", {"HTTPAddr": "10.0.0.2:5646"}),
        ("new", {"Name": "other"}),
        ("new", {"Datacenter": "elsewhere"}),
        ("new", {"NodePool": "elsewhere"}),
        ("new", {"Address": "10.0.0.99"}),
        ("new", {"CreateIndex": 0}),
        ("new", {"Status": "initializing"}),
        ("new", {"Status": "down"}),
        ("old", {"Status": "disconnected"}),
    ],
    ids=str,
)
def test_only_a_newer_ready_node_in_the_same_place_replaces_a_down_one(cluster, node, change):
    cluster.nodes[node] |= change
    assert cluster.run("nomad-clients").actions == []


def test_two_records_without_an_http_address_are_not_one_client(cluster):
    for node in cluster.nodes.values():
        node["HTTPAddr"] = ""
    assert cluster.run("nomad-clients").actions == []


def test_records_of_two_instances_are_not_one_client(cluster):
    for number, node in enumerate(cluster.nodes.values()):
        node["Meta"] = {"instance-id": f"i-{number:017}"}
    assert cluster.run("nomad-clients").actions == []


@pytest.mark.parametrize("where", ["old", "new", "instance"])
def test_an_exemption_keeps_the_old_record(cluster, where):
    cluster.run("nomad-clients", "plan")
    if where == "instance":
        cluster.ec2.change("old", tags=IGNORE)
    else:
        cluster.nodes[where]["Meta"] = IGNORE
    assert "exempt" in kept(cluster.run("nomad-clients"))["web"]


@pytest.mark.parametrize(("status", "stays"), [("unknown", True), ("lost", False), ("complete", False)])
def test_an_unknown_allocation_keeps_the_old_record(cluster, status, stays):
    cluster.allocation("edge", "old", status)
    cluster.run("nomad-clients")
    assert ("old" in cluster.nodes) is stays


def test_a_claim_keeps_the_old_record_on_any_version(cluster):
    cluster.allocation("db", "old", "lost")
    cluster.volume("data", writers=["db"])
    assert "default/data" in kept(cluster.run("nomad-clients"))["web"]


@pytest.mark.parametrize("status", [403, 500])
@pytest.mark.parametrize("call", ["allocations", "node/old/allocations", "node/new"])
def test_a_failed_read_keeps_the_old_record(cluster, call, status):
    cluster.errors[f"get {call}"] = status
    cluster.run("nomad-clients")
    assert "old" in cluster.nodes


def test_a_proven_termination_is_not_weakened_by_a_successor(cluster):
    instance = "i-0123456789abcdef0"
    cluster.nodes["old"]["Meta"] = {"instance-id": instance}
    cluster.launch("gone")
    cluster.ec2.change("gone", id=instance, state="terminated", address="")
    cluster.ec2.change("old", id="i-0123456789abcdef1")
    (action,) = cluster.run("nomad-clients").actions
    assert not action.weak


@pytest.mark.parametrize("change", ["the successor goes down", "an allocation turns unknown"])
def test_a_rejoin_is_looked_at_again_before_the_purge(cluster, change):
    cluster.after_the_plan = {
        "the successor goes down": lambda: cluster.lose("new"),
        "an allocation turns unknown": lambda: cluster.allocation("edge", "old", "unknown"),
    }[change]
    (action,) = cluster.run("nomad-clients").actions
    assert action.outcome == "kept"
    assert "old" in cluster.nodes
