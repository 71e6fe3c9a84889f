"""What `doctor --deep` expects of a stack, against the template itself."""

from types import SimpleNamespace

import pytest

from fleetmend.cli.doctor.needs import function_roles, needs_of
from fleetmend.cli.doctor.rights import Obstacle, decisions_in
from fleetmend.cli.doctor.routes import routes
from fleetmend.cli.doctor.rules import lets_the_rule
from lab import ROOT
from lab.aws import iam
from lab.aws.events import sample
from lab.aws.template import EVERYTHING, EXTRAS, Template

STACKS = [
    EVERYTHING | EXTRAS,
    EVERYTHING,
    {"ConsulAddress": "config"} | EXTRAS,
    {"NomadAddress": "config", "Schedule": "rate(1 minute)"},
    {"Etcd": "true"},
    {"VaultAddress": "config"},
    {"Salt": "true"} | EXTRAS,
]
TRIED = {
    *("dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:Query"),
    *("secretsmanager:GetSecretValue", "ssm:GetParameter", "s3:GetObject", "sts:AssumeRole", "eks:DescribeCluster"),
    *("ec2:DescribeInstances", "ec2:DescribeSubnets", "ec2:DescribeNetworkInterfaces"),
    *("autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeLifecycleHooks", "states:StartExecution"),
}
"""Each function's own checks, or the probe, make these calls for real."""


@pytest.fixture(scope="module", params=STACKS, ids=lambda parameters: "+".join(parameters)[-60:])
def template(request):
    return Template(request.param)


def test_the_routes_have_each_rule_with_its_targets_and_its_schedule(template):
    """A new rule needs a line in cli/doctor/routes.py."""
    expected = {
        rule: ({template.arn(target) for target in route.targets}, route.schedule)
        for rule, route in routes(template.parameters, template.resources).items()
    }
    assert expected == {
        logical: ({target["Arn"] for target in rule["Targets"]}, rule.get("ScheduleExpression", ""))
        for logical, rule in template.of_type("AWS::Events::Rule").items()
    }


def is_part_of(part, whole):
    if isinstance(part, dict):
        return all(key in whole and is_part_of(value, whole[key]) for key, value in part.items())
    return part == whole


def test_each_sample_is_cut_from_one_of_the_sample_events():
    template = Template(STACKS[0])
    whole = [sample(path.stem, {"etcd-1.internal.pem": "a.pem"}) for path in ROOT.glob("events/*.json")]
    cut = [event for route in routes(template.parameters, template.resources).values() for event in route.samples]
    assert [event for event in cut if not any(is_part_of(event, one) for one in whole)] == []


def test_each_granted_action_is_tried_or_simulated_and_no_other_is(template):
    """A new right needs a line in cli/doctor/needs.py."""
    deployment = SimpleNamespace(
        parts={part: part for part in template.resources},
        outputs=template.outputs,
        parameters=template.parameters,
        arn=lambda service, resource: resource,
        queue_arn=template.arn,
    )
    simulated = {
        (role, action)
        for role in function_roles(deployment)
        for need in needs_of(role, deployment)
        for action in need.actions
    }
    granted = {
        (role, action)
        for role in template.of_type("AWS::IAM::Role").keys() - {"MachineRole"}
        for statements in template.policies(role).values()
        for statement in statements
        if statement["Effect"] == "Allow"
        for action in iam.listed(statement["Action"])
    }
    assert {(role, action) for role, action in granted - simulated if action not in TRIED} == set()
    assert simulated - granted == set()


def test_an_answer_with_its_resources_inside_each_action_is_read_too():
    inside = [
        {"EvalResourceName": "web", "EvalResourceDecision": "allowed"},
        {
            "EvalResourceName": "db",
            "EvalResourceDecision": "implicitDeny",
            "PermissionsBoundaryDecisionDetail": {"AllowedByPermissionsBoundary": False},
        },
    ]
    result = {"EvalActionName": "a", "EvalResourceName": "*", "EvalDecision": "implicitDeny"}
    found = decisions_in([result | {"ResourceSpecificResults": inside}])
    assert list(found) == [("a", "web", None), ("a", "db", Obstacle.BOUNDARY)]


@pytest.mark.parametrize(
    ("key", "obstacle"),
    [
        ("aws:SourceVpc", Obstacle.PERHAPS_A_CONDITION),
        ("events:detail-type", Obstacle.PERHAPS_A_CONDITION),
        ("events:source", Obstacle.ROLE),
        ("iam:PassedToService", Obstacle.ROLE),
    ],
)
def test_a_denial_is_in_doubt_if_somebody_elses_condition_lacked_its_key(key, obstacle):
    result = {"EvalActionName": "events:PutEvents", "EvalResourceName": "*", "EvalDecision": "implicitDeny"}
    (decision,) = decisions_in([result | {"MissingContextValues": [key]}])
    assert decision.obstacle is obstacle


@pytest.mark.parametrize(
    ("condition", "may_send"),
    [
        ({}, False),
        ({"ArnLike": {"aws:SourceArn": "*:rule/prod-*"}}, False),
        ({"ArnLike": {"aws:SourceArn": "*:rule/other-*"}}, True),
        ({"ArnNotLike": {"aws:SourceArn": "*:rule/prod-*"}}, True),
        ({"Bool": {"aws:SecureTransport": "false"}}, True),
    ],
)
def test_a_denial_in_a_queues_policy_counts_if_it_surely_holds_for_the_rule(condition, may_send):
    allow = {"Effect": "Allow", "Principal": {"Service": "events.amazonaws.com"}, "Action": "sqs:SendMessage"}
    deny = {"Effect": "Deny", "Principal": "*", "Action": "sqs:*", "Condition": condition}
    rule = "arn:aws:events:us-east-1:123456789012:rule/prod-sweep"
    assert lets_the_rule({"Statement": [allow, deny]}, "sqs:SendMessage", rule) is may_send
