"""The template against AWS's limits, which the emulator does not enforce, with each mix of systems."""

import re
from fnmatch import fnmatchcase
from itertools import combinations

import pytest

from lab.aws.template import EVERYTHING, EXTRAS, Template

SYSTEMS = ("ConsulAddress", "NomadAddress", "Etcd", "VaultAddress", "Salt")
MIXES = [mix for size in range(1, len(SYSTEMS) + 1) for mix in combinations(SYSTEMS, size)]
LONGEST_STACK_NAME = "x" * 47
"""With it, the released rule STACK-group-terminated has the 64 characters that a rule or a function may have."""


@pytest.fixture(scope="module", params=MIXES, ids="+".join)
def template(request):
    left_out = set(SYSTEMS) - set(request.param)
    parameters = {key: value for key, value in EVERYTHING.items() if key not in left_out}
    return Template(parameters | EXTRAS, name=LONGEST_STACK_NAME)


@pytest.fixture
def rules(template):
    return template.of_type("AWS::Events::Rule")


def test_a_rule_has_one_to_five_targets(rules):
    assert [logical for logical, rule in rules.items() if not 1 <= len(rule["Targets"]) <= 5] == []


def test_the_names_of_rules_and_functions_fit(template, rules):
    names = [template.physical(logical) for logical in rules | template.of_type("AWS::Lambda::Function")]
    assert [name for name in names if len(name) > 64] == []


def test_a_stack_name_is_refused_exactly_if_a_name_made_from_it_would_be_too_long(template, rules):
    longest = max(len(template.physical(logical)) for logical in rules | template.of_type("AWS::Lambda::Function"))
    fitting = LONGEST_STACK_NAME + "x" * (64 - longest)
    pattern = template.resources["StackNameIsShortEnough"]["AllowedPattern"]
    assert re.fullmatch(pattern, fitting)
    assert not re.fullmatch(pattern, fitting + "x")


def test_a_rule_may_call_each_function_that_it_targets(template, rules):
    permissions = template.of_type("AWS::Lambda::Permission").values()
    for logical, rule in rules.items():
        for function in (target["Arn"] for target in rule["Targets"] if ":function:" in target["Arn"]):
            sources = [found["SourceArn"] for found in permissions if function.endswith(f":{found['FunctionName']}")]
            assert any(fnmatchcase(template.arn(logical), source) for source in sources), f"{logical} to {function}"


def test_a_role_has_at_most_ten_managed_policies(template):
    roles = template.of_type("AWS::IAM::Role")
    assert [logical for logical, role in roles.items() if len(role.get("ManagedPolicyArns", ())) > 10] == []


def test_the_queues_policy_admits_every_rule(template, rules):
    (statement,) = template.resources["RulesMaySend"]["PolicyDocument"]["Statement"]
    admitted = statement["Condition"]["ArnLike"]["aws:SourceArn"]
    assert [logical for logical in rules if not fnmatchcase(template.arn(logical), admitted)] == []


def test_the_queues_policy_covers_every_queue(template):
    queues = {template.ref(logical) for logical in template.of_type("AWS::SQS::Queue")}
    assert set(template.resources["RulesMaySend"]["Queues"]) == queues
