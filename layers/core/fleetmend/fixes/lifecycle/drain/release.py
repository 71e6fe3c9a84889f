"""The phase `releasing`: the hook is completed once every cluster is done with the host."""

from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision, in_phase
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.drain.steps import ReleaseHost
from fleetmend.fixes.nomad.leaving import NO_TRANSFER


def may_go_as_a_client(state: DrainState, seen: DrainSeen) -> bool:
    """It is a client here, and no other Nomad cluster has yet to look, or still has it as a server."""
    others = seen.elsewhere.values()
    return state.role == "client" and all(other and (other.role != "server" or _is_clear(other)) for other in others)


def releasing(state: DrainState, seen: DrainSeen, why: str) -> DrainDecision:
    """This cluster is done with the host. The hook is completed by the drain that finds all the others done too."""
    may_go = f"{seen.instance} may go"
    if state.hook is None:
        return DrainDecision(state.changed(phase="done", step=state.steps), message=may_go, warnings=_warnings(state))
    if seen.request.hook is None:
        return DrainDecision(message=f"{may_go}; the run that answers its hook releases it")
    undecided = [cluster for cluster, other in seen.elsewhere.items() if not (other and _is_clear(other))]
    if undecided and not (seen.now >= state.deadline and may_go_as_a_client(state, seen)):
        state = in_phase(
            state, "releasing", waits_for=f"Nomad {undecided[0]} to let it go", now=seen.now, until=state.limit
        )
        return DrainDecision(state).wait(2, f"{may_go}, once Nomad {undecided[0]} says so too")
    return release(state, seen, why)


def _is_clear(state: DrainState) -> bool:
    """That cluster has said that the host may go."""
    return state.phase in ("releasing", "done")


def release(state: DrainState, seen: DrainSeen, why: str) -> DrainDecision:
    assert state.hook
    step = ReleaseHost(target=seen.instance, why=why, host=seen.instance, hook=state.hook, dead_seats=state.dead_seats)
    state = in_phase(state, "releasing", waits_for="Auto Scaling to take the answer", now=seen.now, until=state.limit)
    return DrainDecision(state, [step], message=f"{seen.instance} may go", warnings=_warnings(state))


def _warnings(state: DrainState) -> list[str]:
    return [NO_TRANSFER] if state.transfer_unsupported else []
