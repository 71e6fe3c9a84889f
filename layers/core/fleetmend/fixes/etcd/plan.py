"""Plans the next step of a roll. Each pass works out what is due from the members, so others' changes count."""

import hashlib
import math
from collections.abc import Sequence

from fleetmend.core.guards import quorum_objection
from fleetmend.core.model import Skip
from fleetmend.core.steps import Decision
from fleetmend.core.values import stamp
from fleetmend.core.window import closed_for
from fleetmend.core.wording import counted
from fleetmend.fixes.etcd import checks, clients, dropped_cas, ending, objections, order, previous_roll, trust
from fleetmend.fixes.etcd.back_out import back_out, cancel, fail
from fleetmend.fixes.etcd.order import Due
from fleetmend.fixes.etcd.pending import HostGone, NotBack, Rejected, Unfinished, Unknown, Worked, progress, send
from fleetmend.fixes.etcd.preview import with_remaining_steps
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.state import LONGEST_GAP, State, Taken
from fleetmend.fixes.etcd.steps import AnyCommand, MemberChange, Restage, RestartAll, RestartDependant, RestartMember
from fleetmend.fixes.etcd.waits import Awaited, Symptom, awaiting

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
            return cancel(state, seen)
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
    if faults := list(dict.fromkeys(checks.member_faults(seen.members, seen.now))):
        decision.skipped = [Skip(target=fault.member, reason=fault.why) for fault in faults]
        return decision.refuse(f"nothing was restarted: {faults[0]}")
    decision.warnings = checks.expiring(seen.members, seen.now + seen.config.warn_before)
    state = _with_goal(previous_roll.new_roll(seen), seen)
    decision.warnings += dropped_cas.warnings(state, seen) + clients.warnings(seen)
    due = order.remaining(state, seen)
    if due and not seen.by_person and (why := previous_roll.objection_to_retry(seen)):
        return decision.refuse(why)
    if why := objections.to_starting(due, seen):
        return decision.refuse(f"nothing was restarted: {why}")
    if not due:
        return decision
    decision.remaining = [step for _, step in due]
    # The next inspection stages the files that the roll then uses.
    roll = hashlib.sha256(f"{seen.run}{seen.now}".encode()).hexdigest()[:16]
    state = state.changed(roll=roll, steps=len(due), looked=seen.now)
    if closed := closed_for(seen.config.window, seen.now):
        return _await_window(decision, state.changed(phase="awaiting-window"), closed, seen)
    decision.state = awaiting(state, Awaited.NEXT_STEP, seen)
    return decision.wait(1, f"starting a roll of {counted(len(due), 'step')}")


def _follow(state: State, seen: SeenCluster) -> Decision[State]:
    """No other step is sent until the last one has worked, or can have no effect."""
    if not state.wait:
        state = awaiting(state, Awaited.NEXT_STEP, seen)
    if not state.pending:
        return _go_on(state, seen)
    # Twice the time, so that one failed look at the deadline does not abandon a member that is down.
    overdue_twice = state.overdue(seen.now - seen.config.timeout)
    # By now a sign would have lasted, unless the looks keep contradicting each other.
    no_sign_lasts = state.overdue(seen.now - seen.config.timeout - 2 * LONGEST_GAP)
    match progress(state.pending, seen):
        case NotBack(why) | Rejected(why) | Unfinished(_, why) if no_sign_lasts:
            return ending.stop(state, seen, why)
        case Worked():
            return _watch(state, seen)
        case HostGone():
            return _go_on(state.changed(pending=None, wait=None, sign=None), seen)
        case Unknown(why):
            return ending.stop(state, seen, why) if overdue_twice else Decision(state).wait(2, why)
        case Rejected(why):
            return _refused(state, seen, why)
        case NotBack(why):
            return _not_working(_awaiting_recovery(state, seen), seen, why)
        case Unfinished(RestartDependant() as rest, why):
            return _not_working(_awaiting_recovery(state, seen), seen, why, send_again=rest)
        case Unfinished(RestartMember() as rest) if objection := objections.to_finishing(rest, seen):
            return _blocked(state, seen, objection)  # It runs, and its files are whole.
        case Unfinished(rest, why) if objections.to_finishing(rest, seen):
            return _not_working(state, seen, why)
        case Unfinished(rest, why):
            return _not_working(state, seen, why, send_again=rest)
        case _:  # It has not been taken.
            return _go_on(state, seen)


def _watch(state: State, seen: SeenCluster) -> Decision[State]:
    """A process may answer once and then die, so the same one must be healthy in two looks `stable_for` apart."""
    assert state.pending
    step = state.pending.step
    stable_for = seen.config.stable_for
    state = awaiting(state, Awaited.RECOVERY, seen)
    if isinstance(step, MemberChange):
        processes = " ".join(member.process for name in step.member_names if (member := seen.member(name)))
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


def _not_working(state: State, seen: SeenCluster, why: str, *, send_again: AnyCommand | None = None) -> Decision[State]:
    state = state.seeing(Symptom.STEP_NOT_WORKING, seen.now)
    if state.overdue(seen.now) and state.sign_has_lasted(seen.now, seen.config.timeout):
        return fail(state, seen, why)
    return send(state, send_again, seen) if send_again else Decision(state).wait(1, why)


def _go_on(state: State, seen: SeenCluster) -> Decision[State]:
    """Checks everything again, as at the start. A step that is pending here has not been taken."""
    if not state.pending:
        state = awaiting(state, Awaited.NEXT_STEP, seen)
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
    if state.pending and not (due and due[0].step.does_the_same_as(state.pending.step)):
        if state.pending.may_still_run(seen.now):
            return Decision(state).wait(2, f"a command for {state.pending.step.target} may still arrive")
        state = state.without_its_step()
    return _take_first(state, due, seen) if due else ending.clean_up(state, seen)


def _take_first(state: State, due: Sequence[Due], seen: SeenCluster) -> Decision[State]:
    phase, step = due[0]
    if closed := closed_for(seen.config.window, seen.now):
        return _await_window(Decision(), state, closed, seen)
    if not state.pending:  # `_go_on` may just have dropped it.
        state = awaiting(state, Awaited.NEXT_STEP, seen)
    if isinstance(step, RestartAll):
        state = state.seeing(Symptom.LOCK_OUT, seen.now)
        if not state.sign_has_lasted(seen.now, seen.config.timeout):
            return Decision(state).wait(2, "a member refuses its own certificate; looking again before all restart")
    if _keeps_coming_back(state, step):
        return fail(state, seen, f"the files of {step.target} keep changing, or it does not load them")
    if isinstance(step, RestartMember) and len(seen.members) >= objections.FEWEST_FOR_NO_DOWNTIME:
        step = step.changed(if_healthy=[str(other) for other in seen.others(step.host)])
        if why := quorum_objection(seen.quorum, step.action()):
            return _blocked(state, seen, why)
    moves_on = not step.goes_first if isinstance(step, RestartDependant) else phase == "distrusting"
    if moves_on and (side := seen.members[0].first_side):
        state = state.committing(side.wanted)
    ca_changed = state.ca_changed or phase in ("trusting", "distrusting", "restarting-all")
    ca_changed = ca_changed or order.clients_get_a_new_issuer(seen.members)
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
    state = state.seeing(Symptom.REFUSED_CERTIFICATE, seen.now)
    if state.sign_has_lasted(seen.now, seen.config.timeout):
        return fail(state, seen, why)
    return Decision(state).wait(2, why)


def _keeps_coming_back(state: State, step: AnyCommand) -> bool:
    if not isinstance(step, MemberChange):
        return False
    same = Taken(member=step.member_names[0], install=step.install, restart=step.restarts)
    return state.taken.count(same) >= MOST_REPEATS


def _awaiting_recovery(state: State, seen: SeenCluster) -> State:
    """The time starts when the step is first seen to have been taken. No sign from before counts."""
    if state.wait and state.wait.what == Awaited.RECOVERY:
        return state
    return awaiting(state, Awaited.RECOVERY, seen).changed(sign=None)


def _with_goal(state: State, seen: SeenCluster) -> State:
    """Notes the members, the certificates that they are to get, and the CAs that they will lose."""
    generations = checks.generations(seen.members)
    state = dropped_cas.noting(state, seen)
    return state.changed(hosts=list(generations), generations=generations, generation=checks.generation(seen.members))


def _await_window(decision: Decision[State], state: State, closed: float, seen: SeenCluster) -> Decision[State]:
    limit = closed + seen.config.timeout
    decision.state = state.changed(sign=None, wait=None).waiting(Awaited.WINDOW, seen.now, limit)
    return decision.wait(min(math.ceil(closed), 3600), f"the maintenance window opens at {stamp(seen.now + closed)}")
