"""What consul-zombies plans for one entry."""

import pytest

from tests.unit.builders import kept, steps
from tests.unit.builders.services import NODE, TASK, critical, passing, plan

UP, RUNNING = passing("up", pod="web-1"), {"web-1": "10.9.0.1"}


@pytest.mark.parametrize("status", ["complete", "failed"])
@pytest.mark.parametrize("entry", [critical, passing], ids=["critical", "passing"])
def test_an_allocation_that_has_ended_is_proof(entry, status):
    (action,) = plan(entry(TASK), allocation=status).actions
    assert action.target == f"{TASK} on {NODE}"
    assert not action.weak


@pytest.mark.parametrize(("entry", "status"), [(critical(TASK), "running"), (passing(TASK), "lost")])
def test_an_allocation_that_may_run_keeps_its_entry(entry, status):
    assert steps(plan(entry, allocation=status)) == []


def test_a_pod_that_kubernetes_lacks_is_proof():
    (action,) = plan(UP, critical("old", pod="web-0"), pods=RUNNING).actions
    assert action.target == f"old on {NODE}"
    assert not action.weak


def test_a_pod_that_runs_keeps_its_critical_entry():
    assert steps(plan(UP, critical("sick", pod="web-0"), pods=RUNNING | {"web-0": "10.9.0.2"})) == []


def test_a_passing_entry_on_a_node_of_no_listed_cluster_stays():
    assert steps(plan(UP, passing("theirs", pod="db-0", node="far-virtual"), pods=RUNNING)) == []


def test_time_counts_only_when_asked_for_and_is_weak():
    assert steps(plan(UP, critical("down"))) == []
    (action,) = plan(UP, critical("down"), critical_for=0).actions
    assert action.weak


@pytest.mark.parametrize(("after", "expected"), [(899, []), (900, [f"remove-service down on {NODE}"])])
def test_an_entry_stays_until_it_has_been_critical_for_long_enough(after, expected):
    assert steps(plan(UP, critical("down"), critical_for="15m", after=after)) == expected


def test_time_does_not_count_in_an_outage():
    assert "outage" in kept(plan(critical("down"), critical_for=0))[f"down on {NODE}"]


def test_time_does_not_count_if_the_token_hides_entries():
    made = plan(UP, critical("down"), critical_for=0, hidden=True)
    assert steps(made) == []
    assert made.status == "refused"


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        (critical(TASK, Tags=["fleetmend=ignore"]), "exempt"),
        (critical(TASK, checks={"_node_maintenance": "critical"}), "in maintenance"),
        (critical(TASK, "consul"), "never removed"),
        (critical(TASK, "legacy-db"), "ignored by the config"),
    ],
)
def test_what_is_spared_stays_in_spite_of_proof(entry, why):
    made = plan(entry, allocation="complete", zombies={"ignore": "legacy-*"})
    assert steps(made) == []
    assert why in kept(made)[f"{TASK} on {NODE}"]


def test_an_agent_outside_the_configured_networks_is_not_called():
    made = plan(critical(TASK, checks={"serfHealth": "passing"}), allocation="complete")
    assert steps(made) == []
    assert "by hand: curl" in kept(made)[f"{TASK} on {NODE}"]


def test_a_witness_that_failed_fails_the_run():
    assert plan(UP, problems=["no evidence from Kubernetes"]).status == "failed"
