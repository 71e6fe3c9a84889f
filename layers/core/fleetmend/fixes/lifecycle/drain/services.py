"""The phases `withdrawing` and `released`: the host's services leave each cluster's answers, and stay out."""

from collections.abc import Iterable, Mapping

from fleetmend.core.steps import Step
from fleetmend.core.wording import span
from fleetmend.fixes.lifecycle.drain.advice import closing_warnings
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision, in_phase
from fleetmend.fixes.lifecycle.drain.release import KEPT_OUT_FOR
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.siblings import client_deadline
from fleetmend.fixes.lifecycle.drain.state import DrainState, Withdrawal
from fleetmend.fixes.shared.participant import Services

SPOT_WITHDRAWAL = 60
"""Seconds after a Spot warning at which the services are withdrawn, however far the work has moved."""
REPEAT_EVERY = 2


def to_withdraw(state: DrainState, seen: DrainSeen) -> dict[str, Services]:
    """By participant key, each cluster that offers this drain a step."""
    if seen.nomad_only or seen.exempt:
        return {}
    offers = {}
    for view in seen.own_views:
        membership = view.membership(seen.instance)
        services = view.services_of(seen.instance, unable=state.unable)
        if services and services.withdraw and not (membership and membership.ambiguous):
            offers[view.raft.lease] = services
    return offers


def with_adopted_withdrawals(state: DrainState, seen: DrainSeen) -> DrainState:
    """A roll leaves these to the drain of a host that a scale-in takes from it."""
    for view in seen.own_views:
        services = view.services_of(seen.instance, unable=state.unable)
        if services and services.restore and view.raft.lease not in state.withdrawals:
            state = state.with_withdrawal(view.raft.lease, Withdrawal(lapses=services.lapses))
    return state


def withdrawing(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    """None once the services are out. Past the deadline, each way gets one try, and no failure holds the host."""
    deadline = client_deadline(state, seen)
    has_time = state.can_be_held and seen.now < deadline

    def is_due(cluster: str, services: Services) -> bool:
        last = _last_try(state, cluster, services)
        if last is None:
            return True
        if has_time:
            return not (last.taken and last.lapses)
        was_cut_short = not last.taken and not last.problem  # A crash is no try.
        was_undone = last.taken and not last.lapses  # As by an operator, while a server was held for long.
        return (was_cut_short and not last.tried_late) or (was_undone and not last.redone_late)

    due = {cluster: services for cluster, services in to_withdraw(state, seen).items() if is_due(cluster, services)}
    if not due:
        return None
    problems = [last.problem for cluster in due if (last := state.withdrawals.get(cluster)) and last.problem]
    state = in_phase(state, "withdrawing", waits_for="its services to be withdrawn", now=seen.now, until=deadline)
    decision = _with_steps(DrainDecision(state), due)
    if not has_time:
        decision.state = _with_late_tries(decision.state, due)
    if problems:
        return decision.wait(5, f"the services of {seen.name} could not be withdrawn yet: {problems[0]}")
    return decision.wait(1, f"the services of {seen.name} are being withdrawn")


def _with_late_tries(state: DrainState | None, clusters: Iterable[str]) -> DrainState:
    """Notes that a try is spent. A withdrawal that was undone starts afresh, so a crash in its repeat is no try."""
    assert state
    for cluster in clusters:
        last = state.withdrawals[cluster]
        if last.taken:
            late = last.changed(taken=False, tried_late=False, redone_late=True)
        else:
            late = last.changed(tried_late=True)
        state = state.with_withdrawal(cluster, late)
    return state


def with_missed_withdrawals(state: DrainState, seen: DrainSeen) -> DrainState:
    """For a drain that has no try left. If a cluster still serves the host, the closing warnings must say why."""
    for cluster, services in to_withdraw(state, seen).items():
        last = _last_try(state, cluster, services)
        if last and not (last.lapses or last.problem):
            problem = "somebody has put its services back again" if last.taken else "the last try was cut short"
            state = state.with_withdrawal(cluster, last.changed(taken=False, problem=problem))
    return state


def keeping_them_out(decision: DrainDecision, seen: DrainSeen) -> DrainDecision:
    """Whatever else a pass does, it first repeats what lapses, and withdraws for a Spot host that is running late."""
    state = decision.state
    if state is None or state.ended:
        return decision
    is_late = state.spot_warning is not None and seen.now >= state.spot_warning + SPOT_WITHDRAWAL
    due = {
        cluster: services
        for cluster, services in to_withdraw(state, seen).items()
        if (is_late or cluster in state.lapsing) and services.withdraw not in decision.steps
    }
    if state.lapsing or due:
        decision.retry_after = min(decision.retry_after, REPEAT_EVERY)
    return _with_steps(decision, due)


def is_a_repeat(step: Step, state: DrainState) -> bool:
    return any(withdrawal.step == step.name for withdrawal in state.lapsing.values())


def released(state: DrainState, seen: DrainSeen) -> DrainDecision:
    """The host has been let go. Only EC2 can say when there is nothing left to keep out."""
    assert state.released_at is not None
    if not (seen.stopped or seen.paused or seen.now >= state.released_at + KEPT_OUT_FOR):
        message = f"{seen.instance} may go, and its services are kept out until it has stopped"
        return keeping_them_out(DrainDecision(state).wait(REPEAT_EVERY, message), seen)
    done = DrainDecision(state.changed(phase="done"), message=f"{seen.instance} may go", despite_pause=True)
    done.warnings += closing_warnings(state)
    if not seen.stopped:
        cause = "the drain is paused" if seen.paused else f"its release was {span(KEPT_OUT_FOR)} ago"
        done.warnings.append(f"{seen.instance} may still run, and get requests again, because {cause}")
    return done


def _last_try(state: DrainState, cluster: str, services: Services) -> Withdrawal | None:
    """None if the step that is on offer has not been tried."""
    last = state.withdrawals.get(cluster)
    return last if last and services.withdraw and last.step == services.withdraw.name else None


def _with_steps(decision: DrainDecision, due: Mapping[str, Services]) -> DrainDecision:
    state = decision.state
    assert state
    steps: list[Step] = []
    for cluster, services in due.items():
        assert services.withdraw
        steps.append(services.withdraw)
        if _last_try(state, cluster, services) is None:
            state = state.with_withdrawal(cluster, Withdrawal(step=services.withdraw.name, lapses=services.lapses))
    decision.state = state
    decision.steps = [*steps, *decision.steps]
    return decision
