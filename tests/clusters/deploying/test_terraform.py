"""The Terraform module, from `sam package` to `tofu destroy`. Each run of OpenTofu takes seconds, so they are few."""

from types import SimpleNamespace

import pytest

from lab import ROOT
from lab.aws.cloud import REGION
from lab.aws.template import Template, transformed
from tests.clusters.deploying.tofu import MODULE, Tofu

pytestmark = [pytest.mark.no_cluster, pytest.mark.filterwarnings("ignore:Tried to parse")]

PARAMETERS = {"Config": "bundled", "ConsulAddress": "config", "NomadGroups": "prod.*", "JoinHookName": "our-join"}
GROUPS = ["prod.servers", "prod.clients"]
STACK = "aws_cloudformation_stack.this"
BAD_VALUES = [
    ({"name": "x" * 48}, "at most 47"),
    ({"name": "AWS-fleetmend"}, "may not begin with aws"),
    ({"mode": "off"}, "The mode is plan or apply"),
    ({"bucket": "s3://code"}, "bucket's name alone"),
    ({"packaged_template": str(ROOT / "template.yaml")}, "not a packaged fleetmend template"),
    ({"parameters": {"Mode": "apply"}}, "Set Mode with the variable"),
    ({"parameters": {"Email": None}}, "No parameter may be null"),
    ({"groups": ["arn:aws:autoscaling:us-east-1:123456789012:autoScalingGroup:x"]}, "not its ARN"),
    ({"cloudformation_role_arn": "deployer"}, "ARN of an IAM role"),
]
BAD_TOGETHER = [
    ({"parameters": PARAMETERS | {"Emial": "a"}}, "no parameter Emial"),
    ({"parameters": {"Salt": "true"}}, "Nothing would answer the hooks"),
    ({"groups": ["prod-servers"]}, "would not answer the hooks of prod-servers"),
    ({"parameters": PARAMETERS | {"NomadHookName": "our-join"}}, "JoinHookName and NomadHookName must differ"),
]


@pytest.fixture(scope="module")
def variables(checkout, account):
    account.cloud.client("s3").create_bucket(Bucket="code")
    checkout.sam("package", "--region", REGION, "--s3-bucket", "code", "--output-template-file", "packaged.yaml")
    packaged = str(checkout.path / "packaged.yaml")
    return {"name": "prod", "packaged_template": packaged, "bucket": "code", "parameters": PARAMETERS, "groups": GROUPS}


@pytest.fixture(scope="module")
def life(variables, checkout, account, tmp_path_factory):
    """What was seen at each point between the first apply and the destroy."""
    tofu, seen = Tofu(tmp_path_factory.mktemp("tofu"), account.cloud), SimpleNamespace()
    tofu.prepare({"fleetmend": variables}, outputs={"all": "${module.fleetmend}"})
    tofu("validate")
    outputs = tofu.messages("apply", "-auto-approve", kind="outputs")[-1]["outputs"]
    seen.outputs = outputs["all"]["value"]
    seen.stack, seen.hooks = account.stack("prod"), dict(account.hooks)
    seen.second_plan = tofu.planned()

    account.parameters_of("prod")["Schedule"] = "rate(1 day)"
    seen.plan_after_drift = tofu.planned()

    tofu("destroy", "-auto-approve")
    return seen


def test_the_module_is_formatted(account, tmp_path):
    assert Tofu(tmp_path, account.cloud)("fmt", "-check", "-list", str(MODULE)) == ""


def test_the_stack_gets_the_parameters_and_every_default_and_is_in_plan_mode(life, account):
    defaults = {name: str(parameter["Default"]) for name, parameter in transformed()["Parameters"].items()}
    assert account.sent["prod"] == defaults | PARAMETERS | {"Mode": "plan"}
    assert life.stack["StackStatus"] == "CREATE_COMPLETE"


def test_each_group_gets_the_hooks_of_the_sample_template(life):
    expected = {}
    for group in GROUPS:
        given = {"Group": group, "FleetmendStack": "prod", "HoldLaunches": "true"}
        sample = Template(given, path="samplecfg/lifecycle-hook.yaml").resources
        for hook in (sample["Hook"], sample["LaunchHook"] | {"LifecycleHookName": "our-join"}):
            expected[group, hook["LifecycleHookName"]] = {key: str(value) for key, value in hook.items()}
    assert life.hooks == expected


def test_the_outputs_have_each_role(life):
    assert life.outputs["role_arns"].keys() == Template(PARAMETERS).of_type("AWS::IAM::Role").keys()


def test_a_second_plan_is_empty(life):
    assert life.second_plan == {}


def test_a_default_that_is_changed_by_hand_is_put_back_and_no_hook_is_touched(life):
    assert life.plan_after_drift == {STACK: "update"}


def test_no_hook_is_ever_without_the_stack(life, account):
    assert account.changes[0] == "create prod"
    assert account.changes[-1] == "delete prod"
    assert account.hooks == {}


@pytest.mark.parametrize("mistakes", [BAD_VALUES, BAD_TOGETHER], ids=["variables", "preconditions"])
def test_each_mistake_is_refused_by_the_plan(variables, account, tmp_path, mistakes):
    tofu = Tofu(tmp_path, account.cloud)
    tofu.prepare({f"mistake{number}": variables | wrong for number, (wrong, _) in enumerate(mistakes)})
    said = " ".join(line["diagnostic"]["detail"] for line in tofu.messages("plan", kind="diagnostic", fails=True))
    assert [reason for _, reason in mistakes if reason not in said] == []
