"""Plans a drain's next step. `_leaving` has the order, and the phase follows from what is seen."""

from fleetmend.core.wording import counted
from fleetmend.fixes.lifecycle.drain import putting_back
from fleetmend.fixes.lifecycle.drain.advice import title
from fleetmend.fixes.lifecycle.drain.client import draining, is_left_alone, work_left
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision, give_up, held
from fleetmend.fixes.lifecycle.drain.doubt import in_doubt, unanswered
from fleetmend.fixes.lifecycle.drain.findings import with_findings
from fleetmend.fixes.lifecycle.drain.notices import after_lapse, with_notice
from fleetmend.fixes.lifecycle.drain.preview import with_preview
from fleetmend.fixes.lifecycle.drain.rafts import (
    held_by_a_cluster,
    leases_of,
    retiring,
    waiting_for_sibling,
)
from fleetmend.fixes.lifecycle.drain.release import releasing
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.services import (
    keeping_them_out,
    released,
    with_missed_withdrawals,
    withdrawing,
)
from fleetmend.fixes.lifecycle.drain.siblings import client_deadline, given_up, may_go_as_a_client, still_moving_work
from fleetmend.fixes.lifecycle.drain.starting import nothing_to_do, refusal_to_start
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.drain.unreleased import lost_seats


def plan(state: DrainState | None, seen: DrainSeen) -> DrainDecision:
    if seen.request.notice == "back":
        return putting_back.returning(state or seen.previous, seen)
    if state and state.is_released_from(seen.request.hook) and not seen.cancelling:
        return released(state, seen)
    if state:
        state = state.with_dead_seats(*lost_seats(state, seen))
    if seen.request.notice == "lapsed":
        return after_lapse(state, seen)
    if state and seen.cancelling:
        return putting_back.cancelling(state, seen)
    if nothing := nothing_to_do(state, seen):
        return nothing
    if state and seen.paused and not seen.request.hook and seen.request.mode == "apply":
        return DrainDecision().refuse("the drain goes on after the pause", retry_after=30)
    is_new_by_hand = state is None and seen.by_hand
    state = with_findings(with_notice(state, seen), seen)
    if seen.paused and seen.request.hook:
        return _while_paused(state, seen)
    if seen.stopped:
        return releasing(state, seen, "it is not running")
    refusal = refusal_to_start(state, seen) if is_new_by_hand else None
    return with_preview(refusal or keeping_them_out(_leaving(state, seen), seen), state, seen)


def _leaving(state: DrainState, seen: DrainSeen) -> DrainDecision:
    """Ask every cluster; move the work; withdraw the services; leave each raft; release.

    Each pass starts from the top, and stops at the first stage that has something to do. A cluster can change its
    mind, so a hold is looked for again before the services and before the rafts.
    """
    if clusters := given_up(seen):
        return give_up(state, f"the drain of {seen.name} in Nomad {clusters[0]} has ended unfinished")
    if not state.has_begun and (hold := _held_before_a_change(state, seen)):
        return hold
    state = state.changed(was_cleared=state.was_cleared or not seen.problem)
    if decision := _moving_work(state, seen):
        return decision

    # These two flags tell the host's other drains how far this pass came. Each pass starts with both False.
    state = state.changed(work_has_moved=True)
    if decision := _withdrawing_services(state, seen):
        return decision

    state = with_missed_withdrawals(state, seen).changed(services_are_out=True)
    return _leaving_rafts(state, seen)


def _moving_work(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    """None once the work has moved, or the host goes whether it has or not."""
    if moving := draining(state, seen):
        return moving
    if seen.problem and seen.now < client_deadline(state, seen) and (doubt := in_doubt(state, seen)):
        return doubt  # Nothing shows that the work has moved.
    return _work_that_stays(state, seen)


def _withdrawing_services(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    """None once the services are out of Consul's answers. They stay in while any Nomad cluster is moving work."""
    if not seen.finisher and (clusters := still_moving_work(seen)):
        return waiting_for_sibling(clusters[0], state, seen)
    return _held_before_a_change(state, seen) or withdrawing(state, seen)


def _leaving_rafts(state: DrainState, seen: DrainSeen) -> DrainDecision:
    """The next step out of a raft, or the release. Either is taken under the leases of all the host's rafts."""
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


def _while_paused(state: DrainState, seen: DrainSeen) -> DrainDecision:
    """A pause lets a client go, undrained, and holds every server."""
    if seen.stopped:
        decision = releasing(state, seen, "it is not running")
    elif may_go_as_a_client(state, seen):
        decision = releasing(state, seen, "the drain is paused, and the host is no server")
        if decision.steps:
            decision.warnings.append(f"{seen.instance} was let go during a pause, so its work was not waited for")
    elif state.role == "server" or unanswered(seen):
        why = "the drain is paused, and the host may be a voter"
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
    allocations = counted(len(host.allocations), "allocation still runs", "allocations still run")
    return give_up(state, f"{allocations} on {host.name}, and its time is up")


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
