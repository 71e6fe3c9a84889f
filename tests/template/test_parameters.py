"""What the template's parameters refuse, and what those for the config, the table and IAM do."""

import json

import pytest

from lab.aws.events import sample
from lab.aws.stack import Stack
from lab.aws.template import EVERYTHING, EXTRAS, Template, transformed

BOUNDARY = "arn:aws:iam::123456789012:policy/boundary"
HOME = {"HomeAccount": "123456789012", "HomeRegion": "us-east-1"}
PLUGIN = {"Layer": "layer", "Config": "ssm:/fleetmend/config", "Zone": "Z1"}


def main_stack(**parameters):
    return Template(EVERYTHING | parameters)


def second_account(**parameters):
    return Template(HOME | parameters, "samplecfg/second-account.yaml")


def plugin(**parameters):
    return Template(PLUGIN | parameters, "samplecfg/own-fix/template.yaml", imports=Template().exports)


def test_each_parameter_is_in_one_group_and_has_a_label():
    form = transformed()["Metadata"]["AWS::CloudFormation::Interface"]
    names = sorted(transformed()["Parameters"])
    assert sorted(name for group in form["ParameterGroups"] for name in group["Parameters"]) == names
    assert sorted(form["ParameterLabels"]) == names


@pytest.mark.parametrize(
    ("parameters", "remedy"),
    [
        ({"SubnetIds": "subnet-1,subnet-2"}, "needs SecurityGroupIds"),
        ({"SecurityGroupIds": "sg-1"}, "needs SubnetIds"),
        ({"Etcd": "true"}, "needs a Config"),
        ({"OtherAccounts": "111122223333"}, "needs a Config"),
        *(({f"{system}Address": "config"}, "Set Config") for system in ("Consul", "Nomad", "Vault")),
        *(
            ({f"{system}Client{half}": "ssm:/half"}, f"both {system}ClientCert and {system}ClientKey")
            for system in ("Consul", "Nomad", "Vault")
            for half in ("Cert", "Key")
        ),
        ({"VaultToken": "secret:vault/fleetmend", "VaultAwsRole": "fleetmend"}, "not both"),
    ],
    ids=str,
)
def test_parameters_that_cannot_work_are_refused_before_anything_is_made(parameters, remedy):
    (refusal,) = Template(parameters).refusals()
    assert remedy in refusal


@pytest.mark.parametrize("parameters", [{}, {"Salt": "true"}, EVERYTHING | EXTRAS], ids=["none", "salt", "all"])
def test_sound_parameters_are_not_refused(parameters):
    assert Template(parameters).refusals() == []


def needs(logical):
    """The resources that CloudFormation makes before this one."""
    resources = transformed()["Resources"]
    text = json.dumps(resources[logical]).replace(f'"Condition": "{logical}"', "")
    return {other for other in resources if f'"{other}"' in text or f"${{{other}}}" in text} - {logical}


def test_what_a_bad_stack_name_breaks_is_made_first():
    """A document's name may not start with aws, amazon or amzn."""
    checks = ["StackNameIsShortEnough", *main_stack().of_type("AWS::SSM::Document")]
    assert [logical for logical in checks if needs(logical)] == []


def test_no_function_is_made_before_the_names_length_is_checked():
    assert "StackNameIsShortEnough" in needs("Logs")
    assert all("Logs" in needs(function) for function in main_stack().of_type("AWS::Lambda::Function"))


@pytest.mark.parametrize("stack", [main_stack, second_account, plugin])
def test_every_role_has_the_boundary(stack):
    roles = stack(PermissionsBoundary=BOUNDARY).of_type("AWS::IAM::Role")
    assert {role.get("PermissionsBoundary") for role in roles.values()} == {BOUNDARY}


def roles_and_policies(template):
    return [*template.of_type("AWS::IAM::Role").values(), *template.of_type("AWS::IAM::ManagedPolicy").values()]


@pytest.mark.parametrize("stack", [main_stack, second_account, plugin])
def test_every_role_and_policy_has_the_path(stack):
    assert {found.get("Path") for found in roles_and_policies(stack(RolePath="/platform/"))} == {"/platform/"}


@pytest.mark.parametrize("stack", [main_stack, second_account, plugin])
def test_the_defaults_give_an_update_no_cause_to_replace_a_role(stack):
    assert [found for found in roles_and_policies(stack()) if found.keys() & {"Path", "PermissionsBoundary"}] == []


@pytest.mark.parametrize("path", ["/", "/platform/"])
def test_the_second_account_trusts_roles_on_the_home_stacks_path(path):
    (trust,) = second_account(HomeRolePath=path).resources["ReadRole"]["AssumeRolePolicyDocument"]["Statement"]
    start = trust["Condition"]["ArnLike"]["aws:PrincipalArn"].removesuffix("*")
    assert main_stack(RolePath=path).outputs["ConsulHostsRoleArn"].startswith(start)


@pytest.mark.parametrize(
    ("bus", "policy"), [("own", "OtherAccountsMayUseTheBus"), ("default", "OtherAccountsMayForward")]
)
def test_the_second_account_forwards_to_a_bus_that_lets_it(bus, policy):
    (target,) = second_account(HomeBus=bus).resources["Forward"]["Targets"]
    assert target["Arn"] == main_stack(**EXTRAS).resources[policy]["Statement"]["Resource"]


def test_the_second_account_can_name_the_bus_of_a_stack_whose_name_is_too_long_for_it():
    bus = "fleetmend-production-europe-accounts"
    resources = second_account(HomeStack="fleetmend", HomeBus=bus).resources
    (target,), (policy,) = resources["Forward"]["Targets"], resources["ForwardRole"]["Policies"]
    assert target["Arn"].endswith(f":event-bus/{bus}")
    assert policy["PolicyDocument"]["Statement"][0]["Resource"] == target["Arn"]


@pytest.mark.parametrize("parameters", [EVERYTHING, {"Salt": "true"}, {"ConsulAddress": "consul"}])
def test_each_role_is_an_output(parameters):
    template = Template(parameters)
    arns = {key: value for key, value in template.outputs.items() if key.endswith("RoleArn")}
    assert arns == {f"{role}Arn": template.arn(role) for role in template.of_type("AWS::IAM::Role")}


def problems_of(stack):
    return stack.invoke("salt-wake", {"status": True})["problems"]


def test_a_function_reads_the_bundled_config(lab):
    (problem,) = problems_of(Stack(lab, {"salt": [{"timeot": 1}]}, Config="bundled"))
    assert "did you mean 'timeout'" in problem


def test_a_bundled_config_that_was_never_written_is_named(lab, tmp_path):
    (problem,) = problems_of(Stack(lab, bundle=tmp_path, Config="bundled", Salt="true"))
    assert "fleetmend.yaml" in problem


def test_only_a_bundled_config_gets_a_layer():
    assert len(main_stack().of_type("AWS::Lambda::LayerVersion")) == 1
    assert len(main_stack(Config="bundled").of_type("AWS::Lambda::LayerVersion")) == 2


def test_a_plugin_with_a_bundled_config_needs_its_layer():
    (refusal,) = plugin(Config="bundled").refusals()
    assert "needs ConfigLayer" in refusal


def test_a_config_in_s3_needs_no_files_bucket(lab):
    assert problems_of(Stack(lab, {"salt": [{}]}, FilesBucket="")) == []


def test_a_new_stack_goes_on_with_the_table_of_an_earlier_one(lab):
    earlier = Stack(lab, Salt="true")
    later = Stack(lab, Salt="true", ExistingTable=earlier.table)
    assert "Table" not in later.template.resources
    run = later.invoke("salt-wake", {})["run"]
    assert run in earlier.command("history", "--json").stdout


def test_a_table_that_does_not_exist_is_named_by_the_first_sweep(lab):
    stack = Stack(lab, Salt="true", ExistingTable="prod-Table-MISSPELT")
    assert "the table prod-Table-MISSPELT" in json.dumps(stack.invoke("salt-wake", sample("schedule-salt")))


@pytest.mark.parametrize("name", ["orders", "arn:aws:dynamodb:us-east-1:123456789012:table/prod-Table-1", "*-Table-1"])
def test_what_is_not_the_name_of_a_stacks_table_is_refused(name):
    with pytest.raises(AssertionError, match="ExistingTable does not allow"):
        Template({"ExistingTable": name})
