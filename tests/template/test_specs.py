"""Each spec against the template. A failure says which blocks a fix lacks."""

from dataclasses import replace

import pytest

from fleetmend import Event
from fleetmend.fixes.registry import BUILT_IN, spec_of
from lab import ROOT
from lab.aws.template import EVERYTHING, Template


@pytest.fixture(scope="module")
def template():
    return Template(EVERYTHING)


@pytest.fixture(scope="module")
def consul_alone():
    return Template({"ConsulAddress": "consul"})


def rules_that_reach(spec, template):
    rules = template.of_type("AWS::Events::Rule").values()
    return [rule for rule in rules if spec.name in (target["Id"] for target in rule["Targets"])]


def sends(rule, event):
    patterns = rule["EventPattern"].get("$or", ())
    return any(event.source in found["source"] and event.detail_type in found["detail-type"] for found in patterns)


def lacking(spec, template):
    """Each block that the spec calls for, and that the template does not have."""
    prefix, folder = spec.name.title().replace("-", ""), f"functions/{spec.name.replace('-', '_')}"
    owner = spec.stored_name.title().replace("-", "")  # Two names for one workflow share its role and its rules.
    resources, rules = template.resources, rules_that_reach(spec, template)
    function = resources.get(f"{prefix}Function", {})
    handler = ROOT / folder / "app.py"
    blocks = {
        f"{folder}/app.py": handler.exists() and f'handler_for("{spec.name}")' in handler.read_text(),
        f"{prefix}Function, named STACK-{spec.name}": function.get("FunctionName") == f"fleetmend-{spec.name}",
        f"{prefix}Role": f"{owner}Role" in resources,
        "its name in the output Fixes": spec.name in template.outputs["Fixes"].split(),
    }
    if spec.workflow:
        (statement,) = template.policies("MachineRole")["MachineRole"]
        blocks["its function in MachineRole"] = any(arn.endswith(f"-{spec.name}") for arn in statement["Resource"])
        if spec.events or spec.sweeps:
            blocks[f"{prefix}Permission, for its rules"] = f"{owner}Permission" in resources
    else:
        queue = f"{prefix}Queue"
        blocks[queue] = queue in resources
        blocks["its queue in RulesMaySend"] = any(url.endswith(queue) for url in resources["RulesMaySend"]["Queues"])
    for event in (event for event in spec.events if event.has_rule):
        blocks[f"a rule that sends it {event.detail_type}"] = any(sends(rule, event) for rule in rules)
    if spec.sweeps:
        blocks["a rule that sends it the schedule"] = any("ScheduleExpression" in rule for rule in rules)
        blocks[f"{prefix}SweepsAlarm"] = f"{prefix}SweepsAlarm" in resources
    return [block for block, present in blocks.items() if not present]


@pytest.mark.parametrize("spec", BUILT_IN, ids=lambda spec: spec.name)
def test_the_template_has_every_block_of_a_spec(spec, template, consul_alone):
    answers_only_without_nomad = spec.name == "host-drain"
    assert lacking(spec, consul_alone if answers_only_without_nomad else template) == []


def test_a_new_clean_up_is_told_every_block(template):
    assert lacking(replace(spec_of("nomad-servers"), name="kafka-brokers"), template) == [
        "functions/kafka_brokers/app.py",
        "KafkaBrokersFunction, named STACK-kafka-brokers",
        "KafkaBrokersRole",
        "its name in the output Fixes",
        "KafkaBrokersQueue",
        "its queue in RulesMaySend",
        "a rule that sends it EC2 Instance State-change Notification",
        "a rule that sends it EC2 Instance Terminate Successful",
        "a rule that sends it the schedule",
        "KafkaBrokersSweepsAlarm",
    ]


def test_a_new_workflow_is_told_of_the_state_machine(template):
    blocks = lacking(replace(spec_of("etcd-restart"), name="vault-roll"), template)
    assert "its function in MachineRole" in blocks
    assert "VaultRollPermission, for its rules" in blocks


def test_a_new_event_is_told_of_its_rule(template):
    spec = spec_of("etcd-restart")
    events = (*spec.events, Event(source="aws.acm", detail_type="ACM Certificate Expired"))
    assert lacking(replace(spec, events=events), template) == ["a rule that sends it ACM Certificate Expired"]
