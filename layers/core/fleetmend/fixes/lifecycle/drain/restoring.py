"""Puts a host's services back into the answers of each cluster from which its drain has withdrawn them."""

from dataclasses import dataclass, field

from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.drain.advice import how_to_restore, title
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState, Withdrawal

SETTLED_AFTER = 10
"""Seconds for which a host that has just joined must show nothing to restore. Its agent may have yet to report it."""


@dataclass
class Restoring:
    """`state` has only the withdrawals that are still open. `waits_for` is empty once there is no point in waiting."""

    state: DrainState
    steps: list[Step] = field(default_factory=list)
    waits_for: str = ""
    warnings: list[str] = field(default_factory=list)


def restoring(state: DrainState, seen: DrainSeen, *, has_restarted: bool, overdue: bool) -> Restoring:
    """After a start the agent is not up yet, and it keeps its maintenance. So only a ready member can show none."""
    result = Restoring(state)
    for cluster, withdrawal in state.withdrawals.items():
        step, unready = _offer(cluster, seen)
        its_agent_has_exited = not has_restarted and cluster in state.rafts_left and cluster not in seen.silent
        may_be_down = bool(unready) and (has_restarted or its_agent_has_exited)
        is_worth_a_try = not withdrawal.restoring if overdue else not may_be_down

        still_open: Withdrawal | None = withdrawal.changed(nothing_left_since=None)
        if step and is_worth_a_try:
            still_open = Withdrawal(step=step.name, restoring=True, problem=withdrawal.problem)
            result.steps.append(step)
        elif not step and not unready:
            still_open = _settling(withdrawal, seen.now) if has_restarted else None
        elif overdue or (unready and its_agent_has_exited):
            result.warnings.append(_not_restored(cluster, withdrawal.problem or unready))
            if has_restarted:  # After a cancel it stays on record, for the host's next start.
                result.state = result.state.with_withdrawal(cluster, None)
            continue
        result.state = result.state.with_withdrawal(cluster, still_open)
        if still_open:
            why = unready or withdrawal.problem
            result.waits_for = f"waiting for its services to be back in {title(cluster)}" + (f": {why}" if why else "")
    return result


def _offer(cluster: str, seen: DrainSeen) -> tuple[Step | None, str]:
    """The step that restores, and why the host is no ready member there."""
    view = seen.view_of(cluster)
    if view is None:
        return None, seen.silent.get(cluster, "that cluster cannot be asked about it")
    membership = view.membership(seen.instance)
    if membership is None:
        return None, "it has not joined"
    services = None if membership.ambiguous else view.services_of(seen.instance)
    return services.restore if services else None, membership.unready


def _settling(withdrawal: Withdrawal, now: float) -> Withdrawal | None:
    """None once it is sure that nothing is left to restore."""
    since = now if withdrawal.nothing_left_since is None else withdrawal.nothing_left_since
    if (withdrawal.restoring and withdrawal.taken) or now >= since + SETTLED_AFTER:
        return None
    return withdrawal.changed(nothing_left_since=since)


def _not_restored(cluster: str, why: str) -> str:
    cause = f" ({why})" if why else ""
    return f"its services may still be out of {title(cluster)}'s answers{cause}; {how_to_restore(cluster)}"
