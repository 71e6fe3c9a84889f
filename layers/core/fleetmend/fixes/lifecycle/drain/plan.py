"""Plans a drain's next step. `_leaving` has the order, and the phase follows from what is seen."""

from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.drain import putting_back
from fleetmend.fixes.lifecycle.drain.advice import title, will_lapse
from fleetmend.fixes.lifecycle.drain.client import draining, first_step, is_left_alone, work_left
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision, give_up, held
from fleetmend.fixes.lifecycle.drain.doubt import in_doubt, unanswered
from fleetmend.fixes.lifecycle.drain.notices import after_lapse, with_notice
from fleetmend.fixes.lifecycle.drain.rafts import (
    held_by_a_cluster,
    leases_of,
    retiring,
    thin_raft_warnings,
    waiting_for_sibling,
    way_through,
)
from fleetmend.fixes.lifecycle.drain.release import releasing
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.services import (
    keeping_them_out,
    released,
    to_withdraw,
    with_adopted_withdrawals,
    withdrawing,
)
from fleetmend.fixes.lifecycle.drain.siblings import client_deadline, given_up, may_go_as_a_client, still_moving_work
from fleetmend.fixes.lifecycle.drain.starting import nothing_to_do, refusal_to_start
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.systems import RUNS_WORK
from fleetmend.fixes.lifecycle.voters import is_server, seats_of_host
from fleetmend.fixes.shared.seats import DeadSeat


def plan(state: DrainState | None, seen: DrainSeen) -> DrainDecision:
    if seen.request.notice == "back":
        return putting_back.returning(state or seen.previous, seen)
    if state and state.is_released_from(seen.request.hook) and not seen.cancelling:
        return released(state, seen)
    if seen.request.notice == "lapsed":
        return after_lapse(state, seen)
    if state and seen.cancelling:
        return putting_back.cancelling(state, seen)
    if nothing := nothing_to_do(state, seen):
        return nothing
    if state and seen.paused and not seen.request.hook and seen.request.mode == "apply":
        return DrainDecision().refuse("the drain goes on after the pause", retry_after=30)
    is_new_by_hand = state is None and seen.by_hand
    state = _with_findings(with_notice(state, seen), seen)
    if seen.paused and seen.request.hook:
        return _while_paused(state, seen)
    if seen.stopped:
        return releasing(state, seen, "it is not running")
    refusal = refusal_to_start(state, seen) if is_new_by_hand else None
    return _with_preview(refusal or keeping_them_out(_leaving(state, seen), seen), state, seen)


def _leaving(state: DrainState, seen: DrainSeen) -> DrainDecision:
    """Ask every cluster; move the work; withdraw the services; leave each raft; release."""
    if clusters := given_up(seen):
        return give_up(state, f"the drain of {seen.name} in Nomad {clusters[0]} has ended unfinished")
    if not state.has_begun and (hold := _held_before_a_change(state, seen)):
        return hold
    state = state.changed(was_cleared=state.was_cleared or not seen.problem)
    if moving := draining(state, seen):
        return moving
    if seen.problem and seen.now < client_deadline(state, seen) and (doubt := in_doubt(state, seen)):
        return doubt  # Nothing shows that the work has moved.
    if failure := _work_that_stays(state, seen):
        return failure

    state = state.changed(work_has_moved=True)
    if not seen.finisher and (clusters := still_moving_work(seen)):
        return waiting_for_sibling(clusters[0], state, seen)
    if decision := _held_before_a_change(state, seen) or withdrawing(state, seen):
        return decision

    state = state.changed(services_are_out=True)
    if hold := in_doubt(state, seen) or held_by_a_cluster(state, seen):
        return hold
    decision = retiring(state, seen) or _out_of_every_raft(state, seen)
    decision.leases = leases_of(state, seen) if decision.steps else ()
    return decision


def _held_before_a_change(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    """A host that may have to stay keeps its work and its services. A client and a Spot host go in any case."""
    if state.role == "client" or not state.can_be_held:
        return None
    return in_doubt(state, seen) or held_by_a_cluster(state, seen)


def _with_findings(state: DrainState, seen: DrainSeen) -> DrainState:
    role = state.role
    if seen.was_server or is_server(seen.instance, seen.views):
        role = "server"
    elif role == "unknown" and (seen.was_client or _shows_as_a_client(seen)):
        role = "client"
    jobs = {job: running for job, (running, _) in seen.running.items()} | (state.jobs if state.has_begun else {})
    state = state.changed(
        role=role,
        jobs=jobs,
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


def _seats_counted_as_dead(seen: DrainSeen) -> list[DeadSeat]:
    """A roll leaves these to the drain of a host that a scale-in takes from it. They count again if it returns."""
    return [
        DeadSeat(system=raft.system, cluster=raft.cluster, server=seat.id)
        for raft, seat in seats_of_host(seen.instance, seen.own_views)
        if seat.released
    ]


def _while_paused(state: DrainState, seen: DrainSeen) -> DrainDecision:
    """A pause lets a client go, undrained, and holds every server."""
    if seen.stopped:
        decision = releasing(state, seen, "it is not running")
    elif may_go_as_a_client(state, seen):
        decision = releasing(state, seen, "fleetmend is paused, and it is no server")
        decision.warnings.append(f"{seen.instance} was let go during a pause, so its work was not waited for")
    elif state.role == "server" or unanswered(seen):
        why = "fleetmend is paused, and it may be a voter"
        decision = held(state, seen, "retiring", waits_for="the pause to end", why=why)
    else:
        decision = releasing(state, seen, "it is no server")
    decision.despite_pause = True
    return decision


def _work_that_stays(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    """A host that nothing is taking away is not cut off while it still runs work."""
    host = seen.host
    if host is None or not host.allocations or state.is_taken_by_aws or is_left_alone(state, seen) or seen.problem:
        return None
    return give_up(state, f"{len(host.allocations)} allocations still run on {host.name}, and its time is up")


def _out_of_every_raft(state: DrainState, seen: DrainSeen) -> DrainDecision:
    left = work_left(state, seen.host, seen) if seen.host and not is_left_alone(state, seen) else []
    decision = releasing(state, seen, "its deadline has passed" if left else _why_it_may_go(state, seen))
    decision.warnings += [f"the deadline passed before {work.missed}" for work in left]
    for cluster, problem in seen.silent.items():
        decision.warnings.append(f"{title(cluster)} could not say whether it is one of its servers: {problem}")
    if any(found.ambiguous for found in seen.memberships) and not left:
        decision.warnings.append(f"another instance has the address of {seen.instance}, so nothing there was touched")
    return decision


def _why_it_may_go(state: DrainState, seen: DrainSeen) -> str:
    if state.role == "server":
        return "it holds no work, and no quorum counts on it"
    if state.role == "unknown":
        return "no cluster knows this host"
    if is_left_alone(state, seen):
        return "it is exempt by fleetmend=ignore, and no server"
    if seen.host and seen.host.node:
        return "it is empty, and its jobs run elsewhere"
    if seen.host and seen.host.down_node:
        return "its client is down, so Nomad has given up its work"
    if any(withdrawal.taken for withdrawal in state.withdrawals.values()):
        return "it is no server, and its services are withdrawn"
    return "it is no server, and holds no work"


def _with_preview(decision: DrainDecision, state: DrainState, seen: DrainSeen) -> DrainDecision:
    """Adds all that `fleetmend plan` prints."""
    if seen.problem:
        return decision
    offers = to_withdraw(state, seen)
    steps: list[Step] = first_step(state, seen)
    steps += [services.withdraw for services in offers.values() if services.withdraw]
    steps += way_through(seen.own_views, state, seen).steps
    decision.remaining = steps or decision.steps
    if seen.request.mode == "plan":
        decision.warnings += thin_raft_warnings(seen.own_views, seen)
        decision.warnings += [will_lapse(cluster, offer.lapses) for cluster, offer in offers.items() if offer.lapses]
    return decision
