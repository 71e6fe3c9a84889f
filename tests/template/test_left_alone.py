"""A stack that nobody looks at: its probes, other accounts' events, idle functions, failing sweeps and alarms."""

import re
import shlex

import pytest

from fleetmend.cli import stack as through_a_stack
from fleetmend.cli.arguments import parser
from fleetmend.core.errors import RemoteError
from fleetmend.fixes.registry import BUILT_IN
from lab import ROOT
from lab.aws.cloud import REGION
from lab.aws.events import sample
from lab.aws.stack import Stack, matching_rules
from lab.aws.template import EVERYTHING, EXTRAS, Template

KEEP_AWAKE = sample("schedule", {"fleetmend-sweep": "fleetmend-keep-awake"})


@pytest.fixture(scope="module")
def template():
    return Template(EVERYTHING | EXTRAS)


def targets(template, event, bus="default"):
    return sorted(to["Arn"] for rule in matching_rules(template, event, bus).values() for to in rule["Targets"])


def test_a_probe_matches_only_the_rule_that_it_names(template):
    for logical, rule in template.of_type("AWS::Events::Rule").items():
        probe = {"source": "fleetmend.probe", "detail-type": "fleetmend Probe", "detail": {"rule": rule["Name"]}}
        assert list(matching_rules(template, probe, rule.get("EventBusName", "default"))) == [logical]


@pytest.mark.parametrize("name", ["ec2-running", "ec2-terminated"])
@pytest.mark.parametrize("systems", [EVERYTHING, {"ConsulAddress": "consul"}, {"Salt": "true"}])
def test_another_accounts_event_reaches_the_same_targets_through_either_bus(systems, name):
    template = Template(systems | EXTRAS)
    assert targets(template, sample(name), template.outputs["EventBus"]) == targets(template, sample(name))


def test_no_queue_has_a_batching_window(template):
    mappings = template.of_type("AWS::Lambda::EventSourceMapping").values()
    assert {(found["MaximumBatchingWindowInSeconds"], found["BatchSize"]) for found in mappings} == {(0, 10)}


def test_a_fetched_message_stays_hidden_for_longer_than_a_function_lives(template):
    queues = [queue for queue in template.of_type("AWS::SQS::Queue").values() if "RedrivePolicy" in queue]
    timeouts = [function["Timeout"] for function in template.of_type("AWS::Lambda::Function").values()]
    assert min(queue["VisibilityTimeout"] for queue in queues) > max(timeouts)


def test_every_workflow_without_a_sweep_is_kept_awake_in_a_vpc(template):
    awake = {arn.rpartition(":fleetmend-")[2] for arn in targets(template, KEEP_AWAKE)}
    assert awake == {spec.name for spec in BUILT_IN if spec.workflow and not spec.sweeps}


def test_keeping_awake_does_nothing(lab):
    stack = Stack(lab, NomadAddress="127.0.0.1:1", **EXTRAS)
    assert stack.machine
    calls = lab.cloud.calls.total()
    stack.emit(KEEP_AWAKE)
    assert lab.cloud.calls.total() == calls
    assert stack.log.getvalue() == ""


def asleep(monkeypatch, stack, code, refusals):
    """The command's view of the stack, whose function refuses so many calls."""
    view, codes = through_a_stack.Stack(stack.name), [code] * refusals
    call = view._aws.call

    def refusing(*arguments, **keywords):
        if codes:
            raise RemoteError("not ready", code=codes.pop())
        return call(*arguments, **keywords)

    monkeypatch.setattr(view._aws, "call", refusing)
    monkeypatch.setattr(through_a_stack, "_WAKING_PAUSE", 2**-6)
    monkeypatch.setattr(through_a_stack, "_WAKING_SECONDS", 2**-4)
    return view


@pytest.mark.parametrize("code", ["ResourceNotReadyException", "ResourceConflictException"])
def test_the_command_waits_for_a_function_that_was_idle(lab, monkeypatch, capsys, code):
    view = asleep(monkeypatch, Stack(lab, Salt="true"), code, refusals=3)
    assert view.invoke("salt-wake", {"status": True})["problems"] == []
    assert capsys.readouterr().err.count("Lambda is making salt-wake ready") == 1


def test_the_command_does_not_wait_for_ever(lab, monkeypatch):
    view = asleep(monkeypatch, Stack(lab, Salt="true"), "ResourceNotReadyException", refusals=9)
    with pytest.raises(RemoteError, match="salt-wake has not become ready, and has run nothing"):
        view.invoke("salt-wake", {"status": True})


def alarming(stack):
    """The alarms that the functions' metrics so far would raise. A sweep's alarm counts if that has none."""
    raised = {name for name in ("Failures", "Refusals") if stack.metrics(name)}
    return raised if stack.metrics("Sweeps") else raised | {"Sweeps"}


@pytest.mark.parametrize("cluster", [{"address": "127.0.0.1:1"}, {"adress": "x"}], ids=["down", "broken config"])
def test_a_clean_ups_sweep_that_keeps_failing_raises_one_alarm_and_leaves_no_dead_letter(lab, monkeypatch, cluster):
    monkeypatch.setattr("fleetmend.aws.queue.FAILURE_DELAY", 1)
    stack = Stack(lab, {"consul": [cluster]})
    stack.emit(sample("schedule"))
    stack.drain("consul-hosts")
    assert len(stack.logged()) == 3
    assert stack.depth(stack.template.ref("DeadLetters")) == 0
    assert alarming(stack) == {"Failures"}


@pytest.mark.parametrize("master", [{}, {"timeot": 1}], ids=["EC2 refuses", "broken config"])
def test_a_workflows_sweep_that_fails_raises_one_alarm_and_gives_lambda_no_error_to_keep(lab, master):
    stack = Stack(lab, {"salt": [master]})
    lab.cloud.faults["ec2"] = "UnauthorizedOperation"
    assert stack.invoke("salt-wake", sample("schedule-salt"))["status"] == "failed"
    assert alarming(stack) == {"Failures"}
    assert stack.executions() == []


@pytest.mark.parametrize("seconds", [7200, 600, 86400])
def test_a_new_stack_has_time_for_its_first_sweep_before_an_alarm(seconds):
    alarms = Template(EVERYTHING | {"SweepAlarmSeconds": seconds}).of_type("AWS::CloudWatch::Alarm").values()
    on_silence = [alarm for alarm in alarms if alarm["TreatMissingData"] == "breaching"]
    assert min(alarm["WarmUpConfiguration"]["WarmUpPeriodDurationInMinutes"] for alarm in on_silence) * 60 >= seconds


def descriptions(template):
    return {name: alarm["AlarmDescription"] for name, alarm in template.of_type("AWS::CloudWatch::Alarm").items()}


def test_each_alarm_names_its_entry_in_the_runbook(template):
    entries = re.findall(r"^## (\w+Alarm)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    used = set()
    for name, text in descriptions(template).items():
        (entry,) = (entry for entry in entries if name.endswith(entry))
        assert text.endswith(f"docs/runbook.md#{entry.lower()}")
        used.add(entry)
    assert used == set(entries)


def test_each_alarms_command_is_one_that_fleetmend_takes_and_names_the_stack(template):
    for text in descriptions(template).values():
        (command,) = re.findall(r"`fleetmend (.+?)`", text)
        arguments = parser().parse_args(shlex.split(command))
        assert arguments.stack == template.name
        assert arguments.region == REGION


def test_an_alarm_about_sweeps_names_the_doctor_that_reads_rules_and_triggers(template):
    texts = [text for name, text in descriptions(template).items() if name.endswith("SweepsAlarm")]
    assert texts
    assert [text for text in texts if "`fleetmend doctor --deep " not in text] == []
