"""The servers of another region, in the member list of this one."""

import pytest

from fleetmend.core.config import NomadCluster
from fleetmend.fixes.nomad.servers.regions import from_its_region
from fleetmend.systems.nomad import Nomad
from tests.unit.builders import build, kept
from tests.unit.builders.hosts import ID, dead, survey
from tests.unit.builders.nomad_api import Cluster


@pytest.fixture
def cluster(monkeypatch):
    """The ledger has seen the region `west` alive. Its servers `a` and `b` have left, and `a` is terminated."""
    made = Cluster(monkeypatch)
    for name in "ab":
        made.server(name, "west")
    made.run("nomad-servers", "plan")
    for name in "ab":
        made.members[name]["Status"] = "left"
    made.ec2.terminate("a")
    return made


@pytest.fixture
def retired(cluster):
    cluster.ec2.terminate("b")
    return cluster


@pytest.mark.parametrize("status", ["left", "failed"])
def test_a_retired_regions_servers_are_pruned(retired, status):
    retired.members["a"]["Status"] = status
    assert retired.run("nomad-servers").status == "done"
    assert list(retired.members) == ["leader"]


def test_another_regions_server_is_never_taken_for_a_peer_with_its_id(monkeypatch):
    cluster = Cluster(monkeypatch)
    cluster.server("clone", "west")
    cluster.members["clone"]["Tags"]["id"] = "leader"
    cluster.run("nomad-servers", "plan")
    cluster.members["clone"]["Status"] = "left"
    cluster.ec2.terminate("clone")
    (action,) = cluster.run("nomad-servers").actions
    assert action.voter == ""
    assert list(cluster.members) == ["leader"]
    assert cluster.peers == ["leader"]


def test_a_server_outside_ec2_is_not_judged_by_another_regions_server_with_its_id(monkeypatch):
    cluster = Cluster(monkeypatch)
    cluster.server("own")
    del cluster.ec2.instances["i-own"]
    cluster.server("clone", "west")
    cluster.members["clone"]["Tags"]["id"] = "own"
    cluster.run("nomad-servers", "plan")
    for name in ("own", "clone"):
        cluster.members[name]["Status"] = "left"
    cluster.ec2.terminate("clone")
    cluster.run("nomad-servers")
    assert list(cluster.members) == ["leader", "own"]


def test_members_are_this_regions_only(cluster):
    assert list(Nomad(NomadCluster(address="nomad"), None).members()) == ["leader"]


@pytest.mark.parametrize("status", ["alive", "leaving", "failed", "left"])
def test_a_region_with_a_server_whose_instance_runs_is_not_retired(cluster, status):
    cluster.members["b"]["Status"] = status
    assert "west is not retired" in kept(cluster.run("nomad-servers"))["a"]


def test_a_region_with_a_server_that_ec2_does_not_show_is_not_retired(cluster):
    del cluster.ec2.instances["i-b"]
    assert "west is not retired" in kept(cluster.run("nomad-servers"))["a"]


@pytest.mark.parametrize(("named", "objects"), [((), False), ([ID], True)], ids=["a sweep", "an event"])
def test_an_event_takes_only_proof_for_the_rest_of_a_region(named, objects):
    absent = dead("b")
    assert bool(from_its_region(survey(absent, named=named), "west", [absent.node], grace=0)) is objects


def test_a_stopped_server_stays_and_does_not_keep_the_rest_of_its_region(cluster):
    cluster.ec2.change("b", state="stopped")
    cluster.run("nomad-servers")
    assert list(cluster.members) == ["leader", "b"]


def test_a_live_third_region_does_not_keep_a_retired_one(retired):
    retired.server("c", "north")
    retired.run("nomad-servers")
    assert list(retired.members) == ["leader", "c"]


@pytest.mark.parametrize(
    ("region", "answers", "stays"),
    [("west", None, True), (None, "west", True), (None, None, True), ("north", None, False), (None, "north", False)],
)
def test_a_region_that_may_have_its_own_entry_is_not_retired(retired, region, answers, stays):
    retired.config["nomad"].append({"name": "other", "address": "other", "region": region})
    retired.other_entries = {"other": answers} if answers else {}
    retired.run("nomad-servers")
    assert ("a" in retired.members) is stays


def test_a_region_that_gets_a_server_after_the_plan_is_not_pruned(retired):
    retired.after_the_plan = lambda: retired.server("c", "west")
    assert {action.outcome for action in retired.run("nomad-servers").actions} == {"kept"}
    assert "a" in retired.members


def test_other_regions_do_not_raise_this_regions_cap(retired):
    for name in "cdefgh":
        retired.server(name, "north")
    fix = build("nomad-servers", retired.config)
    fix.context.provider = retired.ec2
    assert fix.plan(fix.observe()).population == 1


def test_an_old_nomad_says_that_it_cannot_prune_another_region(retired):
    retired.members["leader"]["Tags"]["build"] = "1.3.14"
    assert "too old to prune" in kept(retired.run("nomad-servers"))["a"]
