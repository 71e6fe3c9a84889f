"""How a roll ends, what it says that it has left, and what the next roll takes over from it."""

from collections.abc import Iterator, Sequence

from fleetmend.core.steps import Decision
from fleetmend.fixes.etcd import checks, dropped_cas
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.state import Backup, Files, State
from fleetmend.fixes.etcd.steps import CleanUp
from fleetmend.systems.etcd import Member

HELD = "Events and sweeps leave these certificates alone until newer ones arrive, or you apply etcd-restart by hand"


def clean_up(state: State, seen: SeenCluster) -> Decision[State]:
    """Every member has what it should. The roll is done once this step has been tried."""
    state = state.changed(phase="cleaning-up", loaded=state.generation, steps=state.step, wait=None)
    state = state.changed(ca_changed=False, committed=False, committed_to=())  # The next roll takes nothing over.
    if seen.cancelled:
        return Decision(state.changed(phase="cancelled"), message="The roll had finished, so nothing was put back.")
    hosts = dict.fromkeys([*map(str, seen.members), *(d.host for d in seen.dependants if str(d) in state.dependants)])
    step = CleanUp(target=seen.config.name, why="the staged keys are not needed", roll=state.roll, hosts=tuple(hosts))
    sound = not any(checks.faults(seen.members, seen.now))
    warnings = checks.expiring(seen.members, seen.now + seen.config.warn_before) if sound else []
    warnings += [f"{m} may have newer certificates: {m.source_problem}" for m in seen.members if m.source_problem]
    warnings += dropped_cas.warnings(state, seen)
    return Decision(state, steps=[step], message="every member has loaded its certificates", warnings=warnings)


def stop(state: State, seen: SeenCluster, why: str) -> Decision[State]:
    """Ends the roll where it is. Each step leaves the cluster working, so a later roll can go on from there."""
    if state.pending and state.pending.may_still_run(seen.now):
        return Decision(state).wait(2, why)
    warnings = [f"{backup} stays" for backup in state.backups]
    if state.pending:
        warnings.append(f"the last step, {state.pending.step.name} {state.pending.step.target}, was not seen to work")
    decision = Decision(state.changed(phase="failed"), warnings=list(dict.fromkeys(warnings)))
    message = f"stopped: {why}; nothing was put back; {_standing(seen)}. Once that is mended, the next run goes on"
    return decision.end("failed", message)


def backed_out(state: State, seen: SeenCluster) -> Decision[State]:
    left = list(dict.fromkeys(_left(state, seen)))
    summary = f"{_files(state)}; {_standing(seen)}. {HELD}"
    if seen.cancelled:
        return Decision(state.changed(phase="cancelled"), message=summary[0].upper() + summary[1:], warnings=left)
    return Decision(state.changed(phase="failed"), warnings=left).end("failed", f"stopped: {state.failure}; {summary}")


def hold(seen: SeenCluster) -> str:
    """Why no event or sweep may try these certificates. A member that has come or gone since does not lift it."""
    last = seen.previous
    if not last or not last.ended or not last.state.holds_its_certificates:
        return ""
    if not _has_the_same_certificates(last.state, seen):
        return ""
    if last.state.phase == "cancelled":
        return f"the roll {last.run} was cancelled. {HELD}"
    return f"the roll {last.run} failed: {last.state.failure}. {HELD}"


def successor(seen: SeenCluster) -> State:
    """A new roll. It does not forget the dependants that the last one owed a restart, or repeat what that one did."""
    state = State(phase="staging", triggers=seen.triggers)
    if not seen.previous:
        return state
    last = seen.previous.state
    state = state.changed(loaded=last.loaded, ca_changed=last.ca_changed)
    state = state.changed(committed=last.committed, committed_to=last.committed_to)
    if last.phase == "failed" and not last.failure:
        state = state.changed(sent=last.sent, other_cas=last.other_cas, backups=list(_inherited(last, seen)))
        if _has_the_same_certificates(last, seen):
            state = state.changed(taken=last.taken, dependants=last.dependants)
    return state


def _inherited(stopped: State, seen: SeenCluster) -> Iterator[Backup]:
    """Only to be named, if the next roll does not finish either. Their hosts may have deleted the copies since."""
    for backup in stopped.backups:
        member = seen.member(backup.member)
        if member and backup.before != Files.by_port(member):
            yield backup.changed(fate="left", why_left="an earlier roll installed it, and then stopped")


def generations(members: Sequence[Member]) -> dict[str, str]:
    return {str(member): checks.generation([member]) for member in members}


def _has_the_same_certificates(state: State, seen: SeenCluster) -> bool:
    now = generations(seen.members)
    if both := now.keys() & state.generations.keys():
        return all(now[member] == state.generations[member] for member in both)
    return state.generation == checks.generation(seen.members)


def _files(state: State) -> str:
    left = sorted({backup.member for backup in state.backups if backup.fate == "left"})
    restored = sorted({backup.member for backup in state.backups} - set(left))
    parts = [f"the files of {', '.join(restored)} are back"] if restored else []
    if left:
        parts.append(f"new files stay on {', '.join(left)}, as the warnings say")
    return " and ".join(parts) or "no file needed putting back"


def _left(state: State, seen: SeenCluster) -> Iterator[str]:
    yield from (f"{backup} stays: {backup.why_left}" for backup in state.backups if backup.fate == "left")
    restored = {backup.member for backup in state.backups if backup.fate == "restored" and backup.has_ca}
    restarted = {taken.member for taken in state.taken if taken.restart}
    for member in seen.members:
        if str(member) in restored & restarted and checks.is_stale(member):
            yield f"{member} has its earlier CA file back, and trusts what it has loaded until its next restart"
    yield from (f"{dependant} has been restarted" for dependant in state.dependants)
    yield from (f"{dependant} may have been restarted; check that it runs" for dependant in state.doubtful)


def _standing(seen: SeenCluster) -> str:
    total = len(seen.members) + len(seen.absent)
    if not total:
        return "every member is gone"
    down = ", ".join(str(member) for member in seen.members if not member.healthy)
    notes = [note for note in (down and f"not {down}", seen.absent and f"{', '.join(seen.absent)} not seen") if note]
    healthy = sum(member.healthy for member in seen.members)
    return f"{healthy} of {total} members are healthy" + (f" ({'; '.join(notes)})" if notes else "")
