"""What a roll notes of a step's outcome. It is only what no later look could see."""

from fleetmend.core.model import Outcome
from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.roll.nomad_cleaning import without_retired
from fleetmend.fixes.lifecycle.roll.resuming import after_resume
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import (
    PruneServer,
    PurgeNode,
    ResizeGroup,
    ResumeRebalancing,
    SuspendRebalancing,
    TerminateInstance,
)
from fleetmend.fixes.nomad.leaving import TransferLeadership
from fleetmend.fixes.shared.participant import ClusterStep, inability
from fleetmend.fixes.shared.seats import CountAgain


def after(state: RollState, step: Step, outcome: Outcome, now: float) -> RollState:
    match step, outcome.state:
        case ResizeGroup() | TerminateInstance(), "done" if state.change:
            return state.changed(change=state.change.changed(accepted=True, at=now))
        case ResizeGroup() | TerminateInstance(), "kept":
            return state.changed(change=None)
        case SuspendRebalancing(), "done":
            return state.with_group(state.group(step.target).changed(rebalancing="suspended", suspended_at=now))
        case SuspendRebalancing(), "kept":
            return state.with_group(state.group(step.target).changed(rebalancing="denied")).noting(outcome.detail)
        case ResumeRebalancing(), _:
            return state.with_group(after_resume(state.group(step.target), outcome))
        case TransferLeadership(), "kept":
            return state.changed(transfer_unsupported=True)
        case PurgeNode(), "kept":
            return state.changed(gone=[g.changed(node="") if g.instance == step.host else g for g in state.gone])
        case PruneServer(), "done":
            return without_retired(state, step.target)
        case CountAgain() as again, "done":
            return state.changed(counted=[seat for seat in state.counted if seat.server != again.server])
        case ClusterStep() as kept, "kept":
            return _without(state, kept, outcome.detail)
    return state


def _without(state: RollState, step: ClusterStep, why: str) -> RollState:
    """A clean-up or a restoration that cannot be made is given up. For any other step, there is a next best way."""
    key = f"{step.system}/{step.cluster}"
    if step.host in state.batch:
        return state.unable_to(inability(key, step), why)
    withdrawn = [other for other in state.withdrawn if (other.instance, other.cluster) != (step.host, key)]
    return state.without_traces(step.host, key).changed(withdrawn=withdrawn).noting(why)
