"""nomad-roll goes on only while the work of the old hosts runs on the new ones."""

from functools import partial

import pytest

from tests.unit.builders.roll import World


@pytest.fixture
def world(monkeypatch):
    return partial(World, monkeypatch)


def with_ingress(made, *names):
    """These hosts run a system job, and the replacements have just been launched."""
    for name in names:
        made[name].run("ingress")
    made.take("resize-group")
    return made


def with_a_job_each(made):
    """Each client runs a service of its own."""
    made.wanted, made.services = 1, {host.name for host in made.clients}
    for host in made.clients:
        host.allocations = []
        host.run(host.name)
    return made


def allocations_of(made, job):
    return [found for host in made.clients for found in host.allocations if found["JobID"] == job]


# ---- System jobs


@pytest.mark.parametrize("clients", [1, 2])
def test_no_old_host_is_drained_while_its_system_job_runs_on_no_new_one(world, clients):
    old = ["c1", "c2"][:clients]
    made = with_ingress(world(clients=clients), *old)
    assert "default/ingress runs on no new host of clients" in made.apply(pace=100).message
    assert [found["NodeID"] for found in allocations_of(made, "ingress")] == old
    assert made.groups["clients"].size == (clients, clients)


def test_a_system_job_that_runs_on_a_new_host_holds_nothing_up(world):
    made = with_ingress(world(clients=2), "c1", "c2")
    made["c3"].run("ingress")
    result = made.apply()
    assert result.message == "replaced 2 instances"
    assert result.warnings == []


def test_a_system_job_that_dies_on_the_new_host_keeps_the_last_old_one(world):
    made = with_ingress(world(clients=2), "c1", "c2")
    made["c3"].run("ingress")
    made.take("terminate-instance")
    made["c3"].allocations[0]["ClientStatus"] = "failed"
    assert made.apply(pace=100).status == "failed"
    assert "c2" not in made.terminated


def test_a_system_job_that_is_stopped_is_not_waited_for(world):
    made = with_ingress(world(clients=2), "c1", "c2")
    made.apply(until=lambda: "ingress" in made.result.message)
    made.stopped_jobs.add("ingress")
    assert made.apply().message == "replaced 2 instances"


@pytest.mark.parametrize("host", ["c1", "c2"])
def test_a_system_job_that_is_pinned_to_one_host_is_named_and_not_waited_for(world, host):
    result = with_ingress(world(clients=2), host).apply()
    assert result.message == "replaced 2 instances"
    assert result.warnings == [f"of the old hosts only {host} ran default/ingress, so no new host had to run it"]


# ---- Services


def test_no_drain_begins_while_a_job_of_an_earlier_batch_is_down(world):
    made = with_a_job_each(world(clients=3))
    made.take("terminate-instance")
    allocations_of(made, "c1")[0]["ClientStatus"] = "pending"
    assert "default/c1 stays below its count" in made.apply(pace=100).message
    assert {"c2", "c3"}.isdisjoint(made.targets("drain-node"))


def test_a_job_that_stays_down_does_not_keep_the_surplus(world):
    made = with_a_job_each(world(clients=3))
    made.take("terminate-instance")
    made["c6"].allocations = []
    made.apply(pace=100)
    assert made.groups["clients"].size == (3, 3)


def test_a_roll_whose_work_dies_after_the_last_termination_fails(world):
    made = world(clients=1)
    made.take("terminate-instance")
    made["c2"].allocations[0]["ClientStatus"] = "pending"
    result = made.apply(pace=100)
    assert result.status == "failed"
    assert "default/web stays below its count; replaced 1 instance" in result.message


def test_a_job_that_grows_between_batches_is_held_to_its_new_count(world):
    made = world(clients=2)
    made.take("terminate-instance")
    made["c3"].run()
    made.wanted, made.places_work = 3, False
    made.apply(pace=100)
    assert "c2" not in made.terminated


@pytest.mark.parametrize(("healthy", "goes"), [(False, False), (None, True), (True, True)])
def test_an_allocation_on_a_new_host_counts_unless_nomad_calls_it_unhealthy(world, healthy, goes):
    made = world(clients=1)
    made.take("drain-node")
    made.tick(1)
    made["c2"].allocations[0]["DeploymentStatus"] = {"Healthy": healthy}
    made.apply(pace=100)
    assert ("c1" in made.terminated) is goes


def test_a_job_that_was_unhealthy_on_its_old_host_must_still_run_elsewhere(world):
    made = world(clients=1)
    made["c1"].allocations[0]["DeploymentStatus"], made.places_work = {"Healthy": False}, False
    made.apply(pace=100)
    assert "c1" not in made.terminated
