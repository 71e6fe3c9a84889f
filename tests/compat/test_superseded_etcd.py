"""The released names of etcd-restart still do their work, and what the release stored is read."""

from dataclasses import replace

import pytest

from fleetmend.core.config import Config
from fleetmend.core.model import Request, new_run
from fleetmend.core.work import Key, read_work
from fleetmend.core.workflow import Workflow
from fleetmend.fixes import etcd_checks
from fleetmend.fixes.context import Context
from fleetmend.fixes.etcd.state import State
from fleetmend.fixes.etcd_restart import EtcdRestart, build
from fleetmend.fixes.etcd_roll import Roll, Seen
from lab.simulation.etcd.rig import Rig
from lab.simulation.hosts.run import MemoryStore
from tests.compat import released
from tests.unit.builders import NOW, steps
from tests.unit.builders.etcd import SETTINGS, files, member, members

pytestmark = pytest.mark.no_cluster


def roll(**request):
    context = Context(Config(etcd=[SETTINGS]), MemoryStore(), None, None, None, lambda: NOW, run_id=new_run(NOW))
    (fix,) = build(context, Request(**request))
    return Roll(fix.config, fix.request, fix)


def test_the_checks_answer_as_they_did():
    def changes(found):
        return [(str(change.member), change.install, change.restart) for change in found]

    seen = members(wanted=files("new"))
    assert list(etcd_checks.faults(seen, NOW)) == []
    assert len(etcd_checks.expiring(seen, 10**12)) == 6
    assert etcd_checks.generation(seen) != etcd_checks.generation(members())
    refusing = [replace(found, admissions={}) for found in members(stale=True, handshake="refused")]  # As released.
    assert etcd_checks.locked_out(refusing, NOW).instance.id == "a"
    assert etcd_checks.serves_its_files(seen[0])
    assert changes(etcd_checks.trust_changes(seen, NOW)) == [(name, "bundle", True) for name in "bca"]
    assert changes(etcd_checks.leaf_changes(seen)) == [(name, "leaf", False) for name in "bca"]
    assert changes(etcd_checks.distrust_changes(seen, bundled=["c"])) == [("c", "ca", True)]
    assert changes(etcd_checks.forced_changes(seen, ["b", "c"])) == [("a", "none", True)]
    assert etcd_checks.Change(seen[0], "none", True, "why").why == "why"


def test_a_seen_is_planned_by_the_roll_and_by_the_fix():
    seen, planner = Seen(NOW, {}, members=members(stale=True), dependants=[("d", "api")]), roll()
    expected = [*(f"restart-member {name}" for name in "bca"), "restart-dependant api on d"]
    assert steps(planner.plan(seen)) == expected
    assert steps(planner.workflow.plan(seen)) == expected
    assert planner.plan(Seen(NOW, {}, refusal="an agent is offline")).status == "refused"


def test_a_roll_waits_for_uploads_to_end():
    assert roll(mode="apply", trigger="event").settling(Seen(NOW, {}, uploaded=NOW - 10)) == 20


def test_the_state_of_one_plan_leads_to_the_next_and_ends():
    planner, seen = roll(mode="apply"), [member("b", stale=True), member("a"), member("c")]
    begun = planner.plan(Seen(NOW, {}, members=seen))
    sent = planner.plan(Seen(NOW + 1, begun.state, members=seen))
    assert steps(sent) == ["restart-member b"]
    assert "ended" not in sent.state
    marker = planner.workflow.step_of(sent.actions[0]).marker
    seen[0] = replace(member("b"), process="another", finished={marker})
    back = planner.plan(Seen(NOW + 5, sent.state, members=seen))
    assert planner.plan(Seen(NOW + 15, back.state, members=seen)).state["ended"]["status"] == "done"


def test_the_fix_can_be_called_part_by_part():
    with Rig(settle=0) as cluster:
        cluster.issue("old", serial=1)
        cluster.run(until=lambda: True)
        context = Context(cluster.config, cluster.store, None, cluster.world, None, cluster.clock)
        fix = EtcdRestart(cluster.config.etcd[0], context, Request(mode="apply"))
        assert isinstance(fix, Workflow)
        assert len(fix.members()) == 3
        fix.announce()
        (outcome,) = fix.apply(fix.plan(fix.observe()).actions)
    assert outcome.state == "done"
    assert [host.files == host.source for host in cluster.world.members] == [False, True, False]


@pytest.mark.parametrize(
    ("fixture", "phase", "to_put_back"),
    [
        ("first-member", "trusting", 1),
        ("second-member", "restarting", 0),
        ("before-dependant", "installing", 3),
        ("after-dependant", "distrusting", 0),
        ("backing-out", "backing-out", 0),
        ("failed", "failed", 0),
        ("ended", "done", 0),
    ],
)
def test_each_stored_roll_has_a_phase(fixture, phase, to_put_back):
    (stored,) = (item["value"] for item in released(f"state/etcd-{fixture}")["items"] if item["space"] == "work")
    state = read_work(Key("etcd-restart", "lab", ""), stored, State).state
    assert state.phase == phase
    assert sum(backup.fate == "installed" for backup in state.backups) == to_put_back
