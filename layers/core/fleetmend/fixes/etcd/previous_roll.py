"""What the last roll means for the next: whether it may begin, and what it takes over."""

from collections.abc import Iterator

from fleetmend.fixes.etcd import checks
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.state import Backup, Files, State

HELD = "Events and sweeps leave these certificates alone until newer ones arrive, or you apply etcd-restart by hand"


def objection_to_retry(seen: SeenCluster) -> str:
    """Why no event or sweep may try these certificates. A member that has come or gone since does not lift it."""
    last = seen.previous
    if not last or not last.ended or not last.state.holds_its_certificates:
        return ""
    if not _has_the_same_certificates(last.state, seen):
        return ""
    if last.state.phase == "cancelled":
        return f"the roll {last.run} was cancelled. {HELD}"
    return f"the roll {last.run} failed: {last.state.failure}. {HELD}"


def new_roll(seen: SeenCluster) -> State:
    """It does not forget the dependants that the last roll owed a restart, or repeat what that one did."""
    state = State(phase="staging", triggers=seen.triggers)
    if not seen.previous:
        return state
    last = seen.previous.state
    state = state.changed(
        loaded=last.loaded, ca_changed=last.ca_changed, committed=last.committed, committed_to=last.committed_to
    )
    stopped_where_it_was = last.phase == "failed" and not last.failure
    if stopped_where_it_was:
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


def _has_the_same_certificates(state: State, seen: SeenCluster) -> bool:
    current = checks.generations(seen.members)
    if in_both := current.keys() & state.generations.keys():
        return all(current[member] == state.generations[member] for member in in_both)
    return state.generation == checks.generation(seen.members)
