"""When the absence of a pod or an allocation is believed."""

import pytest

from fleetmend.core.pod_witness import SECOND_LOOK
from fleetmend.fixes.consul.zombies import PATIENCE
from tests.unit.builders.services import (
    FAILS,
    TASK,
    Sweeps,
    by_name,
    by_uid,
    cluster,
    critical,
    fates,
    nomad,
    passing,
    plan,
    pod,
    reasons,
)

UP, UP_POD = passing("up", "10.9.0.1", meta=by_uid("up")), pod("up", "10.9.0.1")
ZOMBIE = critical("x", meta=by_uid("gone"))
STRANGER = passing("theirs", "10.7.0.1", meta=by_uid("theirs"))
OTHER = "0a1b2c3d-0000-4000-8000-000000000001"
UP_TASK = passing(f"_nomad-task-{OTHER}-work-web", "10.0.0.7")


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("source", ["ours", "another"], ids=["it is empty", "it is another cluster"])
def test_a_listing_that_explains_nothing_removes_nothing(source, exclusive):
    sweeps, entries = Sweeps(), (UP, critical("sick", meta=by_uid("sick")))
    sweeps.once(*entries, pods=[cluster(UP_POD, pod("sick"))])
    made = sweeps.twice(*entries, pods=[cluster(pod("other"), source=source, exclusive=exclusive)], critical_for=0)
    assert fates(made) == {}
    assert "explains nothing" in made.warnings[0]
    assert "up" not in reasons(made)


@pytest.mark.parametrize("address", ["web-0", "10.9.0.2"])
def test_time_does_not_count_for_what_the_right_cluster_might_list(address):
    made = plan(UP, critical("x", address), pods=[cluster(networks=None)], critical_for=0)
    assert fates(made) == {}


@pytest.mark.parametrize(("exclusive", "expected"), [(False, {}), (True, {"x": "proof", "theirs": "weak"})])
def test_a_passing_entry_of_no_listed_pod_hints_at_another_cluster(exclusive, expected):
    assert fates(plan(UP, STRANGER, ZOMBIE, pods=[cluster(UP_POD, exclusive=exclusive)])) == expected


def test_the_report_names_the_entry_that_stands_in_the_way():
    made = plan(UP, STRANGER, ZOMBIE, pods=[cluster(UP_POD)])
    assert "--id theirs" in reasons(made)["theirs"]
    assert "another Kubernetes cluster" in made.warnings[0]


def test_a_token_that_hides_entries_may_hide_that_hint():
    assert fates(plan(UP, ZOMBIE, pods=[cluster(UP_POD)], hidden=True)) == {}


def test_what_one_cluster_listed_counts_for_no_other():
    sweeps, entries = Sweeps(), (UP, STRANGER)
    sweeps.once(*entries, pods=[cluster(pod("theirs"), source="far")])
    made = sweeps.twice(*entries, pods=[cluster(UP_POD, exclusive=True)])
    assert fates(made) == {}
    assert "another Kubernetes cluster" in reasons(made)["theirs"]


def test_what_a_token_hid_for_a_while_is_not_forgotten():
    sweeps, sick = Sweeps(), critical("x", meta=by_uid("theirs"))
    sweeps.once(UP, sick, pods=[cluster(UP_POD), cluster(pod("theirs"), source="far")])
    sweeps.once(UP, pods=[cluster(UP_POD)], hidden=True)
    assert fates(sweeps.twice(UP, sick, pods=[cluster(UP_POD)])) == {}


def test_each_cluster_that_could_hold_the_pod_must_be_vouched_for():
    assert fates(plan(UP, ZOMBIE, pods=[cluster(UP_POD), cluster(source="wrong")])) == {}


def test_an_idle_cluster_does_not_hold_up_one_with_other_networks():
    made = plan(UP, ZOMBIE, pods=[cluster(UP_POD), cluster(source="idle", networks="10.7.0.0/16")])
    assert fates(made) == {"x": "proof"}


def test_an_idle_cluster_does_not_hold_up_what_another_once_listed():
    sweeps, idle = Sweeps(), cluster(source="idle")
    sweeps.once(UP, ZOMBIE, pods=[cluster(UP_POD, pod("gone")), idle])
    assert fates(sweeps.once(UP, ZOMBIE, pods=[cluster(UP_POD), idle])) == {"x": "proof"}


def test_one_cluster_that_fails_keeps_everything():
    made = plan(UP, ZOMBIE, pods=[cluster(UP_POD), FAILS], critical_for=0)
    assert fates(made) == {}
    assert made.status == "failed"


def test_only_proof_counts_while_a_witness_fails():
    twins = critical("old", Port=80), passing("new", Port=80, node="host-2", index=2)
    assert fates(plan(*twins, critical(TASK), pods=[FAILS], nomad=nomad("complete"))) == {TASK: "proof"}


def test_only_proof_counts_while_a_listing_may_be_the_wrong_one():
    twins = critical("old", Port=80), passing("new", Port=80, node="host-2", index=2)
    assert fates(plan(*twins, UP, pods=[cluster(pod("stranger", "10.9.0.77"))])) == {}


def test_what_an_unvouched_nomad_holds_back_counts_against_the_cap():
    made = plan(UP, critical(TASK), nomad=nomad(others=[OTHER]), critical_for=0)
    assert made.withheld == 1


class TestTheSecondLook:
    PODS = (cluster(UP_POD),)

    @pytest.mark.parametrize("meta", [None, by_name("gone")], ids=["address", "name"])
    @pytest.mark.parametrize(("after", "fate"), [(SECOND_LOOK - 1, "waiting"), (SECOND_LOOK, "proof")])
    def test_an_absence_is_seen_twice(self, meta, after, fate):
        assert fates(plan(UP, critical("x", meta=meta), pods=self.PODS, after=after, critical_for=0)) == {"x": fate}

    def test_the_pass_ends_waiting_in_between(self):
        made = Sweeps().once(UP, critical("x"), pods=self.PODS)
        assert made.status == "waiting"
        assert made.retry_after == SECOND_LOOK

    def test_a_uid_needs_none(self):
        assert fates(Sweeps().once(UP, ZOMBIE, pods=self.PODS)) == {"x": "proof"}

    @pytest.mark.parametrize(
        "between",
        [[cluster(UP_POD, pod("late", "10.9.0.2"))], [FAILS], [cluster(UP_POD, source="another")]],
        ids=["listed", "failing", "another cluster"],
    )
    def test_both_looks_must_agree_with_nothing_between(self, between):
        sweeps = Sweeps()
        for pods in (self.PODS, between, self.PODS):
            made = sweeps.once(UP, critical("x"), pods=pods)
            sweeps.now += SECOND_LOOK
            assert fates(made).get("x") != "proof"

    def test_a_long_run_leaves_it_to_the_next(self):
        sweeps = Sweeps()
        sweeps.now += PATIENCE
        assert sweeps.once(UP, critical("x"), pods=self.PODS).status == "done"


@pytest.mark.parametrize(
    ("entries", "listing"),
    [
        pytest.param([UP], nomad(others=[OTHER]), id="it explains nothing"),
        pytest.param([UP_TASK, passing(TASK.replace("0000-w", "0002-w"))], nomad(others=[OTHER]), id="a stranger"),
        pytest.param([UP_TASK], nomad(others=[OTHER], absent=()), id="the token may not see it"),
        pytest.param([UP_TASK], nomad(others=[OTHER], failure="no evidence from Nomad"), id="it fails"),
    ],
)
def test_an_allocation_stays_unless_nomads_listing_is_whole_and_vouched_for(entries, listing):
    assert fates(plan(*entries, critical(TASK), nomad=listing, critical_for=0)) == {}


def test_an_allocation_stays_if_the_listing_lacks_the_client_that_ran_it():
    sweeps, entries = Sweeps(), (UP_TASK, critical(TASK))
    sweeps.once(*entries, nomad=nomad("running", others=[OTHER]))
    assert fates(sweeps.once(*entries, nomad=nomad(others=[OTHER], clients={}))) == {}
