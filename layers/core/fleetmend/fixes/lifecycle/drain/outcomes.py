"""What a drain's state learns from the outcome of a step: only that which no later look could see."""

from fleetmend.core.model import Outcome
from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.drain.putting_back import done_if_all_is_back
from fleetmend.fixes.lifecycle.drain.release import after_release
from fleetmend.fixes.lifecycle.drain.state import DrainState, Withdrawal
from fleetmend.fixes.lifecycle.drain.steps import ReleaseHost
from fleetmend.fixes.nomad import leaving
from fleetmend.fixes.shared.participant import ClusterStep, SeatStep, inability
from fleetmend.fixes.shared.seats import CountAgain


def after(state: DrainState, step: Step, outcome: Outcome, now: float) -> DrainState:
    match step, outcome.state:
        case leaving.DrainNode(), "done":
            return state.changed(deadline_in_nomad=state.deadline)
        case leaving.TransferLeadership(), "kept":
            return state.changed(transfer_unsupported=True)
        case leaving.RetireServer(), "kept":
            return state.changed(prune_denied=True)
        case leaving.MakeEligible() | leaving.StopDrain(), "done":
            return done_if_all_is_back(state.changed(drained=None))
        case CountAgain(server=server), "done":
            still_dead = [seat for seat in state.dead_seats if seat.server != server]
            return done_if_all_is_back(state.changed(dead_seats=still_dead))
        case ReleaseHost(), "done":
            return after_release(state, now)
    if not isinstance(step, ClusterStep):
        return state
    if outcome.state == "kept":
        return _unable_to_take(step, state, outcome.detail)
    if withdrawal := withdrawal_by(step, state):
        taken = outcome.state == "done"
        problem = "" if taken else outcome.detail
        return state.with_withdrawal(_cluster_of(step), withdrawal.changed(taken=taken, problem=problem))
    return state


def withdrawal_by(step: Step, state: DrainState) -> Withdrawal | None:
    """None unless the step withdraws or restores services."""
    withdrawal = state.withdrawals.get(_cluster_of(step)) if isinstance(step, ClusterStep) else None
    return withdrawal if withdrawal and withdrawal.step == step.name else None


def _unable_to_take(step: ClusterStep, state: DrainState, why: str) -> DrainState:
    cluster = _cluster_of(step)
    withdrawal = withdrawal_by(step, state)
    if withdrawal and withdrawal.restoring:  # It is tried again, since an agent that starts is out of reach at first.
        return state.with_withdrawal(cluster, withdrawal.changed(problem=why))
    if withdrawal:
        state = state.with_withdrawal(cluster, Withdrawal())
    if isinstance(step, SeatStep):
        state = state.changed(rafts_left=[left for left in state.rafts_left if left != cluster])
    return state.changed(unable=state.unable | {inability(cluster, step): why})


def _cluster_of(step: ClusterStep) -> str:
    return f"{step.system}/{step.cluster}"
