"""What a roll does while AWS or a cluster cannot be read: it waits, and takes no step that needs what it cannot see."""

from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, act, end, give_up, patience, waiting
from fleetmend.fixes.lifecycle.roll.putting_back import put_back
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.surplus import restore_maximum, withdraw_unlaunched

OUTAGE = "AWS and the clusters to answer"
EARLIER_NAME = "AWS and Nomad to answer"
"""Of the same wait, in a state that an earlier release stored."""
RETRY_IN_WRONG_CLUSTER = 30


def in_wrong_cluster(seen: RollSeen) -> RollDecision:
    """The roll stays as it is, and goes on once the config leads to its own cluster again."""
    cancel = " The cancel is on record, and takes effect then." if seen.cancelled else ""
    return RollDecision().refuse(
        f"no step is taken: {seen.wrong_cluster}.{cancel} If that cluster is gone for good, cancel the roll with a "
        "config in which that cluster has another name.",
        retry_after=RETRY_IN_WRONG_CLUSTER,
    )


def during_outage(state: RollState, seen: RollSeen) -> RollDecision:
    outage = seen.outage
    if state.stopped and not seen.aws_outage:
        if decision := withdraw_unlaunched(state, seen) or restore_maximum(state, seen):
            return decision
        if state.phase == "restoring":
            state, steps = _put_back(state, seen)
            if steps:
                return act(state, seen, steps)
        if not _needs_clusters(state, seen):
            return end(state, seen)
    state = waiting(state, seen, OUTAGE, patience(seen))
    if not state.overdue(seen.now):
        return RollDecision(state).wait(5, outage)
    if not state.stopped:
        return give_up(state, seen, outage)
    state, steps = _put_back(state, seen)
    return act(state, seen, steps) if steps else end(state.noting(f"it could not finish backing out: {outage}"), seen)


def _put_back(state: RollState, seen: RollSeen) -> tuple[RollState, list[Step]]:
    """In the clusters that do answer. A host whose termination is not booked yet may be gone, so nothing is then."""
    if not seen.views or (state.change and state.change.terminates):
        return state, []
    return put_back(state.changed(batch=[i for i in state.batch if i == state.retiring]), seen)


def after_outage(state: RollState, seen: RollSeen) -> RollState:
    """The time of an outage counts against no other deadline: nothing could have been seen to happen."""
    outage = next((wait for wait in state.waits if wait.what in (OUTAGE, EARLIER_NAME)), None)
    if outage is None:
        return state
    waits = [wait.changed(until=wait.until + seen.now - outage.since) for wait in state.waits if wait != outage]
    return state.changed(waits=waits, wait=waits[-1] if waits else None)


def _needs_clusters(state: RollState, seen: RollSeen) -> bool:
    surplus = any(state.group(name).surplus for name in seen.groups)
    return bool(surplus or state.closed or state.counted or state.withdrawn or state.retiring in state.batch)
