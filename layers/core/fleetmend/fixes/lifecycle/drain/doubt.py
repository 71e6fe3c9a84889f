"""The phase `looking`: an error is no answer. Only a client goes without one, at its deadline."""

from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision, held, held_until, in_phase
from fleetmend.fixes.lifecycle.drain.release import releasing
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.siblings import client_deadline, may_go_as_a_client
from fleetmend.fixes.lifecycle.drain.state import DrainState

QUIET_TROUBLE = 30
"""Seconds for which an error is only waited out. After that, the hold is reported as a refusal."""
TIME_FOR_A_TURN = 60
"""Seconds for which a late client still waits to ask EC2. Without that, its services cannot be withdrawn."""
_A_TURN = "its turn to ask EC2"


def unanswered(seen: DrainSeen) -> str:
    """The first question that has had no answer."""
    return seen.problem or next(iter(seen.silent.values()), "")


def in_doubt(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    problem = unanswered(seen) or ("" if seen.nomad_only else seen.capacity_problem)
    only_a_warning = not seen.problem and seen.nomad_only and state.role == "client"
    if not problem or only_a_warning:
        return None
    if seen.request.hook and seen.now >= client_deadline(state, seen) and may_go_as_a_client(state, seen):
        return _waiting_for_a_turn(state, seen, problem) or _going_unchecked(state, seen, problem)
    trying = in_phase(state, "looking", waits_for="an answer", now=seen.now, until=held_until(state))
    if trying.wait and seen.now < min(trying.wait.since + QUIET_TROUBLE, state.limit):
        return DrainDecision(trying).wait(2, f"{seen.instance} is held: {problem}")
    return held(state, seen, "looking", waits_for="an answer", why=problem)


def _waiting_for_a_turn(state: DrainState, seen: DrainSeen, problem: str) -> DrainDecision | None:
    """The time runs from the first turn that it misses. After an outage, many late clients ask at once."""
    if not seen.waits_its_turn:
        return None
    state = state.waiting(_A_TURN, seen.now, TIME_FOR_A_TURN)
    if state.overdue(seen.now):
        return None
    assert state.wait
    state = in_phase(state, "looking", waits_for=_A_TURN, now=seen.now, until=state.wait.until)
    return DrainDecision(state).wait(2, f"{seen.instance} is held: {problem}")


def _going_unchecked(state: DrainState, seen: DrainSeen, problem: str) -> DrainDecision:
    decision = releasing(state, seen, "its deadline has passed, and it is no server")
    if decision.steps:
        decision.warnings.append(f"{seen.instance} went at its deadline, unchecked: {problem}")
    return decision
