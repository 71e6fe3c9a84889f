"""The verdict on one dead node, and the host clean-ups' plans."""

from types import SimpleNamespace

import pytest

from fleetmend.core.hosts import Instance, instance_in
from fleetmend.core.ledger import Ledger
from fleetmend.core.witness import judge
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW, kept, steps
from tests.unit.builders.hosts import (
    ADDRESS,
    DIED,
    ID,
    LIVE_ADDRESS,
    dead,
    holder,
    interfaces,
    live,
    plan,
    subnet,
    survey,
)

TERMINATED = dead(instance=ID, terminated=DIED)
SCENARIOS = {
    "terminated and bound": ("proven", survey(TERMINATED)),
    "terminated, and the address went to a later instance": ("proven", survey(TERMINATED, holders=holder(DIED + 1))),
    "terminated, but the node ran on after another instance took the address": (
        "keep",
        survey(dead(instance=ID, terminated=1), holders=holder(DIED - 1)),
    ),
    "shutting down": ("keep", survey(dead(instance=ID), states={ID: "shutting-down"})),
    "bound, but never seen terminated": ("weak", survey(dead(instance=ID))),
    "absent": ("weak", survey(dead())),
    "absent, within the grace time": ("keep", survey(dead(dead_since=NOW - 599))),
    "the address was reused after the death": ("weak", survey(dead(), holders=holder(DIED + 1))),
    "the address's holder predates the death": ("keep", survey(dead(), holders=holder(DIED - 1))),
    "an interface of unknown age holds the address": ("keep", survey(dead(), interfaces=interfaces(ADDRESS))),
    "outside every subnet": ("keep", survey(dead(), subnets=[])),
    "the listing lacks a live member": ("keep", survey(dead(), live={LIVE_ADDRESS, "10.0.0.10"})),
    "no live member vouches for the listing": ("keep", survey(dead(), live=set())),
    "the VPC is another account's": ("keep", survey(dead(), subnets=[subnet(owner="them")])),
    "exempt": ("keep", survey(dead(instance=ID, terminated=DIED, tagged=True))),
}


def verdict(seen, grace=600):
    return judge(seen, seen.nodes[0], grace)


@pytest.mark.parametrize("name", SCENARIOS)
def test_verdict(name):
    kind, seen = SCENARIOS[name]
    assert verdict(seen).kind == kind


@pytest.mark.parametrize(("name", "found"), [(f"web-{ID}.dc1", ID), (f"ap{ID}", ""), (f"{ID}1", ""), ("api-1234", "")])
def test_an_instance_id_counts_only_as_a_word_of_its_own(name, found):
    assert instance_in(name) == found


@pytest.mark.parametrize(("terminated", "kind"), [(NOW, "wait"), (1, "keep")])
def test_a_node_that_the_cluster_calls_alive_stays_whatever_ec2_says(terminated, kind):
    assert verdict(survey(live(instance=ID, terminated=terminated)), grace=0).kind == kind


def test_an_address_outside_every_subnet_is_named_as_such():
    assert "in no subnet" in verdict(survey(dead(address="192.168.0.5")), grace=0).why


@pytest.mark.parametrize(("holders", "bound"), [(1, "i-0"), (2, "")])
def test_an_address_with_two_holders_binds_neither(holders, bound):
    found = [Instance(f"i-{number}", "running", ADDRESS) for number in range(holders)]
    provider = SimpleNamespace(by_address=lambda addresses: found, by_id=lambda ids: [])
    node = live().node
    assert Ledger(MemoryStore(), "lab").survey([node], (), provider, NOW).bindings[node.id].instance == bound


@pytest.mark.parametrize(
    ("fix", "action"),
    [("consul-hosts", "remove-host"), ("nomad-clients", "purge-node"), ("nomad-servers", "remove-server")],
)
def test_a_sweep_plans_the_dead_and_says_why_it_keeps_the_stopped(fix, action):
    made = plan(fix, TERMINATED, dead("stopped", instance="i-2"), live("up"), states={"i-2": "stopped"})
    assert steps(made) == [f"{action} web-1"]
    assert kept(made) == {"stopped": "failed, but EC2 says that i-2 is stopped"}


def test_nodes_without_an_agent_do_not_raise_the_cap():
    agentless = dead("rds")
    agentless.node.agentless = True
    assert plan("consul-hosts", TERMINATED, agentless).population == 1


def test_an_event_plans_only_the_instance_that_it_names():
    made = plan("consul-hosts", TERMINATED, dead("other", instance="i-2", terminated=DIED), named=[ID])
    assert steps(made) == ["remove-host web-1"]


def test_a_dead_voter_is_marked_for_the_quorum_guard():
    (action,) = plan("nomad-servers", dead(voter=True, instance=ID, terminated=DIED)).actions
    assert action.voter == "id-web-1"


def test_a_disconnected_client_does_not_go_on_weak_evidence():
    assert "only a proven termination" in kept(plan("nomad-clients", dead(status="disconnected")))["web-1"]
