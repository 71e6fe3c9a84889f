"""The kinds of decision that every phase of a drain makes: to wait, to hold the host, and to give up."""

from fleetmend.core.steps import Decision
from fleetmend.fixes.lifecycle.drain.advice import how_to_get_it_back
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState, Phase

DrainDecision = Decision[DrainState]

_STEPS: dict[Phase, int] = {"looking": 1, "draining": 2, "withdrawing": 3, "retiring": 4, "releasing": 5, "released": 5}


def in_phase(state: DrainState, phase: Phase, *, waits_for: str, now: float, until: float) -> DrainState:
    """A wait for the same thing keeps its start. Its end follows `until`, which a new notice can move."""
    state = state.changed(phase=phase, step=_STEPS[phase], steps=max(_STEPS.values())).waiting(
        waits_for, now, until - now
    )
    assert state.wait
    return state.changed(wait=state.wait.changed(until=until))


def waiting(state: DrainState, seen: DrainSeen, message: str) -> DrainDecision:
    """A long drain is looked at less often, so that many at once stay cheap."""
    state = in_phase(state, "draining", waits_for="its work to move", now=seen.now, until=state.deadline)
    assert state.wait
    waited = seen.now - state.wait.since
    until_deadline = max(2, state.deadline - seen.now)
    return DrainDecision(state).wait(int(min(2 + waited / 15, 10, until_deadline)), message)


def held(state: DrainState, seen: DrainSeen, phase: Phase, *, waits_for: str, why: str) -> DrainDecision:
    """A hold is a refusal, so that people are told. A person who asked for the drain is watching, and waits."""
    if seen.now >= state.limit:
        return give_up(state, f"{seen.name} could not be taken out in time: {why}")
    holding = DrainDecision(in_phase(state, phase, waits_for=waits_for, now=seen.now, until=held_until(state)))
    return holding.end("waiting" if seen.by_hand else "refused", f"{seen.name} is held: {why}", 5)


def held_until(state: DrainState) -> float:
    if state.hook and state.role == "client":
        return state.deadline
    return state.hook_ends or state.limit


def give_up(state: DrainState, why: str) -> DrainDecision:
    failed = DrainDecision(state.changed(phase="failed")).end("failed", why)
    if state.drained and state.drained.was_eligible and state.hook is None:
        undo = f"nomad node drain -disable {state.drained.id}"
        failed.warnings.append(f"its client may still be ineligible; to put it back, run: {undo}")
    if not state.is_taken_by_aws:
        failed.warnings += how_to_get_it_back(state)
    return failed
