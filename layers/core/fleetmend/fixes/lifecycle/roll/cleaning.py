"""Removes what the roll's terminated hosts have left in Nomad, once EC2 and Nomad both say that they are dead."""

from fleetmend.core.guards import quorum_objection
from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, act, patience, waiting
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import PruneServer, PurgeNode, RemoveServer
from fleetmend.fixes.shared.dead_members import nodes_of


def with_the_cleaned_forgotten(state: RollState, seen: RollSeen) -> RollState:
    """A terminated host is forgotten once EC2 calls it so, and Nomad has nothing of it that can be removed."""
    servers = {node.id: node for node in nodes_of(seen.cluster.members, seen.cluster.peers)}
    remaining = []
    for gone in state.gone:
        server = servers.get(gone.server)
        stays_left = server and not seen.cluster.prunes and server.status == "left" and "peer" not in server.data
        left_over = gone.changed(
            node=gone.node if seen.nodes.get(gone.node) else "",
            server=gone.server if server and not stays_left else "",
        )
        if left_over.node or left_over.server or gone.instance in seen.lingering:
            remaining.append(left_over)
    return state.changed(gone=remaining)


def clean(state: RollState, seen: RollSeen, *, last: bool) -> RollDecision | None:
    """None when the roll may go on. A server is waited for at once, and a client only at the `last`."""
    servers = {node.id: node for node in nodes_of(seen.cluster.members, seen.cluster.peers)}
    purges: list[Step] = []
    awaited = []
    for gone in state.gone:
        node = seen.nodes.get(gone.node)
        server = servers.get(gone.server)
        ended = gone.instance not in seen.lingering
        why = f"the roll terminated {gone.instance}"
        if server and ended and not server.alive:
            step = RemoveServer(
                target=server.name,
                why=why,
                host=gone.instance,
                record=server.data,
                voter=server.id if server.voter else "",
                prune=seen.cluster.prunes,
            )
            if not (step.voter and quorum_objection(seen.cluster.quorum, step.action())):
                return act(state, seen, [step])
        if node and ended and node["Status"] in ("down", "disconnected"):
            purges.append(PurgeNode(target=node["Name"], why=why, host=gone.instance, node=node))
        elif server or last:
            awaited.append(gone)
    if purges:
        return act(state, seen, purges)
    if awaited:
        without = state.changed(gone=[gone for gone in state.gone if gone not in awaited])
        return _await_death(state, seen, who=", ".join(gone.instance for gone in awaited[:3]), without=without)
    return _prune_again(state, seen) if last else None


def _prune_again(state: RollState, seen: RollSeen) -> RollDecision | None:
    """A server that joins before gossip has noticed a death learns of the dead one, though the rest pruned it."""
    cluster = seen.cluster
    if not cluster.prunes:
        return None
    running = {host.server.id for host in cluster.hosts.values() if host.server}
    for name, server in state.retired.items():
        member = cluster.members.get(name)
        if (member and member.id != server) or server in running:
            continue
        voter = server if server in cluster.quorum.voters else ""
        step = PruneServer(target=name, why="a newer server may still list it", voter=voter)
        if (member and member.alive) or (voter and quorum_objection(cluster.quorum, step.action())):
            return _await_death(state, seen, who=name, without=without_retired(state, name))
        return act(state, seen, [step])
    return None


def without_retired(state: RollState, name: str) -> RollState:
    return state.changed(retired={other: server for other, server in state.retired.items() if other != name})


def _await_death(state: RollState, seen: RollSeen, *, who: str, without: RollState) -> RollDecision:
    """At the deadline the roll goes on `without` them. Nothing that shows a sign of life is removed."""
    state = waiting(state, seen, "Nomad to notice a death", patience(seen))
    if not state.overdue(seen.now):
        return RollDecision(state).wait(2, f"waiting for Nomad to notice that {who} is gone")
    note = f"EC2 or Nomad did not confirm the end of {who} in time; the sweeps remove what is left"
    return RollDecision(without.noting(note).progressed()).wait(1, note)
