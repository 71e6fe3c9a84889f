"""Kubernetes as the witness to Consul agents that ran in pods."""

from collections.abc import Sequence

from fleetmend.core.hosts import Node
from fleetmend.core.ledger import Survey
from fleetmend.core.state import digest
from fleetmend.core.testimony import Testimony, gone, unknown
from fleetmend.core.values import Network, canonical, stamp, within
from fleetmend.fixes.consul.pods.finder import Claim
from fleetmend.fixes.consul.pods.witness import PodWitness


def agent_claims(survey: Survey, networks: Sequence[Network]) -> list[Claim]:
    """The agents that name a pod, or that have a pod's address and are bound to no instance."""

    def may_be_a_pod(node: Node) -> bool:
        return bool(node.pod) or (within(node.address, networks) and not survey.bindings[node.id].instance)

    return [
        Claim(
            key=_key(node), pod=node.pod, address=canonical(node.address), passing=node.alive, critical=not node.alive
        )
        for node in survey.nodes
        if not node.agentless and may_be_a_pod(node)
    ]


class AgentPods:
    """An agent whose pod is gone by name or uid is proven dead. By its address alone, that is weak evidence."""

    def __init__(self, witness: PodWitness) -> None:
        self._witness = witness

    def about_agent(self, survey: Survey, node: Node, grace: float) -> Testimony | None:
        """None leaves the node to the other witnesses."""
        testimony = self._witness.testimony.get(_key(node))
        if testimony is None or node.alive:
            return None
        if testimony.word == "alive" or self._witness.failure:
            return testimony._replace(why=f"{node.status}, but {testimony.why}")
        # Where pods take their addresses from a VPC, EC2 sees more of them than Kubernetes does.
        in_a_vpc = not node.pod and any(subnet.holds(node.address) for subnet in survey.subnets)
        if in_a_vpc or survey.bindings[node.id].terminated:
            return None
        if self._witness.has_node(node.address):  # On its host's network, it may give any name as its pod's.
            return unknown(f"{node.status}, but Kubernetes lists pods on its host, {node.address}")
        if node.pod or testimony.word != "gone":
            return testimony._replace(why=f"{node.status}; {testimony.why}")
        died = survey.died(node)
        why = f"{node.status} since {stamp(died)}, and {testimony.why}"
        if survey.now - died < grace:
            return unknown(f"{why}; it stays for `grace`, until {stamp(died + grace)}")
        return gone(why, weak=True, provisional=testimony.provisional)


def _key(node: Node) -> str:
    return digest((node.id, node.address, tuple(node.pod) if node.pod else None))
