"""Which members of a gossip pool and its raft count as dead, and how they are taken out."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Node, instance_in
from fleetmend.core.model import DONE, Json, Outcome, Quorum
from fleetmend.systems.gossip import Gossip, Member, Peer
from fleetmend.systems.http import each, settle


def quorum_of(members: Mapping[str, Member], peers: Sequence[Peer]) -> Quorum:
    """A voter is healthy only if gossip and autopilot agree: each is the slower one at times."""
    alive = {member.id for member in members.values() if member.alive}
    voters = {peer.id: peer.id in alive and peer.healthy is not False for peer in peers if peer.voter}
    return Quorum(next((peer.id for peer in peers if peer.leader), ""), voters)


def nodes_of(members: Mapping[str, Member], peers: Sequence[Peer]) -> list[Node]:
    """One node for each member, and for each peer that gossip has forgotten. Any sign of life makes it alive."""
    by_id = {peer.id: peer for peer in peers}
    nodes: dict[str, Node] = {}
    # An agent that was renamed leaves a dead member with its own id. The live one comes last, and stands.
    for member in sorted(members.values(), key=lambda member: member.alive):
        node = Node(member.id, member.name, member.address, member.alive, member.status, instance_in(member.name))
        nodes[node.id] = node
        if not member.alive:
            node.data["member"] = asdict(member)
    for peer in peers:
        stray = Node(peer.id, f"raft peer {peer.id}", peer.address, False, "in raft but not in gossip")
        nodes.setdefault(peer.id, stray)
    for node in nodes.values():
        if found := by_id.get(node.id):
            node.voter, node.data["peer"] = found.voter, asdict(found)
            if not node.alive and (found.healthy or found.leader):
                node.alive, node.status = True, "healthy in raft"
    return list(nodes.values())


def erase(cluster: Gossip, doomed: Sequence[Json], *, prune: bool = True) -> list[Outcome]:
    """Take dead nodes, given as their `Node.data`, out of gossip and raft.

    Pruning erases a live member for good, while a plain leave is one that it can refute. So only a member that
    has stayed `left`, under the id and address that were judged, is pruned.
    """
    wanted = {data["member"]["name"]: data["member"] for data in doomed if "member" in data}

    def dead(members: Mapping[str, Member], *statuses: str) -> list[str]:
        same = [m for name, was in wanted.items() if (m := members.get(name)) and m.id == was["id"]]
        return [m.name for m in same if m.status in statuses and m.address == wanted[m.name]["address"]]

    errors: dict[str, str] = {}

    def leave(name: str, prune: bool) -> None:
        try:
            cluster.force_leave(name, prune=prune)
        except RemoteError as error:  # Also the answer for a member that has just gone: the read-back decides.
            errors[name] = str(error)

    members = cluster.members()
    if failed := dead(members, "failed"):
        each(lambda name: leave(name, False), failed)
        members = settle(cluster.members, lambda now: set(dead(now, "failed")) <= errors.keys())
    if prune and (left := dead(members, "left")):
        each(lambda name: leave(name, True), left)
        members = settle(cluster.members, lambda now: set(dead(now, "left")) <= errors.keys())

    remaining = dead(members, "failed", *(("left",) if prune else ()))
    identities = [(data.get("member") or data.get("peer") or {}).get("id", "") for data in doomed]
    stirring = _signs_of_life(cluster, {m.id for m in members.values() if m.alive}.intersection(identities))
    outcomes = []
    for data, identity in zip(doomed, identities, strict=True):
        name = data.get("member", {}).get("name")
        if identity in stirring:
            outcomes.append(stirring[identity])
        elif name in remaining:
            outcomes.append(Outcome("failed", errors[name]) if name in errors else Outcome("waiting", "still listed"))
        else:
            outcomes.append(_leave_raft(cluster, data["peer"]["id"]) if "peer" in data else DONE)
    return outcomes


def _signs_of_life(cluster: Gossip, ids: set[str]) -> dict[str, Outcome]:
    """Any sign of life spares a member in this pass, but only one that lasts is a return.

    Each read may reach another server. One that has not yet heard of the death lists the member as `alive`, or as
    `leaving` once it was told to leave.
    """

    def alive() -> set[str]:
        return {member.id for member in cluster.members().values() if member.status == "alive"} & ids

    back = settle(alive, lambda found: not found, 2) if ids else set()
    unsure = Outcome("waiting", "the servers disagree on whether it is dead")
    return {identity: Outcome("kept", "it came back") if identity in back else unsure for identity in ids}


def _leave_raft(cluster: Gossip, peer: str) -> Outcome:
    def listed(health: bool = False) -> Peer | None:
        return next((found for found in cluster.peers(health=health) if found.id == peer), None)

    # The leader usually drops a peer by itself as soon as its member has left.
    found = settle(listed, lambda found: found is None, 0.3) and listed(health=True)
    if found and (found.healthy or found.leader):
        return Outcome("kept", "it is healthy in raft")
    problem = ""
    try:
        if found:
            cluster.remove_peer(peer)
    except RemoteError as error:  # An error here does not mean that nothing happened.
        problem = str(error)
    if settle(listed, lambda found: found is None) is None:
        return DONE
    return Outcome("failed", problem) if problem else Outcome("waiting", "still a raft peer")
