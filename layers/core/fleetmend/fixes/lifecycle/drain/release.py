"""The phase `releasing`: the hook is completed once every cluster is done with the host."""

from fleetmend.fixes.lifecycle.drain.advice import closing_warnings
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision, in_phase
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.siblings import client_deadline, is_clear, may_go_as_a_client, undecided
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.drain.steps import ReleaseHost

KEPT_OUT_FOR = 600
"""Seconds after the release for which a withdrawal that lapses is repeated at most."""


def releasing(state: DrainState, seen: DrainSeen, why: str) -> DrainDecision:
    """This drain is done with the host. The finisher completes the hook, once it finds all the others done too."""
    decision = (
        _left_to_the_finisher(state, seen) if seen.finisher and not seen.nomad_only else _finish(state, seen, why)
    )
    decision.warnings += closing_warnings(state)
    return decision


def _finish(state: DrainState, seen: DrainSeen, why: str) -> DrainDecision:
    may_go = f"{seen.instance} may go"
    if state.hook is None:
        return let_go(state, seen, may_go)
    if seen.request.hook is None:
        return DrainDecision(message=f"{may_go}; the run that answers its hook releases it")
    need_not_wait = (seen.paused or seen.now >= client_deadline(state, seen)) and may_go_as_a_client(state, seen)
    if (clusters := undecided(seen)) and not need_not_wait:
        return _waiting_for(clusters[0], state, seen)
    step = ReleaseHost(target=seen.instance, why=why, host=seen.instance, hook=state.hook, dead_seats=state.dead_seats)
    state = in_phase(state, "releasing", waits_for="Auto Scaling to take the answer", now=seen.now, until=state.limit)
    decision = DrainDecision(state, [step], message=may_go)
    return decision.wait(1, may_go) if state.lapsing else decision


def _left_to_the_finisher(state: DrainState, seen: DrainSeen) -> DrainDecision:
    """Under a hook this drain goes on looking, since its server may get its seat back before the release."""
    finisher = seen.elsewhere[seen.finisher]
    if state.hook is None or (finisher and finisher.ended and is_clear(finisher)):
        return let_go(state, seen, f"Nomad {seen.region} can do without {seen.instance}")
    if seen.request.hook is None:
        return DrainDecision(message=f"Nomad {seen.region} can do without {seen.instance}")
    return _waiting_for(seen.finisher, state, seen)


def _waiting_for(cluster: str, state: DrainState, seen: DrainSeen) -> DrainDecision:
    state = in_phase(state, "releasing", waits_for=f"Nomad {cluster} to let it go", now=seen.now, until=state.limit)
    return DrainDecision(state).wait(2, f"{seen.instance} may go, once Nomad {cluster} says so too")


def let_go(state: DrainState, seen: DrainSeen, message: str) -> DrainDecision:
    """Nothing holds the host any more."""
    state = after_release(state, seen.now)
    decision = DrainDecision(state, message=message)
    return decision if state.ended else decision.wait(1, message)


def after_release(state: DrainState, now: float) -> DrainState:
    """A host that AWS is taking runs on for a while, and a withdrawal that lapses must outlast it."""
    if not (state.lapsing and state.is_taken_by_aws):
        return state.changed(phase="done", step=state.steps)
    state = state.changed(released_at=now)
    return in_phase(state, "released", waits_for="the host to stop", now=now, until=now + KEPT_OUT_FOR)
