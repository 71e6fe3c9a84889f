"""Decides whether a node's host is gone. The cluster is one witness and the provider is the other."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from fleetmend.core.hosts import Node, Provider
from fleetmend.core.ledger import NOTICE, Survey
from fleetmend.core.model import Action, Plan, Skip
from fleetmend.core.values import stamp


class Verdict(NamedTuple):
    kind: Literal["proven", "weak", "keep", "wait"]
    why: str

    @property
    def removes(self) -> bool:
        return self.kind in ("proven", "weak")


def look_for_absence(survey: Survey, provider: Provider, grace: float) -> None:
    """Add the listings that weak evidence needs. They are the costly ones, so only if a verdict hangs on them."""
    missing = [node for node in survey.nodes if survey.in_question(node) and _by_identity(survey, node) is None]
    if missing:
        survey.subnets = provider.subnets()
    if any(_too_soon_or_elsewhere(survey, node, grace) is None for node in missing):
        survey.interfaces = provider.interfaces()


def judge(survey: Survey, node: Node, grace: float) -> Verdict:
    verdict = _by_identity(survey, node) or _by_pod(survey, node, grace)
    return verdict or _too_soon_or_elsewhere(survey, node, grace) or _by_absence(survey, node)


def plan_removals(survey: Survey, action: str, verdict_for: Callable[[Node], Verdict]) -> Plan:
    plan = Plan(population=len(survey.nodes))
    for node in filter(survey.in_question, survey.nodes):
        host = survey.bindings[node.id].instance
        kind, why = verdict = verdict_for(node)
        if verdict.removes:
            voter = node.id if node.voter else ""
            plan.actions.append(
                Action(action, node.name, why, node.id, kind == "weak", voter, host=host, data=node.data)
            )
        else:
            plan.skipped.append(Skip(node.name, why, host))
        if kind == "wait":
            plan.wait(5, f"{node.name}: {why}")
    for host in sorted(set(survey.named) - {binding.instance for binding in survey.bindings.values()}):
        plan.skipped.append(Skip(host, "no node here is known to have run on this instance", host))
    return plan


def _by_identity(survey: Survey, node: Node) -> Verdict | None:
    binding = survey.bindings[node.id]
    instance = survey.instances.get(binding.instance)
    if binding.marked or binding.tagged:
        return Verdict("keep", "exempt by fleetmend=ignore")
    if instance and instance.state != "terminated":
        kind: Literal["wait", "keep"] = "wait" if instance.state == "shutting-down" and survey.named else "keep"
        return Verdict(kind, f"{node.status}, but EC2 says that {instance.id} is {instance.state}")
    if node.alive:
        if binding.terminated and survey.now - binding.terminated <= NOTICE:
            return Verdict("wait", f"{binding.instance} is terminated, but the cluster has not noticed yet")
        return Verdict("keep", f"the cluster says that it is {node.status}")
    if binding.terminated is None:
        return None
    # A node's id and address can both move to a new instance, with its disk. Unless that instance has
    # a live node of its own, or came after the death, this node may be its frozen agent.
    for holder in survey.holders.get(node.address, ()):
        heir = holder.since <= (binding.dead_since or survey.now) and node.address not in survey.live
        if heir and holder.id != binding.instance and not node.instance:
            return Verdict("keep", f"{binding.instance} is terminated, but {holder.id} now holds {node.address}")
    link = "the node carries its id" if binding.carried else "the ledger bound the node to it while both were alive"
    return Verdict("proven", f"{node.status}; EC2 says that {binding.instance} is terminated, and {link}")


def _by_pod(survey: Survey, node: Node, grace: float) -> Verdict | None:
    """For an agent that ran in a pod, Kubernetes is the provider."""
    pods, died = survey.pods, survey.bindings[node.id].dead_since or survey.now
    if pods is None:
        return None
    if node.pod and not pods.has(node.pod):
        why = f"{node.status}; Kubernetes has no running pod {node.pod}"
        live = [other for other in survey.nodes if other.alive and other.pod]
        stray = next((other for other in live if other.pod and not pods.has(other.pod)), None)
        if stray and not pods.exclusive:
            return Verdict("keep", f"{why}, but neither has it that of {stray.name}, which is alive")
        return Verdict("proven", why)
    if node.pod and pods.runs(node.pod, node.address):
        return Verdict("keep", f"{node.status}, but its pod {node.pod} runs")
    # Where pods take their addresses from a VPC, EC2 sees more of them than Kubernetes does.
    if not pods.vacant(node.address) or any(subnet.holds(node.address) for subnet in survey.subnets):
        return None
    why = f"{node.status} since {stamp(died)}, and no pod holds {node.address}"
    if doubt := pods.doubt(survey.live):
        return Verdict("keep", f"{why}, but {doubt}")
    if survey.now - died < grace:
        return Verdict("keep", f"{why}; grace lasts until {stamp(died + grace)}")
    return Verdict("weak", why)


def _too_soon_or_elsewhere(survey: Survey, node: Node, grace: float) -> Verdict | None:
    died = survey.bindings[node.id].dead_since or survey.now
    if not node.address:
        return Verdict("keep", f"{node.status}, and nothing says which host it ran on")
    if not any(subnet.holds(node.address) for subnet in survey.subnets):
        return Verdict("keep", f"{node.status}, but {node.address} is in no subnet of the configured accounts")
    for holder in survey.holders.get(node.address, ()):
        if holder.since <= died:
            return Verdict("keep", f"{node.status}, but {holder.id} ({holder.state}) holds {node.address}")
    if survey.now - died < grace:
        return Verdict("keep", f"{node.status} with no proof of a termination; grace lasts until {stamp(died + grace)}")
    return None


def _by_absence(survey: Survey, node: Node) -> Verdict:
    died = survey.bindings[node.id].dead_since or survey.now
    for interface in survey.interfaces.get(node.address, ()):
        if interface.since <= died:
            return Verdict("keep", f"{node.status}, but {interface.id} holds {node.address}")
    doubt = ""
    for subnet in (subnet for subnet in survey.subnets if subnet.holds(node.address)):
        doubt = _doubt(survey, subnet.vpc, subnet.owner)
        if not doubt:
            why = f"{node.status} since {stamp(died)}; nothing in {subnet.vpc} has held {node.address} since then"
            return Verdict("weak", why)
    return Verdict("keep", f"{node.status} and absent from EC2, but {doubt}")


def _doubt(survey: Survey, vpc: str, owner: str) -> str:
    """Why this VPC's listing may not be the cluster's, or not all of it. Empty if it explains the live members."""
    if vpc not in survey.doubts:
        subnets = [subnet for subnet in survey.subnets if subnet.vpc == vpc]
        members = sorted(address for address in survey.live if any(subnet.holds(address) for subnet in subnets))
        owners = {a: {i.owner for i in survey.interfaces.get(a, ()) if i.vpc == vpc} for a in members}
        if unexplained := [address for address in members if not owners[address]]:
            doubt = f"so is the live member at {unexplained[0]}: is this the right account and region?"
        elif not members:
            doubt = f"no live member is in {vpc}, so nothing shows that this is the cluster's network"
        elif not any(owner in found for found in owners.values()):
            doubt = f"{vpc} is shared by account {owner}, and only that account sees all of its addresses"
        else:
            doubt = ""
        survey.doubts[vpc] = doubt
    return survey.doubts[vpc]
