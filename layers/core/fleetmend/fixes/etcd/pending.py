"""Sends a step, and says from a later look what has become of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleetmend.core.steps import Decision
from fleetmend.fixes.etcd import trust
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.state import Backup, Pending, State
from fleetmend.fixes.etcd.steps import (
    AnyCommand,
    Inspected,
    InstallCertificate,
    MemberChange,
    RestartAll,
    RestartDependant,
    RestartMember,
)
from fleetmend.systems.etcd import Handshake, Install, Member


class Worked:
    """The member or the dependant is back. It has yet to show that it stays up."""


class HostGone:
    """There is nothing left to wait for."""


class NotTaken:
    """It has changed nothing so far."""


@dataclass(frozen=True)
class Unfinished:
    """It has begun, and sending this finishes it."""

    rest: AnyCommand
    why: str


@dataclass(frozen=True)
class NotBack:
    """It was taken, and the member shows that it has not recovered."""

    why: str


@dataclass(frozen=True)
class Rejected:
    """The peers refuse the certificate that it installed."""

    why: str


@dataclass(frozen=True)
class Unknown:
    """This look says nothing for or against it."""

    why: str


Progress = Worked | HostGone | NotTaken | Unfinished | NotBack | Rejected | Unknown


def send(state: State, step: AnyCommand, seen: SeenCluster) -> Decision[State]:
    """A new step gets the next number. The pending one keeps its own, so that a host takes it only once."""
    if state.pending:
        step = step.changed(roll=state.roll, number=state.pending.step.number)
        pending = state.pending.changed(step=step, sent_at=seen.now, unanswered=state.pending.unanswered + 1)
    else:
        step = step.changed(roll=state.roll, number=state.sent + 1)
        index = max((int(member.status.get("raftIndex", 0)) for member in seen.members), default=0)
        pending = Pending(step=step, raft_index=index, sent_at=seen.now)
    if isinstance(step, MemberChange) and step.restarts:
        ids = {member.raft_id for member in _members(step, seen) if member.raft_id}
        pending = pending.changed(restarting=sorted(ids.union(pending.restarting)))
    backups = list(state.backups)
    if isinstance(step, MemberChange) and step.install != Install.NONE:
        noted = {backup.member for backup in backups if backup.epoch == step.number}
        backups += [Backup.of(member, step) for member in _members(step, seen) if str(member) not in noted]
    state = state.changed(pending=pending, sent=step.number, backups=backups)
    return Decision(state, steps=[step], quorum=seen.quorum).wait(1, f"{step.name} {step.target}")


def progress(pending: Pending, seen: SeenCluster) -> Progress:
    step = pending.step
    if isinstance(step, RestartDependant):
        return _of_dependant(step, pending, seen)
    members = _members(step, seen)
    begun = [member for member in members if step.marker in member.finished | member.unfinished]
    rest = [member for member in members if step.marker not in member.finished]
    if begun and rest:
        if isinstance(step, RestartMember) and is_down(rest[0], seen, restarted=[step.host]):
            return NotBack(rest[0].not_healthy)
        why = f"the step on {', '.join(map(str, rest))} has not finished"
        if pending.detail:
            why += f": {pending.detail}"
        return Unfinished(_replanned(step, rest) if isinstance(step, RestartAll) else step, why)
    for name in step.member_names:
        if name in seen.absent:
            return Unknown(seen.absent[name].why)
    if not members:
        return HostGone()
    if not begun:
        return NotTaken()
    for member in members:
        if setback := _setback(member, step, pending.raft_index, seen):
            return setback
    return Worked()


def is_down(member: Member, seen: SeenCluster, *, restarted: Sequence[str]) -> bool:
    """Whether the fault is its own. With no quorum, a sound member says that it is unhealthy too."""
    if not member.process:
        return True
    if member.healthy:
        return False
    others = [other for other in seen.members if str(other) not in restarted]
    too_few_for_a_quorum = len(others) < 2 and not seen.absent
    return too_few_for_a_quorum or any(other.healthy for other in others)


def _members(step: MemberChange, seen: SeenCluster) -> list[Member]:
    return [member for name in step.member_names if (member := seen.member(name))]


def _replanned(step: RestartAll, rest: Sequence[Member]) -> RestartAll:
    """Once some members have restarted, the others must follow, whatever has changed on them since."""
    not_begun = {str(member): Inspected.of(member) for member in rest if step.marker not in member.unfinished}
    return step.changed(members=[not_begun.get(inspected.member, inspected) for inspected in step.members])


def _of_dependant(step: RestartDependant, pending: Pending, seen: SeenCluster) -> Progress:
    if absent := seen.absent_dependants.get(step.host):
        return Unknown(absent.why)
    if (step.host, step.unit) not in [(dependant.host, dependant.unit) for dependant in seen.dependants]:
        return Unknown(seen.problem) if seen.problem else HostGone()
    if pending.answer == "done":
        return Worked()
    if pending.answer == "waiting":
        return Unfinished(step, f"{step.target} is not running again")
    return NotTaken()


def _setback(member: Member, step: MemberChange, raft_index: int, seen: SeenCluster) -> Progress | None:
    """Why a step that the member's host has finished cannot count as having worked yet."""
    before = {inspected.member: inspected.process for inspected in step.members}
    if step.restarts and member.process in ("", before[str(member)]):
        by = "; does a supervisor start it when it ends?" if seen.config.supervised and not member.process else ""
        return NotBack(f"{member} has not started again{by}")
    peers = trust.with_peer_tls(seen.others(str(member))) if step.install == Install.LEAF else []
    for peer in peers:
        if trust.admission(member, peer).live == Handshake.REFUSED:
            return Rejected(trust.refusal(member, peer))
    needs_health = not (isinstance(step, InstallCertificate) and step.replaces_expired)
    if needs_health and not member.healthy:
        why = member.not_healthy
        return NotBack(why) if is_down(member, seen, restarted=step.member_names) else Unknown(why)
    if needs_health and int(member.status.get("raftAppliedIndex") or member.status["raftIndex"]) < raft_index:
        return NotBack(f"{member} has not caught up")
    if peers and not any(trust.admission(member, peer).live == Handshake.ACCEPTED for peer in peers):
        return Unknown(f"no peer has accepted the new certificate of {member} yet")
    return None
