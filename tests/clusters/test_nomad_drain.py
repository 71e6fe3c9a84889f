"""nomad-drain on real Nomad, where the emulated hooks really hold a host. Each test has its own fleet."""

from datetime import UTC, datetime, timedelta

import pytest

from lab.aws.events import about
from lab.aws.stack import Stack
from lab.clusters.consul import ConsulCluster
from lab.clusters.fleet import Fleet
from lab.clusters.nomad import REGION, NomadCluster
from lab.process import until


def with_a_busy_client(lab):
    fleet = Fleet(lab, servers=1, clients=2)
    name = fleet.nomad.run_job("web", 3)[0]["NodeName"]
    host = next(host for host in fleet.clients.hosts if host.nomad_name == name)
    return fleet, Stack(lab, {"nomad": [fleet.settings()]}), host


@pytest.mark.quick("nomad-drain")
def test_a_client_is_drained_before_its_hook_completes_and_is_eligible_when_it_returns(own_lab):
    fleet, stack, host = with_a_busy_client(own_lab)
    nomad = fleet.nomad
    early = about(host, "ec2-running")
    event = fleet.clients.scale_in(host, destination="WarmPool")
    stack.emit(event)
    assert fleet.scaling.completed == []
    assert nomad.node(host)["SchedulingEligibility"] == "ineligible"
    stack.finished()
    assert fleet.scaling.completed == [(host, "CONTINUE")]
    assert fleet.scaling.heartbeats.count(host) > 1
    assert len([found for found in nomad.running("web") if found["NodeName"] != host.nomad_name]) == 3

    stack.emit(early)
    assert host.nomad_name not in nomad.eligible()
    stack.emit(about(host, "autoscaling-returned", now=True))
    stack.emit(event)
    assert host.nomad_name in nomad.eligible()


def test_a_spot_warning_drains_within_its_two_minutes_and_an_old_one_does_nothing(own_lab):
    fleet, stack, host = with_a_busy_client(own_lab)
    nomad = fleet.nomad
    stack.emit(about(host, "spot-warning"))
    assert host.nomad_name in nomad.eligible()
    stack.emit(about(host, "spot-warning", now=True))
    forced = datetime.fromisoformat(nomad.node(host)["DrainStrategy"]["ForceDeadline"])
    assert timedelta(seconds=60) < forced - datetime.now(UTC) <= timedelta(seconds=90)
    stack.finished()
    stack.emit(about(host, "ec2-running", now=True))
    assert host.nomad_name in nomad.eligible()


def test_with_two_nomads_the_work_moves_in_one_and_then_the_last_withdraws_and_releases(own_lab, cli):
    fleet, west, consul = Fleet(own_lab, servers=1, clients=1), NomadCluster(own_lab), ConsulCluster(own_lab)
    (host,) = fleet.clients.hosts
    consul.add(host, service="web")
    until(lambda: consul.served("web"), "the service")
    regions = [fleet.settings(name="east"), west.settings(name="west")]
    stack = Stack(own_lab, {"nomad": regions, "consul": [consul.settings()]})
    served_at_exit = []
    fleet.scaling.before_exit = lambda _: served_at_exit.append(consul.served("web"))

    stack.emit(fleet.clients.scale_in(host))
    stack.finished()

    rows = cli("history", "--stack", stack.name).report["history"]
    steps = {(row["cluster"], row["action"]) for row in rows if row["action"]}
    assert steps == {("east", "drain-node"), ("west", "start-maintenance"), ("west", "release-host")}
    assert served_at_exit == [set()]
    assert cli("status", "--stack", stack.name).report["running"] == []


def test_a_scale_in_of_two_of_three_servers_keeps_a_leader_and_the_last_is_held(own_lab):
    fleet = Fleet(own_lab, clients=1)
    nomad, stack = fleet.nomad, Stack(own_lab, {"nomad": [fleet.settings()]}, swapped=True)
    leader = nomad.leader()
    follower, survivor = (host for host in fleet.servers.hosts if host is not leader)
    seated = []
    fleet.scaling.before_exit = lambda host: seated.append(f"{host.nomad_name}.{REGION}" in nomad.peers())
    for event in [fleet.servers.scale_in(host) for host in (leader, follower)]:
        stack.emit(event)
    stack.finished()
    assert seated == [False, False]
    assert fleet.servers.hosts == [survivor]
    assert nomad.leader() == survivor
    assert nomad.run_job("still-works")

    stack.emit(fleet.servers.scale_in(survivor))
    until(lambda: "no majority" in stack.logged()[-1]["message"], "the danger to be reported")
    assert survivor.terminated is False
    assert len(fleet.servers.held) == 1
    fleet.servers.held.clear()
    stack.finished()
