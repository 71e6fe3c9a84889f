"""What must hold on every etcd member before any is changed."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fleetmend.core.values import stamp
from fleetmend.core.wording import counted
from fleetmend.systems.certificates import covers, expiry, out_of_date, public_key, unusable, verifies
from fleetmend.systems.etcd import CaFile, Handshake, Member, Side

MOST_DROPPED_CAS = 20


class Fault(NamedTuple):
    """Something that is wrong with one member's files."""

    member: str
    why: str

    def __str__(self) -> str:
        return f"{self.member}: {self.why}"


def faults(members: Sequence[Member], now: float) -> Iterator[str]:
    return map(str, member_faults(members, now))


def member_faults(members: Sequence[Member], now: float) -> Iterator[Fault]:
    """Files must be readable before they are parsed, and whole before they are judged."""
    if problems := [Fault(str(member), problem) for member in members for problem in member.problems]:
        yield from problems
    elif fault := _first_odd_member(members) or _first_damaged_file(members) or _first_public_bundle(members):
        yield fault
    else:
        for member in members:
            for port in member.sides:
                for flaw in _flaws_of_new_certificate(member, port, members, now):
                    yield Fault(str(member), f"the {port} certificate {flaw}")


def _first_odd_member(members: Sequence[Member]) -> Fault | None:
    """The order of a roll is worked out for members that use TLS alike."""

    def use_of_tls(member: Member) -> dict[str, CaFile]:
        return {port: side.ca_file for port, side in member.sides.items()}

    odd = next((member for member in members if use_of_tls(member) != use_of_tls(members[0])), None)
    if not odd:
        return None
    if down := next((member for member in members if not member.healthy), None):  # Its settings may be a guess.
        return Fault(str(down), f"it is not healthy: {down.ailment}")
    return Fault(str(odd), f"it differs from {members[0]} in which ports have a certificate and a trusted CA")


def _first_damaged_file(members: Sequence[Member]) -> Fault | None:
    for member in members:
        for port, side in member.sides.items():
            for which, material in (("installed", side.live), ("new", side.wanted)):
                if not material.chain:
                    return Fault(str(member), f"the {which} {port} certificate file is not valid PEM")
                if not material.ca and (side.has_ca_file or material != side.live):
                    return Fault(str(member), f"the {which} {port} CA file is not valid PEM")
                if public_key(material.chain[0]) != material.key:
                    return Fault(str(member), f"the {which} {port} key does not match its certificate")
    return None


def _first_public_bundle(members: Sequence[Member]) -> Fault | None:
    """etcd may be pointed at the system's own CA file, which every other program on the host needs as it is."""
    for member in members:
        for port, side in member.sides.items():
            if (dropped := len(set(side.live.ca) - set(side.wanted.ca))) > MOST_DROPPED_CAS:
                lost = counted(dropped, "CA")
                why = f"the {port} CA file would lose {lost}. If it is the system's, give etcd a file of its own"
                return Fault(str(member), why)
    return None


def _flaws_of_new_certificate(member: Member, port: str, members: Sequence[Member], now: float) -> Iterator[str]:
    side = member.sides[port]
    leaf = side.wanted.chain[0]
    if flaw := out_of_date(leaf, now) or unusable(leaf, as_client=side.checks_callers):
        yield flaw
    for host in member.hosts[port]:
        if covers(side.live.chain[0], host) and not covers(leaf, host):
            yield f"no longer names {host}"
    if port == "peer" and not side.checks_callers and has_new_issuer(side):
        yield "has a new issuer, and with no --peer-trusted-ca-file nothing shows that the peers would trust it"
    # A new certificate waits until every source has its CA, also where no peer would ever check it.
    for verifier in members if side.wanted.chain != side.live.chain else verifiers(member, port, members):
        ca = verifier.sides[port].wanted.ca
        if ca and not verifies(side.wanted.chain, ca, now):
            yield f"does not verify against the CA file of {verifier}"


def verifiers(owner: Member, port: str, members: Sequence[Member]) -> Sequence[Member]:
    """The members that must trust the certificate of this port."""
    return members if port == "peer" else [owner]


def has_new_issuer(side: Side) -> bool:
    """Whether a client that trusts the installed certificate's CA alone may refuse the staged one."""
    issuers = [ca for ca in side.wanted.ca if verifies(side.wanted.chain, [ca], None)]
    return side.wanted.chain != side.live.chain and not verifies(side.live.chain, issuers, None)


def has_expired(member: Member, now: float) -> bool:
    """Whether a certificate that is installed has run out."""
    return any(expiry(side.live.chain[0]) <= now for side in member.sides.values() if side.live.chain)


def expiring(members: Sequence[Member], before: float) -> list[str]:
    ends = set()
    for member in members:
        for side in member.sides.values():
            issuers = [ca for ca in side.wanted.ca if verifies(side.wanted.chain, [ca], None)]
            ends.add((str(member), "certificate", expiry(side.wanted.chain[0])))
            if issuers:  # A port may have no CA file.
                ends.add((str(member), "CA", max(map(expiry, issuers))))
    return [f"the {kind} of {name} expires at {stamp(when)}" for name, kind, when in sorted(ends) if when < before]


def generation(members: Sequence[Member]) -> str:
    """Names what the members should have."""
    sides = [side for member in members for side in member.sides.values()]
    signatures = {certificate.signature for side in sides for certificate in (*side.wanted.chain, *side.wanted.ca)}
    return hashlib.sha256(b"".join(sorted(signatures))).hexdigest()[:16]


def generations(members: Sequence[Member]) -> dict[str, str]:
    return {str(member): generation([member]) for member in members}


def locked_out(members: Sequence[Member], now: float) -> Member | None:
    """A member whose process refuses the certificate that is installed, and would refuse the new one too.

    A certificate is in use once written, so its peers refuse it too, and a restarted member could not rejoin them.
    """
    for member in members:
        for side in member.sides.values():
            if side.handshake != Handshake.REFUSED:
                continue
            if _is_refused_for_its_name(member, side) or peers_accept(member, side):
                continue
            # An expired certificate is refused under any CA. A member that gave its status took the new one.
            only_expired = out_of_date(side.live.chain[0], now) and member.status
            if (side.stale and not only_expired) or not verifies(side.wanted.chain, side.live.ca, now):
                return member
    return None


def _is_refused_for_its_name(member: Member, side: Side) -> bool:
    """The client port takes the same files, so the CA is loaded. It is the name, which no restart mends."""
    client = member.sides.get("client")
    if not client or not client.checks_callers:
        return False
    return client.handshake == Handshake.ACCEPTED and client.live == side.live


def peers_accept(member: Member, side: Side) -> bool:
    """Whether every other member takes this certificate, so that the member could rejoin them."""
    answers = {admission.live for admission in member.admissions.values()}
    peer = member.sides.get("peer")
    return answers == {Handshake.ACCEPTED} and peer is not None and side.live.chain == peer.live.chain


def serves_its_files(member: Member) -> bool:
    return all(side.served[:1] == side.live.chain[:1] for side in member.sides.values())


def is_stale(member: Member) -> bool:
    """Whether its process may trust other CAs than its files say."""
    return any(side.stale for side in member.sides.values())
