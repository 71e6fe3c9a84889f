"""The phase `retiring`: what speaks against a server's leaving, and its steps out of each raft."""

from collections.abc import Sequence

from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.drain.advice import how_to_leave_a_pair
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision, give_up, held, held_until, in_phase
from fleetmend.fixes.lifecycle.drain.floor import below_group_size
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.siblings import undecided
from fleetmend.fixes.lifecycle.drain.state import DrainState, Phase
from fleetmend.fixes.lifecycle.half_out import seats_after, who_goes_first
from fleetmend.fixes.lifecycle.systems import LEAVE_BY_HAND, RUNS_WORK
from fleetmend.fixes.lifecycle.voters import WayOut, below_min_voters, few_voters_warnings, seats_of_host, way_out
from fleetmend.fixes.nomad.leaving import RetireServer, TransferLeadership
from fleetmend.fixes.shared.participant import View, inability
from fleetmend.fixes.shared.raft import Raft
from fleetmend.fixes.shared.seats import CountAsDead, DeadSeat


def way_through(views: Sequence[View], state: DrainState, seen: DrainSeen) -> WayOut:
    """By what each cluster has turned out to allow."""
    unable = [*state.unable]
    for region, drain in {**seen.elsewhere, seen.region: state}.items():
        if drain and drain.transfer_unsupported:
            unable.append(inability(f"{RUNS_WORK}/{region}", TransferLeadership))
        if drain and drain.prune_denied:
            unable.append(inability(f"{RUNS_WORK}/{region}", RetireServer))
    rafts = [view.raft for view in views]
    untouched = [raft.lease for raft in rafts if seen.exempt or (seen.nomad_only and raft.system != RUNS_WORK)]
    return way_out(seen.instance, views, unable=unable, untouched=untouched)


def objection_to_leaving(state: DrainState, seen: DrainSeen) -> str:
    """Every cluster is asked. No floor can keep a Spot host, and it does less harm outside a raft than dead in it."""
    objection = way_through(seen.views, state, seen).objection
    if not state.can_be_held:
        return objection
    capacity = None if seen.nomad_only else seen.capacity
    floor = below_min_voters(seen.instance, seen.views) or below_group_size(seen.instance, seen.views, capacity)
    pairs = [raft for raft, _ in seats_of_host(seen.instance, seen.views) if _is_a_healthy_pair(raft)]
    if not (objection and pairs):
        return objection or floor
    if floor:
        return f"{objection}; {floor}"
    other_clusters = [view for view in seen.views if view.raft not in pairs]
    if way_through(other_clusters, state, seen).objection:
        return objection  # A leave by hand would cost a voter, and the host would still be held.
    return "; ".join([objection, *map(how_to_leave_a_pair, pairs)])


def _is_a_healthy_pair(raft: Raft) -> bool:
    """No wait ends such a hold, where the system's leave is undone by a restart."""
    voters = [seat for seat in raft.seats if seat.voter]
    return raft.system in LEAVE_BY_HAND and len(voters) == 2 and all(seat.is_healthy_voter for seat in voters)


def thin_raft_warnings(views: Sequence[View], seen: DrainSeen) -> list[str]:
    warnings = few_voters_warnings(seen.instance, views)
    if seen.nomad_only:
        warnings += filter(None, [below_group_size(seen.instance, views, seen.capacity), seen.capacity_problem])
    return warnings


def held_by_a_cluster(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    objection = objection_to_leaving(state, seen)
    if not objection:
        return None
    return held(state, seen, "retiring", waits_for="its clusters to be able to spare it", why=objection)


def retiring(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    """None once this drain has no step left in any raft."""
    way = way_through(seen.own_views, state, seen)
    if other := _drain_that_goes_first(way, state, seen):
        return waiting_for_sibling(other, state, seen)
    if way.step is None:
        return None
    if seen.now >= state.limit:
        return give_up(state, f"{seen.name} is still a voter, and its time is up")
    if state.can_be_held and (why := who_goes_first(seen.instance, seen.views, seen.half_out)):
        state = in_phase(state, "retiring", waits_for="another server to leave", now=seen.now, until=held_until(state))
        return DrainDecision(state).wait(2, f"{seen.name} waits: {why}")
    step = way.step
    if way.lost_seat:
        state = _with_lost_seat(state, seen, step, way.lost_seat)
        step = step.changed(may_stay=not state.is_taken_by_aws)
    state = in_phase(state, "retiring", waits_for="it to leave raft", now=seen.now, until=held_until(state))
    return DrainDecision(state, [step], quorum=way.quorum).wait(1, f"{seen.name} is being taken out of its quorums")


def leases_of(state: DrainState, seen: DrainSeen) -> list[str]:
    """Those of the rafts that it has left too, because a restart of its agent undoes a leave."""
    left = {seat.lease for seat in state.dead_seats}
    return sorted({*way_through(seen.views, state, seen).leases, *left})


def waiting_for_sibling(cluster: str, state: DrainState, seen: DrainSeen) -> DrainDecision:
    if seen.now >= state.limit and not _is_still_in_time(seen.elsewhere[cluster], seen):
        return give_up(state, f"{seen.name} could not be taken out of Nomad {cluster} in time")
    phase: Phase = "retiring" if state.services_are_out else "draining"
    state = in_phase(state, phase, waits_for=f"its drain in Nomad {cluster}", now=seen.now, until=state.limit)
    return DrainDecision(state).wait(2, f"{seen.name} waits for its drain in Nomad {cluster}")


def _is_still_in_time(other: DrainState | None, seen: DrainSeen) -> bool:
    return other is not None and seen.now < other.limit


def _drain_that_goes_first(way: WayOut, state: DrainState, seen: DrainSeen) -> str:
    """No raft is left before the finisher has withdrawn the services. Its own rafts come after the others'."""
    if seen.nomad_only:
        return ""
    if seen.finisher:
        finisher = seen.elsewhere[seen.finisher]
        return seen.finisher if way.step and not (finisher and finisher.services_are_out) else ""
    theirs = [view for view in seen.views if view not in seen.own_views]
    seated = [view.raft.cluster for view in theirs if way_through([view], state, seen).step]
    return next(iter([*seated, *(undecided(seen) if way.step else ())]), "")


def _with_lost_seat(state: DrainState, seen: DrainSeen, step: Step, seat: DeadSeat) -> DrainState:
    """The state remembers the seat, in order to put it back."""
    cluster = seat.lease
    if warnings := thin_raft_warnings([view for view in seen.views if view.raft.lease == cluster], seen):
        state = state.changed(thin_rafts=state.thin_rafts | {cluster: "; ".join(warnings)})
    if isinstance(step, RetireServer):
        state = state.changed(may_have_left_raft=True)
    elif not isinstance(step, CountAsDead):
        state = state.changed(rafts_left=sorted({*state.rafts_left, cluster}))
    return state.with_dead_seats(seat).changed(later_seats=seats_after(seat, seen.instance, seen.views))
