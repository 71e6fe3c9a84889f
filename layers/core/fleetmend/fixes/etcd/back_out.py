"""Takes a roll back, after a failure or a cancel. What the state holds says which of three stages it is in.

1. While a step is `pending`, it is waited for. If it does not work, it is given up: its members are noted as
   `interrupted`, and as `stopped` if it restarted them. A dependant is noted as `doubtful`, for the report alone.
2. While any of the `backups` is `installed`, one is restored in each pass, those of the interrupted step first. Each
   ends as `restored`, or as `left` with the reason.
3. A `stopped` member that has its old files back and is still down is started again. That empties `stopped`, so it
   happens once. The start, numbered `second_start`, is then the pending step of stage 1.
"""

from fleetmend.core.steps import Decision
from fleetmend.fixes.etcd import checks, ending, restore_rules
from fleetmend.fixes.etcd.pending import (
    HostGone,
    NotBack,
    NotTaken,
    Unfinished,
    Unknown,
    Worked,
    is_down,
    progress,
    send,
)
from fleetmend.fixes.etcd.seen import Absence, SeenCluster
from fleetmend.fixes.etcd.state import Backup, State
from fleetmend.fixes.etcd.steps import (
    Inspected,
    MemberChange,
    RestartAll,
    RestartDependant,
    RestartMember,
    RestoreFiles,
)
from fleetmend.fixes.etcd.waits import Awaited, Symptom, awaiting
from fleetmend.systems.etcd import Install


def fail(state: State, seen: SeenCluster, why: str) -> Decision[State]:
    """Only for a sign that has lasted. The pending step has had its time."""
    state = state.changed(phase="backing-out", failure=why, wait=None, sign=None)
    if state.pending and not state.pending.may_still_run(seen.now):
        untaken = isinstance(progress(state.pending, seen), NotTaken)
        state = state.without_its_step() if untaken else _giving_up_its_step(state)
    return back_out(state, seen)


def cancel(state: State, seen: SeenCluster) -> Decision[State]:
    """It notes the newest certificates as its own, or the next sweep would start a roll for them."""
    newest = checks.generations([member for member in seen.restaged().members if not member.problems])
    state = state.changed(phase="cancelling", generations=state.generations | newest, wait=None, sign=None)
    return back_out(state, seen)


def back_out(state: State, seen: SeenCluster) -> Decision[State]:
    if not state.generation:  # The first release noted it only at the end.
        state = state.changed(generation=checks.generation(seen.members))
    decision = _await_last_step(state, seen) if state.pending else _put_back(state, seen)
    return _with_remaining_restores(decision, seen)


def _await_last_step(state: State, seen: SeenCluster) -> Decision[State]:
    """A member that is restarting comes back before any file changes under it."""
    assert state.pending
    pending = state.pending
    state = awaiting(state, Awaited.LAST_STEP, seen)
    in_time = not state.overdue(seen.now)
    match progress(pending, seen):
        case Worked():
            return _put_back(state.past_its_step(), seen)
        case HostGone():
            return _put_back(state.changed(pending=None, wait=None), seen)
        case Unfinished(RestartAll() | RestartDependant() as rest) if in_time:
            return send(state, rest, seen)
        case NotTaken() if in_time and pending.step.number == state.second_start:
            return send(state, pending.step, seen)
        case NotBack(why) | Unknown(why) if in_time:
            return Decision(state).wait(1, why)
        case _ if pending.may_still_run(seen.now):
            return Decision(state).wait(2, f"a command for {pending.step.target} may still arrive")
        case NotTaken() if isinstance(pending.step, MemberChange):
            return _put_back(state.without_its_step().changed(wait=None), seen)
        case _:
            return _put_back(_giving_up_its_step(state), seen)


def _giving_up_its_step(state: State) -> State:
    assert state.pending
    step = state.pending.step
    state = state.changed(pending=None, wait=None)
    if not isinstance(step, MemberChange):
        return state.changed(doubtful=(step.target,))
    # A restart that installed nothing, such as the second start itself, has nothing to try differently.
    if step.restarts and step.install != Install.NONE:
        return state.changed(interrupted=step.member_names, stopped=step.member_names)
    return state.changed(interrupted=step.member_names)


def _put_back(state: State, seen: SeenCluster) -> Decision[State]:
    """One backup in a pass, so that each is judged on the files as the last one left them."""
    for backup in _to_restore(state):
        state = awaiting(state, Awaited.RESTORE, seen)
        overdue = state.overdue(seen.now)
        if unseen := restore_rules.unseen_member(backup, state, seen):
            if unseen.kind == Absence.UNREACHABLE and not overdue:
                return Decision(state).wait(2, unseen.why)
            state = _leaving(state, backup, unseen.why)
        elif objection := restore_rules.objection(backup, state, seen):
            state = _leaving(state, backup, objection)
        elif overdue and not backup.why_left:  # The time went on something else, and this one has had no try.
            return _put_back(state.changed(wait=None), seen)
        elif overdue:  # Every try has failed. The next backup gets a deadline of its own.
            state = _leaving(state, backup, backup.why_left).changed(wait=None)
        else:
            return Decision(state, steps=[_restore(state, backup)]).wait(1, f"taking back {backup}")
    return _start_again(state, seen)


def _to_restore(state: State) -> list[Backup]:
    """First the step that did not work, then certificates, then the CA files that must cover them. Newest first."""
    installed = [backup for backup in state.backups if backup.fate == "installed"]
    installed.sort(key=lambda backup: (not backup.has_certificate, -backup.epoch, backup.member))
    return sorted(installed, key=lambda backup: not state.is_of_the_interrupted_step(backup))


def _leaving(state: State, backup: Backup, why: str) -> State:
    return state.with_fate("left", member=backup.member, epoch=backup.epoch, why=why)


def _restore(state: State, backup: Backup) -> RestoreFiles:
    why = f"stopped: {state.failure}" if state.failure else "the roll was cancelled"
    return RestoreFiles(target=backup.member, host=backup.member, why=why, roll=state.roll, epoch=backup.epoch)


def _start_again(state: State, seen: SeenCluster) -> Decision[State]:
    """A member that our restart left down gets one more start, if it has its old files back."""
    restored = {backup.member for backup in state.backups if backup.fate == "restored"}
    members = [member for member in seen.members if str(member) in restored.intersection(state.stopped)]
    down = [member for member in members if is_down(member, seen, restarted=state.stopped) and not member.problems]
    if not down:
        return ending.backed_out(state, seen)
    state = awaiting(state, Awaited.SECOND_START, seen).seeing(Symptom.MEMBER_DOWN, seen.now)
    if not state.sign_has_lasted(seen.now, seen.config.timeout):
        return Decision(state).wait(1, f"{down[0]} is down, and has its old files back")
    why = "it is down, and has its old files back"
    inspected = tuple(map(Inspected.of, down))
    step: RestartMember | RestartAll
    if len(down) == 1:
        step = RestartMember(target=str(down[0]), host=str(down[0]), why=why, install=Install.NONE, members=inspected)
    else:
        step = RestartAll(target=seen.config.name, why=why, install=Install.NONE, members=inspected)
    state = state.changed(stopped=(), sign=None, second_start=state.sent + 1)
    return send(awaiting(state, Awaited.LAST_STEP, seen), step, seen)


def _with_remaining_restores(decision: Decision[State], seen: SeenCluster) -> Decision[State]:
    """For `fleetmend plan` and `fleetmend status`."""
    state = decision.state
    if not state or state.ended:
        return decision
    backups = _to_restore(state)
    restores = [_restore(state, backup) for backup in backups if backup.member not in seen.absent]
    decision.remaining = [step for step in decision.steps if not isinstance(step, RestoreFiles)] + restores
    decision.state = state.changed(steps=state.step + max(0, len(backups) - 1))
    return decision
