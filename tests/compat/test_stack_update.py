"""A released stack can be updated in place: with its own parameters, and with nothing that holds state replaced."""

import re

import pytest

from lab.template import Template, transformed
from tests.compat import released
from tests.compat.compare import losses

RELEASED = released("template")
VALUES = ["", "a", "prod-*", "a/b+c=d.e@f", "secret:consul/fleetmend#key", "secret:fleetmend/webhook-2"]
VALUES += ["ssm:/fleetmend/config", "ssm:/nomad/fleetmend", "s3://files/fleetmend/config.yaml", "s3://files/ca.pem"]
"""Tried on each parameter's pattern."""


@pytest.fixture(scope="module")
def template():
    return Template(RELEASED["deployments"]["everything"])


@pytest.mark.parametrize("name", RELEASED["parameters"])
def test_a_parameter_keeps_its_type_its_default_and_its_values(name):
    old, new = RELEASED["parameters"][name], transformed()["Parameters"][name]
    assert new["Type"] == old["Type"]
    assert new["Default"] == old["Default"]
    for value in old.get("AllowedValues", [old["Default"]]):
        assert value in new.get("AllowedValues", [value])
    for value in VALUES if "AllowedPattern" in old else ():
        if re.fullmatch(old["AllowedPattern"], value):
            assert re.fullmatch(new.get("AllowedPattern", ".*"), value)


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


def test_the_functions_the_state_machine_and_the_documents_keep_their_names_and_are_not_replaced(template):
    assert losses(RELEASED["names"], {logical: template.physical(logical) for logical in template.resources}) == []


def test_the_table_is_neither_replaced_nor_left_unprotected(template):
    table = transformed()["Resources"]["Table"]
    assert losses(RELEASED["table"], table, any_order=True) == []
    assert "TableName" not in template.resources["Table"], "a new name replaces the table"


def test_a_running_execution_may_still_call_its_function(template):
    (statement,) = template.policies("MachineRole")["MachineRole"]
    assert set(RELEASED["machine may invoke"]) <= set(statement["Resource"])
