"""The verdict on one dead node, in cases that depend on time."""

from ipaddress import IPv4Network
from types import SimpleNamespace

import pytest

from fleetmend.core.hosts import Instance, Interface, Node, Subnet, instance_in
from fleetmend.core.ledger import Binding, Ledger, Survey
from fleetmend.core.witness import judge
from lab.simulation.run import MemoryStore

NOW, DIED, ADDRESS, LIVE, ID = 10_000, 5000, "10.0.0.5", "10.0.0.9", "i-0123456789abcdef0"
MEMBER = {LIVE: [Interface("eni-live", "vpc-1", "me", 1)]}


def held(since):
    return {"holders": {ADDRESS: [Instance("i-other", "running", ADDRESS, since)]}}


SCENARIOS = {
    "terminated and bound": ("proven", {"instance": ID, "terminated": DIED}, {}),
    "terminated, and the address went to a later instance": (
        "proven",
        {"instance": ID, "terminated": DIED},
        held(DIED + 1),
    ),
    "terminated, but the node ran on after another instance took the address": (
        "keep",
        {"instance": ID, "terminated": 1},
        held(DIED - 1),
    ),
    "shutting down": ("keep", {"instance": ID}, {"instances": {ID: Instance(ID, "shutting-down")}}),
    "bound, but never seen terminated": ("weak", {"instance": ID}, {}),
    "absent": ("weak", {}, {}),
    "absent, within the grace time": ("keep", {"dead_since": NOW - 599}, {}),
    "the address was reused after the death": ("weak", {}, held(DIED + 1)),
    "the address's holder predates the death": ("keep", {}, held(DIED - 1)),
    "an interface of unknown age holds the address": (
        "keep",
        {},
        {"interfaces": MEMBER | {ADDRESS: [Interface("eni-task", "vpc-1", "me", 0)]}},
    ),
    "outside every subnet": ("keep", {}, {"subnets": []}),
    "the listing lacks a live member": ("keep", {}, {"live": {LIVE, "10.0.0.10"}}),
    "no live member vouches for the listing": ("keep", {}, {"live": set()}),
    "the VPC is another account's": ("keep", {}, {"subnets": [Subnet(IPv4Network("10.0.0.0/24"), "vpc-1", "them")]}),
    "exempt": ("keep", {"instance": ID, "terminated": DIED, "tagged": True}, {}),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_verdict(name):
    kind, binding, facts = SCENARIOS[name]
    node = Node("n", "name", ADDRESS, False, "failed")
    usual = {"live": {LIVE}, "subnets": [Subnet(IPv4Network("10.0.0.0/24"), "vpc-1", "me")], "interfaces": MEMBER}
    survey = Survey(NOW, [node], (), {"n": Binding(ADDRESS, **{"dead_since": DIED} | binding)}, **usual | facts)
    assert judge(survey, node, 600).kind == kind


@pytest.mark.parametrize(("name", "found"), [(f"web-{ID}.dc1", ID), (f"ap{ID}", ""), (f"{ID}1", ""), ("api-1234", "")])
def test_an_instance_id_counts_only_as_a_word_of_its_own(name, found):
    assert instance_in(name) == found


def test_a_node_that_the_cluster_calls_alive_stays_whatever_ec2_says():
    node = Node("n", "name", ADDRESS, True, "alive")
    kinds = [
        judge(Survey(NOW, [node], (), {"n": Binding(ADDRESS, ID, terminated=when)}), node, 0).kind for when in (NOW, 1)
    ]
    assert kinds == ["wait", "keep"]


def test_an_address_outside_every_subnet_is_named_as_such():
    node = Node("n", "name", "192.168.0.5", False, "failed")
    survey = Survey(
        NOW, [node], (), {"n": Binding(node.address)}, subnets=[Subnet(IPv4Network("10.0.0.0/24"), "vpc-1", "me")]
    )
    assert "in no subnet" in judge(survey, node, 0).why


@pytest.mark.parametrize(("holders", "bound"), [(1, "i-0"), (2, "")])
def test_an_address_with_two_holders_binds_neither(holders, bound):
    found = [Instance(f"i-{number}", "running", ADDRESS) for number in range(holders)]
    provider = SimpleNamespace(by_address=lambda addresses: found, by_id=lambda ids: [])
    survey = Ledger(MemoryStore(), "lab").survey([Node("n", "name", ADDRESS, True, "alive")], (), provider, NOW)
    assert survey.bindings["n"].instance == bound
