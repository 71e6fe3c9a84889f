"""The table of docs/consul-zombies.md, row by row."""

import pytest

from tests.unit.builders import steps
from tests.unit.builders.services import (
    FAILS,
    NODE,
    NODE_ADDRESS,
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
    unchecked,
)

UP, UP_POD = passing("up", "10.9.0.1", meta=by_uid("up")), pod("up", "10.9.0.1")
"""An entry that vouches for a listing, and its pod."""
OURS = [cluster(UP_POD)]
OTHER_ALLOCATION = "0a1b2c3d-0000-4000-8000-000000000001"
UP_TASK = passing(f"_nomad-task-{OTHER_ALLOCATION}-work-web", "10.0.0.7")
AGENT = {"agent": "passing"}
SYNCED = {"external-k8s-ns": "default", "external-k8s-ref-kind": "Pod", "external-k8s-ref-name": "web-0"}


def with_pod(*pods, **settings):
    return [cluster(UP_POD, *pods, **settings)]


class TestRow1AnAgentHasForgottenIt:
    """The catalog has an entry that its own agent does not know."""

    @pytest.mark.parametrize("entry", [critical, passing, unchecked], ids=["critical", "passing", "unchecked"])
    def test_it_goes_even_as_the_last_of_a_named_service(self, entry):
        assert fates(plan(entry("x", **AGENT), forgotten=["x"], services=["web"])) == {"x": "proof"}

    def test_it_goes_although_its_pod_runs(self):
        made = plan(UP, critical("x", **AGENT), pods=with_pod(pod("x", "10.9.0.2")), forgotten=["x"])
        assert fates(made) == {"x": "proof"}

    def test_the_agents_of_healthy_entries_are_not_asked(self):
        sweeps = Sweeps()
        sweeps.once(passing("a", **AGENT), critical("b", node="host-2", **AGENT))
        assert sweeps.asked == {"host-2"}

    def test_a_silent_agent_only_skips_the_row(self):
        made = plan(critical("x", **AGENT), forgotten=["x"], silent=[NODE])
        assert fates(made) == {}
        assert made.status == "done"


class TestRow2ANewerEntryHasItsPort:
    """A critical entry has a newer, passing twin at its address and port."""

    OLD = critical("old", Port=80)

    @pytest.mark.parametrize(("node", "fate"), [(NODE, "proof"), ("host-2", "weak")])
    def test_it_goes(self, node, fate):
        assert fates(plan(self.OLD, passing("new", Port=80, node=node, index=2))) == {"old": fate}

    @pytest.mark.parametrize(
        "other",
        [
            pytest.param(passing("new", Port=80, index=0), id="older"),
            pytest.param(critical("new", Port=80, index=2), id="critical too"),
            pytest.param(passing("new", Port=81, index=2), id="another port"),
            pytest.param(passing("new", Port=80, index=2, Tags=["v2"]), id="other tags"),
            pytest.param(passing("new", Port=80, index=2, service="api"), id="another service"),
            pytest.param(passing("new", "10.9.0.3", Port=80, index=2), id="another address"),
        ],
    )
    def test_only_a_newer_passing_twin_supersedes(self, other):
        assert fates(plan(self.OLD, other)) == {}

    def test_port_0_is_no_port(self):
        assert fates(plan(critical("old"), passing("new", index=2))) == {}

    def test_each_node_has_its_own_loopback(self):
        new = passing("new", "127.0.0.1", Port=80, node="host-2", index=2)
        assert fates(plan(critical("old", "127.0.0.1", Port=80), new)) == {}

    def test_a_successor_that_its_agent_has_forgotten_supersedes_nothing(self):
        made = plan(critical("old", Port=80, **AGENT), passing("new", Port=80, index=2, **AGENT), forgotten=["new"])
        assert fates(made) == {"new": "proof"}

    @pytest.mark.parametrize("meta", [None, by_name("web-0")], ids=["by address", "by name"])
    @pytest.mark.parametrize("pods", [with_pod(pod("web-0", "10.9.0.2")), [FAILS]], ids=["listed", "failing"])
    def test_a_crash_loops_ids_go_while_the_pod_runs(self, pods, meta):
        loop = [critical(f"id-{n}", Port=80, index=n, meta=meta) for n in range(8)]
        made = plan(UP, *loop, passing("new", Port=80, index=9, meta=meta), pods=pods)
        assert fates(made) == {f"id-{n}": "proof" for n in range(8)}

    @pytest.mark.parametrize("pods", [with_pod(pod("own", "10.9.0.2")), [FAILS]], ids=["listed", "failing"])
    def test_an_entry_with_a_pod_of_its_own_is_not_superseded(self, pods):
        old = critical("old", Port=80, meta=by_uid("own"))
        assert fates(plan(UP, old, passing("new", Port=80, index=2), pods=pods)) == {}

    @pytest.mark.parametrize("status", ["running", "lost"])
    def test_an_entry_with_an_allocation_of_its_own_is_not_superseded(self, status):
        assert fates(plan(critical(TASK, Port=80), passing("new", Port=80, index=2), nomad=nomad(status))) == {}

    def test_on_another_node_it_is_proof_once_its_pod_has_left_the_address_to_the_next(self):
        sweeps = Sweeps()
        sweeps.once(passing("old", Port=80), pods=[cluster(pod("web-a", "10.9.0.2"))])
        new = passing("new", Port=80, node="host-2", index=2)
        assert fates(sweeps.once(self.OLD, new, pods=[cluster(pod("web-b", "10.9.0.2"))])) == {"old": "proof"}


class TestRow3ItsWorkloadRuns:
    """Kubernetes or Nomad lists the workload behind an entry."""

    @pytest.mark.parametrize(
        ("entry", "its_pod"),
        [
            pytest.param(critical("x", meta=by_uid("web-0")), pod("web-0", "10.9.0.9"), id="by uid"),
            pytest.param(critical("x", meta=by_name("web-0")), pod("web-0", "10.9.0.2"), id="by name"),
            pytest.param(critical("x", meta=by_name("web-0")), pod("web-0"), id="no address yet"),
            pytest.param(critical("x", "10.8.0.1", meta=by_name("web-0")), pod("web-0", "10.9.0.2"), id="second NIC"),
            pytest.param(critical("x", NODE_ADDRESS, meta=by_name("web-0")), pod("web-0", "10.9.0.2"), id="host port"),
            pytest.param(critical("x"), pod("web-0", "10.9.0.2"), id="by address"),
            pytest.param(critical("x", "10.8.0.1"), pod("web-0", "10.8.0.1"), id="outside pod_networks"),
            pytest.param(critical("x", "web-0"), pod("web-0"), id="by host name"),
            pytest.param(critical("x", "Web-0.web.default.svc"), pod("web-0"), id="by its full name"),
            pytest.param(critical("x", "custom"), pod("web-0", host_name="custom"), id="spec.hostname"),
            pytest.param(critical("x", "w" * 62), pod("w" * 62 + "-abcde"), id="a shortened host name"),
        ],
    )
    def test_a_running_pods_entry_stays_however_long_it_is_critical(self, entry, its_pod):
        made = plan(UP, entry, pods=with_pod(its_pod), critical_for=0)
        assert fates(made) == {}
        assert "its pod runs" in made.skipped[0].reason

    @pytest.mark.parametrize("status", ["pending", "running"])
    def test_a_running_allocations_entry_stays_however_long_it_is_critical(self, status):
        assert fates(plan(UP, critical(TASK), nomad=nomad(status), critical_for=0)) == {}

    @pytest.mark.parametrize(("workload", "expected"), [("web", {}), ("batch", {"x": "proof"})])
    def test_an_address_that_went_to_another_workload_no_longer_keeps_it(self, workload, expected):
        sweeps = Sweeps()
        sweeps.once(UP, passing("x"), pods=with_pod(pod("web-a", "10.9.0.2")))
        assert fates(sweeps.twice(UP, critical("x"), pods=with_pod(pod("next", "10.9.0.2", workload)))) == expected

    @pytest.mark.parametrize(
        "meanwhile", [with_pod(pod("green", "10.9.0.2", "green")), [FAILS]], ids=["seen", "unseen"]
    )
    def test_an_entry_that_has_passed_under_the_new_workload_is_that_ones(self, meanwhile):
        sweeps = Sweeps()
        sweeps.once(UP, passing("x"), pods=with_pod(pod("blue", "10.9.0.2", "blue")))
        sweeps.once(UP, passing("x"), pods=meanwhile)
        assert fates(sweeps.twice(UP, critical("x"), pods=with_pod(pod("green", "10.9.0.2", "green")))) == {}


@pytest.mark.parametrize("status", ["complete", "failed"])
@pytest.mark.parametrize("entry", [critical, passing, unchecked], ids=["critical", "passing", "unchecked"])
def test_row_4_an_allocation_that_has_ended_is_proof(entry, status):
    assert fates(plan(entry(TASK, **AGENT), nomad=nomad(status))) == {TASK: "proof"}


def test_row_5_a_force_deleted_pod_that_still_passes_its_agents_check_stays():
    sweeps, serving = Sweeps(), passing("x", meta=by_uid("web-0"), **AGENT)
    sweeps.once(UP, serving, pods=with_pod(pod("web-0", "10.9.0.2")))
    made = sweeps.twice(UP, serving, pods=OURS)
    assert fates(made) == {}
    assert "--id x" in made.skipped[0].reason


class TestRow6AVouchedListingLacksIt:
    """A critical entry's pod or allocation is not listed."""

    @pytest.mark.parametrize("meta", [by_uid("gone"), by_name("gone"), None], ids=["uid", "name", "address"])
    def test_a_critical_entry_goes(self, meta):
        assert fates(plan(UP, critical("x", meta=meta), pods=OURS)) == {"x": "proof"}

    def test_a_deleted_service_goes_although_none_of_it_passes(self):
        assert fates(plan(UP, critical("x", service="deleted"), pods=OURS)) == {"x": "proof"}

    @pytest.mark.parametrize("networks", ["10.9.0.0/16", None])
    def test_of_a_pod_that_has_moved_the_old_entry_goes_and_the_starting_one_stays(self, networks):
        old, new = critical("old", meta=by_name("db-0")), critical("new", "10.9.0.3", meta=by_name("db-0"), index=2)
        made = plan(UP, old, new, pods=with_pod(pod("db-0", "10.9.0.3"), networks=networks))
        assert fates(made) == {"old": "proof"}

    @pytest.mark.parametrize(
        ("address", "listed"),
        [
            pytest.param("10.8.0.1", pod("other"), id="outside pod_networks"),
            pytest.param("10.9.0.2", pod("other", node_address="10.9.0.2"), id="a Kubernetes node's"),
            pytest.param("10.9.0.2", pod("other", "10.9.0.2", host_network=True), id="on the host's network"),
            pytest.param(NODE_ADDRESS, pod("other"), id="a Consul node's"),
        ],
    )
    def test_an_address_that_is_no_pods_says_nothing(self, address, listed):
        networks = "10.9.0.0/16" if address == "10.8.0.1" else "10.0.0.0/8"
        assert fates(plan(UP, critical("x", address), pods=with_pod(listed, networks=networks))) == {}

    @pytest.mark.parametrize(
        ("name", "expected"), [("web-old", {"x": "proof"}), (NODE, {}), ("k8s-1", {}), ("db.example.com", {})]
    )
    def test_a_host_name_counts_unless_it_is_a_nodes_or_a_domains(self, name, expected):
        assert fates(plan(passing("up", "up"), critical("x", name), pods=OURS)) == expected

    def test_a_host_name_says_nothing_in_a_service_that_names_no_listed_pod(self):
        assert fates(plan(UP, passing("a", "vm-1", service="db"), critical("b", "vm-2", service="db"), pods=OURS)) == {}

    def test_a_host_name_says_nothing_in_a_service_that_also_runs_elsewhere(self):
        entries = passing("up", "up"), passing("a", "vm-1", **AGENT), critical("b", "vm-2")
        assert fates(plan(*entries, pods=with_pod(exclusive=True))) == {}

    def test_a_host_name_that_was_a_listed_pods_counts_after_its_service_is_deleted(self):
        sweeps = Sweeps()
        sweeps.once(UP, passing("x", "api-a", service="api"), pods=with_pod(pod("api-a")))
        assert fates(sweeps.twice(UP, critical("x", "api-a", service="api"), pods=OURS)) == {"x": "proof"}

    @pytest.mark.parametrize(("entry", "expected"), [(critical, {TASK: "proof"}), (unchecked, {})])
    def test_an_allocation_that_nomad_lacks_is_proof_for_a_critical_entry(self, entry, expected):
        sweeps = Sweeps()
        sweeps.once(UP_TASK, entry(TASK), nomad=nomad("running", others=[OTHER_ALLOCATION]))
        assert fates(sweeps.once(UP_TASK, entry(TASK), nomad=nomad(others=[OTHER_ALLOCATION]))) == expected

    @pytest.mark.parametrize(
        ("status", "client_then", "client_now"),
        [
            ("lost", "down", "ready"),
            ("unknown", "disconnected", "ready"),
            ("running", "down", "ready"),
            ("running", "ready", "down"),
        ],
    )
    def test_the_absence_of_what_nomad_had_lost_sight_of_says_nothing(self, status, client_then, client_now):
        sweeps, entries = Sweeps(), (UP_TASK, critical(TASK))
        assert fates(sweeps.once(*entries, nomad=nomad(status, client_then, [OTHER_ALLOCATION]))) == {}
        assert fates(sweeps.once(*entries, nomad=nomad(None, client_now, [OTHER_ALLOCATION]))) == {}


class TestRow7WithoutKubernetes:
    """A critical entry's pod name passes at another address."""

    OLD = critical("old", meta=by_name("db-0"))

    @pytest.mark.parametrize(
        ("where", "fate"), [({}, "proof"), ({"node": "host-2"}, "weak"), (AGENT, "weak")], ids=["same", "far", "agent"]
    )
    def test_a_newer_entry_of_the_same_pod_name_supersedes_it(self, where, fate):
        old = critical("old", meta=by_name("db-0"), agent=where.get("agent"))
        assert fates(plan(old, passing("new", "10.9.0.3", meta=by_name("db-0"), index=2, **where))) == {"old": fate}

    @pytest.mark.parametrize("pods", [[], [FAILS]], ids=["absent", "failing"])
    def test_a_starting_successor_is_not_taken_for_the_zombie(self, pods):
        zombie = passing("zombie", "10.9.0.3", meta=by_name("db-0"), index=0)
        assert fates(plan(zombie, self.OLD, pods=pods)) == {}

    @pytest.mark.parametrize(
        "pods",
        [[FAILS], [cluster(pod("db-0", "10.9.0.3")), cluster(pod("db-0", "10.9.0.2"), source="far")]],
        ids=["failing", "listed"],
    )
    def test_a_namesake_in_another_cluster_stays_once_kubernetes_is_configured(self, pods):
        assert fates(plan(self.OLD, passing("new", "10.9.0.3", meta=by_name("db-0"), index=2), pods=pods)) == {}

    @pytest.mark.parametrize(("address", "meta"), [("10.9.0.2", by_name("db-0")), ("fd00::2", by_uid("db-0"))])
    def test_two_entries_of_one_pod_do_not_supersede_each_other(self, address, meta):
        assert fates(plan(critical("old", meta=meta), passing("new", address, meta=meta, index=2))) == {}


def test_row_7_is_not_used_once_kubernetes_is_configured():
    old = critical("old", meta=by_name("k8s-1"))  # On the host's network, where Kubernetes has no word on it.
    assert fates(plan(UP, old, passing("new", "10.9.0.3", meta=by_name("k8s-1"), index=2), pods=OURS)) == {}


class TestRow8NobodyRunsItsCheck:
    """An entry can never turn critical, and its pod is not listed."""

    @pytest.fixture(
        params=[
            pytest.param(passing("x", meta=by_uid("web-0")), id="consul-k8s"),
            pytest.param(passing("x", meta=by_name("web-0")), id="consul-k8s without a uid"),
            pytest.param(unchecked("x", "10.8.0.2", node="k8s-sync", meta=SYNCED), id="catalog sync"),
            pytest.param(unchecked("x", **AGENT), id="Registrator"),
        ]
    )
    def zombie(self, request):
        return request.param

    def test_it_is_proof_if_the_same_cluster_once_listed_the_pod(self, zombie):
        sweeps = Sweeps()
        sweeps.once(UP, zombie, pods=with_pod(pod("web-0", zombie["Service"]["Address"])))
        assert fates(sweeps.twice(UP, zombie, pods=OURS)) == {"x": "proof"}

    def test_a_pod_that_was_never_listed_may_be_another_clusters(self, zombie):
        assert fates(plan(UP, zombie, pods=OURS)) == {}

    def test_it_is_weak_if_there_is_no_other_cluster(self, zombie):
        assert fates(plan(UP, zombie, pods=with_pod(exclusive=True))) == {"x": "weak"}

    def test_a_synthetic_node_of_the_listing_vouches_for_its_own_entries_alone(self):
        ours, theirs = (passing(n, meta=by_uid(n), node=f"{n}-virtual") for n in ("k8s-1", "far"))
        assert fates(plan(UP, ours, theirs, pods=OURS)) == {"k8s-1": "weak"}


class TestRow9TheClock:
    """An entry has been critical for `critical_for`, and no witness can say why."""

    def test_time_counts_only_when_asked_for_and_is_weak(self):
        assert fates(plan(UP, critical("x"))) == {}
        assert fates(plan(UP, critical("x"), critical_for=0)) == {"x": "weak"}

    @pytest.mark.parametrize(("after", "expected"), [(899, {}), (900, {"x": "weak"})])
    def test_an_entry_stays_until_it_has_been_critical_for_long_enough(self, after, expected):
        assert fates(plan(UP, critical("x"), critical_for="15m", after=after)) == expected

    def test_time_does_not_count_in_an_outage(self):
        assert "outage" in plan(critical("x"), critical_for=0).skipped[0].reason

    def test_time_does_not_count_on_a_lost_agent(self):
        assert fates(plan(UP, critical("x", node="host-2", agent="critical"), critical_for=0)) == {}

    def test_time_counts_for_a_host_that_kubernetes_cannot_speak_for(self):
        made = plan(passing("up", NODE_ADDRESS), critical("x", NODE_ADDRESS), pods=[cluster()], critical_for=0)
        assert fates(made) == {"x": "weak"}

    def test_time_does_not_count_if_the_token_hides_entries(self):
        made = plan(UP, critical("x"), critical_for=0, hidden=True)
        assert fates(made) == {}
        assert made.status == "refused"


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        (critical(TASK, Tags=["fleetmend=ignore"]), "exempt"),
        (critical(TASK, checks={"_node_maintenance": "critical"}), "in maintenance"),
        (critical(TASK, service="consul"), "never removed"),
        (critical(TASK, service="legacy-db"), "ignored by the config"),
    ],
)
@pytest.mark.parametrize("named", [{}, {"id": TASK}], ids=["sweep", "by id"])
def test_what_is_spared_stays_in_spite_of_proof(entry, why, named):
    made = plan(entry, nomad=nomad("complete"), zombies={"ignore": "legacy-*"}, **named)
    assert fates(made) == {}
    assert why in made.skipped[0].reason


@pytest.mark.parametrize(
    "shape", [{"check_id": "x:vault-sealed-check"}, {"node_meta": {"external-node": "true"}}], ids=["Vault", "esm"]
)
@pytest.mark.parametrize(
    ("named", "expected"),
    [
        ({}, {}),
        ({"services": ["web"]}, {"x": "weak"}),
        ({"zombies": {"services": {"web": {}}}}, {"x": "weak"}),
        ({"id": "x"}, {"x": "proof"}),
    ],
)
def test_vault_and_esm_are_spared_unless_named(shape, named, expected):
    assert fates(plan(UP, critical("x", node="host-2", **shape), critical_for=0, **named)) == expected


@pytest.mark.parametrize(("fields", "expected"), [({}, ["remove-node k8s-2-virtual"]), ({"Namespace": "default"}, [])])
def test_an_emptied_synthetic_node_goes_unless_it_may_have_other_namespaces(fields, expected):
    made = plan(UP, critical("x", node="k8s-2-virtual", meta=by_uid("gone"), **fields), pods=OURS)
    assert steps(made)[1:] == expected
