"""Takes a leaving host's services out of the clusters' answers, and gives them back to a host that stays."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, act, still_withdrawn
from fleetmend.fixes.lifecycle.roll.records import Withdrawal
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.shared.participant import Services, View


def services_of(instance: str, views: Sequence[View], unable: Collection[str]) -> Iterator[tuple[str, Services]]:
    """With the key of each cluster that sends the host requests."""
    return ((view.raft.lease, found) for view in views if (found := view.services_of(instance, unable=unable)))


def withdraw(state: RollState, seen: RollSeen, instance: str) -> RollDecision | None:
    """None once no cluster sends it requests, or no way is left to stop that. One that lapses is then repeated."""
    for key, services in services_of(instance, seen.views, state.unable):
        withdrawal = Withdrawal(instance=instance, cluster=key, lapses=bool(services.lapses))
        if services.withdraw and not (withdrawal.lapses and withdrawal in state.withdrawn):
            return act(state.with_withdrawal(withdrawal), seen, [services.withdraw])
    return None


def with_lapsing_repeated(decision: RollDecision, seen: RollSeen) -> RollDecision:
    """Whatever else the pass does or waits for, they come first."""
    state = decision.state
    if state is None or state.ended:
        return decision
    repeats = [
        services.withdraw
        for instance in state.batch
        for key, services in services_of(instance, seen.views, state.unable)
        if services.withdraw and Withdrawal(instance=instance, cluster=key, lapses=True) in state.withdrawn
    ]
    return replace(decision, steps=[*(step for step in repeats if step not in decision.steps), *decision.steps])


def restore(state: RollState, seen: RollSeen) -> tuple[RollState, list[Step]]:
    """The state without what needs nothing more, and the steps for the rest. A scale-in's host is its drain's."""
    remembered = []
    steps: list[Step] = []
    were_read = {view.raft.lease for view in seen.views if not seen.aws_outage}
    for withdrawal in state.withdrawn:
        instance = withdrawal.instance
        if instance in state.batch or withdrawal.cluster not in were_read:
            remembered.append(withdrawal)
        elif instance in seen.all_hosts and not seen.is_leaving(instance):
            services = seen.view(withdrawal.cluster).services_of(instance, unable=state.unable)
            if services and services.restore:
                remembered.append(withdrawal)
                steps.append(services.restore)
            elif _is_out(seen, withdrawal):
                state = state.noting(still_withdrawn(withdrawal))
    return state.changed(withdrawn=remembered), steps


def _is_out(seen: RollSeen, withdrawal: Withdrawal) -> bool:
    """Its agent has left or failed. What it kept on disk shows only once it is back."""
    membership = seen.all_hosts[withdrawal.instance].memberships.get(withdrawal.cluster)
    return not membership or not (membership.is_server or membership.is_client)
