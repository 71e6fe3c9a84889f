"""The pause, the clocks, the cap, a lease, a refused run and the undo copies that the release stored."""

import pytest

from lab.clusters.consul import ConsulCluster
from tests.compat import FIXTURES
from tests.compat.compare import losses

BATCH = {"batch-1", "batch-2", "batch-3"}
REMOVE_BATCH = ("apply", "consul-zombies", "--service", "batch", "--critical-for", "0s")


@pytest.fixture(scope="module")
def shared_consul(lab):
    return ConsulCluster(lab)


@pytest.fixture
def consul(shared_consul):
    """The catalog that the release saw, with the same indexes, less what it removed."""
    shared_consul.restore((FIXTURES / "state/zombies.snapshot").read_bytes())
    for removed in ("web-old", "api-1", "api-2", "api-3"):
        shared_consul.api("PUT", "catalog/deregister", {"Node": "k8s-1-virtual", "ServiceID": removed})
    return shared_consul


@pytest.fixture
def resumed(upgrade, consul, cli):
    """Opens the state at an age, and ends its pause. Returns the ids of the released runs."""

    def at(age):
        upgrade.open("zombies", {"consul": [consul.settings()]}, {}, age)
        assert cli("resume").code == 0
        return upgrade.fixture["runs"]

    return at


def test_a_pause_still_holds_until_it_is_ended(upgrade, consul, cli):
    upgrade.open("zombies", {"consul": [consul.settings()]}, {}, age=86400)
    paused = cli(*REMOVE_BATCH)
    assert paused.code == 3
    assert "network maintenance" in paused.message
    assert consul.services() >= BATCH

    cli("resume")
    assert cli(*REMOVE_BATCH).code == 0
    assert not BATCH & consul.services()


@pytest.mark.parametrize(("minutes", "stays"), [(10, True), (16, False)])
def test_a_critical_clock_runs_on(resumed, consul, cli, minutes, stays):
    resumed(age=minutes * 60)
    assert cli("apply", "consul-zombies", "--service", "slow", "--critical-for", "15m").code == 0
    assert ("slow-1" in consul.services()) == stays


@pytest.mark.parametrize(("minutes", "code", "left"), [(50, 3, BATCH), (61, 0, set())])
def test_what_was_spent_counts_under_the_cap_until_its_window_has_passed(resumed, consul, cli, minutes, code, left):
    resumed(age=minutes * 60)
    assert cli(*REMOVE_BATCH).code == code
    assert BATCH & consul.services() == left


def test_a_refused_run_can_be_approved(resumed, consul, cli):
    runs, before = resumed(age=60), consul.services()
    assert cli("apply", "--approve", runs["refused batch"]).code == 0
    assert before - consul.services() == BATCH


def test_a_removal_can_be_undone(resumed, consul, cli):
    runs = resumed(age=86400)
    assert cli("undo", runs["removed web-old"]).code == 0
    (entry,) = (found for found in consul.api("GET", "health/service/web") if found["Service"]["ID"] == "web-old")
    assert losses({"Address": "10.9.0.2", "Port": 8080, "Tags": ["v1"]}, entry["Service"]) == []
    assert [check["Status"] for check in entry["Checks"]] == ["critical"]


def test_the_removal_of_a_node_can_be_undone(upgrade, consul, cli):
    upgrade.open("emptied-node", {"consul": [consul.settings()]}, {})
    (action,) = cli("undo", upgrade.fixture["run"]).actions()
    assert action["action"] == "restore"
    assert "k8s-2-virtual" in consul.catalog()


@pytest.mark.parametrize(("seconds", "status", "left"), [(60, "waiting", BATCH), (200, "done", set())])
def test_an_invocation_of_the_release_keeps_its_lease_until_that_expires(upgrade, consul, seconds, status, left):
    upgrade.open("lease", {"consul": [consul.settings()]}, {}, age=seconds)
    ran = upgrade.invoke("consul-zombies", {"service": "batch", "critical_for": 0})
    assert ran.report["status"] == status
    assert ran.code == 0
    assert BATCH & consul.services() == left
