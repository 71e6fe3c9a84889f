"""What a hook, a Spot warning or a person's request means for a drain's deadline."""

from fleetmend.fixes.lifecycle.drain.client import needs_drain
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision
from fleetmend.fixes.lifecycle.drain.release import let_go
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import SPOT_MARGIN, SPOT_NOTICE, DrainState, Withdrawal
from fleetmend.fixes.lifecycle.drain.unreleased import is_its_hook

LAPSED = "the hook no longer holds this instance"


def with_notice(state: DrainState | None, seen: DrainSeen) -> DrainState:
    """A new notice brings a deadline of its own. Between a hook's and a Spot warning's, the earlier one counts."""
    if state is None or state.phase == "returning":
        state = _new_drain(state or seen.previous, seen)
    elif _is_new_notice(state, seen):
        state = _with_new_deadline(state, seen)
    if seen.spot_warning is not None and not seen.warning_is_old and state.spot_warning is None:
        deadline = min(state.deadline, seen.spot_warning + SPOT_NOTICE - SPOT_MARGIN)
        state = state.changed(spot_warning=seen.spot_warning, deadline=deadline)
    return state.changed(hook=seen.request.hook or state.hook, whole_host=not seen.nomad_only)


def _new_drain(last: DrainState | None, seen: DrainSeen) -> DrainState:
    """It takes over what the last drain has not put back."""
    state = DrainState(run=seen.run, since=seen.noticed, deadline=seen.now + seen.drain_deadline)
    if last is None:
        return state
    withdrawals = dict.fromkeys(last.withdrawals, Withdrawal())
    return state.changed(drained=last.drained, dead_seats=last.dead_seats, withdrawals=withdrawals)


def _with_new_deadline(state: DrainState, seen: DrainSeen) -> DrainState:
    unspent = {key: last.changed(tried_late=False, redone_late=False) for key, last in state.withdrawals.items()}
    return state.changed(
        run=seen.run,
        since=seen.noticed,
        deadline=seen.now + seen.drain_deadline,
        spot_warning=None,
        deadline_in_nomad=None,
        hook_ends=None,
        was_cleared=False,
        released_at=None,
        withdrawals=unspent,
    )


def _is_new_notice(state: DrainState, seen: DrainSeen) -> bool:
    """Whether the stored deadline is one of the past, such as that of a drain that was interrupted long ago."""
    if state.spot_warning is not None and seen.now < state.spot_warning + SPOT_NOTICE:
        return False  # Nothing puts off a Spot interruption.
    if seen.request.hook:
        return seen.request.hook != state.hook and seen.noticed != state.since
    if state.hook:
        return False  # Only another hook moves a hook's deadline.
    if seen.request.notice == "spot":
        is_known = seen.run == state.run or seen.spot_warning == state.spot_warning or seen.noticed == state.since
        return not is_known and not seen.warning_is_old
    return _is_asked_for_anew(state, seen)


def _is_asked_for_anew(state: DrainState, seen: DrainSeen) -> bool:
    from_first_release = not state.run
    was_paused = state.wait is None and not from_first_release  # The engine clears the wait after a pause.
    if seen.by_hand and was_paused and seen.now >= state.deadline:
        return True
    if seen.run == state.run:
        return False
    if seen.host and needs_drain(seen.host):
        return True
    return seen.now >= state.limit and not from_first_release


def after_lapse(state: DrainState | None, seen: DrainSeen) -> DrainDecision:
    """The end of a hook ends its own drain, and no other."""
    if state is None or not is_its_hook(state, seen) or state.phase == "returning":
        return DrainDecision(message=LAPSED)
    if state.phase == "releasing":
        decision = let_go(state, seen, f"{seen.instance} may go")
    else:
        decision = let_go(state, seen, LAPSED)
        decision.warnings.append(f"the hook of {seen.instance} ended while its drain was still {state.phase}")
    decision.despite_pause = True
    return decision
