"""Takes a roll back, after a failure or a cancel: the last step settles, files go back, and a stopped member starts."""

from fleetmend.core.steps import Decision
from fleetmend.fixes.etcd import checks, ending, trust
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
from fleetmend.systems import certificates
from fleetmend.systems.certificates import Chain
from fleetmend.systems.etcd import Install, Member

SETTLING = "the last step to settle"
COMMITTED = "something may already trust the new CA alone"


def fail(state: State, seen: SeenCluster, why: str) -> Decision[State]:
    """Only for a sign that has lasted. The pending step has had its time."""
    state = state.changed(phase="backing-out", failure=why, wait=None, sign=None)
    if state.pending and not state.pending.may_still_run(seen.now):
        untaken = isinstance(progress(state.pending, seen), NotTaken)
        state = state.without_its_step() if untaken else _giving_up_its_step(state)
    return back_out(state, seen)


def cancelling(state: State, seen: SeenCluster) -> State:
    """The hold covers the newest certificates, or the next sweep would start a roll for them."""
    newest = ending.generations([member for member in seen.restaged().members if not member.problems])
    return state.changed(phase="cancelling", generations=state.generations | newest, wait=None, sign=None)


def back_out(state: State, seen: SeenCluster) -> Decision[State]:
    if not state.generation:  # The first release noted it only at the end.
        state = state.changed(generation=checks.generation(seen.members))
    decision = _settle(state, seen) if state.pending else _put_back(state, seen)
    if decision.state and not decision.state.ended:
        installed = _in_order(decision.state)
        restores = [_restore(decision.state, backup) for backup in installed if backup.member not in seen.absent]
        decision.remaining = [step for step in decision.steps if not isinstance(step, RestoreFiles)] + restores
        decision.state = decision.state.changed(steps=decision.state.step + max(0, len(installed) - 1))
    return decision


def _settle(state: State, seen: SeenCluster) -> Decision[State]:
    """A member that is restarting comes back before any file changes under it."""
    assert state.pending
    pending, state = state.pending, state.waiting(SETTLING, seen.now, seen.config.timeout)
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
    step, state = state.pending.step, state.changed(pending=None, wait=None)
    if not isinstance(step, MemberChange):
        return state.changed(doubtful=(step.target,))
    members = [one.member for one in step.members]
    # A restart that installed nothing, such as the second start itself, has nothing to try differently.
    stopped = members if step.restarts and step.install != Install.NONE else state.stopped
    return state.changed(interrupted=members, stopped=stopped)


def _put_back(state: State, seen: SeenCluster) -> Decision[State]:
    """One backup in a pass, so that each is judged on the files as the last one left them."""
    for backup in _in_order(state):
        state = state.waiting("the files to be put back", seen.now, seen.config.timeout)
        overdue, member = state.overdue(seen.now), seen.member(backup.member)
        if unknown := _unknown(backup, state, seen):
            kind, why = unknown
            if kind == Absence.UNREACHABLE and not overdue:
                return Decision(state).wait(2, why)
        elif not member:
            why = "its host is gone"
        elif not (why := _objection(backup, member, state, seen)):
            if overdue and not backup.why_left:  # The time went on something else, and this one has had no try.
                return _put_back(state.changed(wait=None), seen)
            if not overdue:
                return Decision(state, steps=[_restore(state, backup)]).wait(1, f"taking back {backup}")
            why, state = backup.why_left, state.changed(wait=None)
        state = state.with_fate(backup.member, backup.epoch, "left", why)
    return _start_again(state, seen)


def _in_order(state: State) -> list[Backup]:
    """First the step that did not work, then certificates, then the CA files that must cover them. Newest first."""
    installed = [backup for backup in state.backups if backup.fate == "installed"]
    installed.sort(key=lambda backup: (not backup.has_certificate, -backup.epoch, backup.member))
    return sorted(installed, key=lambda backup: not _did_not_work(backup, state))


def _did_not_work(backup: Backup, state: State) -> bool:
    return backup.member in state.interrupted and backup.epoch == state.sent


def _restore(state: State, backup: Backup) -> RestoreFiles:
    why = f"stopped: {state.failure}" if state.failure else "the roll was cancelled"
    return RestoreFiles(target=backup.member, host=backup.member, why=why, roll=state.roll, epoch=backup.epoch)


def _unknown(backup: Backup, state: State, seen: SeenCluster) -> tuple[Absence, str] | None:
    """Whether old files are safe depends on every member. Only a step that did not work goes back regardless."""
    if backup.member in seen.absent:
        return seen.absent[backup.member]
    if not seen.member(backup.member) or _did_not_work(backup, state):
        return None
    return next(iter(seen.absent.values()), None)


def _objection(backup: Backup, member: Member, state: State, seen: SeenCluster) -> str:
    """Why the old files would not work, now or at somebody's next restart."""
    if backup.has_certificate and f"{state.roll}-{backup.epoch}" in member.unfinished and _is_torn(member):
        return ""  # Any whole pair is better.
    if backup.before is None:
        return _objection_without_notes(backup, state, seen)
    chains = {name: certificates.read(files.chain) for name, files in backup.before.items()}
    cas = {name: certificates.read(files.ca) for name, files in backup.before.items()}
    moved_to = _committed_to(member, state)
    if backup.has_certificate:
        for chain in chains.values():
            if fault := certificates.out_of_date(chain[0], seen.now):
                return f"the old certificate {fault}"
            if not all(certificates.verifies(chain, ca, seen.now) for _, ca in moved_to):
                return COMMITTED
        if distrust := trust.distrust_of(chains, member, seen.members, seen.now):
            return distrust
    if backup.has_ca:
        if not all(certificates.verifies(chain, cas["client"], seen.now) for chain, _ in moved_to if chain):
            return "a dependant may already have a certificate of the new CA"
        if shut_out := trust.shut_out_by(cas, seen.members, seen.now):
            return f"the old CA file does not cover the certificate that {shut_out} uses"
    return ""


def _is_torn(member: Member) -> bool:
    live = [side.live for side in member.sides.values()]
    return any(not files.chain or certificates.public_key(files.chain[0]) != files.key for files in live)


def _committed_to(member: Member, state: State) -> list[tuple[Chain, Chain]]:
    """Each certificate and CA file that a dependant or a member may have moved to."""
    if state.committed and not state.committed_to:  # The first release never staged twice.
        return [(member.sides["client"].wanted.chain, member.sides["client"].wanted.ca)]
    return [(certificates.read(files.chain), certificates.read(files.ca)) for files in state.committed_to]


def _objection_without_notes(backup: Backup, state: State, seen: SeenCluster) -> str:
    """The first release kept one backup until it committed, under epoch 0, and another from then on."""
    if state.committed and (backup.epoch == 0 or backup.has_certificate):
        return COMMITTED
    old = {frozenset(m.sides["peer"].live.ca) - frozenset(m.sides["peer"].wanted.ca) for m in seen.members}
    if backup.has_certificate and len(old) > 1:
        return COMMITTED
    kept = [other for other in state.backups if other.has_certificate and other.fate == "left"]
    return f"{kept[0]} stays" if kept and backup.epoch == 0 else ""


def _start_again(state: State, seen: SeenCluster) -> Decision[State]:
    """A member that our restart left down gets one more start, if it has its old files back."""
    restored = {backup.member for backup in state.backups if backup.fate == "restored"}
    members = [member for member in seen.members if str(member) in restored.intersection(state.stopped)]
    down = [member for member in members if is_down(member, state.stopped, seen) and not member.problems]
    if not down:
        return ending.backed_out(state, seen)
    state = state.waiting("the stopped member", seen.now, seen.config.timeout).seeing("a member is down", seen.now)
    if not state.sign_has_lasted(seen.now, seen.config.timeout):
        return Decision(state).wait(1, f"{down[0]} is down, and has its old files back")
    why, inspected = "it is down, and has its old files back", tuple(map(Inspected.of, down))
    step: RestartMember | RestartAll
    if len(down) == 1:
        step = RestartMember(target=str(down[0]), host=str(down[0]), why=why, install=Install.NONE, members=inspected)
    else:
        step = RestartAll(target=seen.config.name, why=why, install=Install.NONE, members=inspected)
    state = state.changed(stopped=(), sign=None, second_start=state.sent + 1)
    return send(state.waiting(SETTLING, seen.now, seen.config.timeout), step, seen)
