"""What holds a host back. A quorum alone would let five voters become two, one at a time."""

from fleetmend.fixes.lifecycle.roll.hosts import RolledHost
from fleetmend.fixes.lifecycle.roll.order import unable, unfit_to_lead
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.voters import WayOut, below_min_voters, healthy_voters, voters_left, way_out
from fleetmend.fixes.shared.raft import Raft


def with_voters_noted(state: RollState, seen: RollSeen) -> RollState:
    """Once for each cluster. An earlier release noted some, by the cluster's name alone."""
    newcomers = [host for host in seen.all_hosts.values() if host.id not in state.found]
    voters = dict(state.voters)
    for raft in (view.raft for view in seen.views if view.raft.lease not in voters):
        earlier = 0 if raft.lease == seen.nomad.key else voters.get(raft.cluster, 0)
        voters[raft.lease] = max(_healthy_voters(raft, without=newcomers), earlier)
    return state.changed(voters=voters)


def way_out_of(state: RollState, seen: RollSeen, host: RolledHost) -> WayOut:
    avoid = unfit_to_lead(state, seen) if host.leads else set()
    return way_out(host.id, seen.views, avoid=avoid, unable=unable(state, seen), untouched=seen.untouched)


def objection_to_leaving(state: RollState, seen: RollSeen, host: RolledHost) -> str:
    """Every cluster's. `min_voters` holds no surplus, since the cluster did without that before."""
    return (
        objection_to_touching(seen, host)
        or way_out_of(state, seen, host).objection
        or _missing_voter(state, seen, host)
        or (below_min_voters(host.id, seen.views) if is_replaced(state, seen, host) else "")
    )


def objection_of_min_voters(state: RollState, seen: RollSeen) -> str:
    """For the start. With each replacement in place, a cluster keeps the servers that it has or is about to get."""
    for view in seen.views:
        key = view.raft.lease
        if view.min_voters is None or all(voters_left(host.id, view) is None for host in seen.all_old(state)):
            continue
        most = len(view.raft.seats)
        for group in seen.groups.values():
            if seated := [host for host in seen.hosts(group.instances) if host.seat_in(key)]:
                most += max(group.desired - len(seated), 0)
        if most < view.min_voters:
            return (
                f"{view.raft} would be left with {healthy_voters(most)} at most, and its min_voters is "
                f"{view.min_voters}, so no old server could go; add servers, or lower min_voters"
            )
    return ""


def objection_to_touching(seen: RollSeen, host: RolledHost) -> str:
    for key, membership in host.memberships.items():
        if membership.ambiguous:
            return f"another instance has the address of {host.id}, so it cannot be identified in {seen.view(key).raft}"
        if membership.is_client and key in seen.untouched:
            return f"{host.id} is a client of {seen.view(key).raft}, and this roll cannot move that cluster's work"
    return ""


def is_replaced(state: RollState, seen: RollSeen, host: RolledHost) -> bool:
    """It goes as an old host, and not as surplus."""
    groups = [rolled for rolled in state.groups if not state.stopped or host.id in rolled.found]
    return any(host in seen.outdated(rolled) for rolled in groups)


def _missing_voter(state: RollState, seen: RollSeen, host: RolledHost) -> str:
    for key, membership in host.memberships.items():
        if membership.seat and membership.seat.voter and not membership.seat.dead:
            raft = seen.view(key).raft
            left = len([seat for seat in raft.seats if seat.is_healthy_voter and seat.id != membership.seat.id])
            began = state.voters[key]
            if left < began:
                return f"{raft} would be left with {healthy_voters(left)}, and had {began} when the roll began"
    return ""


def _healthy_voters(raft: Raft, *, without: list[RolledHost]) -> int:
    addresses = {address for host in without for address in host.instance.addresses}
    return len([seat for seat in raft.seats if seat.is_healthy_voter and seat.address not in addresses])
