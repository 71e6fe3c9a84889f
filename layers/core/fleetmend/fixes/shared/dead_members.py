"""Which members of a gossip pool and its raft count as dead, and how they are taken out."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Node, instance_in
from fleetmend.core.model import DONE, Json, Outcome, Quorum
from fleetmend.systems.calls import each, settle
from fleetmend.systems.gossip import Gossip, Member, Peer

RETURN_LASTS = 2
"""Seconds for which a member must stay `alive` to count as having come back."""
LEADER_DROPS_IN = 0.3
"""Seconds to wait for the leader, which usually drops a peer by itself as soon as its member has left."""


def quorum_of(members: Mapping[str, Member], peers: Sequence[Peer]) -> Quorum:
    """A voter is healthy only if gossip and autopilot agree: each is the slower one at times."""
    alive = {member.id for member in members.values() if member.alive}
    voters = {peer.id: peer.id in alive and peer.healthy is not False for peer in peers if peer.voter}
    return Quorum(next((peer.id for peer in peers if peer.leader), ""), voters)


def nodes_of(members: Mapping[str, Member], peers: Sequence[Peer]) -> list[Node]:
    """One node for each member, and for each peer that gossip has forgotten. Any sign of life makes it alive."""
    nodes: dict[str, Node] = {}
    # An agent that was renamed leaves a dead member with its own id. The live one comes last, and stands.
    for member in sorted(members.values(), key=lambda member: member.alive):
        nodes[member.id] = Node(
            id=member.id,
            name=member.name,
            address=member.address,
            alive=member.alive,
            status=member.status,
            instance=instance_in(member.name),
            data={} if member.alive else {"member": asdict(member)},
        )
    for peer in peers:
        if peer.id not in nodes:
            nodes[peer.id] = Node(
                peer.id, f"raft peer {peer.id}", peer.address, alive=False, status="in raft but not in gossip"
            )
        node = nodes[peer.id]
        node.voter = peer.voter
        node.data["peer"] = asdict(peer)
        if not node.alive and _lives_in_raft(peer):
            node.alive = True
            node.status = "healthy in raft"
    return list(nodes.values())


def erase(cluster: Gossip, doomed: Sequence[Json], *, prune: bool = True) -> list[Outcome]:
    """Take dead nodes, given as their `Node.data`, out of gossip and then out of raft.

    Pruning erases a live member for good, while a plain leave is one that it can refute. So only a member that
    the latest read shows as `left`, under the id and address that were judged, is pruned.
    """
    targets = [_target(data) for data in doomed]
    gossip = _MemberList(cluster, targets)
    if failed := gossip.targets_that_are("failed"):
        gossip.force_leave(failed, status="failed", prune=False)
    if prune and (left := gossip.targets_that_are("left")):
        gossip.force_leave(left, status="left", prune=True)

    still_listed = gossip.targets_that_are("failed", "left") if prune else gossip.targets_that_are("failed")
    maybe_alive = gossip.alive_ids() & {target.id for target in targets}
    back = _staying_alive(cluster, maybe_alive)

    def finish(target: _Target) -> Outcome:
        if target.id in back:
            return Outcome("kept", "it came back")
        if target.id in maybe_alive:
            return Outcome("waiting", "the servers disagree on whether it is dead")
        if target.name in still_listed:
            if target.name in gossip.errors:
                return Outcome("failed", gossip.errors[target.name])
            return Outcome("waiting", "still listed")
        return _remove_from_raft(cluster, target.peer_id) if target.peer_id is not None else DONE

    return [finish(target) for target in targets]


class _Target(NamedTuple):
    """A dead node, as it was when it was judged."""

    id: str
    name: str | None
    """Its member's. None if gossip had no dead member of it."""
    address: str
    peer_id: str | None
    """None if it had no seat in raft."""


def _target(data: Json) -> _Target:
    peer_id = data["peer"]["id"] if "peer" in data else None
    if member := data.get("member"):
        return _Target(id=member["id"], name=member["name"], address=member["address"], peer_id=peer_id)
    return _Target(id=peer_id or "", name=None, address="", peer_id=peer_id)


class _MemberList:
    """Gossip's member list, which is read again after each change to it."""

    def __init__(self, cluster: Gossip, targets: Sequence[_Target]) -> None:
        self._cluster = cluster
        self.targets = {target.name: target for target in targets if target.name is not None}
        self.errors: dict[str, str] = {}
        """Why a forced leave failed, by the member's name."""
        self._members = cluster.members()

    def alive_ids(self) -> set[str]:
        return {member.id for member in self._members.values() if member.alive}

    def targets_that_are(self, *statuses: str) -> list[str]:
        """Their names. A member with another id or address has only taken a target's name, and is none of them."""
        names = []
        for name, target in self.targets.items():
            member = self._members.get(name)
            if member and member.id == target.id and member.address == target.address and member.status in statuses:
                names.append(name)
        return names

    def force_leave(self, names: Sequence[str], *, status: str, prune: bool) -> None:
        """Then waits a little, until no target has this `status` any more, but for those whose call failed."""

        def leave(name: str) -> None:
            try:
                self._cluster.force_leave(name, prune=prune)
            except RemoteError as error:  # Also the answer for a member that has just gone: the read-back decides.
                self.errors[name] = str(error)

        def read_back() -> list[str]:
            self._members = self._cluster.members()
            return self.targets_that_are(status)

        each(leave, names)
        settle(read_back, lambda unchanged: all(name in self.errors for name in unchanged))


def _staying_alive(cluster: Gossip, ids: set[str]) -> set[str]:
    """Any sign of life keeps a member in this pass, but only one that lasts is a return.

    Each read may reach another server. One that has not yet heard of the death lists the member as `alive`, or as
    `leaving` once it was told to leave.
    """

    def alive() -> set[str]:
        return {member.id for member in cluster.members().values() if member.status == "alive"} & ids

    return settle(alive, lambda found: not found, seconds=RETURN_LASTS) if ids else set()


def _remove_from_raft(cluster: Gossip, peer_id: str) -> Outcome:
    def find_peer(*, health: bool = False) -> Peer | None:
        return next((peer for peer in cluster.peers(health=health) if peer.id == peer_id), None)

    peer = settle(find_peer, lambda found: found is None, seconds=LEADER_DROPS_IN)
    if peer:
        peer = find_peer(health=True)
    if peer and _lives_in_raft(peer):
        return Outcome("kept", "it is healthy in raft")
    problem = ""
    if peer:
        try:
            cluster.remove_peer(peer_id)
        except RemoteError as error:  # An error here does not mean that nothing happened.
            problem = str(error)
    if settle(find_peer, lambda found: found is None) is None:
        return DONE
    return Outcome("failed", problem) if problem else Outcome("waiting", "still a raft peer")


def _lives_in_raft(peer: Peer) -> bool:
    return bool(peer.healthy) or peer.leader
