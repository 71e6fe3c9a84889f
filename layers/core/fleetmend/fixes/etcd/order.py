"""The order of a safe roll: trust both CAs, install the certificates, restart the dependants, drop the old CA.

Where the client port checks no caller, etcd needs no restart, and a new issuer can hurt only its clients. The
dependants then come before the certificates.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fleetmend.fixes.etcd.checks import generation, has_expired, has_new_issuer, is_stale, locked_out, serves_its_files
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.state import Phase, State
from fleetmend.fixes.etcd.steps import (
    AnyCommand,
    Inspected,
    InstallCaFile,
    InstallCertificate,
    RestartAll,
    RestartDependant,
    RestartMember,
)
from fleetmend.fixes.etcd.trust import ca_after, shut_out_by
from fleetmend.systems.certificates import as_text
from fleetmend.systems.etcd import Handshake, Install, Member, NewCa, Side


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
    installing = sorted(leaf_changes(members), key=lambda change: not has_expired(change.member, seen.now))
    bundled = [str(change.member) for change in trusting if change.install == Install.BUNDLE]
    distrusting = list(distrust_changes(members, bundled))
    distrusting += _postponed_restarts(members, planned=[str(change.member) for change in trusting + distrusting])
    restarts_everything = seen.config.restart == "always" and generation(members) != state.loaded

    trust_steps = list(_due("trusting", trusting, seen.now))
    install_steps = list(_due("installing", installing, seen.now))
    new_issuer = clients_get_a_new_issuer(members)
    refused = any(side.handshake == Handshake.REFUSED for member in members for side in member.sides.values())
    if refused:
        # While an expired certificate is installed, a member that restarts cannot rejoin.
        due = [*install_steps, *trust_steps]
    elif dependants_go_first(seen):
        due = [*trust_steps, *_dependants(state, seen), *install_steps]
    else:
        due = [*trust_steps, *install_steps]
    if trusting or distrusting or new_issuer or restarts_everything or state.ca_changed:
        # A dependant can move once the members serve the new CA's certificates, and must before the old CA goes.
        due += [dependant for dependant in _dependants(state, seen) if dependant not in due]
    due += _due("distrusting", distrusting, seen.now)
    if restarts_everything:
        restarted = [taken.member for taken in state.taken if taken.restart]
        restarted += [str(change.member) for change in trusting + installing + distrusting if change.restart]
        due += _due("restarting", forced_changes(members, restarted), seen.now)
    return due


def clients_get_a_new_issuer(members: Sequence[Member]) -> bool:
    """Whether a client port that checks no caller is about to serve a certificate of another issuer."""
    sides = [member.sides["client"] for member in members if "client" in member.sides]
    return any(not side.checks_callers and has_new_issuer(side) for side in sides)


def dependants_go_first(seen: SeenCluster) -> bool:
    """Not while etcd serves an expired certificate: a dependant could not start against that."""
    return clients_get_a_new_issuer(seen.members) and not any(has_expired(member, seen.now) for member in seen.members)


def trust_changes(members: Sequence[Member], now: float) -> Iterator[Change]:
    """First, every process comes to trust the new CA, and keeps trusting what is in use."""
    for member in _followers_first(members):
        if lacking := [side for side in _with_ca_file(member) if set(side.wanted.ca) - set(side.live.ca)]:
            restart = any(side.checks_callers for side in lacking)
            if shut_out_by(ca_after(member, Install.CA), members, now):
                who = "it" if restart else "its clients"
                why = f"{who} must trust both CAs before any certificate changes"
                yield Change(member, Install.BUNDLE, restart=restart, why=why)
            else:
                why = "its CA file is out of date, and the new one covers all that is in use"
                yield Change(member, Install.CA, restart=restart, why=why)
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
        will_have_a_bundle = str(member) in bundled
        extra = [
            side for side in _with_ca_file(member) if will_have_a_bundle or set(side.live.ca) > set(side.wanted.ca)
        ]
        if any(side.checks_callers for side in extra):
            yield Change(member, Install.CA, restart=True, why="it still trusts the old CA")
        elif extra:
            yield Change(member, Install.CA, restart=False, why="its CA file still holds the old CA")


def forced_changes(members: Sequence[Member], restarted: Sequence[str]) -> Iterator[Change]:
    for member in _followers_first(members):
        if str(member) not in restarted:
            yield Change(member, Install.NONE, restart=True, why="the certificates changed, and restart is `always`")


def _postponed_restarts(members: Sequence[Member], planned: Sequence[str]) -> Iterator[Change]:
    """A member whose CA file has lost the old CA too early restarts only once no certificate of that CA is in use."""
    for member in _followers_first(members):
        if is_stale(member) and str(member) not in planned:
            yield Change(member, Install.NONE, restart=True, why="its CA file is newer than its process")


def _with_ca_file(member: Member) -> list[Side]:
    return [side for side in member.sides.values() if side.has_ca_file]


def _due(phase: Phase, changes: Iterable[Change], now: float) -> Iterator[Due]:
    for member, install, restart, why in changes:
        kind = RestartMember if restart else InstallCertificate if install == Install.LEAF else InstallCaFile
        role = "the leader" if member.leads else "a follower" if member.healthy else "not healthy"
        inspected = (Inspected.of(member),)
        step = kind(target=str(member), host=str(member), why=f"{role}; {why}", install=install, members=inspected)
        if isinstance(step, InstallCertificate) and has_expired(member, now):
            step = step.changed(replaces_expired=True, why=f"{role}; its certificate has expired")
        yield Due(phase, step)


def _all_at_once(seen: SeenCluster) -> RestartAll:
    return RestartAll(
        target=seen.config.name,
        why="no rolling restart can work, and coordinated_restart is set",
        install=Install.ALL if seen.config.acm or seen.config.puppet else Install.NONE,
        members=tuple(map(Inspected.of, seen.members)),
    )


def _dependants(state: State, seen: SeenCluster) -> Iterator[Due]:
    early = dependants_go_first(seen)
    why = "it must trust the new CA before etcd serves it" if early else "it must load the new certificates too"
    for dependant in seen.dependants:
        if str(dependant) not in state.dependants:
            new_ca = _new_ca(dependant.ca_file, seen.members)
            step = RestartDependant(target=str(dependant), host=dependant.host, unit=dependant.unit, why=why)
            yield Due("restarting-dependants", step.changed(new_ca=new_ca, goes_first=early))


def _new_ca(file: str, members: Sequence[Member]) -> NewCa | None:
    """Every member's CAs, and a certificate that is still to be replaced, if there is one."""
    sides = [member.sides["client"] for member in members if "client" in member.sides]
    wanted = list(dict.fromkeys(ca for side in sides for ca in side.wanted.ca))
    if not file or not wanted:
        return None
    oldest = next(filter(has_new_issuer, sides), sides[0])
    return NewCa(file=file, add=as_text(wanted), served=as_text(oldest.live.chain))


def _followers_first(members: Sequence[Member]) -> list[Member]:
    return sorted(members, key=lambda member: (member.leads, str(member)))
