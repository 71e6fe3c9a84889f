"""The three ways in which a roll ends, and what each says that it has left."""

from collections.abc import Iterator

from fleetmend.core.steps import Decision
from fleetmend.core.wording import counted
from fleetmend.fixes.etcd import checks, dropped_cas
from fleetmend.fixes.etcd.previous_roll import HELD
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.state import State
from fleetmend.fixes.etcd.steps import CleanUp


def clean_up(state: State, seen: SeenCluster) -> Decision[State]:
    """Every member has what it should. The roll is done once this step has been tried."""
    state = state.changed(phase="cleaning-up", loaded=state.generation, steps=state.step, wait=None)
    state = state.changed(ca_changed=False, committed=False, committed_to=())  # The next roll takes nothing over.
    if seen.cancelled:
        return Decision(state.changed(phase="cancelled"), message="The roll had finished, so nothing was put back.")
    restarted = [dependant.host for dependant in seen.dependants if str(dependant) in state.dependants]
    hosts = tuple(dict.fromkeys([*map(str, seen.members), *restarted]))
    step = CleanUp(target=seen.config.name, why="the staged keys are not needed", roll=state.roll, hosts=hosts)
    warnings = []
    if not any(checks.faults(seen.members, seen.now)):
        warnings += checks.expiring(seen.members, seen.now + seen.config.warn_before)
    for member in seen.members:
        if member.source_problem:
            warnings.append(f"{member} may have newer certificates: {member.source_problem}")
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
    message = (
        f"stopped: {why}; nothing was put back; {_health_summary(seen)}. Once that is mended, the next run goes on"
    )
    return decision.end("failed", message)


def backed_out(state: State, seen: SeenCluster) -> Decision[State]:
    """Nothing more can be put back."""
    left = list(dict.fromkeys(_left_behind(state, seen)))
    summary = f"{_files_summary(state)}; {_health_summary(seen)}. {HELD}"
    if seen.cancelled:
        return Decision(state.changed(phase="cancelled"), message=summary[0].upper() + summary[1:], warnings=left)
    return Decision(state.changed(phase="failed"), warnings=left).end("failed", f"stopped: {state.failure}; {summary}")


def _files_summary(state: State) -> str:
    left = sorted({backup.member for backup in state.backups if backup.fate == "left"})
    restored = sorted({backup.member for backup in state.backups} - set(left))
    parts = [f"the files of {', '.join(restored)} are back"] if restored else []
    if left:
        parts.append(f"new files stay on {', '.join(left)}, as the warnings say")
    return " and ".join(parts) or "no file needed putting back"


def _left_behind(state: State, seen: SeenCluster) -> Iterator[str]:
    yield from (f"{backup} stays: {backup.why_left}" for backup in state.backups if backup.fate == "left")
    restored = {backup.member for backup in state.backups if backup.fate == "restored" and backup.has_ca}
    restarted = {taken.member for taken in state.taken if taken.restart}
    for member in seen.members:
        if str(member) in restored & restarted and checks.is_stale(member):
            yield f"{member} has its earlier CA file back, and trusts what it has loaded until its next restart"
    yield from (f"{dependant} has been restarted" for dependant in state.dependants)
    yield from (f"{dependant} may have been restarted; check that it runs" for dependant in state.doubtful)


def _health_summary(seen: SeenCluster) -> str:
    total = len(seen.members) + len(seen.absent)
    if not total:
        return "every member is gone"
    down = [member.not_healthy for member in seen.members if not member.healthy]
    healthy = len(seen.members) - len(down)
    summary = f"{healthy} of {counted(total, 'member')} {'is' if healthy == 1 else 'are'} healthy"
    notes = list(down)
    if seen.absent:
        notes.append(f"{', '.join(seen.absent)} not seen")
    return f"{summary} ({'; '.join(notes)})" if notes else summary
