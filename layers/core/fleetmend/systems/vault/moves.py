"""Finds a node whose disk has moved to another address. Raft goes on giving the old one.

Autopilot calls it healthy, and it can win an election, but as a follower it gets no logs. Only the leader's list of
the nodes that it hears has the new address, and that list has no node ids.
"""

from collections.abc import Sequence
from dataclasses import replace

from fleetmend.systems.peers import RaftPeer, Reading
from fleetmend.systems.vault.api import Api
from fleetmend.systems.vault.names import addresses_of
from fleetmend.systems.vault.nodes import host_in
from fleetmend.systems.vault.probe import HA_STATUS

MOVED = "runs at another address than raft has for it"


def with_moves(peers: Sequence[RaftPeer], api: Api) -> Reading:
    heard = {host_in(node["cluster_address"]) for node in api.call("get", HA_STATUS).get("nodes") or ()}
    other_hosts = heard - {peer.host for peer in peers}
    resolved = addresses_of(other_hosts)
    heard |= {address for addresses in resolved.values() for address in addresses}
    unseated = {address for host in other_hosts for address in resolved.get(host) or [host]}
    unseated -= {peer.address for peer in peers}
    if not unseated:
        return Reading(peers=peers)

    moved = [peer for peer in peers if peer.is_seen_alive and heard.isdisjoint((peer.host, peer.address))]
    is_clear = len(moved) == 1 and len(unseated) == 1
    address = min(unseated) if is_clear else ""
    return Reading(
        peers=[replace(peer, address=address, moved=True, doubt=MOVED) if peer in moved else peer for peer in peers],
        unseated=() if is_clear else sorted(unseated),
    )
