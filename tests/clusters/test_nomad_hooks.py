"""Which hooks nomad-drain answers, and when it holds a server. No test here changes Nomad, so they share one."""

import json
from contextlib import nullcontext

import pytest

from lab.aws.stack import Stack
from lab.clusters.fleet import Fleet
from lab.process import until


@pytest.fixture(scope="module")
def shared_fleet(lab):
    return Fleet(lab, clients=0)


@pytest.fixture
def fleet(shared_fleet, lab):
    yield shared_fleet
    shared_fleet.servers.held.clear()
    for stack in lab.stacks:
        stack.finished()
    lab.stacks.clear()
    shared_fleet.scaling.completed.clear()
    shared_fleet.scaling.heartbeats.clear()
    shared_fleet.servers.desired = len(shared_fleet.servers.hosts)


def scale_in(fleet, host, hook="fleetmend-drain", metadata=None):
    """Into the warm pool, so that the host lives on."""
    event = fleet.servers.scale_in(host, hook, "WarmPool")
    event["detail"]["NotificationMetadata"] = metadata
    return event


def releases(cli, stack):
    rows = cli("history", "--stack", stack.name).report["history"]
    return [row["why"] for row in rows if row["action"] == "release-host"]


@pytest.mark.parametrize("config", ["readable", "broken"])
def test_in_plan_mode_a_hook_is_completed_at_once_and_that_is_on_record(fleet, lab, cli, config):
    stack = Stack(lab, {"nomad": [fleet.settings() if config == "readable" else {"adress": "x"}]}, Mode="plan")
    host = fleet.servers.hosts[0]

    with pytest.raises(Exception, match="adress") if config == "broken" else nullcontext():
        stack.invoke("nomad-drain", scale_in(fleet, host))

    assert fleet.scaling.completed == [(host, "CONTINUE")]
    assert len(fleet.nomad.peers()) == 3
    assert stack.executions() == []
    assert releases(cli, stack) == ["its fix is off, or in plan mode"]


@pytest.mark.parametrize("metadata", ["{stack}", '{{"team": "infra", "fleetmend": "{stack}"}}'])
def test_a_host_that_no_cluster_knows_is_released_by_the_stack_that_its_hook_names(fleet, lab, cli, metadata):
    stack, host = Stack(lab, {"nomad": [fleet.settings()]}), lab.launch()

    stack.invoke("nomad-drain", scale_in(fleet, host, metadata=metadata.format(stack=stack.name)))

    stack.finished()
    assert fleet.scaling.completed == [(host, "CONTINUE")]
    assert releases(cli, stack) == ["no cluster knows this host"]


@pytest.mark.parametrize("mode", ["plan", "apply"])
@pytest.mark.parametrize("other", ["hook", "stack", "longer name", "JSON", "group"])
def test_a_hook_that_is_not_ours_is_not_answered(fleet, lab, mode, other):
    stack = Stack(lab, {"nomad": [fleet.settings()]}, Mode=mode, NomadGroups="web-*" if other == "group" else "nomad-*")
    metadata = {"stack": "production", "longer name": f"{stack.name}-2", "JSON": json.dumps({stack.name: "other"})}
    hook = "backup" if other == "hook" else "fleetmend-drain"

    stack.invoke("nomad-drain", scale_in(fleet, lab.launch(), hook, metadata.get(other)))

    assert fleet.scaling.completed == []
    assert fleet.scaling.heartbeats == []
    assert stack.executions() == []


@pytest.mark.parametrize(
    "trouble", ["a pause", "Nomad", "Consul", "the config", "EC2", "the table", "a witness's role"]
)
def test_a_server_is_held_and_tried_again_whatever_goes_wrong(fleet, lab, cli, trouble):
    config = {"nomad": [fleet.settings()]} | {
        "Nomad": {"nomad": [fleet.settings() | {"address": "127.0.0.1:1"}]},
        "Consul": {"consul": [{"address": "127.0.0.1:1"}]},
        "the config": {"nomad": [{"adress": "x"}]},
        "a witness's role": {"accounts": [{}, {"role": "arn:aws:iam::210987654321:role/fleetmend-read"}]},
    }.get(trouble, {})
    stack, host = Stack(lab, config), fleet.servers.hosts[0]
    if trouble == "a pause":
        cli("pause", "freeze", "--stack", stack.name)
    if service := {"EC2": "ec2", "the table": "dynamodb", "a witness's role": "sts"}.get(trouble):
        lab.cloud.faults[service] = "AccessDenied"

    stack.invoke("nomad-drain", scale_in(fleet, host))

    until(lambda: fleet.scaling.heartbeats.count(host) >= 3, "the retries")
    assert fleet.scaling.completed == []
    assert len(fleet.nomad.peers()) == 3
    fleet.servers.held.clear()  # While the trouble lasts, or the drain would go on.
    stack.finished()


def test_a_drain_that_aws_has_asked_for_cannot_be_cancelled_and_ends_with_its_hook(fleet, lab, cli):
    stack = Stack(lab, {"nomad": [fleet.settings()]})
    cli("pause", "freeze", "--stack", stack.name)
    run = stack.invoke("nomad-drain", scale_in(fleet, fleet.servers.hosts[0]))["run"]

    refused = stack.command("cancel", run)

    assert refused.returncode == 3
    assert "AWS is terminating" in refused.stdout
    assert fleet.scaling.completed == []
    fleet.servers.held.clear()
    stack.finished()
    assert cli("status", "--stack", stack.name).report["running"] == []


@pytest.mark.parametrize(
    ("metadata", "status", "detail"),
    [("{stack}", "ok", ""), ("", "warning", "names no stack"), ("production", "warning", "leaves it alone")],
)
def test_the_doctor_warns_of_a_hook_that_does_not_name_this_stack(fleet, lab, monkeypatch, metadata, status, detail):
    stack = Stack(lab, {"nomad": [fleet.settings()]}, NomadGroups=fleet.servers.name)
    monkeypatch.setattr(fleet.servers, "hooks", {"backup": "", "fleetmend-drain": metadata.format(stack=stack.name)})

    checks = stack.invoke("nomad-drain", {"doctor": True})["checks"]

    (check,) = (check for check in checks if check["check"] == "lifecycle hooks")
    assert check["status"] == status
    assert detail in check["detail"]
