"""The witnesses to a host's death: its cluster, its provider and, for an agent that ran in a pod, Kubernetes."""

from collections.abc import Callable

from fleetmend.core.hosts import Node, Provider
from fleetmend.core.ledger import NOTICE, Survey
from fleetmend.core.model import Action, Plan, Skip
from fleetmend.core.testimony import Testimony, alive, gone, unknown, weigh
from fleetmend.core.testimony import Verdict as Verdict
from fleetmend.core.values import stamp

EXEMPT = alive("exempt by fleetmend=ignore")


def judge(survey: Survey, node: Node, grace: float) -> Verdict:
    if exempted(survey, node):
        return weigh([EXEMPT])
    return weigh(testimony_about(survey, node, grace))


def exempted(survey: Survey, node: Node) -> bool:
    binding = survey.bindings[node.id]
    return binding.marked or binding.tagged


def testimony_about(survey: Survey, node: Node, grace: float) -> list[Testimony]:
    by_identity = _from_its_instance(survey, node)
    heard = [by_identity, _from_its_cluster(survey, node)]
    if survey.pods:
        heard.append(survey.pods.about_agent(survey, node, grace))
    if by_identity is None and not node.alive and not node.agentless:
        heard.append(_too_soon_or_elsewhere(survey, node, grace) or _from_its_absence(survey, node))
    return [said for said in heard if said]


def look_for_absence(survey: Survey, provider: Provider, grace: float) -> None:
    """Add the listings that weak evidence needs. They are the costly ones, so only if a verdict hangs on them."""
    dead = [node for node in survey.nodes if survey.in_question(node) and not node.alive and not node.agentless]
    missing = [node for node in dead if not exempted(survey, node) and _from_its_instance(survey, node) is None]
    if missing:
        survey.subnets = provider.subnets()
    if any(_too_soon_or_elsewhere(survey, node, grace) is None for node in missing):
        survey.interfaces = provider.interfaces()


def plan_removals(survey: Survey, action: str, verdict_for: Callable[[Node], Verdict]) -> Plan:
    plan = Plan(population=sum(not node.agentless for node in survey.nodes))
    for node in filter(survey.in_question, survey.nodes):
        host = survey.bindings[node.id].instance
        verdict = verdict_for(node)
        if verdict.removes:
            plan.actions.append(
                Action(
                    action,
                    target=node.name,
                    evidence=verdict.why,
                    key=node.id,
                    weak=verdict.kind == "weak",
                    voter=node.id if node.voter else "",
                    host=host,
                    data=node.data,
                )
            )
        elif survey.named or not node.agentless or survey.bindings[node.id].terminated:
            # A node without an agent is in question in every sweep, which alone is not worth a line in the report.
            plan.skipped.append(Skip(node.name, verdict.why, host))
        if verdict.kind == "wait":
            plan.wait(5, f"{node.name}: {verdict.why}")
    for host in sorted(set(survey.named) - {binding.instance for binding in survey.bindings.values()}):
        plan.skipped.append(Skip(host, "no node here is known to have run on this instance", host))
    return plan


def _from_its_cluster(survey: Survey, node: Node) -> Testimony | None:
    """A cluster that has lost a node does not know why, so it never says `gone`."""
    if not node.alive:
        return None
    binding = survey.bindings[node.id]
    if binding.terminated and survey.now - binding.terminated <= NOTICE:
        return alive(f"{binding.instance} is terminated, but the cluster has not noticed yet", provisional=True)
    if (instance := survey.instances.get(binding.instance)) and instance.state == "shutting-down":
        return alive(f"{instance.id} is shutting down, but the cluster has not noticed yet", provisional=True)
    return alive(f"the cluster says that it is {node.status}")


def _from_its_instance(survey: Survey, node: Node) -> Testimony | None:
    """None if EC2 has never shown the fate of an instance that this node is bound to."""
    binding = survey.bindings[node.id]
    instance = survey.instances.get(binding.instance)
    if instance and instance.state != "terminated":
        worth_waiting = instance.state == "shutting-down" and bool(survey.named)
        return alive(f"{node.status}, but EC2 says that {instance.id} is {instance.state}", provisional=worth_waiting)
    if binding.terminated is None:
        return None
    # A node's id and address can both move to a new instance, with its disk. Unless that instance has
    # a live node of its own, or came after the death, this node may be its frozen agent.
    for holder in survey.holders.get(node.address, ()):
        may_run_it = node.address not in survey.live and not node.instance
        # A node without an agent may have been pointed at another host, and kept its name.
        if (may_run_it or node.agentless) and holder.since <= survey.died(node) and holder.id != binding.instance:
            return alive(f"{binding.instance} is terminated, but {holder.id} now holds {node.address}")
    link = "the node names it as its host" if binding.carried else "the node was seen alive on it"
    return gone(f"{node.status}; EC2 says that {binding.instance} is terminated, and {link}")


def _too_soon_or_elsewhere(survey: Survey, node: Node, grace: float) -> Testimony | None:
    """Why EC2's listing of addresses cannot speak about this node, or not yet."""
    died = survey.died(node)
    if not node.address:
        return unknown(f"{node.status}, and nothing says which host it ran on")
    if not survey.subnets:
        return unknown(f"{node.status}, but no subnet of EC2 is known, so nothing can say that its host is gone")
    if not any(subnet.holds(node.address) for subnet in survey.subnets):
        return unknown(f"{node.status}, but {node.address} is in no subnet of the configured accounts")
    for holder in survey.holders.get(node.address, ()):
        if holder.since <= died:
            return unknown(f"{node.status}, but {holder.id} ({holder.state}) holds {node.address}")
    if survey.now - died < grace:
        return unknown(
            f"{node.status} with no proof of a termination; it stays for `grace`, until {stamp(died + grace)}"
        )
    return None


def _from_its_absence(survey: Survey, node: Node) -> Testimony:
    died = survey.died(node)
    for interface in survey.interfaces.get(node.address, ()):
        if interface.since <= died:
            return unknown(f"{node.status}, but {interface.id} holds {node.address}")
    doubt = ""
    for subnet in survey.subnets:
        if not subnet.holds(node.address):
            continue
        doubt = _doubt(survey, subnet.vpc, subnet.owner)
        if not doubt:
            why = f"{node.status} since {stamp(died)}; nothing in {subnet.vpc} has held {node.address} since then"
            return gone(why, weak=True)
    return unknown(f"{node.status} and absent from EC2, but {doubt}")


def _doubt(survey: Survey, vpc: str, owner: str) -> str:
    """Why this VPC's listing may not be the cluster's, or not all of it. Empty if it explains the live members."""
    if vpc not in survey.doubts:
        subnets = [subnet for subnet in survey.subnets if subnet.vpc == vpc]
        members = sorted(address for address in survey.live if any(subnet.holds(address) for subnet in subnets))
        owners = {
            address: {interface.owner for interface in survey.interfaces.get(address, ()) if interface.vpc == vpc}
            for address in members
        }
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
