"""Plans the next step of a roll. Each pass works out what is due from the members, so others' changes count."""

import hashlib
import math
from collections.abc import Sequence

from fleetmend.core.guards import quorum_objection
from fleetmend.core.model import Skip
from fleetmend.core.steps import Decision
from fleetmend.core.values import stamp
from fleetmend.core.window import opens
from fleetmend.fixes.etcd import checks, dropped_cas, ending, objections, order, trust
from fleetmend.fixes.etcd.back_out import back_out, cancelling, fail
from fleetmend.fixes.etcd.order import Due
from fleetmend.fixes.etcd.pending import (
    HostGone,
    NotBack,
    Rejected,
    Unfinished,
    Unknown,
    Worked,
    is_the_same,
    progress,
    send,
)
from fleetmend.fixes.etcd.preview import with_remaining_steps
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.state import LONGEST_GAP, State, Taken
from fleetmend.fixes.etcd.steps import MemberChange, Restage, RestartAll, RestartDependant, RestartMember, Sent

NEXT_STEP = "the next step to be taken"
COMEBACK = "the last step to work"
MOST_REPEATS = 3
"""How often one member gets the same change. After that, something is undoing it."""


def plan(state: State | None, seen: SeenCluster) -> Decision[State]:
    if state is None:
        return _begin(seen)
    state = state.looking(seen.now).changed(triggers=seen.triggers)
    match state.phase:
        case "cleaning-up":
            return ending.clean_up(state, seen)
        case "cancelling":
            return back_out(state, seen)
        case _ if seen.cancelled:
            return back_out(cancelling(state, seen), seen)
        case "backing-out":
            return back_out(state, seen)
        case _:
            return with_remaining_steps(_follow(state, seen), seen)


def _begin(seen: SeenCluster) -> Decision[State]:
    """Stores nothing unless there is a roll to make, and nothing speaks against it."""
    decision: Decision[State] = Decision(quorum=seen.quorum)
    if seen.settling:
        return decision.wait(seen.settling, "waiting for the uploads to end")
    if seen.blind_spot:
        return decision.refuse(seen.blind_spot)
    if faults := list(dict.fromkeys(checks.faults(seen.members, seen.now))):
        decision.skipped = [Skip(*fault.split(": ", 1)) for fault in faults]
        return decision.refuse(f"nothing was restarted: {faults[0]}")
    decision.warnings = checks.expiring(seen.members, seen.now + seen.config.warn_before)
    state = _with_goal(ending.successor(seen), seen)
    decision.warnings += dropped_cas.warnings(state, seen)
    due = order.remaining(state, seen)
    if due and not seen.by_person and (held := ending.hold(seen)):
        return decision.refuse(held)
    if why := objections.to_starting(due, seen):
        return decision.refuse(f"nothing was restarted: {why}")
    if not due:
        return decision
    decision.remaining = [step for _, step in due]
    # The next inspection stages the files that the roll then uses.
    roll = hashlib.sha256(f"{seen.run}{seen.now}".encode()).hexdigest()[:16]
    state = state.changed(roll=roll, steps=len(due), looked=seen.now)
    if closed := _closed_for(seen):
        return _await_window(decision, state.changed(phase="awaiting-window"), closed, seen)
    decision.state = _awaiting(state, NEXT_STEP, seen)
    return decision.wait(1, f"starting a roll of {len(due)} steps")


def _follow(state: State, seen: SeenCluster) -> Decision[State]:
    """No other step is sent until the last one has worked, or can have no effect."""
    timeout = seen.config.timeout
    state = state if state.wait else _awaiting(state, NEXT_STEP, seen)
    match state.pending and progress(state.pending, seen):
        case NotBack(why) | Rejected(why) | Unfinished(_, why) if state.overdue(seen.now - timeout - 2 * LONGEST_GAP):
            return ending.stop(state, seen, why)  # The looks keep contradicting each other, so no sign lasts.
        case Worked():
            return _watch(state, seen)
        case HostGone():
            return _go_on(state.changed(pending=None, wait=None, sign=None), seen)
        case Unknown(why):
            # Twice the time, so that one failed look at the deadline does not abandon a member that is down.
            return ending.stop(state, seen, why) if state.overdue(seen.now - timeout) else Decision(state).wait(2, why)
        case Rejected(why):
            return _refused(state, seen, why)
        case NotBack(why):
            return _not_working(_awaiting_comeback(state, seen), seen, why)
        case Unfinished(RestartDependant() as rest, why):
            return _not_working(_awaiting_comeback(state, seen), seen, why, send_again=rest)
        case Unfinished(RestartMember() as rest) if obstacle := objections.to_finishing(rest, seen):
            return _blocked(state, seen, obstacle)  # It runs, and its files are whole.
        case Unfinished(rest, why):
            return _not_working(state, seen, why, send_again=None if objections.to_finishing(rest, seen) else rest)
        case _:
            return _go_on(state, seen)


def _watch(state: State, seen: SeenCluster) -> Decision[State]:
    """A process may answer once and then die, so the same one must be healthy in two looks `stable_for` apart."""
    assert state.pending
    step, stable_for = state.pending.step, seen.config.stable_for
    state = state.waiting(COMEBACK, seen.now, seen.config.timeout)
    if isinstance(step, MemberChange):
        processes = " ".join(member.process for one in step.members if (member := seen.member(one.member)))
        state = state.seeing_it_run(processes, seen.now + seen.took)
        if not step.restarts or state.unstable_for(seen.now, stable_for) <= 0:
            return _go_on(state.past_its_step(), seen)
    assert state.pending
    if state.pending.relapsed and state.overdue(seen.now):
        return fail(state, seen, f"{step.target} does not stay up")
    if (left := state.unstable_for(seen.now, stable_for)) > 0:
        return Decision(state).wait(min(math.ceil(left), 5), f"{step.target} is back; watching that it stays up")
    # No look shows a dependant, so it is asked again. Until it answers, it does not count as running.
    return send(state.changed(pending=state.pending.changed(answer="waiting")), step.changed(only_asks=True), seen)


def _not_working(state: State, seen: SeenCluster, why: str, *, send_again: Sent | None = None) -> Decision[State]:
    state = state.seeing("a step that has not worked", seen.now)
    if state.overdue(seen.now) and state.sign_has_lasted(seen.now, seen.config.timeout):
        return fail(state, seen, why)
    return send(state, send_again, seen) if send_again else Decision(state).wait(1, why)


def _go_on(state: State, seen: SeenCluster) -> Decision[State]:
    """Checks everything again, as at the start. A step that is pending here has not been taken."""
    state = state if state.pending else _awaiting(state, NEXT_STEP, seen)
    if seen.blind_spot or not seen.members:
        return _blocked(state, seen, seen.blind_spot or "every member is gone")
    if not seen.sources_read and not state.pending:
        return Decision(state).wait(1, "looking for newer certificates")
    if fault := next(checks.faults(seen.restaged().members, seen.now), ""):
        return _blocked(state, seen, fault)
    if seen.with_newer_files:
        return _restage(state, seen)
    due = order.remaining(state, seen)
    if why := objections.to_roll(due, seen):
        return _blocked(state, seen, why)
    state = _with_goal(state, seen)
    if why := trust.refusal_of_a_new_certificate(seen.members):
        return _refused(state, seen, why)
    if state.pending and state.overdue(seen.now):
        detail = state.pending.detail or "no answer"
        return ending.stop(state, seen, f"{state.pending.step.target} has not taken the step: {detail}")
    if state.pending and not (due and is_the_same(due[0].step, state.pending.step)):
        if state.pending.may_still_run(seen.now):
            return Decision(state).wait(2, f"a command for {state.pending.step.target} may still arrive")
        state = state.without_its_step()
    return _take_first(state, due, seen) if due else ending.clean_up(state, seen)


def _take_first(state: State, due: Sequence[Due], seen: SeenCluster) -> Decision[State]:
    phase, step = due[0]
    if closed := _closed_for(seen):
        return _await_window(Decision(), state, closed, seen)
    state = _awaiting(state, NEXT_STEP, seen) if not state.pending else state
    if isinstance(step, RestartAll):
        state = state.seeing("a lock-out", seen.now)
        if not state.sign_has_lasted(seen.now, seen.config.timeout):
            return Decision(state).wait(2, "a member refuses its own certificate; looking again before all restart")
    if _keeps_coming_back(state, step):
        return fail(state, seen, f"the files of {step.target} keep changing, or it does not load them")
    if isinstance(step, RestartMember) and len(seen.members) >= 3:
        step = step.changed(if_healthy=[str(other) for other in seen.others(step.host)])
        if why := quorum_objection(seen.quorum, step.action()):
            return _blocked(state, seen, why)
    if phase in ("restarting-dependants", "distrusting"):
        state = state.committing(seen.members[0].sides["client"].wanted)
    ca_changed = state.ca_changed or phase in ("trusting", "distrusting", "restarting-all")
    return send(state.changed(phase=phase, sign=None, ca_changed=ca_changed), step, seen)


def _restage(state: State, seen: SeenCluster) -> Decision[State]:
    """Newer certificates have arrived. What was restarted for the earlier ones counts for nothing."""
    if state.overdue(seen.now):
        return ending.stop(state, seen, "newer certificates have arrived, and could not be staged")
    why = "newer certificates have arrived"
    steps = [
        Restage(target=str(member), host=str(member), why=why, roll=state.roll, source_digest=member.source.digest)
        for member in seen.with_newer_files
        if member.source
    ]
    return Decision(state.changed(taken=(), dependants=(), sign=None), steps=steps).wait(1, why)


def _blocked(state: State, seen: SeenCluster, why: str) -> Decision[State]:
    """Nothing says that the roll is at fault, so at the deadline it stops where it is."""
    state = state.changed(sign=None)
    return ending.stop(state, seen, why) if state.overdue(seen.now) else Decision(state).wait(2, why)


def _refused(state: State, seen: SeenCluster, why: str) -> Decision[State]:
    state = state.seeing("a refused certificate", seen.now)
    if state.sign_has_lasted(seen.now, seen.config.timeout):
        return fail(state, seen, why)
    return Decision(state).wait(2, why)


def _keeps_coming_back(state: State, step: Sent) -> bool:
    if not isinstance(step, MemberChange):
        return False
    same = Taken(member=step.members[0].member, install=step.install, restart=step.restarts)
    return state.taken.count(same) >= MOST_REPEATS


def _awaiting(state: State, what: str, seen: SeenCluster) -> State:
    return state.waiting(what, seen.now, seen.config.timeout)


def _awaiting_comeback(state: State, seen: SeenCluster) -> State:
    """The time starts when the step is first seen to have been taken."""
    waiting = _awaiting(state, COMEBACK, seen)
    return waiting if waiting.wait == state.wait else waiting.changed(sign=None)


def _with_goal(state: State, seen: SeenCluster) -> State:
    state, generations = dropped_cas.noting(state, seen), ending.generations(seen.members)
    return state.changed(hosts=list(generations), generations=generations, generation=checks.generation(seen.members))


def _closed_for(seen: SeenCluster) -> float:
    return opens(seen.config.window, seen.now) - seen.now if seen.config.window else 0


def _await_window(decision: Decision[State], state: State, closed: float, seen: SeenCluster) -> Decision[State]:
    limit = closed + seen.config.timeout
    decision.state = state.changed(sign=None, wait=None).waiting("the window to open", seen.now, limit)
    return decision.wait(min(math.ceil(closed), 3600), f"the maintenance window opens at {stamp(seen.now + closed)}")
