"""Puts back what a drain changed: when it is cancelled, and when its host returns from a warm pool or a Spot stop."""

from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.drain.client import is_as_we_left_it
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.nomad.leaving import MakeEligible, StopDrain
from fleetmend.fixes.shared.seats import CountAgain

PATIENCE = 300
"""Seconds for which a Nomad that does not answer is waited for."""


def has_returned(last: DrainState | None, seen: DrainSeen) -> bool:
    """Every start of an instance sends this event, and one can be older than the drain."""
    if last is None or seen.still_held:
        return False
    if last.ended and not last.drained and not last.dead_seats:
        return False
    return seen.request.noticed is None or seen.request.noticed >= last.since


def returning(last: DrainState | None, seen: DrainSeen) -> DrainDecision:
    if last is None or not has_returned(last, seen):
        return DrainDecision()
    state = last.changed(phase="returning", step=1, steps=1)
    if waiting := _waiting_for_nomad(state, seen):
        return waiting
    why = "its host is back, and fleetmend had drained it"
    node_steps = _node_steps(state, seen, why)
    steps = [*_seat_steps(state, seen, why), *node_steps]
    state = done_if_all_is_back(state if node_steps else state.changed(drained=None))
    return DrainDecision(state, steps, message=f"{seen.instance} is back", warnings=_not_put_back(last, seen))


def done_if_all_is_back(state: DrainState) -> DrainState:
    """A return ends with its last step."""
    nothing_left = not state.drained and not state.dead_seats
    return state.changed(phase="done") if state.phase == "returning" and nothing_left else state


def cancelling(state: DrainState, seen: DrainSeen) -> DrainDecision:
    if state.hook:
        message = "AWS has taken the host, so nothing was put back."
        return DrainDecision(state.changed(phase="cancelled"), message=message)
    state = state.changed(phase="cancelling", step=1, steps=1)
    why = "its drain is cancelled"
    if steps := [*_seat_steps(state, seen, why), *_node_steps(state, seen, why)]:
        return DrainDecision(state, steps).wait(1, f"putting {seen.instance} back")
    if waiting := _waiting_for_nomad(state, seen):
        return waiting
    warnings = _not_put_back(state, seen)
    if state.may_have_left_raft:
        warnings.append(f"{seen.instance} may have left Nomad's raft; if so, restart its agent and see that it joins")
    message = "Allocations that have moved stay where they are." if state.deadline_in_nomad else ""
    return DrainDecision(state.changed(phase="cancelled"), message=message, warnings=warnings)


def _waiting_for_nomad(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    waiting = state.waiting("Nomad to answer", seen.now, PATIENCE)
    if seen.problem and not waiting.overdue(seen.now):
        return DrainDecision(waiting).wait(5, seen.problem)
    return None


def _seat_steps(state: DrainState, seen: DrainSeen, why: str) -> list[Step]:
    return [
        CountAgain(target=f"{seen.instance} in {seat.system} {seat.cluster}", why=why, host=seen.instance, **dict(seat))
        for seat in state.dead_seats
    ]


def _node_steps(state: DrainState, seen: DrainSeen, why: str) -> list[Step]:
    node = seen.drained_node
    drained = state.drained
    if not node or not drained or not is_as_we_left_it(node, drained):
        return []
    if drained.was_eligible:
        return [MakeEligible(target=node["Name"], why=why, host=seen.instance, node=drained.id)]
    if node["Drain"] and not drained.was_draining:
        return [StopDrain(target=node["Name"], why=why, host=seen.instance, node=drained.id)]
    return []


def _not_put_back(state: DrainState, seen: DrainSeen) -> list[str]:
    node = seen.drained_node
    drained = state.drained
    if drained and seen.problem:
        return [f"the client {drained.id} may still be draining or ineligible, since Nomad did not answer"]
    if not node or not drained or node["SchedulingEligibility"] == "eligible":
        return []
    if drained.was_draining and node["Drain"]:
        return [f"{node['Name']} goes on draining, as it did before"]
    if drained.was_eligible and not is_as_we_left_it(node, drained):
        return [f"{node['Name']} stays ineligible, because somebody else has changed its drain or eligibility since"]
    return []
