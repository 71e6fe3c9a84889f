"""When the absence of a pod or an allocation is believed."""

import pytest

from fleetmend.fixes.consul.pods.witness import SECOND_LOOK
from fleetmend.fixes.consul.strangers import PASSES_FOR
from fleetmend.fixes.consul.zombies.fix import PATIENCE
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
    unchecked,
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
    assert "none of its pods has a passing entry" in made.warnings[0]
    assert "up" not in reasons(made)


@pytest.mark.parametrize("address", ["web-0", "10.9.0.2"])
@pytest.mark.parametrize("listed", [(), (UP_POD,)], ids=["it explains nothing", "it leaves some"])
def test_time_does_not_count_for_what_the_right_cluster_might_list(address, listed):
    made = plan(UP, STRANGER, critical("x", address), pods=[cluster(*listed, networks=None)], critical_for=0)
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


@pytest.mark.parametrize("entry", [passing, critical], ids=["passing", "critical"])
def test_what_one_cluster_listed_counts_for_no_other(entry):
    sweeps, entries = Sweeps(), (UP, entry("theirs", "10.7.0.1", meta=by_uid("theirs")))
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


class TestAStranger:
    """An entry that passes, and whose workload no listing has."""

    KINDS = pytest.mark.parametrize(
        "fields",
        [{"meta": by_uid("theirs")}, {"address": "10.9.0.7"}, {"address": "vm01"}, {"instance": TASK}],
        ids=["by uid", "by address", "a VM among pods", "an allocation"],
    )

    def fate(self, fields, passes_for, *, exclusive=False, between=None):
        fields, sweeps = {"instance": "x"} | fields, Sweeps()
        others = UP, UP_TASK, passing("by-host-name", "up")
        witnesses = {"pods": [cluster(UP_POD, exclusive=exclusive)], "nomad": nomad(others=[OTHER])}
        sweeps.twice(*others, passing(**fields), after=passes_for, **witnesses)
        if between:
            sweeps.once(*others, critical(**fields), **witnesses | between)
        return fates(sweeps.twice(*others, critical(**fields), **witnesses)).get(fields["instance"])

    @KINDS
    @pytest.mark.parametrize("between", [None, {"pods": [FAILS], "nomad": nomad(absent=(), failure="down")}])
    def test_what_kept_passing_unlisted_stays_when_it_falls_sick(self, fields, between):
        assert self.fate(fields, PASSES_FOR, between=between) is None

    @KINDS
    def test_a_zombie_whose_check_took_a_while_to_fail_goes(self, fields):
        assert self.fate(fields, PASSES_FOR - 1) == "proof"

    @pytest.mark.parametrize(("address", "fate"), [("10.9.0.7", "proof"), ("vm01", None)])
    def test_exclusive_rules_out_other_clusters_but_no_vm(self, address, fate):
        assert self.fate({"address": address}, PASSES_FOR, exclusive=True) == fate


@pytest.mark.parametrize(
    ("host", "fate"), [("redis.cache.example.com", {}), ("redis.cache.default.svc", {"x": "proof"})]
)
def test_a_pod_that_shares_the_first_label_of_an_outside_host_is_not_its_pod(host, fate):
    sweeps, entries = Sweeps(), (UP, unchecked("x", host, service="redis"))
    sweeps.once(*entries, pods=[cluster(UP_POD, pod("redis", "10.9.0.7"))])
    assert fates(sweeps.twice(*entries, pods=[cluster(UP_POD)])) == fate


@pytest.mark.parametrize("now", [pod("x", "10.9.0.2", "debug"), pod("x")], ids=["relabelled", "with no address"])
def test_the_pod_that_was_seen_behind_an_entry_keeps_it_while_it_is_listed(now):
    sweeps = Sweeps()
    sweeps.once(UP, passing("x"), pods=[cluster(UP_POD, pod("x", "10.9.0.2"))])
    assert fates(sweeps.twice(UP, critical("x"), pods=[cluster(UP_POD, now)])) == {}


@pytest.mark.parametrize("spelling", ["fd00:9:0:0:0:0:0:5", "FD00:9::5", "[fd00:9::5]", "fd00:9:0:0:0:0:0:5%eth0"])
def test_an_ipv6_address_is_its_pods_in_any_spelling(spelling):
    pods = [cluster(UP_POD, pod("sick", "fd00:9::5"), networks="fd00:9::/64")]
    assert fates(plan(UP, critical("sick", spelling), critical("x", "fd00:9::6"), pods=pods)) == {"x": "proof"}


@pytest.mark.parametrize(("tags", "ignore"), [(["fleetmend=ignore"], []), ([], ["balancer"])])
def test_an_exempt_entry_that_names_no_pod_is_no_sign_of_another_cluster(tags, ignore):
    balancer = passing("lb", "10.9.0.200", service="balancer", Tags=tags)
    assert fates(plan(UP, balancer, ZOMBIE, pods=[cluster(UP_POD)], zombies={"ignore": ignore})) == {"x": "proof"}


@pytest.mark.parametrize("address", ["127.0.1.1", "0.0.0.0", "169.254.1.1", "172.17.0.2"])
def test_an_address_that_each_host_has_for_itself_supersedes_nothing_elsewhere(address):
    assert fates(plan(critical("a", address, Port=80), passing("b", address, Port=80, node="host-2", index=2))) == {}


class TestTheSecondLook:
    """An absence by address or name counts only once it has been seen twice."""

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
