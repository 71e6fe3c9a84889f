"""The guards, shown with a fix that only keeps a list."""

import hashlib
import time

import pytest

from fleetmend.core.config import Config, Limits
from fleetmend.core.engine import RESERVE, Engine
from fleetmend.core.errors import RemoteError, StoreError
from fleetmend.core.guards import Cap
from fleetmend.core.journal import Journal
from fleetmend.core.model import DONE, Action, Fix, Plan, Quorum, Request, new_run
from fleetmend.core.state import Lease, Pause
from fleetmend.store.sqlite import SqliteStore
from lab.simulation.hosts.run import MemoryStore


class Listed(Fix):
    name = "listed"

    def __init__(self, targets, weak=False, voters=None, population=0, after=lambda: None):
        super().__init__("system", "prod")
        self.targets = list(targets)
        self.weak = weak
        self.voters = voters
        self.population = population
        self.after = after
        self.leader = "a"
        self.removed = []
        self.looks = 0

    def observe(self):
        self.looks += 1
        return [target for target in self.targets if target not in self.removed]

    def plan(self, seen):
        voters = {voter: ok for voter, ok in (self.voters or {}).items() if voter not in self.removed}
        actions = [
            Action("remove", name, "dead", weak=self.weak, voter=name if name in voters else "", data={"was": name})
            for name in seen
        ]
        return Plan(actions, population=self.population, quorum=Quorum(self.leader, voters))

    def apply(self, actions):
        self.removed += [action.target for action in actions]
        self.after()
        return [DONE] * len(actions)


class Bench:
    def __init__(self, path):
        self.store = SqliteStore(path)
        self.now = time.time()

    def run(self, fix, mode="apply", approve=None, **config):
        self.id = new_run(self.now)
        engine = Engine(Config(**config), self.store, self.now + 100, lambda: self.now)
        return engine.run(self.id, Request(mode=mode, approve=approve), [fix]).results[0]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "state.db")


def test_plan_mode_changes_nothing(bench):
    result = bench.run(fix := Listed("xy"), "plan")
    assert fix.removed == []
    assert [action.outcome for action in result.actions] == ["planned"] * 2


def test_the_cap_counts_across_invocations_until_its_window_has_passed(bench):
    assert bench.run(Listed("abc", weak=True)).status == "done"
    assert bench.run(fix := Listed("def", weak=True)).status == "refused"
    assert fix.removed == []
    assert bench.run(Listed("de", weak=True)).status == "done"
    bench.now += 3601
    assert bench.run(Listed("fghij", weak=True)).status == "done"


@pytest.mark.parametrize(("count", "status"), [(20, "done"), (21, "refused")])
def test_the_larger_of_count_and_share_applies(bench, count, status):
    assert bench.run(Listed(map(str, range(count)), weak=True, population=100)).status == status


def test_a_fixs_own_limits_replace_only_the_keys_that_they_name(bench):
    config = {"limits": {"count": 1, "window": "1m"}, "fixes": {"listed": {"limits": {"count": 3}}}}
    assert bench.run(Listed("abc", weak=True), **config).status == "done"
    assert bench.run(Listed("d", weak=True), **config).status == "refused"
    bench.now += 61
    assert bench.run(Listed("d", weak=True), **config).status == "done"


def test_22000_weak_removals_are_all_counted_and_no_item_outgrows_the_store():
    store, limits = MemoryStore(), Limits(count=22_000, share=0)
    removals = [Action("remove", hashlib.sha512(b"%d" % number).hexdigest(), "dead") for number in range(22_001)]
    Cap(store, "listed/prod", limits, now=1).spend(removals[1:])
    assert max(len(item) for space in store.spaces.values() for item in space.values()) < 350_000
    assert "22000 were made" in Cap(store, "listed/prod", limits, now=2).objection(removals[:1], population=0)


def test_proof_is_not_capped(bench):
    bench.run(fix := Listed(map(str, range(50))))
    assert len(fix.removed) == 50


def test_an_approval_covers_only_what_was_reviewed_and_is_still_dead(bench):
    bench.run(Listed("abcdef", weak=True))
    result = bench.run(fix := Listed("bcdefg", weak=True), approve=bench.id)
    assert fix.removed == [*"bcdef"]
    assert [skip.target for skip in result.skipped] == ["g"]


def test_voters_go_one_at_a_time_with_a_fresh_look_between(bench):
    fix = Listed("de", voters={"a": True, "b": True, "c": True, "d": False, "e": False})
    assert bench.run(fix).status == "done"
    assert fix.removed == ["d", "e"]
    assert fix.looks == 2


@pytest.mark.parametrize(
    ("leader", "voters", "why"),
    [
        ("", {"a": True, "b": True, "c": False}, "no leader"),
        ("a", {"a": True, "b": False, "c": False}, "only 1 of 3"),
        ("a", {"a": True, "b": False, "c": True}, "1 healthy of 2"),
        ("c", {"c": True}, "0 healthy of 0"),
    ],
)
def test_a_voter_stays_unless_a_healthy_majority_remains(bench, leader, voters, why):
    fix = Listed("c", voters=voters)
    fix.leader = leader
    result = bench.run(fix)
    assert result.status == "refused"
    assert fix.removed == []
    assert why in result.message


def test_a_held_lease_means_waiting_until_it_expires(bench):
    assert Lease(bench.store, "system/prod", lambda: bench.now).take(bench.now + 60)
    result = bench.run(fix := Listed("x"))
    assert result.status == "waiting"
    assert result.retry_after > 0
    assert fix.removed == []
    bench.now += 61
    bench.run(fix)
    assert fix.removed == ["x"]


def test_a_pause_stops_a_run_at_its_next_step(bench):
    result = bench.run(fix := Listed("xyz", after=lambda: Pause(bench.store).set("maintenance", "now")))
    assert result.status == "refused"
    assert fix.removed == ["x"]


def test_no_batch_starts_that_could_outlive_the_lease(bench):
    def slow():
        bench.now += 101 - RESERVE

    result = bench.run(fix := Listed("xy", after=slow))
    assert result.status == "waiting"
    assert fix.removed == ["x"]


def test_nothing_is_removed_if_the_copy_cannot_be_stored(bench, monkeypatch):
    put = bench.store.put

    def full(space, key, *rest):
        if key.startswith("copies/"):
            raise StoreError("disk full")
        put(space, key, *rest)

    monkeypatch.setattr(bench.store, "put", full)
    result = bench.run(fix := Listed("x"))
    assert result.status == "failed"
    assert result.message == "disk full"
    assert fix.removed == []


def test_an_error_leaves_the_outcome_unknown_and_frees_the_lease(bench):
    def broken():
        raise RemoteError("timed out")

    result = bench.run(Listed("xy", after=broken))
    assert result.status == "failed"
    assert [action.outcome for action in result.actions] == ["unknown", "waiting"]
    assert bench.run(Listed("y")).status == "done"


def test_a_crash_leaves_the_intent_and_the_copy_on_record(bench):
    def crash():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bench.run(Listed("x", after=crash))
    journal = Journal(bench.store)
    (action,) = journal.result(journal.passes(bench.id)[0])["actions"]
    assert action["outcome"] == "unknown"
    assert action["data"] == {"was": "x"}


class Restarting(Listed):
    def plan(self, seen):
        plan = super().plan(seen)
        plan.actions[0].returns = True
        return plan


def test_a_restart_needs_a_majority_of_all_seats_where_a_removal_needs_one_of_the_rest(bench):
    assert bench.run(Listed("b", voters={"a": True, "b": True})).status == "done"
    assert bench.run(Restarting("b", voters={"a": True, "b": True})).status == "refused"


def test_a_fix_with_a_lease_of_its_own_still_takes_the_clusters_for_a_voter(bench):
    assert Lease(bench.store, "system/prod", lambda: bench.now).take(bench.now + 60)
    fixes = [Listed("x"), Listed("c", voters=dict.fromkeys("abc", True))]
    for fix in fixes:
        fix.lease = "system/prod/node"
    assert [bench.run(fix).status for fix in fixes] == ["done", "waiting"]
