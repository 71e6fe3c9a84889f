"""A released stack can be updated in place: with its own parameters, and with nothing that holds state replaced."""

import re

import pytest

from lab.aws.template import Template, transformed
from tests.compat import released
from tests.compat.compare import losses
from tests.compat.effects import effects

pytestmark = pytest.mark.no_cluster

RELEASED = released("template")
VALUES = ["", "a", "prod-*", "a/b+c=d.e@f", "secret:consul/fleetmend#key", "secret:fleetmend/webhook-2"]
VALUES += ["ssm:/fleetmend/config", "ssm:/nomad/fleetmend", "s3://files/fleetmend/config.yaml", "s3://files/ca.pem"]
"""Tried on each parameter's pattern."""
LIMITS = {"AllowedPattern", "AllowedValues", "MaxLength", "MaxValue", "MinLength", "MinValue"}


@pytest.fixture(scope="module")
def template():
    return Template(RELEASED["deployments"]["everything"])


@pytest.mark.parametrize("name", RELEASED["parameters"])
def test_a_parameter_keeps_its_type_its_default_and_its_values(name):
    assert name in list(transformed()["Parameters"])
    old, new = RELEASED["parameters"][name], transformed()["Parameters"][name]
    assert new.keys() & LIMITS <= old.keys(), "a new limit refuses values that the release took"
    assert new["Type"] == old["Type"]
    assert new["Default"] == old["Default"]
    for value in old.get("AllowedValues", [old["Default"]]):
        assert value in new.get("AllowedValues", [value])
    for value in VALUES if "AllowedPattern" in old else ():
        if re.fullmatch(old["AllowedPattern"], value):
            assert re.fullmatch(new.get("AllowedPattern", ".*"), value)


def test_each_parameter_still_arrives_where_it_did():
    today = effects(RELEASED["deployments"]["distinct values"])
    lost = [
        (name, place) for name, places in RELEASED["effects"].items() for place in places if place not in today[name]
    ]
    assert lost == []


def test_no_parameter_must_be_given():
    assert [name for name, spec in transformed()["Parameters"].items() if "Default" not in spec] == []


def test_the_released_samconfig_deploys_the_same_fixes():
    fixes = Template(RELEASED["deployments"]["the sample"]).outputs["Fixes"].split()
    assert set(RELEASED["outputs"]["Fixes"].split()) - {"etcd-restart", "salt-wake"} <= set(fixes)


def test_the_outputs_stay(template):
    def words(outputs):
        return {name: value.split() for name, value in outputs.items()}

    assert losses(words(RELEASED["outputs"]), words(template.outputs), any_order=True) == []
    assert template.outputs["Fixes"].startswith("fixes: "), "the released command drops the first word"


def test_what_is_called_by_name_or_holds_messages_is_not_replaced(template):
    assert losses(RELEASED["names"], {logical: template.physical(logical) for logical in template.resources}) == []


def test_the_table_is_neither_replaced_nor_left_unprotected(template):
    table = transformed()["Resources"]["Table"]
    assert losses(RELEASED["table"], table, any_order=True) == []
    assert "TableName" not in template.resources["Table"], "a new name replaces the table"


def test_a_running_execution_may_still_call_its_function(template):
    statements = template.policies("MachineRole")["MachineRole"]
    invoking = [statement for statement in statements if "lambda:InvokeFunction" in statement["Action"]]
    assert set(RELEASED["machine may invoke"]) <= {arn for statement in invoking for arn in statement["Resource"]}
