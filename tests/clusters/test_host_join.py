"""host-join as a function, with a real Nomad and a real Consul. The tests share one server of each."""

import json
import shlex
from types import SimpleNamespace

import pytest

from fleetmend.app.commands import commands_in
from lab.aws.hooks import JOIN_HOOK
from lab.aws.scaling import Group, Scaling
from lab.aws.stack import Stack
from lab.clusters.consul import ConsulCluster
from lab.clusters.nomad import NomadCluster
from lab.process import until


@pytest.fixture(scope="module")
def clusters(lab):
    consul, nomad = ConsulCluster(lab), NomadCluster(lab)
    config = {"consul": [consul.settings()], "nomad": [nomad.settings()]}
    return SimpleNamespace(consul=consul, nomad=nomad, config=config, old=nomad.add(consul.add()), scaling=Scaling(lab))


@pytest.fixture
def group(clusters, lab):
    """Its one host is a client of both clusters. A new one starts no agent by itself."""
    group = Group(clusters.scaling, f"clients-{len(lab.stacks)}", [clusters.old], boot=lambda host: None)
    yield group
    group.held.clear()
    group.suspended.add("Launch")
    group.stack.finished()
    clusters.scaling.completed.clear()


def scale_out(group, stack):
    group.attach(stack, [JOIN_HOOK])
    with group.scaling.lock:
        group.launch()
        return group.hosts[-1]


def answers(cli, stack):
    rows = cli("history", "--stack", stack.name).report["history"]
    return [(row["action"], row["why"]) for row in rows if row["action"].endswith("-host")]


@pytest.mark.quick("host-join")
def test_a_new_host_is_held_and_announced_until_it_has_joined_both_clusters(clusters, group, lab, cli):
    stack = Stack(lab, clusters.config | {"join": {"timeout": 1}})

    host = scale_out(group, stack)
    clusters.nomad.add(host)

    until(stack.notifications, "the announcement")
    heartbeats = clusters.scaling.heartbeats.count(host)
    until(lambda: clusters.scaling.heartbeats.count(host) > heartbeats + 1, "more passes")
    assert group.state(host) == "Pending:Wait"
    (announcement,) = map(json.dumps, stack.notifications())
    assert f"{host.id} of {group.name} had not joined" in announcement
    assert "does not know it" in announcement
    assert "--lifecycle-action-result CONTINUE" in announcement
    told = stack.invoke("host-join", {"mode": "plan", "instance_id": host.id})["results"][0]["message"]
    assert told == f"{host.id} has not joined: Consul lab does not know it"

    clusters.consul.add(host)

    assert stack.finished() == ["SUCCEEDED"]
    assert clusters.scaling.completed == [(host, "CONTINUE")]
    assert answers(cli, stack) == [("admit-host", "it has joined Nomad lab and Consul lab")]


def test_past_the_cap_the_printed_command_abandons_a_host_unless_it_has_a_service(clusters, group, lab):
    stack = Stack(lab, clusters.config | {"join": {"timeout": 1, "abandon": True}, "limits": {"count": 0, "share": 0}})
    consul, host = clusters.consul, scale_out(group, stack)
    text = json.dumps(until(stack.notifications, "the refusal"))
    (command,) = (shlex.split(command) for command in commands_in(text) if "--approve" in command)
    consul.register_on(consul.add(host), "web-1", "passing")

    refused = stack.invoke("host-join", {"mode": "apply", "approve": command[3]})

    assert "it may be at work in Consul lab" in refused["results"][0]["message"]
    assert group.state(host) == "Pending:Wait"
    consul.api("PUT", "agent/service/deregister/web-1", on=host)
    until(lambda: not consul.api("GET", "catalog/service/web"), "the service to go")

    approval = stack.command(*command[1 : command.index("--stack")])

    assert approval.returncode == 0, approval.stdout + approval.stderr
    assert clusters.scaling.completed == [(host, "ABANDON")]


def test_in_plan_mode_a_launch_passes_at_once_and_that_is_on_record(clusters, group, lab, cli):
    stack = Stack(lab, clusters.config, Mode="plan")

    host = scale_out(group, stack)
    clusters.scaling.bus.flush()

    assert clusters.scaling.completed == [(host, "CONTINUE")]
    assert answers(cli, stack) == [("admit-host", "its fix is off, or in plan mode")]


def test_the_doctor_passes_within_the_role_and_names_a_group_without_the_hook(clusters, group, lab):
    group.attach(stack := Stack(lab, clusters.config), hooks=())

    answer = stack.invoke("host-join", {"doctor": True})

    assert answer["status"] == "done"
    (warning,) = (check for check in answer["checks"] if check["check"] == "launch hooks")
    assert f"no launch hook {JOIN_HOOK} is on {group.name}," in warning["detail"]
