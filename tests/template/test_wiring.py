"""The template against the code: its rules, roles, alarms and outputs. Every other test also runs within the roles."""

import json
import re

import pytest

from fleetmend.aws.events import request_for
from fleetmend.core.errors import UsageError
from fleetmend.fixes.registry import BUILT_IN, spec_of
from lab import ROOT
from lab.aws import iam
from lab.aws.events import sample
from lab.aws.stack import Stack, matching_rules
from lab.aws.template import EVERYTHING, Template

FIXES = {spec.name: spec for spec in BUILT_IN}
HOSTS = {"consul-hosts", "nomad-clients", "nomad-servers"}
PEERS = {"etcd-members", "vault-peers"}
ROUTES = {
    "acm-renewal": {"EtcdRenewalRule": {"etcd-restart"}},
    "autoscaling-launching": {"JoinHookRule": {"host-join"}},
    "autoscaling-lifecycle": {"NomadHookRule": {"nomad-drain"}},
    "autoscaling-returned": {"NomadReturnedRule": {"nomad-drain"}},
    "autoscaling-terminated": {"GroupTerminatedRule": HOSTS | PEERS},
    "ec2-running": {"LaunchedRule": {"ledger"}, "NomadStartedRule": {"nomad-drain"}},
    "ec2-terminated": {"TerminatedRule": HOSTS | PEERS, "SaltTerminatedRule": {"salt-wake"}},
    "s3-certificate": {"EtcdUploadRule": {"etcd-restart"}},
    "salt-rotated": {"SaltRotationRule": {"salt-wake"}},
    "salt-started": {"SaltRotationRule": {"salt-wake"}},
    "schedule": {"SweepRule": HOSTS | {"consul-zombies"}},
    "schedule-etcd": {"EtcdSweepRule": {"etcd-restart"}},
    "schedule-peers": {"PeersSweepRule": PEERS},
    "schedule-salt": {"SaltSweepRule": {"salt-wake"}},
    "spot-warning": {"NomadSpotRule": {"nomad-drain"}},
}


@pytest.fixture(scope="module")
def template():
    return Template(EVERYTHING)


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("events/*.json")))
def test_each_sample_matches_exactly_its_rules_and_their_targets_understand_it(template, name):
    rules = matching_rules(template, sample(name))
    routes = {logical: {target["Id"] for target in rule["Targets"]} for logical, rule in rules.items()}
    assert routes == ({} if name.startswith(("console-", "sqs-")) else ROUTES[name])
    for logical, rule in rules.items():
        for target in rule["Targets"]:
            assert spec_of(target["Id"]).not_taken(request_for(target["Id"], sample(name), "apply")) == []
            own = target["Id"].title().replace("-", "")
            if spec_of(target["Id"]).workflow:
                assert target["Arn"] == template.arn(f"{own}Function")
                assert iam.fnmatchcase(template.arn(logical), template.resources[f"{own}Permission"]["SourceArn"])
            else:
                assert target["Arn"] == template.arn(f"{own}Queue")
                assert template.ref(f"{own}Queue") in template.resources["RulesMaySend"]["Queues"]


@pytest.mark.parametrize("name", ["autoscaling-lifecycle", "autoscaling-returned", "ec2-running", "spot-warning"])
@pytest.mark.parametrize(
    ("parameters", "function"),
    [
        ({"ConsulAddress": "config"}, "host-drain"),
        ({"Etcd": "true"}, "host-drain"),
        ({"VaultAddress": "config"}, "host-drain"),
        ({"NomadAddress": "config"}, "nomad-drain"),
        ({"ConsulAddress": "config", "NomadAddress": "config"}, "nomad-drain"),
    ],
)
def test_exactly_one_function_drains_a_host(name, parameters, function):
    template = Template(parameters)
    targets = [target for rule in matching_rules(template, sample(name)).values() for target in rule["Targets"]]

    (target,) = (target for target in targets if target["Id"].endswith("-drain"))
    assert target["Arn"].endswith(f":fleetmend-{function}")
    assert template.resources["NomadDrainPermission"]["FunctionName"] == f"fleetmend-{function}"


def test_every_rule_has_a_sample(template):
    assert template.of_type("AWS::Events::Rule").keys() == {rule for rules in ROUTES.values() for rule in rules}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("ec2-terminated", "terminated", "stopped"),
        ("autoscaling-lifecycle", "fleetmend-drain", "backup"),
        ("autoscaling-launching", "fleetmend-join", "fleetmend-drain"),
        ("autoscaling-returned", "WarmPool", "EC2"),
        ("s3-certificate", "etcd/", "other/"),
        ("s3-certificate", "certificates", "logs"),
        ("acm-renewal", "RENEWAL", "ISSUANCE"),
        ("acm-renewal", "01234567-", "76543210-"),
    ],
)
def test_a_near_miss_matches_no_rule(template, name, old, new):
    assert matching_rules(template, sample(name, {old: new})) == {}


def test_the_outputs_the_state_machine_and_the_alarms_cover_every_fix(template):
    assert set(template.outputs["Fixes"].split()[1:]) == FIXES.keys()
    (statement,) = template.policies("MachineRole")["MachineRole"]
    assert {arn.rpartition(":fleetmend-")[2] for arn in statement["Resource"]} == {
        n for n in FIXES if FIXES[n].workflow
    }
    alarms = [a for a in template.of_type("AWS::CloudWatch::Alarm").values() if a["MetricName"] == "Sweeps"]
    assert {alarm["Dimensions"][1]["Value"] for alarm in alarms} == {name for name in FIXES if FIXES[name].sweeps}
    assert len(json.loads(template.resources["Dashboard"]["DashboardBody"])["widgets"]) == 4


def test_a_call_outside_the_role_is_denied(lab):
    stack = Stack(lab, ConsulAddress="127.0.0.1:1", ConsulToken="secret:nomad-management/fleetmend")
    assert "AccessDenied" in stack.invoke("consul-hosts", {})["results"][0]["message"]
    assert lab.denied.pop()[:2] == ("ConsulHostsRole", "secretsmanager:GetSecretValue")


@pytest.mark.parametrize("fix", sorted(ROUTES["schedule"]["SweepRule"]))
def test_a_sweep_that_fails_returns_to_its_queue(lab, fix):
    stack = Stack(lab, ConsulAddress="127.0.0.1:1", NomadAddress="127.0.0.1:1")
    stack.emit(sample("schedule"))
    assert (stack.poll(fix), stack.depth(stack.queue(fix))) == ((1, 1), 1)


def test_a_sweep_of_vault_that_fails_returns_to_its_queue(lab):
    stack = Stack(lab, VaultAddress="127.0.0.1:1")
    stack.emit(sample("schedule-peers"))
    assert stack.poll("vault-peers") == (1, 1)
    assert stack.depth(stack.queue("vault-peers")) == 1


def test_a_sweep_of_etcd_that_fails_returns_to_its_queue(lab):
    stack = Stack(lab, {"etcd": [{"name": "prod", "members": "remove"}]})
    stack.emit(sample("schedule-peers"))
    lab.cloud.faults["ec2"] = "UnauthorizedOperation"
    assert stack.poll("etcd-members") == (1, 1)
    assert stack.depth(stack.queue("etcd-members")) == 1


def test_a_mode_that_is_misspelt_is_an_error(lab):
    stack = Stack(lab, ConsulAddress="127.0.0.1:1")
    stack.functions["consul-hosts"]["Environment"]["Variables"]["FLEETMEND_MODE"] = "aply"
    with pytest.raises(UsageError, match="FLEETMEND_MODE"):
        stack.invoke("consul-hosts", {})


def test_a_message_that_keeps_failing_ends_in_the_dead_letter_queue(lab, monkeypatch):
    monkeypatch.setattr("fleetmend.aws.queue._redeliver", lambda queue, delays: None)
    stack, sqs = Stack(lab, ConsulAddress="127.0.0.1:1"), lab.cloud.client("sqs")
    sqs.set_queue_attributes(QueueUrl=stack.queue("consul-hosts"), Attributes={"VisibilityTimeout": "0"})
    sqs.send_message(QueueUrl=stack.queue("consul-hosts"), MessageBody="not JSON")
    stack.drain("consul-hosts")
    assert stack.depth(stack.template.ref("DeadLetters")) == 1
    assert "not valid JSON" in stack.log.getvalue()


def test_the_transformed_stack_is_created_on_the_emulator(lab, template, monkeypatch):
    source = template.decided()
    s3, formation = lab.cloud.client("s3"), lab.cloud.client("cloudformation")
    s3.create_bucket(Bucket="code")
    for key in re.findall(r'"S3Key": "([^"]+)"', json.dumps(source)):
        s3.put_object(Bucket="code", Key=key, Body=b"PK\5\6" + bytes(18))
    s3.put_object(Bucket="code", Key="template", Body=json.dumps(source))
    given = [{"ParameterKey": key, "ParameterValue": value} for key, value in EVERYTHING.items()]
    monkeypatch.delitem(lab.cloud.stand_ins, "cloudformation:DescribeStacks", raising=False)
    with pytest.warns(UserWarning, match="not supported by moto"):
        url = "https://code.s3.amazonaws.com/template"
        formation.create_stack(StackName="whole", TemplateURL=url, Parameters=given, Capabilities=["CAPABILITY_IAM"])
    assert formation.describe_stacks(StackName="whole")["Stacks"][0]["StackStatus"] == "CREATE_COMPLETE"
    functions = lab.cloud.client("lambda").list_functions()["Functions"]
    assert {function["FunctionName"] for function in functions} == {f"whole-{fix}" for fix in FIXES}
    created = {
        found["ResourceType"] for found in formation.list_stack_resources(StackName="whole")["StackResourceSummaries"]
    }
    wanted = {source["Resources"][logical]["Type"] for logical in template.resources}
    assert wanted - created == {"AWS::CloudWatch::Alarm", "AWS::SQS::QueuePolicy"}
