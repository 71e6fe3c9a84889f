"""The order of a safe roll: trust both CAs, install the certificates, restart the dependants, drop the old CA."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fleetmend.fixes.etcd.checks import generation, is_stale, locked_out, serves_its_files
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.state import Phase, State
from fleetmend.fixes.etcd.steps import (
    AnyCommand,
    Inspected,
    InstallCertificate,
    RestartAll,
    RestartDependant,
    RestartMember,
)
from fleetmend.fixes.etcd.trust import ca_after, shut_out_by
from fleetmend.systems.etcd import Handshake, Install, Member


class Change(NamedTuple):
    """What one member needs."""

    member: Member
    install: Install
    restart: bool
    why: str


class Due(NamedTuple):
    """A step, and the phase that it belongs to."""

    phase: Phase
    step: AnyCommand


def remaining(state: State, seen: SeenCluster) -> list[Due]:
    """All that is left to do, in order. The members' files must have no fault."""
    members = seen.members
    if locked_out(members, seen.now):
        return [Due("restarting-all", _all_at_once(seen)), *_dependants(state, seen)]

    trusting = list(trust_changes(members, seen.now))
    installing = list(leaf_changes(members))
    bundled = [str(change.member) for change in trusting if change.install == Install.BUNDLE]
    distrusting = list(distrust_changes(members, bundled))
    distrusting += _postponed_restarts(members, planned=[str(change.member) for change in trusting + distrusting])
    restarts_everything = seen.config.restart == "always" and generation(members) != state.loaded

    if any(side.handshake == Handshake.REFUSED for member in members for side in member.sides.values()):
        # While an expired certificate is installed, a member that restarts cannot rejoin.
        due = [*_due("installing", installing), *_due("trusting", trusting)]
    else:
        due = [*_due("trusting", trusting), *_due("installing", installing)]
    if trusting or distrusting or restarts_everything or state.ca_changed:
        # A dependant can move once the members serve the new CA's certificates, and must before the old CA goes.
        due += _dependants(state, seen)
    due += _due("distrusting", distrusting)
    if restarts_everything:
        restarted = [taken.member for taken in state.taken if taken.restart]
        restarted += [str(change.member) for change in trusting + installing + distrusting if change.restart]
        due += _due("restarting", forced_changes(members, restarted))
    return due


def trust_changes(members: Sequence[Member], now: float) -> Iterator[Change]:
    """First, every process comes to trust the new CA, and keeps trusting what is in use."""
    for member in _followers_first(members):
        if any(set(side.wanted.ca) - set(side.live.ca) for side in member.sides.values()):
            if shut_out_by(ca_after(member, Install.CA), members, now):
                why = "it must trust both CAs before any certificate changes"
                yield Change(member, Install.BUNDLE, restart=True, why=why)
            else:
                why = "its CA file is out of date, and the new one covers all that is in use"
                yield Change(member, Install.CA, restart=True, why=why)
        elif is_stale(member) and not shut_out_by(ca_after(member, Install.NONE), members, now):
            yield Change(member, Install.NONE, restart=True, why="its CA file is newer than its process")


def leaf_changes(members: Sequence[Member]) -> Iterator[Change]:
    for member in _followers_first(members):
        if any(side.live.chain != side.wanted.chain for side in member.sides.values()):
            yield Change(member, Install.LEAF, restart=False, why="its certificate has been renewed")
        elif not serves_its_files(member):
            yield Change(member, Install.NONE, restart=True, why="it still serves an old certificate")


def distrust_changes(members: Sequence[Member], bundled: Sequence[str] = ()) -> Iterator[Change]:
    """Last, the old CA goes. `bundled` names members that will have a bundle by then."""
    for member in _followers_first(members):
        extra = any(set(side.live.ca) > set(side.wanted.ca) for side in member.sides.values())
        if extra or str(member) in bundled:
            yield Change(member, Install.CA, restart=True, why="it still trusts the old CA")


def forced_changes(members: Sequence[Member], restarted: Sequence[str]) -> Iterator[Change]:
    for member in _followers_first(members):
        if str(member) not in restarted:
            yield Change(member, Install.NONE, restart=True, why="the certificates changed, and restart is `always`")


def _postponed_restarts(members: Sequence[Member], planned: Sequence[str]) -> Iterator[Change]:
    """A member whose CA file has lost the old CA too early restarts only once no certificate of that CA is in use."""
    for member in _followers_first(members):
        if is_stale(member) and str(member) not in planned:
            yield Change(member, Install.NONE, restart=True, why="its CA file is newer than its process")


def _due(phase: Phase, changes: Iterable[Change]) -> Iterator[Due]:
    for member, install, restart, why in changes:
        kind = RestartMember if restart else InstallCertificate
        why = f"{'the leader' if member.leads else 'a follower'}; {why}"
        step = kind(target=str(member), host=str(member), why=why, install=install, members=(Inspected.of(member),))
        yield Due(phase, step)


def _all_at_once(seen: SeenCluster) -> RestartAll:
    return RestartAll(
        target=seen.config.name,
        why="no rolling restart can work, and coordinated_restart is set",
        install=Install.ALL if seen.config.acm or seen.config.puppet else Install.NONE,
        members=tuple(map(Inspected.of, seen.members)),
    )


def _dependants(state: State, seen: SeenCluster) -> Iterator[Due]:
    why = "it must load the new certificates too"
    for dependant in seen.dependants:
        if str(dependant) not in state.dependants:
            step = RestartDependant(target=str(dependant), host=dependant.host, unit=dependant.unit, why=why)
            yield Due("restarting-dependants", step)


def _followers_first(members: Sequence[Member]) -> list[Member]:
    return sorted(members, key=lambda member: (member.leads, str(member)))
