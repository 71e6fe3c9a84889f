"""Keeps a roll from shrinking Consul. A quorum alone would let five voters become two, one at a time."""

from collections.abc import Iterable

from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.nomad.region import Host
from fleetmend.fixes.shared.raft import Raft


def with_voters_noted(state: RollState, seen: RollSeen) -> RollState:
    """Without the hosts that came during the roll, the healthy voters are those with which it began."""
    new = seen.newcomers(state)
    voters = dict(state.consul_voters)
    for raft in (view.raft for view in seen.consul):
        voters[raft.cluster] = max(_healthy_voters(raft, without=new), voters.get(raft.cluster, 0))
    return state.changed(consul_voters=voters)


def missing_voter(state: RollState, seen: RollSeen, host: Host) -> str:
    """Why this old host may not take its seat with it yet."""
    for raft in (view.raft for view in seen.consul):
        left = _healthy_voters(raft, without=[host])
        began = state.consul_voters[raft.cluster]
        if raft.seat_at(host.instance.addresses) and left < began:
            return f"{raft} would have {left} healthy voters, and had {began}; do the new hosts join it?"
    return ""


def _healthy_voters(raft: Raft, *, without: Iterable[Host]) -> int:
    addresses = {address for host in without for address in host.instance.addresses}
    return len([seat for seat in raft.seats if seat.voter and not seat.objection and seat.address not in addresses])
