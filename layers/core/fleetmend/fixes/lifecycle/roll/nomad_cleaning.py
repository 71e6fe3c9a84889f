"""Removes what the roll's terminated hosts have left in Nomad, once EC2 and Nomad both say that they are dead."""

from fleetmend.core.guards import quorum_objection
from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, act, await_death, wait_until_dead
from fleetmend.fixes.lifecycle.roll.records import TerminatedHost
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import PruneServer, PurgeNode, RemoveServer
from fleetmend.fixes.shared.dead_members import nodes_of


def still_in_nomad(state: RollState, seen: RollSeen) -> list[TerminatedHost]:
    """Each terminated host, without the ids of which Nomad has nothing that can be removed."""
    cluster = seen.nomad.cluster
    servers = {node.id: node for node in nodes_of(cluster.members, cluster.peers)}

    def left_over(gone: TerminatedHost) -> TerminatedHost:
        server = servers.get(gone.server)
        stays_left = server and not cluster.prunes and server.status == "left" and "peer" not in server.data
        return gone.changed(
            node=gone.node if seen.nomad.nodes.get(gone.node) else "",
            server=gone.server if server and not stays_left else "",
        )

    return [left_over(gone) for gone in state.gone]


def clean(state: RollState, seen: RollSeen, *, last: bool) -> RollDecision | None:
    """None when the roll may go on. A server is waited for at once, and a client only at the `last`."""
    cluster = seen.nomad.cluster
    servers = {node.id: node for node in nodes_of(cluster.members, cluster.peers)}
    purges: list[Step] = []
    awaited = []
    for gone in state.gone:
        node = seen.nomad.nodes.get(gone.node)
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
                prune=cluster.prunes,
            )
            if not (step.voter and quorum_objection(cluster.quorum, step.action())):
                return act(state, seen, [step])
        if node and ended and node["Status"] in ("down", "disconnected"):
            purges.append(PurgeNode(target=node["Name"], why=why, host=gone.instance, node=node))
        elif server or (last and (node or not ended)):
            awaited.append(gone)
    if purges:
        return act(state, seen, purges)
    if awaited:
        return await_death(state, seen, awaited)
    return _prune_again(state, seen) if last else None


def _prune_again(state: RollState, seen: RollSeen) -> RollDecision | None:
    """A server that joins before gossip has noticed a death learns of the dead one, though the rest pruned it."""
    cluster = seen.nomad.cluster
    if not state.retired or not cluster.prunes:
        return None
    running = {host.server.id for host in cluster.hosts.values() if host.server}
    for name, server in state.retired.items():
        member = cluster.members.get(name)
        if (member and member.id != server) or server in running:
            continue
        voter = server if server in cluster.quorum.voters else ""
        step = PruneServer(target=name, why="a newer server may still list it", voter=voter)
        if (member and member.alive) or (voter and quorum_objection(cluster.quorum, step.action())):
            return wait_until_dead(state, seen, who=name, without=without_retired(state, name))
        return act(state, seen, [step])
    return None


def without_retired(state: RollState, name: str) -> RollState:
    return state.changed(retired={other: server for other, server in state.retired.items() if other != name})
