"""`doctor --deep` on the emulated stack: whole, and with one broken hop of each kind."""

import json
import re
import shlex
from unittest import mock

import pytest

from fleetmend.app.doctor import Doctor
from fleetmend.cli.doctor import deep, deployment, hops, rules
from fleetmend.cli.doctor.deployment import action_of
from fleetmend.cli.doctor.rights import Rights
from fleetmend.cli.main import main
from fleetmend.cli.stack import Stack as Deployed
from fleetmend.core.state import Pause
from fleetmend.systems.aws import Aws
from lab import ROOT
from lab.aws.cloud import xml
from lab.aws.simulator import all_but
from lab.aws.stack import Stack
from lab.aws.template import EVERYTHING, EXTRAS
from lab.aws.webhook import Slack
from lab.aws.wiring import Wiring

pytestmark = pytest.mark.no_cluster

PATIENCE = 120
NOWHERE = "127.0.0.1:1"
VAULT = {"VaultAddress": NOWHERE}
"""The smallest stack with a queue."""
SALT = {"Salt": "true"}
"""The smallest of all."""
SENDS_EVENTS = "<NotificationConfiguration><EventBridgeConfiguration/></NotificationConfiguration>"


@pytest.fixture(autouse=True)
def _no_cluster_to_examine(monkeypatch):
    monkeypatch.setattr(Doctor, "examine", lambda doctor: doctor.check("cluster", "reachable", lambda: None))


@pytest.fixture(autouse=True)
def _as_an_operator(lab, monkeypatch):
    """While a function runs in this process, the environment has that function's key."""

    class Operator(Aws):
        def client(self, service, **settings):
            return lab.cloud.client(service)

    monkeypatch.setattr(deployment, "Aws", Operator)


def deploy(lab, parameters):
    wiring = Wiring(Stack(lab, **parameters))
    topic, queue = wiring.template.arn("Topic"), lab.cloud.client("sqs").create_queue(QueueName="inbox")["QueueUrl"]
    inbox = wiring.sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    lab.cloud.client("sns").subscribe(TopicArn=topic, Protocol="sqs", Endpoint=inbox)
    return wiring


def examine(wiring, patience=PATIENCE):
    deployed = Deployed(wiring.stack.name)
    with wiring.running():
        return deep.examine_deeply(deployed, patience=patience, say=lambda _: None)


def command(wiring, *arguments):
    with wiring.running():
        return wiring.stack.command("doctor", "--deep", "--timeout", str(PATIENCE), *arguments)


def troubles(answer, wiring):
    """By subject and check, without the stack's name."""
    found = (check for check in answer["checks"] if check["status"] != "ok")
    return {(check["subject"].replace(f"{wiring.stack.name}-", ""), check["check"]): check for check in found}


def timed(answer, subject):
    return {check["check"] for check in answer["checks"] if check["subject"] == subject and "seconds" in check}


def probed(wiring):
    return {event["detail"]["rule"].removeprefix(f"{wiring.stack.name}-") for event in wiring.sent}


def group(lab, name):
    scaling = lab.cloud.client("autoscaling")
    scaling.create_launch_configuration(LaunchConfigurationName=name, ImageId="ami-12c6146b", InstanceType="t3.micro")
    sizes = {"MinSize": 0, "MaxSize": 0, "AvailabilityZones": ["us-east-1a"]}
    scaling.create_auto_scaling_group(AutoScalingGroupName=name, LaunchConfigurationName=name, **sizes)


@pytest.fixture(scope="module")
def slack(lab):
    lab.closing.callback((slack := Slack()).close)
    lab.cloud.client("secretsmanager").create_secret(Name="fleetmend/webhook", SecretString=slack.url)
    return slack


def bucket_in(location):
    """One that sends its events to EventBridge. For us-east-1, S3 gives an empty location."""
    where = f"<LocationConstraint>{location}</LocationConstraint>"
    return lambda body, path: (where if path.endswith("?location") else SENDS_EVENTS, {})


@pytest.fixture(scope="module")
def everything(lab):
    """The parameters of a stack that has every part."""
    s3 = lab.cloud.client("s3")
    s3.create_bucket(Bucket="certificates")
    lab.cloud.stand_ins["s3:"] = bucket_in("")
    config = {"etcd": [{"name": "main"}], "fixes": {"consul-hosts": {"mode": "off"}, "salt-wake": {"mode": "plan"}}}
    lab.cloud.client("ssm").put_parameter(Name="/fleetmend/config", Value=json.dumps(config), Type="String")
    yield EVERYTHING | EXTRAS
    del lab.cloud.stand_ins["s3:"]


def test_a_probe_takes_every_way_through_a_paused_stack_and_leaves_only_one_notification(lab, slack, everything):
    wiring = deploy(lab, everything)
    stack, template = wiring.stack, wiring.template
    Pause(Deployed(stack.name).store).set("freeze", "today")
    posts = len(slack.posts)

    ran = command(wiring, "--json")

    answer = json.loads(ran.stdout)
    assert troubles(answer, wiring) == {}
    assert ran.returncode == 0
    for rule in template.of_type("AWS::Events::Rule").values():
        assert timed(answer, f"rule {rule['Name']}") == {f"to {target['Id']}" for target in rule["Targets"]}
    assert timed(answer, "function") == stack.functions.keys()
    assert timed(answer, "wait in queue") == {f"of {fix}" for fix in stack.queued}
    assert timed(answer, "state machine") == {f"to {fix}" for fix in stack.functions.keys() - stack.queued}
    assert timed(answer, "test notification") == {"topic", "webhook"}
    assert len(stack.notifications()) == 1
    assert len(slack.posts) == posts + 1
    assert "hunter2" not in ran.stdout + ran.stderr
    assert stack.logged() == []
    assert '"_aws"' not in stack.log.getvalue()
    assert wiring.dead_letters == 0
    assert set(stack.finished()) == {"SUCCEEDED"}


def test_the_documented_policy_is_what_the_command_uses(lab, everything, monkeypatch):
    wiring = deploy(lab, {key: everything[key] for key in ("Etcd", "EtcdBucket", "Config")})
    used = {"lambda:InvokeFunction", "dynamodb:Query"}
    wiring.simulator.withdrawn.add(("MachineRole", "lambda:InvokeFunction"))  # Then it also stops executions.
    needing = deployment.needing

    def noting(service, operation):
        used.add(action_of(service, operation))
        return needing(service, operation)

    monkeypatch.setattr(deployment, "needing", noting)
    examine(wiring)
    policy = json.loads(re.search(r"```json\n(\{\n  \"Version.*?)```", (ROOT / "docs/doctor.md").read_text(), re.S)[1])
    assert {action for statement in policy["Statement"] for action in statement["Action"]} == used


def test_the_page_leads_with_a_disabled_rule_whose_remedy_works_as_printed(lab):
    wiring = deploy(lab, SALT)
    wiring.events.disable_rule(Name=f"{wiring.stack.name}-salt-sweep")

    ran = command(wiring)

    lines = ran.stdout.splitlines()
    assert ran.returncode == 1
    assert lines[0] == f"FAILED rule {wiring.stack.name}-salt-sweep: state"
    assert [line for line in lines if len(line) > 80] == []
    assert "What this does not prove:" in lines
    (remedy,) = (shlex.split(line) for line in lines if line.strip().startswith("aws events enable-rule"))
    wiring.events.enable_rule(Name=remedy[remedy.index("--name") + 1])
    assert troubles(examine(wiring), wiring) == {}


def change_rule(wiring, rule, **changes):
    found = wiring.events.describe_rule(Name=rule)
    kept = {key: found[key] for key in ("EventPattern", "ScheduleExpression") if key in found}
    targets = wiring.events.list_targets_by_rule(Rule=rule)["Targets"]
    wiring.events.put_rule(Name=rule, **{key: value for key, value in (kept | changes).items() if value})
    wiring.events.put_targets(Rule=rule, Targets=targets)


def delete(wiring, rule):
    lose_target(wiring, rule)
    wiring.events.delete_rule(Name=rule)


def lose_target(wiring, rule):
    wiring.events.remove_targets(Rule=rule, Ids=["salt-wake"])


def add_a_strange_target(wiring, rule):
    wiring.events.put_targets(Rule=rule, Targets=[{"Id": "theirs", "Arn": wiring.template.arn("DeadLetters")}])


def rewrite_events(wiring, rule):
    target = {"Id": "salt-wake", "Arn": wiring.template.arn("SaltWakeFunction"), "Input": "{}"}
    lose_target(wiring, rule)
    wiring.events.put_targets(Rule=rule, Targets=[target])


def drop_the_probes_branch(wiring, rule):
    change_rule(wiring, rule, EventPattern=json.dumps({"source": ["aws.ec2"]}))


@pytest.mark.parametrize(
    ("damage", "check", "detail"),
    [
        (delete, "state", "deleted"),
        (lose_target, "to salt-wake", "lost this target"),
        (add_a_strange_target, "to theirs", "not the stack's"),
        (rewrite_events, "to salt-wake", "into a sweep"),
        (drop_the_probes_branch, "probe", "no branch for probes"),
    ],
)
def test_a_rule_that_could_harm_or_lose_a_probe_gets_none(lab, damage, check, detail):
    wiring = deploy(lab, SALT)
    damage(wiring, f"{wiring.stack.name}-salt-terminated")
    found = troubles(examine(wiring), wiring)
    assert found.keys() == {("rule salt-terminated", check)}
    assert detail in found["rule salt-terminated", check]["detail"]
    assert probed(wiring) == {"salt-rotation", "salt-sweep"}
    assert wiring.stack.logged() == []


def test_a_pattern_or_a_schedule_that_only_a_probe_gets_through_is_found(lab):
    wiring = deploy(lab, SALT)
    name = wiring.stack.name
    pattern = wiring.events.describe_rule(Name=f"{name}-salt-terminated")["EventPattern"]
    change_rule(wiring, f"{name}-salt-terminated", EventPattern=pattern.replace('"terminated"', '"stopped"'))
    change_rule(wiring, f"{name}-salt-sweep", ScheduleExpression="")
    answer = examine(wiring)
    assert troubles(answer, wiring).keys() == {("rule salt-terminated", "pattern"), ("rule salt-sweep", "schedule")}
    assert timed(answer, f"rule {name}-salt-terminated") == {"to salt-wake"}


def test_missing_permissions_are_named_and_make_no_dead_letter(lab):
    wiring = deploy(lab, VAULT)
    wiring.permissions = [one for one in wiring.permissions if not one["FunctionName"].endswith("-host-join")]
    wiring.sqs.set_queue_attributes(QueueUrl=wiring.stack.queue("ledger"), Attributes={"Policy": ""})
    found = troubles(examine(wiring), wiring)
    assert found.keys() == {("rule join-hook", "to host-join"), ("rule launched", "to ledger")}
    assert "aws lambda add-permission" in found["rule join-hook", "to host-join"]["remedy"]
    assert "sqs:SendMessage" in found["rule launched", "to ledger"]["remedy"]
    assert wiring.dead_letters == 0


def test_a_queue_that_nothing_reads_is_named(lab):
    wiring = deploy(lab, VAULT)
    wiring.mappings["vault-peers"] = "Disabled"
    del wiring.mappings["ledger"]
    found = troubles(examine(wiring), wiring)
    assert found.keys() == {("queue", "of vault-peers"), ("queue", "of ledger")}
    assert "--uuid mapping-of-vault-peers --enabled" in found["queue", "of vault-peers"]["remedy"]
    assert "create-event-source-mapping" in found["queue", "of ledger"]["remedy"]


def test_a_mapping_that_would_delete_unfinished_events_is_named(lab):
    wiring = deploy(lab, VAULT)
    wiring.response_types = []
    assert "ReportBatchItemFailures" in troubles(examine(wiring), wiring)["queue", "of ledger"]["remedy"]


def test_dead_letters_are_a_warning_and_a_deleted_queue_for_them_is_a_failure(lab):
    wiring = deploy(lab, SALT)
    queue = wiring.template.ref("DeadLetters")
    wiring.sqs.send_message(QueueUrl=queue, MessageBody="{}")
    assert troubles(examine(wiring), wiring)["queue", "of dead letters"]["status"] == "warning"
    wiring.sqs.delete_queue(QueueUrl=queue)
    assert troubles(examine(wiring), wiring)["queue", "of dead letters"]["status"] == "failed"


def test_a_probe_that_is_lost_for_no_visible_reason_is_given_up(lab):
    wiring = deploy(lab, SALT)
    wiring.cloud.stand_ins["events:PutEvents"] = lambda body, path: (json.dumps({"Entries": []}), {})
    found = troubles(examine(wiring, patience=1), wiring)
    assert "did not arrive within 1 second" in found["rule salt-sweep", "to salt-wake"]["detail"]


def test_a_function_that_does_not_answer_is_sent_no_event(lab):
    wiring = deploy(lab, SALT)
    wiring.throttled.add("salt-wake")
    assert "concurrency" in troubles(examine(wiring), wiring)["function", "salt-wake"]["remedy"]
    assert wiring.sent == []


@pytest.mark.parametrize(
    ("call", "hop"),
    [
        ("dynamodb:PutItem", ("table", "from salt-wake")),
        ("sns:Publish", ("test notification", "topic")),
        ("states:StartExecution", ("state machine", "from salt-wake")),
    ],
)
def test_a_service_that_a_function_cannot_use_is_named(lab, call, hop):
    wiring = deploy(lab, SALT)
    lab.cloud.faults[call] = "AccessDeniedException"
    found = troubles(examine(wiring), wiring)
    assert found.keys() == {hop}
    assert f"allow {call.partition(':')[2]} in" in found[hop]["remedy"]
    assert wiring.stack.metrics("Failures") == []
    assert wiring.dead_letters == 0


def test_a_webhook_that_fails_is_named_beside_a_topic_that_works(lab, slack, monkeypatch):
    wiring = deploy(lab, SALT | {"Webhook": "secret:fleetmend/webhook"})
    monkeypatch.setattr(slack, "status", 404)
    answer = examine(wiring)
    assert "webhook's URL" in troubles(answer, wiring)["test notification", "webhook"]["remedy"]
    assert timed(answer, "test notification") == {"topic"}


def test_a_machine_role_that_may_not_invoke_is_named_and_its_executions_are_stopped(lab):
    wiring = deploy(lab, SALT)
    stops = lab.cloud.calls["states:StopExecution"]
    wiring.simulator.withdrawn.add(("MachineRole", "lambda:InvokeFunction"))
    found = troubles(examine(wiring), wiring)
    assert found.keys() == {("state machine", "to salt-wake")}
    assert wiring.template.arn("MachineRole") in found["state machine", "to salt-wake"]["remedy"]
    assert lab.cloud.calls["states:StopExecution"] == stops + 1


def test_ctrl_c_stops_the_execution_and_notifies_nobody(lab, monkeypatch, capsys):
    wiring = deploy(lab, SALT)
    stops = lab.cloud.calls["states:StopExecution"]
    wiring.simulator.withdrawn.add(("MachineRole", "lambda:InvokeFunction"))
    monkeypatch.setattr(hops, "settle", mock.Mock(side_effect=KeyboardInterrupt))
    assert main(["doctor", "--deep", "--stack", wiring.stack.name]) == 130
    assert "No cluster was changed" in capsys.readouterr().err
    assert lab.cloud.calls["states:StopExecution"] == stops + 1
    assert wiring.stack.notifications() == []


def rights(wiring):
    checks = Rights(deployment.Deployment(wiring.stack.name)).checks()
    return {(check["check"], check["status"]): check["detail"] for check in checks if check["status"] != "ok"}


@pytest.fixture(scope="module")
def groups(lab):
    for name in ("prod-web", "prod-db", "other"):
        group(lab, name)


def test_a_boundary_that_denies_one_real_group_is_named_with_it(lab, groups):
    wiring = Wiring(Stack(lab, NomadGroups="prod-*", **VAULT))
    wiring.simulator.boundary = all_but("autoscaling:Terminate*", "*/prod-db")
    expected = "the permissions boundary does not allow autoscaling:TerminateInstanceInAutoScalingGroup on prod-db"
    assert rights(wiring) == {("NomadRollRole", "failed"): expected}
    assert not any(resource.endswith("/other") for _, _, resource in wiring.simulator.asked)


def test_where_every_group_is_named_a_denial_for_some_is_a_warning(lab, groups):
    wiring = Wiring(Stack(lab, **VAULT))
    wiring.simulator.boundary = all_but("autoscaling:Terminate*", "*/other")
    assert rights(wiring).keys() == {("NomadRollRole", "warning")}


def test_a_pattern_that_names_no_group_is_a_warning(lab, groups):
    assert rights(Wiring(Stack(lab, NomadGroups="porod-*", **VAULT))).keys() == {("groups", "warning")}


def test_an_organization_that_denies_commands_on_a_real_host_is_named_with_it(lab):
    wiring, minion = Wiring(Stack(lab, **SALT)), lab.launch(tags={"fleetmend:salt": "minion"})
    wiring.simulator.organization = all_but("ssm:SendCommand", f"*/{minion.id}")
    expected = f"a service control policy denies ssm:SendCommand on instance/{minion.id}"
    assert rights(wiring) == {("SaltWakeRole", "failed"): expected}


def test_an_organization_that_only_seems_not_to_allow_is_a_warning(lab):
    wiring = Wiring(Stack(lab, **SALT))
    wiring.simulator.organization = []
    assert rights(wiring).keys() == {("SaltWakeRole", "warning")}


def test_a_right_that_was_taken_from_a_role_is_named(lab):
    wiring = Wiring(Stack(lab, **SALT))
    wiring.simulator.withdrawn.add(("SaltWakeRole", "ssm:GetCommandInvocation"))
    assert rights(wiring) == {
        ("SaltWakeRole", "failed"): "the role's own policies do not allow ssm:GetCommandInvocation"
    }


@pytest.mark.parametrize(
    ("call", "right"),
    [
        ("cloudformation:ListStackResources", ""),
        ("events:PutEvents", ""),
        ("lambda:GetPolicy", ""),
        ("lambda:Invoke", "lambda:InvokeFunction"),
        ("iam:SimulatePrincipalPolicy", ""),
        ("states:GetExecutionHistory", ""),
    ],
)
def test_a_right_that_the_caller_lacks_is_named(lab, call, right):
    wiring = deploy(lab, SALT)
    lab.cloud.faults[call] = "AccessDeniedException"
    answer = examine(wiring)
    failures = [check["detail"] + check["remedy"] for check in answer["checks"] if check["status"] == "failed"]
    assert answer["status"] == "failed"
    assert [text for text in failures if (right or call) not in text] == []


@pytest.mark.parametrize(
    ("arns", "detail"), [([], "no subscription"), (["PendingConfirmation"], "1 subscription is not confirmed, so")]
)
def test_a_topic_that_reaches_nobody_is_a_warning(lab, monkeypatch, arns, detail):
    wiring = Wiring(Stack(lab, **SALT))
    found = {"Subscriptions": [{"SubscriptionArn": arn} for arn in arns]}
    listing = xml({"ListSubscriptionsByTopicResponse": {"ListSubscriptionsByTopicResult": found}})
    monkeypatch.setitem(lab.cloud.stand_ins, "sns:ListSubscriptionsByTopic", lambda body, path: (listing, {}))
    answer = examine(wiring)
    assert detail in troubles(answer, wiring)["topic", "subscriptions"]["detail"]
    assert answer["status"] == "done"


def test_a_bucket_that_sends_no_events_is_named(lab, everything, monkeypatch):
    wiring = deploy(lab, {key: everything[key] for key in ("Etcd", "EtcdBucket", "Config")})
    monkeypatch.setitem(lab.cloud.stand_ins, "s3:", lambda body, path: ("<NotificationConfiguration/>", {}))
    assert troubles(examine(wiring), wiring).keys() == {("bucket", "sends events")}


@pytest.mark.parametrize(("location", "region"), [("eu-central-1", "eu-central-1"), ("EU", "eu-west-1")])
def test_a_bucket_in_another_region_is_named(lab, everything, monkeypatch, location, region):
    wiring = deploy(lab, {key: everything[key] for key in ("Etcd", "EtcdBucket", "Config")})
    monkeypatch.setitem(lab.cloud.stand_ins, "s3:", bucket_in(location))
    assert f"sends its events to {region}" in troubles(examine(wiring), wiring)["bucket", "sends events"]["detail"]


def test_a_rule_that_the_command_does_not_know_is_not_passed_over_in_silence(lab, monkeypatch):
    wiring = deploy(lab, SALT)
    monkeypatch.setattr(rules, "routes", lambda parameters, parts: {})
    assert ("rule", "SaltSweepRule") in troubles(examine(wiring), wiring)


def test_plain_doctor_shows_a_broken_config_once_and_says_how_to_deploy_a_better_one(lab):
    ran = Stack(lab, {"vault": [{"adress": NOWHERE}]}, Config="bundled").command("doctor")
    assert ran.returncode == 1
    assert ran.stdout.count("FAILED") == 1
    assert "Seen by vault-peers, " in ran.stdout
    assert "    sam build && sam deploy" in ran.stdout.splitlines()


def test_a_stack_that_is_being_deployed_is_sent_nothing(lab, cli, monkeypatch):
    wiring = Wiring(Stack(lab, **SALT))
    describe = lab.cloud.stand_ins["cloudformation:DescribeStacks"]

    def while_updating(body, path):
        answer, headers = describe(body, path)
        return answer.replace("<Outputs>", "<StackStatus>UPDATE_IN_PROGRESS</StackStatus><Outputs>"), headers

    monkeypatch.setitem(lab.cloud.stand_ins, "cloudformation:DescribeStacks", while_updating)
    assert "UPDATE_IN_PROGRESS" in cli("doctor", "--deep", "--stack", wiring.stack.name).report["error"]
    assert wiring.sent == []


def test_a_stack_of_an_earlier_release_is_sent_nothing(lab, cli):
    wiring = Wiring(Stack(lab, **SALT))
    wiring.template.outputs = {key: wiring.template.outputs[key] for key in ("Fixes", "Table", "Topic")}
    before = lab.cloud.calls.copy()
    ran = cli("doctor", "--deep", "--stack", wiring.stack.name)
    assert ran.code == 2
    assert "earlier release" in ran.report["error"]
    assert (lab.cloud.calls - before).keys() == {"cloudformation:DescribeStacks"}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--deep"], "add --stack"),
        (["--deep", "ledger", "--stack", "x"], "name no fix"),
        (["--timeout", "5"], "add --deep"),
    ],
)
def test_bad_usage_is_explained(cli, arguments, advice):
    ran = cli("doctor", *arguments)
    assert ran.code == 2
    assert advice in ran.report["error"]
