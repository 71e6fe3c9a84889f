"""Who trusts whom. A member reads its certificate for each connection, and its CA file only as it starts.

Connections that are open are not checked again. So health does not show whether a member could rejoin.
"""

from collections.abc import Iterator, Mapping, Sequence

from fleetmend.fixes.etcd.checks import is_stale, verifiers
from fleetmend.systems.certificates import Chain, verifies
from fleetmend.systems.etcd import Admission, Handshake, Install, Member

_NOT_ASKED = Admission(live=Handshake.UNKNOWN, wanted=Handshake.UNKNOWN)
BUNDLE_FIRST = "Put a bundle of the old and the new CA in its CA file"


def admission(caller: Member, peer: Member) -> Admission:
    return caller.admissions.get(str(peer), _NOT_ASKED)


def wanted_chains(member: Member) -> dict[str, Chain]:
    return {port: side.wanted.chain for port, side in member.sides.items()}


def ca_after(member: Member, install: Install) -> dict[str, Chain]:
    """What the CA file will hold, for each port that has one."""
    sides = [(port, side) for port, side in member.sides.items() if side.has_ca_file]
    match install:
        case Install.NONE | Install.LEAF:
            return {port: side.live.ca for port, side in sides}
        case Install.CA | Install.ALL:
            return {port: side.wanted.ca for port, side in sides}
        case Install.BUNDLE:
            return {port: [*side.live.ca, *side.wanted.ca] for port, side in sides}


def shut_out_by(trusted: Mapping[str, Chain], members: Sequence[Member], now: float) -> Member | None:
    """A member with a certificate in use that these CA files would not let in."""
    for member in members:
        for port, side in member.sides.items():
            if port not in trusted:
                continue
            in_use = [side.live.chain]
            if side.served[:1] != side.live.chain[:1]:
                in_use.append(side.served)
            if not all(verifies(chain, trusted[port], now) for chain in in_use if chain):
                return member
    return None


def trusts(member: Member, chain: Chain, *, port: str, members: Sequence[Member], now: float) -> bool:
    """Whether a port's CA file trusts the chain, and its process too.

    A process that is older than its CA file must have been seen to accept a certificate of the same CA.
    """
    side = member.sides.get(port)
    if not side:
        return False
    if not side.checks_callers:
        return True
    issuers = [ca for ca in side.live.ca if chain and verifies(chain, [ca], now)]
    if not issuers:
        return False
    if not side.stale:
        return True
    return any(verifies(accepted, issuers, now) for accepted in _accepted_by(member, port, members) if accepted)


def _accepted_by(member: Member, port: str, members: Sequence[Member]) -> Iterator[Chain]:
    """The certificates that this port's CAs have been seen to let in."""
    side = member.sides[port]
    if side.handshake == Handshake.ACCEPTED:
        yield side.live.chain
    peer = member.sides.get("peer")
    if not peer or not peer.checks_callers or side.live.ca != peer.live.ca:  # Others call only the peer port.
        return
    for caller in with_peer_tls(members):
        answer = admission(caller, member)
        if answer.live == Handshake.ACCEPTED:
            yield caller.sides["peer"].live.chain
        if answer.wanted == Handshake.ACCEPTED:
            yield caller.sides["peer"].wanted.chain


def dead_end(members: Sequence[Member], now: float) -> str:
    """A member that can neither restart before the certificates change, nor go on running once they have."""
    for member in filter(is_stale, members):
        if not (shut_out := shut_out_by(ca_after(member, Install.BUNDLE), members, now)):
            continue
        wanted = wanted_chains(member).items()
        if not all(trusts(member, chain, port=port, members=members, now=now) for port, chain in wanted):
            return (
                f"the CA file of {member} does not cover the certificate that {shut_out} uses, so it could not "
                f"rejoin after a restart. {BUNDLE_FIRST}"
            )
    return ""


def refusal_of_a_new_certificate(members: Sequence[Member]) -> str:
    """The peers have turned down a staged certificate, although they trust its CA."""
    for member in with_peer_tls(members):
        own = member.sides["peer"]
        for peer in members:
            if own.wanted.chain != own.live.chain and admission(member, peer).wanted == Handshake.REFUSED:
                return refusal(member, peer)
    return ""


def refusal(member: Member, peer: Member) -> str:
    return (
        f"the peer port of {peer} refuses the new certificate of {member}. "
        "Check its names and addresses against --peer-cert-allowed-cn and the address that it calls from"
    )


def objection_to_restart(member: Member, install: Install, members: Sequence[Member], now: float) -> str:
    """Why the member might not rejoin."""
    if shut_out := shut_out_by(ca_after(member, install), members, now):
        return f"after a restart, {member} would not trust the certificate that {shut_out} uses. {BUNDLE_FIRST}"
    for peer in _peers(member, members):
        if admission(member, peer).live != Handshake.ACCEPTED:
            sign = "accepted its certificate" if "peer" in member.sides else "answered on its peer port"
            return f"{member} might not rejoin after a restart: {peer} has not {sign}"
        if "peer" not in peer.sides:
            continue
        trusts_its_ca = trusts(member, peer.sides["peer"].live.chain, port="peer", members=members, now=now)
        if trusts_its_ca and admission(peer, member).live == Handshake.REFUSED:
            return f"{member} might not rejoin after a restart: it refuses the certificate of {peer}"
    return ""


def objection_to_certificate(member: Member, members: Sequence[Member], now: float) -> str:
    """Why the member's staged certificate might not work."""
    for peer in _peers(member, with_peer_tls(members)):
        if admission(member, peer).wanted != Handshake.ACCEPTED:
            return f"{peer} has not accepted the new certificate of {member}"
    return distrust_of(wanted_chains(member), member, members, now)


def distrust_of(chains: Mapping[str, Chain], owner: Member, members: Sequence[Member], now: float) -> str:
    """Who would not let the owner in with these certificates, now or after its own next restart."""
    for port, chain in chains.items():
        for member in verifiers(owner, port, members):
            if not trusts(member, chain, port=port, members=members, now=now):
                return f"{member} is not known to trust that certificate of {owner}"
    return ""


def with_peer_tls(members: Sequence[Member]) -> list[Member]:
    return [member for member in members if "peer" in member.sides]


def _peers(member: Member, members: Sequence[Member]) -> list[Member]:
    return [peer for peer in members if peer is not member]
