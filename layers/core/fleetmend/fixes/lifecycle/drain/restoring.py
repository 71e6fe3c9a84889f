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
    """`state` keeps each withdrawal that was not put back. `waits_for` is empty once there is no point in waiting."""

    state: DrainState
    steps: list[Step] = field(default_factory=list)
    waits_for: str = ""
    warnings: list[str] = field(default_factory=list)

    def attempt(self, cluster: str, step: Step, unready: str) -> None:
        problem = self.state.withdrawals[cluster].problem
        self.steps.append(step)
        self.wait(cluster, Withdrawal(step=step.name, restoring=True, problem=problem), unready)

    def wait(self, cluster: str, withdrawal: Withdrawal, unready: str) -> None:
        self.state = self.state.with_withdrawal(cluster, withdrawal)
        why = unready or withdrawal.problem
        self.waits_for = f"waiting for its services to be back in {title(cluster)}" + (f": {why}" if why else "")

    def close(self, cluster: str) -> None:
        self.state = self.state.with_withdrawal(cluster, None)

    def give_up(self, cluster: str, unready: str) -> None:
        """It stays on record, for the next event that says that the host is back."""
        why = self.state.withdrawals[cluster].problem or unready
        cause = f" ({why})" if why else ""
        self.warnings.append(
            f"its services may still be out of {title(cluster)}'s answers{cause}; {how_to_restore(cluster)}"
        )


def restoring_after_a_start(state: DrainState, seen: DrainSeen, *, overdue: bool) -> Restoring:
    """The agent is not up at first, and it keeps its maintenance. So only a ready member can show that it has none."""
    result = Restoring(state)
    for cluster, withdrawal in state.withdrawals.items():
        step, unready = _offer(cluster, seen)
        is_worth_a_try = not withdrawal.restoring if overdue else not unready
        if step and is_worth_a_try:
            result.attempt(cluster, step, unready)
        elif not step and not unready:
            if unsettled := _settling(withdrawal, seen.now):
                result.wait(cluster, unsettled, unready)
            else:
                result.close(cluster)
        elif overdue:
            result.give_up(cluster, unready)
        else:
            result.wait(cluster, withdrawal.changed(nothing_left_since=None), unready)
    return result


def restoring_after_a_cancel(state: DrainState, seen: DrainSeen, *, overdue: bool) -> Restoring:
    """An agent that was told to leave raft has exited, so it is not waited for."""
    result = Restoring(state)
    for cluster, withdrawal in state.withdrawals.items():
        step, unready = _offer(cluster, seen)
        has_exited = bool(unready) and cluster in state.rafts_left and cluster not in seen.silent
        is_worth_a_try = not withdrawal.restoring if overdue else not has_exited
        if step and is_worth_a_try:
            result.attempt(cluster, step, unready)
        elif not step and not unready:
            result.close(cluster)
        elif overdue or has_exited:
            result.give_up(cluster, unready)
        else:
            result.wait(cluster, withdrawal, unready)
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
