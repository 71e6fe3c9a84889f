"""Consul's service entries and their witnesses: `plan(critical("old", meta=by_uid("web-0")), pods=[cluster(...)])`."""

import json
from functools import partial
from ipaddress import ip_network
from types import SimpleNamespace
from unittest import mock

from fleetmend.core.listing import ListedPod, Listing
from fleetmend.fixes.consul.pods.witness import SECOND_LOOK
from fleetmend.fixes.consul.zombies import fix as zombies
from fleetmend.fixes.consul.zombies.agent_witness import AgentAnswers
from fleetmend.fixes.consul.zombies.allocations import Allocation, AllocationListing, Client
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW, build

NODE, NODE_ADDRESS = "host-1", "10.0.0.5"
ALLOCATION = "0a1b2c3d-0000-4000-8000-000000000000"
TASK = f"_nomad-task-{ALLOCATION}-work-web"
"""The id under which Nomad registers that allocation's service."""
FAILS = "fails"
"""Stands for a Kubernetes cluster that does not answer."""


def entry(status, instance, address="10.9.0.2", *, service="web", node=NODE, agent=None, index=1, **more):
    """As Consul's health endpoint gives it. A `status` of None means no check, and an `agent` of None no agent.

    `checks` are more of its node's, by id. The other keywords are fields of the service.
    """
    node_meta = more.pop("node_meta", {"synthetic-node": "true"} if node.endswith("-virtual") else {})
    of_node = more.pop("checks", {}) | ({"serfHealth": agent} if agent else {})
    checks = [{"CheckID": check, "ServiceID": "", "Status": state} for check, state in of_node.items()]
    check_id = more.pop("check_id", f"service:{instance}")
    if status:
        checks.append({"CheckID": check_id, "ServiceID": instance, "Status": status, "ModifyIndex": index})
    usual = {"ID": instance, "Service": service, "Address": address, "CreateIndex": index, "ModifyIndex": index}
    usual["Meta"] = more.pop("meta", None)
    where = {"Node": node, "Address": NODE_ADDRESS, "Meta": node_meta}
    return {"Node": where, "Service": usual | more, "Checks": checks}


critical, passing, unchecked = partial(entry, "critical"), partial(entry, "passing"), partial(entry, None)


def by_name(name):
    return {"pod-name": name, "k8s-namespace": "default"}


def by_uid(name):
    return by_name(name) | {"pod-uid": f"uid-{name}"}


def pod(name, address=None, workload="web", **fields):
    usual = {"uid": f"uid-{name}", "namespace": "default", "name": name, "node": "k8s-1"}
    return ListedPod(addresses=(address,) if address else (), workload=workload, **usual | fields)


def cluster(*pods, source="ours", networks="10.9.0.0/16", exclusive=False):
    return Listing(source, pods, [ip_network(networks)] if networks else [], exclusive=exclusive)


def nomad(status=None, client="ready", others=(), **fields):
    """Nomad's listing, with this status for ALLOCATION, or without it. `others` are the ids of running ones."""
    allocations = {other: Allocation("running", "another") for other in others}
    if status:
        allocations[ALLOCATION] = Allocation(status, "its-client")
    clients = {"its-client": Client(client, "10.0.0.6"), "another": Client("ready", "10.0.0.7")}
    return AllocationListing(**{"allocations": allocations, "clients": clients, "absent": {ALLOCATION}} | fields)


class Sweeps:
    """Passes of the real fix over made-up answers, which share a store and a clock."""

    def __init__(self):
        self.store = MemoryStore()
        self.now = NOW
        self.asked = set()
        """The nodes whose agents were asked."""

    def once(self, *items, pods=(), nomad=None, hidden=False, forgotten=(), silent=(), zombies=None, **request):
        """`forgotten` are the ids that their agents do not know, and `silent` the nodes whose agents do not answer."""
        kubernetes = [{"in_cluster": True, "pod_networks": getattr(found, "networks", ())} for found in pods]
        settings = {"agent_networks": "10.0.0.0/16"} | (zombies or {})
        config = {"consul": [{"address": "consul", "zombies": settings, "kubernetes": kubernetes}]}
        fix = build("consul-zombies", config | {"nomad": [{"address": "nomad"}] if nomad else []}, **request)
        fix.context.store, fix.context.clock = self.store, lambda: self.now
        fix.consul = _consul(fix.consul.config, items, hidden)
        fix.deregister.agents.servers = set()
        with _answers(pods, nomad, ask_agents=partial(self._ask, forgotten, silent)):
            return fix.plan(fix.observe())

    def twice(self, *items, after=SECOND_LOOK, **facts):
        self.once(*items, **facts)
        self.now += after
        return self.once(*items, **facts)

    def _ask(self, forgotten, silent, _agents, entries_by_node):
        self.asked |= entries_by_node.keys()
        heard = [found for node, entries in entries_by_node.items() if node not in silent for found in entries]
        unreachable = dict.fromkeys(entries_by_node.keys() & set(silent), "connection refused")
        return AgentAnswers({found.target for found in heard if found.id in forgotten}, unreachable)


def _consul(config, items, hidden):
    """Read by the product's own reader, so that a builder cannot make an entry that Consul could not."""
    nodes = list({item["Node"]["Node"]: item["Node"] for item in items}.values())

    def get(path, **query):
        if path == "catalog/services":
            return list({item["Service"]["Service"]: None for item in items})
        return [node for node in nodes if not query or node["Meta"].get("synthetic-node")]

    def health(path):
        return [(item, json.dumps(item)) for item in items if path == f"health/service/{item['Service']['Service']}"]

    return SimpleNamespace(config=config, leader=lambda: "leader", hides_results=lambda: hidden, get=get, items=health)


def _answers(pods, allocations, ask_agents):
    failure = "no evidence from Kubernetes: timed out" if FAILS in pods else ""
    return mock.patch.multiple(
        zombies,
        read_listings=lambda *_: ([found for found in pods if found != FAILS], failure),
        read_allocations=lambda *_: allocations,
        ask_agents=ask_agents,
    )


def plan(*items, **facts):
    """What the second of two looks at an unchanged world plans, with nothing remembered from before."""
    return Sweeps().twice(*items, **facts)


def fates(made):
    """`proof`, `weak` or `waiting` for each id that a plan would remove."""
    removals = [action for action in made.actions if action.action == "remove-service"]
    return {action.target.partition(" on ")[0]: _fate(action) for action in removals}


def _fate(action):
    if action.outcome == "waiting":
        return "waiting"
    return "weak" if action.weak else "proof"


def reasons(made):
    return {skip.target.partition(" on ")[0]: skip.reason for skip in made.skipped}
