"""What Consul keeps of a host that a roll has terminated: a member, a catalog entry, or a seat that it went with."""

from collections.abc import Sequence

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.guards import quorum_objection
from fleetmend.core.hosts import Node
from fleetmend.core.model import Action, Outcome, Request
from fleetmend.fixes.consul.hosts.roster import read_roster
from fleetmend.fixes.consul.steps import RemoveDeadHost
from fleetmend.fixes.shared.host_fix import NO_LEADER, Roster, no_leader_in
from fleetmend.fixes.shared.leftovers import Leftover, Trace
from fleetmend.systems.consul import Consul


def find(consul: Consul, traces: Sequence[Trace], context: Context) -> list[Leftover]:
    """What consul-hosts would keep is no leftover, and nor is anything at an address that another instance has."""
    roster = read_roster(consul, named_by_a_person=False)
    if roster.refusal == NO_LEADER:
        raise RemoteError(no_leader_in("consul", consul.config.name))
    removable = [node for node in roster.nodes if not (node.id in roster.verdicts or node.ignored or node.agentless)]
    found = [(trace, node) for trace in traces for node in removable if _was_on(node, trace)]
    holders = context.provider.by_address({node.address for _, node in found}) if found else []
    return [
        _leftover(consul, roster, trace, node)
        for trace, node in found
        if not any(node.address in holder.addresses and holder.id != trace.instance for holder in holders)
    ]


def _was_on(node: Node, trace: Trace) -> bool:
    return node.instance == trace.instance if node.instance else node.address in trace.addresses


def _leftover(consul: Consul, roster: Roster, trace: Trace, node: Node) -> Leftover:
    step = RemoveDeadHost(
        system="consul",
        cluster=consul.config.name,
        target=node.name,
        why=f"the roll terminated {trace.instance}",
        host=trace.instance,
        node_id=node.id,
        address=node.address,
        record=node.data,
        voter=node.id if node.voter else "",
    )
    must_wait = node.alive or (node.voter and quorum_objection(roster.quorum, step.action()))
    return Leftover(
        trace=trace, removal=None if must_wait else step, has_seat="peer" in node.data, quorum=roster.quorum
    )


def remove(consul: Consul, step: RemoveDeadHost, context: Context) -> Outcome:
    """By the removal of consul-hosts, with its last looks. What that cannot do must not stop the roll."""
    from fleetmend.fixes.consul.hosts.fix import ConsulHosts  # Few passes need that other fix.

    data = step.record | {"address": step.address}
    removal = Action(ConsulHosts.action, step.target, evidence=step.why, key=step.node_id, host=step.host, data=data)
    (outcome,) = ConsulHosts(consul, context, Request()).apply([removal])
    if outcome.state in ("kept", "failed"):
        return Outcome("kept", f"{step.target} stays in Consul {step.cluster}, for consul-hosts: {outcome.detail}")
    return outcome
