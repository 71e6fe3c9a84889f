"""status, cancel and the notifications through a stack in plan mode, with a toy workflow and no cluster."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from fleetmend.app.commands import commands_in
from fleetmend.core.errors import UsageError
from fleetmend.core.version import VERSION
from fleetmend.store.dynamodb import DynamoStore
from lab import ROOT
from lab.aws.cloud import xml
from lab.aws.events import sample
from lab.aws.stack import Stack
from lab.process import until
from tests import toy

pytestmark = pytest.mark.no_cluster


@pytest.fixture
def stack(lab, monkeypatch):
    toy.install(lambda *patch: monkeypatch.setattr(*patch, raising=False))
    made = Stack(lab, toy.CONFIG, Mode="plan")
    made.store = DynamoStore(lab.cloud.client("dynamodb"), made.table)
    return made


@pytest.fixture
def ask(stack, cli):
    return lambda *arguments: cli(*arguments, "--stack", stack.name)


@pytest.fixture
def apart(stack):
    """The command in a process of its own. In this one, a function that the state machine calls has the environment."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "layers/core")}

    def run(command, **variables):
        arguments = [sys.executable, "-m", "tests.toy", *shlex.split(command)[1:]]
        return subprocess.run(arguments, cwd=ROOT, env=environment | variables).returncode

    return run


def at_the_gate(stack):
    """A roll from the console, which the state machine carries on."""
    run = stack.invoke("nomad-roll", {"mode": "apply", "group": "lamps"})["run"]
    until(lambda: any("gate" in result["message"] for result in stack.logged()), "the gate")
    return run


def test_a_workflow_is_announced_once_and_its_command_cancels_it(stack, apart, ask, lab):
    run = at_the_gate(stack)
    (started,) = stack.notifications()
    assert "started by the console" in started
    command = commands_in(started)[0]
    assert command == f"fleetmend cancel {run} --stack {stack.name} --region us-east-1"

    assert apart(command, AWS_REGION="eu-west-1", AWS_DEFAULT_REGION="eu-west-1") == 0
    assert set(stack.finished()) == {"SUCCEEDED"}
    assert toy.lamps(stack.store).read() == []
    (_, ending) = stack.notifications()
    arn = lab.cloud.client("sts").get_caller_identity()["Arn"]
    assert f"Cancelled by {arn}" in ending
    rows = ask("history", run).report["history"]
    assert [(row["outcome"], row["by"]) for row in rows if row["outcome"] in ("started", "cancelled")] == [
        ("started", "the console"),
        ("cancelled", arn),
    ]


def test_a_cancel_from_the_console_goes_on_in_the_state_machine_despite_a_pause(stack, apart, ask):
    run = at_the_gate(stack)
    assert apart(f"fleetmend pause freeze --stack {stack.name}") == 0
    with pytest.raises(UsageError, match=f"send this to the function {stack.name}-nomad-roll"):
        stack.invoke("nomad-clients", {"cancel": run})
    stack.invoke("nomad-roll", {"cancel": run})
    stack.finished()
    assert toy.lamps(stack.store).read() == []
    assert ask("status").report["running"] == []


def test_the_status_of_a_stack(stack, ask):
    stack.invoke("nomad-clients", {})
    answer = ask("status").report
    assert answer["version"] == VERSION
    assert answer["modes"] == dict.fromkeys(stack.functions, "plan")
    assert [sweep["by"] for sweep in answer["sweeps"]] == ["the console"]
    assert answer["problems"] == []


def test_the_status_names_a_stacks_broken_config(lab, cli):
    stack = Stack(lab, {"nomad": [{"adress": "x"}]})
    assert "did you mean 'address'" in cli("status", "--stack", stack.name).report["problems"][0]


def test_the_sample_cancel_changes_nothing(stack):
    with pytest.raises(UsageError, match="has no work to cancel"):
        stack.invoke("nomad-roll", sample("console-cancel"))
    assert stack.notifications() == []


def test_without_sts_a_pause_records_the_login(ask, lab):
    lab.cloud.faults["sts"] = "AccessDenied"
    ask("pause", "freeze")
    assert "@" in ask("status").report["pause"]["by"]


@pytest.fixture
def first_release(stack, lab, monkeypatch):
    """Its functions refuse every key that they do not know."""
    invoke = stack.invoke

    def strict(fix, event):
        unknown = event["step"]["request"].keys() & {"by", "cancel"} if "step" in event else event.keys() & {"status"}
        if unknown and "function" not in event:
            raise UsageError(f"event: unknown key {min(unknown)!r}")
        return invoke(fix, event)

    outputs = [{"OutputKey": key, "OutputValue": value} for key, value in stack.template.outputs.items()]
    found = {"StackName": stack.name, "Outputs": outputs}
    found["Parameters"] = [{"ParameterKey": "Mode", "ParameterValue": "plan"}]
    described = xml({"DescribeStacksResponse": {"DescribeStacksResult": {"Stacks": [found]}}})
    monkeypatch.setattr(stack, "invoke", strict)
    monkeypatch.setitem(lab.cloud.stand_ins, "cloudformation:DescribeStacks", lambda body, path: (described, {}))


def test_a_stack_of_the_first_release_still_plans(first_release, ask):
    assert ask("plan", "nomad-roll", "--group", "lamps").targets("planned") == {"red"}


def test_a_stack_of_the_first_release_has_a_status(first_release, ask):
    answer = ask("status").report
    assert answer["version"] is None
    assert answer["modes"]["nomad-roll"] == "plan"
    assert "earlier release" in answer["problems"][0]


def test_a_stack_of_the_first_release_says_that_it_cannot_cancel(first_release, stack, ask):
    step = {"run": "20260131T120000Z-0a1b2c3d", "request": {"mode": "apply", "groups": ["lamps"]}, "count": 1}
    stack.invoke("nomad-roll", {"step": step})
    ran = ask("cancel", step["run"])
    assert ran.code == 2
    assert "earlier release, which cannot cancel" in json.loads(ran.out)["error"]


@pytest.mark.parametrize("wrong", [("--stack", "nowhere"), ("salt-wake",), ("--cluster", "x")])
def test_bad_usage_is_not_taken_for_an_earlier_release(stack, cli, wrong):
    ran = cli("plan", "--stack", stack.name, *wrong)
    assert ran.code == 2
    assert "release" not in ran.report["error"]
