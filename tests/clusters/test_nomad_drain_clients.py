"""A client's drain on real Nomad, where people and other notices get in its way. The tests share one fleet."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from lab.aws.events import about
from lab.aws.stack import Stack
from lab.clusters.fleet import Fleet
from lab.process import until

SLOW = {"MaxParallel": 1, "HealthCheck": "task_states", "MinHealthyTime": 3000 * 10**9, "HealthyDeadline": 3600 * 10**9}
"""A migration that moves one allocation and then waits, so that a drain stays under way."""


@pytest.fixture(scope="module")
def shared_fleet(lab):
    return Fleet(lab, servers=1, clients=2)


@pytest.fixture
def fleet(shared_fleet, cli):
    nomad = shared_fleet.nomad
    cli.config = {"nomad": [shared_fleet.settings()]}
    yield shared_fleet
    shared_fleet.clients.held.clear()
    shared_fleet.clients.desired = 2
    shared_fleet.scaling.completed.clear()
    for job in nomad.api("GET", "jobs"):
        nomad.api("DELETE", f"job/{job['ID']}?purge=true")
    for host in shared_fleet.clients.hosts:
        end_drain(nomad, host)


def end_drain(nomad, host):
    nomad.api("PUT", f"node/{nomad.node_id(host)}/drain", {"DrainSpec": None, "MarkEligible": True})


def loaded(fleet, job, **group):
    """The first client, with two allocations of the job."""
    host, other = fleet.clients.hosts
    fleet.nomad.set_eligibility(other, "ineligible")
    fleet.nomad.run_job(job, 2, **group)
    fleet.nomad.set_eligibility(other, "eligible")
    return host


def interrupted_drain(cli, host, *flags):
    cli("apply", "nomad-drain", "--instance-id", host.id, "--timeout", "0s", *flags)
    (work,) = cli("status", *flags).report["running"]
    return work


def test_a_drain_by_hand_is_shown_and_its_cancel_puts_the_client_back_even_in_a_pause(fleet, cli):
    host = loaded(fleet, "shown", Migrate=SLOW)
    work = interrupted_drain(cli, host)
    assert work["phase"] == "draining"
    assert fleet.nomad.node(host)["Drain"]
    cli("pause", "freeze")

    cancelled = cli("cancel", work["run"])

    assert cancelled.code == 0
    assert not fleet.nomad.node(host)["Drain"]
    assert host.nomad_name in fleet.nomad.eligible()
    assert cli("status").report["running"] == []


def test_a_cancel_leaves_a_drain_that_an_operator_has_begun_since(fleet, cli):
    host = loaded(fleet, "operators", Migrate=SLOW)
    work = interrupted_drain(cli, host)
    end_drain(fleet.nomad, host)
    fleet.nomad.drain(host, seconds=3600)

    (result,) = cli("cancel", work["run"]).report["results"]

    assert "somebody else" in result["warnings"][0]
    assert host.nomad_name not in fleet.nomad.eligible()


def test_a_client_that_an_operator_has_cordoned_since_its_drain_returns_ineligible(fleet, lab, cli):
    nomad, host = fleet.nomad, fleet.clients.hosts[0]
    stack = Stack(lab, cli.config)
    stack.invoke("nomad-drain", {"mode": "apply", "instance_id": host.id})
    stack.finished()
    nomad.set_eligibility(host, "eligible")
    nomad.set_eligibility(host, "ineligible")

    stack.emit(fleet.clients.scale_in(host, destination="WarmPool"))
    stack.finished()
    next_second = time.time() + 1  # An event's time has no fractions, and a start before the drain is no return.
    until(lambda: time.time() > next_second, "the next second")
    (result,) = stack.invoke("nomad-drain", about(host, "ec2-running", now=True))["results"]

    assert result["message"] == f"{host.id} is back"
    assert host.nomad_name not in nomad.eligible()


def test_a_host_whose_drain_was_cancelled_in_nomad_is_drained_when_it_scales_in(fleet, lab, cli):
    nomad, host = fleet.nomad, loaded(fleet, "interrupted", Migrate=SLOW)
    stack = Stack(lab, cli.config)
    cli.env["FLEETMEND_TABLE"] = stack.table
    interrupted_drain(cli, host)
    end_drain(nomad, host)

    stack.emit(fleet.clients.scale_in(host, destination="WarmPool"))

    assert nomad.node(host)["Drain"]
    assert fleet.scaling.completed == []
    stack.emit(about(host, "spot-warning", now=True))
    until(lambda: forced_in(nomad, host) <= timedelta(seconds=90), "the Spot warning's earlier deadline")
    nomad.api("DELETE", "job/interrupted")
    until(lambda: not nomad.running("interrupted"), "the job to stop")
    # Nomad can miss a job that stops in mid-drain, and then ends the drain only at its deadline.
    nomad.api("PUT", f"node/{nomad.node_id(host)}/drain", {"DrainSpec": None})
    stack.finished()
    assert fleet.scaling.completed == [(host, "CONTINUE")]


def forced_in(nomad, host):
    return datetime.fromisoformat(nomad.node(host)["DrainStrategy"]["ForceDeadline"]) - datetime.now(UTC)


def test_a_client_is_held_while_a_system_task_is_still_stopping(fleet, lab, cli):
    nomad, host = fleet.nomad, fleet.clients.hosts[0]
    task = {"Name": "logs", "Driver": "mock_driver", "Config": {"run_for": "1h"}, "ShutdownDelay": 4 * 10**9}
    job = {"ID": "logs", "Type": "system", "Datacenters": ["dc1"], "TaskGroups": [{"Name": "logs", "Tasks": [task]}]}
    nomad.api("POST", "jobs", {"Job": job})
    until(lambda: len(nomad.running("logs")) == 2, "the system job")
    stack = Stack(lab, cli.config)

    stack.emit(fleet.clients.scale_in(host, destination="WarmPool"))

    until(lambda: fleet.scaling.completed, "the release", pause=0.02)
    assert host.nomad_name not in {found["NodeName"] for found in nomad.running("logs")}
    assert any("to stop" in result["message"] for result in stack.logged())
    stack.finished()
