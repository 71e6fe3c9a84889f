"""The host ledger: which instance each node ran on, learnt while both were alive.

A terminated instance loses its address at once and vanishes within an hour, so this cannot be found out later.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from fleetmend.core.hosts import Instance, Interface, Node, Provider, Subnet
from fleetmend.core.state import Sheet, Store
from fleetmend.core.testimony import Testimony

NOTICE = 300
"""Seconds that a cluster gets to notice a death. A node that is still alive then did not run on that instance."""


class Binding(NamedTuple):
    """What the ledger knows of one node. Stored as a list: new fields go last, with a default."""

    address: str
    instance: str = ""
    carried: bool = False
    """The node itself named the instance. Otherwise the two were matched by address."""
    tagged: bool = False
    """The instance was exempt by its tag when EC2 last showed it."""
    marked: bool = False
    """The node was exempt by its meta when the cluster last showed its meta."""
    dead_since: float | None = None
    terminated: float | None = None
    """When the provider was first seen to call the instance terminated."""


class AgentWitness(Protocol):
    """Speaks for agents that ran in pods."""

    def about_agent(self, survey: "Survey", node: Node, grace: float) -> Testimony | None: ...


@dataclass
class Survey:
    """A cluster's nodes, and all that the ledger and the provider know about those in question."""

    now: float
    nodes: Sequence[Node]
    named: Collection[str]
    """The instances that the request asks about. Empty in a sweep."""
    bindings: dict[str, Binding] = field(default_factory=dict)
    instances: dict[str, Instance] = field(default_factory=dict)
    holders: Mapping[str, list[Instance]] = field(default_factory=dict)
    """The instances that hold each address now."""
    live: Collection[str] = ()
    """The addresses of the cluster's live members."""
    subnets: Sequence[Subnet] = ()
    interfaces: Mapping[str, Sequence[Interface]] = field(default_factory=dict)
    pods: AgentWitness | None = None
    doubts: dict[str, str] = field(default_factory=dict)
    """A cache of what speaks against each VPC's listing."""

    def in_question(self, node: Node) -> bool:
        return self.bindings[node.id].instance in self.named if self.named else not node.is_seen_alive

    def died(self, node: Node) -> float:
        """When the cluster was first seen to have lost the node, or else now. The host may have ended earlier."""
        return self.bindings[node.id].dead_since or self.now


class Ledger:
    """One cluster's bindings, by node id."""

    def __init__(self, store: Store, name: str) -> None:
        self._sheet = Sheet(store, f"ledger/{name}")
        self._stored = self._sheet.read()
        self.known = {node: Binding(*row) for node, row in self._stored.items()}

    def bind(self, node_id: str, address: str, instance: Instance) -> None:
        """For a node that has just been seen alive on this instance."""
        self._save(node_id, Binding(address, instance.id, tagged=instance.ignored))

    def unbind(self, node_id: str, address: str) -> None:
        """For a node that has just been seen alive at a new address. The next survey looks for its instance."""
        self._save(node_id, Binding(address))

    def _save(self, node_id: str, binding: Binding) -> None:
        if self.known.get(node_id) != binding:
            stored = self._stored | {node_id: list(binding)}
            self._sheet.save(self._stored, stored)
            self._stored = stored
            self.known[node_id] = binding

    def survey(self, nodes: Sequence[Node], named: Collection[str], provider: Provider, now: float) -> Survey:
        """Bring the ledger up to date. The provider is asked only about nodes that are new, dead or named."""
        survey = Survey(now, nodes, frozenset(named), live={node.address for node in nodes if node.alive})
        survey.bindings = {node.id: self._carry_over(node, now) for node in nodes}
        suspects = [node for node in nodes if not node.is_seen_alive and survey.in_question(node)]
        _bind_by_address(survey, suspects, provider)
        # A node that carries its instance's id is looked up once too, to learn the instance's tags.
        new = [node for node in nodes if node.instance and node.id not in self.known]
        _look_up_instances(survey, suspects + new, provider)
        self._sheet.save(self._stored, {node: list(binding) for node, binding in survey.bindings.items()})
        return survey

    def _carry_over(self, node: Node, now: float) -> Binding:
        binding = self.known.get(node.id)
        if binding is None or _has_moved(node, binding, now):
            binding = Binding(node.address, node.instance)
        dead_since = None if node.alive else (node.died or binding.dead_since or now)
        return binding._replace(
            carried=binding.carried or bool(node.instance),
            marked=binding.marked if node.ignored is None else node.ignored,
            dead_since=dead_since,
        )


def _has_moved(node: Node, binding: Binding, now: float) -> bool:
    """Whether the node no longer runs where the binding says."""
    if binding.address != node.address:
        return True
    if node.instance:
        return node.instance != binding.instance
    if not binding.terminated:
        return False
    return node.is_seen_alive and now - binding.terminated > NOTICE


def _bind_by_address(survey: Survey, suspects: list[Node], provider: Provider) -> None:
    """Bind each live node that has no instance yet. The same call finds who holds the suspects' addresses."""
    unbound = [node for node in survey.nodes if node.is_seen_alive and not survey.bindings[node.id].instance]
    holders = defaultdict(list)
    for instance in provider.by_address({node.address for node in unbound + suspects} - {""}):
        holders[instance.address].append(instance)
    survey.holders = dict(holders)
    for node in unbound:
        # Overlapping networks can give one address two holders, and then it identifies neither.
        if len(found := holders[node.address]) == 1 and found[0].state == "running":
            survey.bindings[node.id] = survey.bindings[node.id]._replace(instance=found[0].id, tagged=found[0].ignored)


def _look_up_instances(survey: Survey, nodes: list[Node], provider: Provider) -> None:
    """Learn whether these nodes' instances, and the named ones, are terminated or exempt."""
    ids = {survey.bindings[node.id].instance for node in nodes} | set(survey.named)
    survey.instances = {instance.id: instance for instance in provider.by_id(ids - {""})}
    for node_id, binding in survey.bindings.items():
        if instance := survey.instances.get(binding.instance):
            terminated = (binding.terminated or survey.now) if instance.state == "terminated" else None
            # EC2 drops a terminated instance's tags before it drops the instance.
            tagged = instance.ignored or (binding.tagged and terminated is not None)
            survey.bindings[node_id] = binding._replace(terminated=terminated, tagged=tagged)
