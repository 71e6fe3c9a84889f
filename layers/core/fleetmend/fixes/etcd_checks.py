"""What must hold on every etcd member before any is changed, and the order of a safe roll."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from fleetmend.core.values import stamp
from fleetmend.systems.certificates import covers, expiry, out_of_date, public_key, unusable, verifies
from fleetmend.systems.etcd import Member

Install = Literal["none", "bundle", "ca", "leaf", "all"]


class Change(NamedTuple):
    member: Member
    install: Install
    restart: bool
    why: str


def faults(members: Sequence[Member], now: float) -> Iterator[str]:
    for member in members:
        yield from (f"{member}: {problem}" for problem in member.problems)
    if any(member.problems for member in members):
        return
    for member in members:
        for name, side in member.sides.items():
            for which, material in (("installed", side.live), ("new", side.wanted)):
                if not material.chain or not material.ca:
                    kind = "CA" if material.chain else "certificate"
                    yield f"{member}: the {which} {name} {kind} file is not valid PEM"
                    return
                if public_key(material.chain[0]) != material.key:
                    yield f"{member}: the {which} {name} key does not match its certificate"
                    return
    for member in members:
        for name, side in member.sides.items():
            leaf, what = side.wanted.chain[0], f"{member}: the {name} certificate"
            if fault := out_of_date(leaf, now) or unusable(leaf):
                yield f"{what} {fault}"
            for host in member.hosts[name]:
                if covers(side.live.chain[0], host) and not covers(leaf, host):
                    yield f"{what} no longer names {host}"
            for other in members if name == "peer" else [member]:
                if not verifies(side.wanted.chain, other.sides[name].wanted.ca, now):
                    yield f"{what} does not verify against the CA file of {other}"


def expiring(members: Sequence[Member], before: float) -> list[str]:
    ends = {
        (str(member), kind, when)
        for member in members
        for side in member.sides.values()
        for kind, when in (
            ("certificate", expiry(side.wanted.chain[0])),
            ("CA", max(expiry(ca) for ca in side.wanted.ca if verifies(side.wanted.chain, [ca], None))),
        )
    }
    return [f"the {kind} of {member} expires at {stamp(when)}" for member, kind, when in sorted(ends) if when < before]


def generation(members: Sequence[Member]) -> str:
    """Names what the members should have."""
    sides = [side for member in members for side in member.sides.values()]
    signatures = {certificate.signature for side in sides for certificate in (*side.wanted.chain, *side.wanted.ca)}
    return hashlib.sha256(b"".join(sorted(signatures))).hexdigest()[:16]


def locked_out(members: Sequence[Member], now: float) -> Member | None:
    """A member whose process refuses the certificate that is installed, and would refuse the new one too.

    Leaves go live as they are written, so its peers refuse it too, and a restarted member could not rejoin them.
    """
    for member in members:
        for side in member.sides.values():
            if side.handshake == "refused" and (side.stale or not verifies(side.wanted.chain, side.live.ca, now)):
                return member
    return None


def trust_changes(members: Sequence[Member], now: float) -> Iterator[Change]:
    """First, every process comes to trust the new CA, and keeps trusting what is in use."""
    for member in _followers_first(members):
        if any(set(side.wanted.ca) - set(side.live.ca) for side in member.sides.values()):
            in_use = [(name, side.live.chain) for other in members for name, side in other.sides.items()]
            if all(verifies(chain, member.sides[name].wanted.ca, now) for name, chain in in_use):
                yield Change(
                    member, "ca", True, "its CA file is out of date, and the new one covers all that is in use"
                )
            else:
                yield Change(member, "bundle", True, "it must trust both CAs before any certificate changes")
        elif any(side.stale for side in member.sides.values()):
            yield Change(member, "none", True, "its CA file is newer than its process")


def leaf_changes(members: Sequence[Member]) -> Iterator[Change]:
    for member in _followers_first(members):
        if any(side.live.chain != side.wanted.chain for side in member.sides.values()):
            yield Change(member, "leaf", False, "its certificate has been renewed")
        elif not serves_its_files(member):
            yield Change(member, "none", True, "it still serves an old certificate")


def distrust_changes(members: Sequence[Member], bundled: Sequence[str] = ()) -> Iterator[Change]:
    """Last, the old CA goes. `bundled` names members that will have a bundle by then."""
    for member in _followers_first(members):
        extra = any(set(s.live.ca) > set(s.wanted.ca) for s in member.sides.values())
        if extra or str(member) in bundled:
            yield Change(member, "ca", True, "it still trusts the old CA")


def forced_changes(members: Sequence[Member], restarted: Sequence[str]) -> Iterator[Change]:
    due = (member for member in _followers_first(members) if str(member) not in restarted)
    return (Change(member, "none", True, "the certificates changed, and restart is `always`") for member in due)


def serves_its_files(member: Member) -> bool:
    return all(side.served[:1] == side.live.chain[:1] for side in member.sides.values())


def _followers_first(members: Sequence[Member]) -> list[Member]:
    return sorted(members, key=lambda member: (member.leads, str(member)))
