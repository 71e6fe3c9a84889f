"""What consul-zombies asks once more of an agent or the catalog. tests/clusters/zombies does it on real Consul."""

from types import SimpleNamespace
from unittest import mock

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.fixes.consul.zombies.agent_witness import ask_agents
from fleetmend.fixes.consul.zombies.by_transaction import delete_from_catalog
from fleetmend.fixes.consul.zombies.removal import CHANGED, Removal
from fleetmend.fixes.consul.zombies.through_agent import ThroughAgents
from tests.unit.builders.services import NODE_ADDRESS, critical

ZOMBIE = critical("old", node="web-1", index=7)
(ITS_CHECK,) = ZOMBIE["Checks"]


class Agent:
    """It answers for `node`, and has the zombie if its check has a `status`."""

    config = SimpleNamespace(address=f"http://{NODE_ADDRESS}:8500")

    def __init__(self, *, node="web-1", status=None):
        self.node, self.status = node, status

    def get(self, path):
        if path == "agent/services":
            return {}  # As for a token that may not list it.
        if path == "agent/checks":
            return {"disk": {"Node": self.node}}
        if not self.status:
            raise RemoteError("unknown service", status=404)
        return ZOMBIE["Service"]

    def call(self, method, path, **_):
        if (method, path) == ("put", "agent/service/deregister/old"):
            self.status = None
            return None
        return {"Service": ZOMBIE["Service"], "Checks": [ITS_CHECK | {"Node": self.node, "Status": self.status}]}


def only(agent):
    return SimpleNamespace(servers=(), may_call=lambda *_: True, at=lambda _: agent)


@pytest.mark.parametrize(
    ("agent", "forgotten"),
    [
        pytest.param(Agent(), {"old on web-1"}, id="its own, which lacks it"),
        pytest.param(Agent(node="web-2"), set(), id="another node's"),
        pytest.param(Agent(status="critical"), set(), id="its own, which hides its list"),
    ],
)
def test_an_entry_is_forgotten_only_if_its_own_agent_denies_it_twice(agent, forgotten):
    entry = SimpleNamespace(id="old", namespace="", node="web-1", node_address=NODE_ADDRESS, target="old on web-1")
    assert ask_agents(only(agent), {"web-1": [entry]}).forgotten == forgotten


@pytest.mark.parametrize(("status", "stays"), [("critical", False), ("passing", True)])
def test_an_agent_keeps_an_instance_that_has_recovered_since_the_plan(status, stays):
    agent, removal = Agent(status=status), Removal([ZOMBIE], forgotten=False)
    ThroughAgents(only(agent)).drop([removal])
    assert (removal.outcome == CHANGED) is stays
    assert bool(agent.status) is stays


def catalog_with(*items):
    """It has these after every transaction, and calls each one a success."""
    services = {item["Service"]["ID"]: item["Service"] for item in items}
    consul = mock.Mock(some_services=lambda *_: services, node_services=lambda _: services)
    consul.get.return_value = [check for item in items for check in item["Checks"]]
    consul.transact_each.return_value = {}
    return consul


def delete(consul, item):
    removal = Removal([item], forgotten=False)
    delete_from_catalog(consul, [removal], command_for=lambda _: "curl")
    return removal.outcome


def test_an_instance_is_deleted_only_while_its_check_has_the_index_of_the_plan():
    consul = catalog_with()
    assert delete(consul, ZOMBIE).state == "done"
    (operations,) = consul.transact_each.call_args.args[0]
    assert {"Check": {"Verb": "delete-cas", "Check": {"CheckID": "service:old", "ModifyIndex": 7}}} in operations


def test_a_transaction_that_was_accepted_and_has_changed_nothing_is_a_failure():
    assert delete(catalog_with(ZOMBIE), ZOMBIE).state == "failed"
