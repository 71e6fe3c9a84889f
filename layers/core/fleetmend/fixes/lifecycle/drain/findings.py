"""What a drain notes of each look: above all, whether its host is a client or a server."""

from fleetmend.fixes.lifecycle.drain.doubt import unanswered
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.services import (
    with_adopted_withdrawals,
)
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.systems import RUNS_WORK
from fleetmend.fixes.lifecycle.voters import is_server, seats_of_host
from fleetmend.fixes.shared.seats import DeadSeat


def with_findings(state: DrainState, seen: DrainSeen) -> DrainState:
    role = state.role
    if seen.was_server or is_server(seen.instance, seen.views):
        role = "server"
    elif role == "unknown" and (seen.was_client or _shows_as_a_client(seen)):
        role = "client"
    jobs = {job: running for job, (running, _) in seen.running.items()} | (state.jobs if state.has_begun else {})
    state = state.changed(
        role=role,
        jobs=jobs,
        seats=list(dict.fromkeys((*state.seats, *_seats(seen)))),
        hook_ends=seen.hook_ends or state.hook_ends,
        origins=state.origins | dict(seen.origins),
        work_has_moved=False,
        services_are_out=False,
    )
    if state.hook:
        state = with_adopted_withdrawals(state.with_dead_seats(*_seats_counted_as_dead(seen)), seen)
    if state.hook and role == "server" and state.can_be_held and not state.has_begun:
        state = state.changed(deadline=seen.now + seen.drain_deadline)  # Its work's time starts after the hold.
    return state.changed(addresses=seen.addresses, shared_addresses=seen.shared_addresses) if seen.addresses else state


def _shows_as_a_client(seen: DrainSeen) -> bool:
    """One system's servers are often another's clients. So while a cluster is silent, only having work shows it."""
    knowing = [view.raft.system for view in seen.views if view.membership(seen.instance)]
    return RUNS_WORK in knowing if unanswered(seen) else bool(knowing)


def _seats(seen: DrainSeen) -> list[DeadSeat]:
    return [
        DeadSeat(system=raft.system, cluster=raft.cluster, server=seat.id)
        for raft, seat in seats_of_host(seen.instance, seen.views)
    ]


def _seats_counted_as_dead(seen: DrainSeen) -> list[DeadSeat]:
    """A roll leaves these to the drain of a host that a scale-in takes from it. They count again if it returns."""
    return [
        DeadSeat(system=raft.system, cluster=raft.cluster, server=seat.id)
        for raft, seat in seats_of_host(seen.instance, seen.own_views)
        if seat.released
    ]
