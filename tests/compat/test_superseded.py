"""Released names that are now adapters still do their work, by today's rules."""

import json
from ipaddress import ip_network
from types import SimpleNamespace

import pytest

from fleetmend.core.pods import Pod, Pods
from fleetmend.core.witness import judge
from fleetmend.fixes.consul_zombies import Seen
from fleetmend.fixes.workloads import ABSENT, Allocations, Workloads
from fleetmend.systems.catalog import read_entries
from tests.unit.builders import NOW, build, hosts
from tests.unit.builders.services import ALLOCATION, TASK, by_name, by_uid, critical, fates, passing

pytestmark = pytest.mark.no_cluster


def entries(*items):
    consul = SimpleNamespace(
        config=SimpleNamespace(namespace=None),
        get=lambda path: ["web"],
        items=lambda path: [(item, json.dumps(item)) for item in items],
    )
    return read_entries(consul)[0]


@pytest.fixture
def pods():
    made = Pods([ip_network("10.9.0.0/16")])
    made.add(Pod("uid-up", "default", "up"), ["10.9.0.1"], ["k8s-1"])
    return made


def test_pods_answers_as_it_did(pods):
    assert pods.has(Pod("", "", "up"))
    assert not pods.runs(Pod("", "default", "up"), "10.9.0.2")
    assert [pods.vacant(address) for address in ("10.9.0.1", "10.9.0.2", "10.8.0.1")] == [False, True, False]
    assert pods.doubt(["10.9.0.1"]) == ""
    assert "10.9.0.2" in pods.doubt(["10.9.0.2"])


def test_workloads_gives_verdicts_and_seen_is_planned(pods):
    up, sick = passing("up", "10.9.0.1", meta=by_uid("up")), critical("sick", "10.9.0.1")
    found = entries(up, sick, critical("old", meta=by_name("gone")), critical(TASK))
    workloads = Workloads(found, pods, Allocations({ALLOCATION: "complete"}), {})
    verdicts = [workloads.verdict(entry) for entry in found]
    assert [verdict and verdict.kind for verdict in verdicts] == [None, None, "proven", "proven"]

    fix = build("consul-zombies", {"consul": [{"address": "consul"}]})
    assert fates(fix.plan(Seen(NOW, found, [], [], False, workloads, []))) == {"old": "proof", TASK: "proof"}


def test_an_absent_allocation_is_judged_by_todays_rules():
    (entry,) = entries(passing(TASK))
    verdict = Workloads([entry], None, Allocations({ALLOCATION: ABSENT}), {}).verdict(entry)
    assert verdict is None


def test_pods_is_still_a_surveys_witness(pods):
    dead, live = hosts.dead(address="10.9.0.2"), hosts.live("up", "10.9.0.1")
    dead.node.pod, live.node.pod = Pod("", "", "gone"), Pod("", "", "up")
    assert judge(hosts.survey(dead, live, pods=pods), dead.node, grace=600).kind == "proven"
