"""Puts back what a drain changed: when it is cancelled, and when its host returns from a warm pool or a Spot stop."""

from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.drain.advice import how_to_rejoin
from fleetmend.fixes.lifecycle.drain.client import is_as_we_left_it
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision
from fleetmend.fixes.lifecycle.drain.restoring import restoring_after_a_cancel, restoring_after_a_start
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState, Withdrawal
from fleetmend.fixes.lifecycle.systems import RUNS_WORK
from fleetmend.fixes.nomad.leaving import MakeEligible, StopDrain
from fleetmend.fixes.shared.seats import CountAgain

PATIENCE = 300
"""Seconds for which a cancel waits for a cluster that does not answer."""
BOOT_PATIENCE = 600
"""Seconds that a returning host gets to start its agents and to join."""
_PUT_BACK = "it to be put back"
"""A return and a cancel may take turns. They wait for the same thing, so that neither renews the deadline."""


def has_returned(last: DrainState | None, seen: DrainSeen) -> bool:
    """Every start of an instance sends this event, and one can be older than the drain."""
    if last is None or seen.still_held:
        return False
    if last.ended and not last.has_something_to_put_back:
        return False
    return seen.request.noticed is None or seen.request.noticed >= last.since


def returning(last: DrainState | None, seen: DrainSeen) -> DrainDecision:
    if last is None or not has_returned(last, seen):
        return DrainDecision()
    state = (_afresh(last) if last.ended else last).changed(phase="returning", step=1, steps=1)
    state = state.waiting(_PUT_BACK, seen.now, BOOT_PATIENCE)
    overdue = state.overdue(seen.now)
    why = "its host is back, and fleetmend had drained it"
    services = restoring_after_a_start(state, seen, overdue=overdue)
    node_steps = _node_steps(state, seen, why)
    steps = [*_seat_steps(state, seen, why), *node_steps, *services.steps]
    nomad_is_silent = bool(state.drained and seen.problem)
    waits_for_nomad = nomad_is_silent and not overdue
    warnings = [] if waits_for_nomad else _not_put_back(state, seen)
    state = services.state if node_steps or nomad_is_silent else services.state.changed(drained=None)
    decision = DrainDecision(state, steps, warnings=[*warnings, *services.warnings])
    if waits_for_nomad or services.waits_for:
        return decision.wait(1 if steps else 5, seen.problem if waits_for_nomad else services.waits_for)
    if not steps:
        decision.state = state.changed(phase="done")  # What was given up stays on record, for a later event.
    elif nomad_is_silent or state.withdrawals:
        return decision.wait(1, f"putting {seen.instance} back")
    return decision.end("done", f"{seen.instance} is back")


def _afresh(ended: DrainState) -> DrainState:
    """Each return has its own time and its own tries, even if an earlier one has given up."""
    return ended.changed(wait=None, withdrawals=dict.fromkeys(ended.withdrawals, Withdrawal()))


def done_if_all_is_back(state: DrainState) -> DrainState:
    """A return ends with its last step."""
    is_over = state.phase == "returning" and not state.has_something_to_put_back
    return state.changed(phase="done") if is_over else state


def cancelling(state: DrainState, seen: DrainSeen) -> DrainDecision:
    if state.phase == "returning":
        state = state.changed(hook=None, spot_warning=None)  # They took the host away before, and it is back.
    if state.hook:
        message = "AWS has taken the host, so nothing was put back. If it starts again, it gets back what was taken."
        return DrainDecision(state.changed(phase="cancelled"), message=message)
    state = state.changed(phase="cancelling", step=1, steps=1).waiting(_PUT_BACK, seen.now, PATIENCE)
    overdue = state.overdue(seen.now)
    why = "its drain is cancelled"
    services = restoring_after_a_cancel(state, seen, overdue=overdue)
    if steps := [*_seat_steps(state, seen, why), *_node_steps(state, seen, why), *services.steps]:
        return DrainDecision(services.state, steps).wait(1, f"putting {seen.instance} back")
    if (problem := seen.problem or services.waits_for) and not overdue:
        return DrainDecision(state).wait(5, problem)
    warnings = [*_not_put_back(state, seen), *services.warnings]
    if state.may_have_left_raft:
        warnings.append(how_to_rejoin(RUNS_WORK))
    warnings += [how_to_rejoin(cluster) for cluster in state.rafts_left]
    message = "Allocations that have moved stay where they are." if state.deadline_in_nomad else ""
    return DrainDecision(services.state.changed(phase="cancelled"), message=message, warnings=warnings)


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
