"""What speaks against a step. Each answer is a sentence, or empty."""

from collections.abc import Sequence

from fleetmend.core.guards import quorum_objection
from fleetmend.fixes.etcd import checks, trust
from fleetmend.fixes.etcd.order import Due
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.steps import InstallCertificate, RestartMember, Sent
from fleetmend.systems.etcd import Handshake, Member

NO_WAY = (
    "{member} already has a certificate that its own process does not trust, so no member could rejoin after a "
    "restart. Put the old certificate back and roll through a bundle of both CAs, or set coordinated_restart to "
    "restart all members at once"
)


def to_starting(due: Sequence[Due], seen: SeenCluster) -> str:
    """Why no roll begins. This also looks ahead, so that nothing restarts for a roll that cannot end."""
    if not checks.locked_out(seen.members, seen.now) and (why := trust.dead_end(seen.members, seen.now)):
        return why
    return to_roll(due, seen) or trust.refusal_of_a_new_certificate(seen.members)


def to_roll(due: Sequence[Due], seen: SeenCluster) -> str:
    """Why the roll cannot go on with the first of these steps, or cannot end if there is none."""
    members = seen.members
    if locked := checks.locked_out(members, seen.now):
        return checks.strangers(members) if seen.config.coordinated_restart else NO_WAY.format(member=locked)
    if why := _left_behind(members) or checks.unhealthy(members) or checks.strangers(members):
        return why
    # A member asks its peers about its new certificate only once its own CA file covers that.
    if not (due and due[0].phase == "trusting") and (why := trust.dead_end(members, seen.now)):
        return why
    restarts = any(isinstance(step, RestartMember) for _, step in due)
    if restarts and len(members) < 3 and not seen.config.allow_downtime:
        return f"a restart takes a cluster of {len(members)} out of service; set allow_downtime to accept that"
    if not due or trust.refusal_of_a_new_certificate(members):  # The caller has more to say about a refusal.
        return ""
    step = due[0].step
    match step, seen.member(step.host):
        case RestartMember(), member if member:
            return trust.objection_to_restart(member, step.install, members, seen.now)
        case InstallCertificate(), member if member:
            return trust.objection_to_certificate(member, members, seen.now)
    return ""


def _left_behind(members: Sequence[Member]) -> str:
    for member in members:
        side = member.sides["client"]
        if not member.healthy and side.handshake == Handshake.REFUSED and checks.peers_accept(member, side):
            return (
                f"{member} refuses its own certificate, which its peers accept. {trust.BUNDLE_FIRST}, "
                "and restart that member alone"
            )
    return ""


def to_finishing(step: Sent, seen: SeenCluster) -> str:
    """Why a step that stopped part-way must not be sent again now. Its own member may be unhealthy from it."""
    match step, seen.member(step.host):
        case RestartMember(), member if member:
            return (
                seen.blind_spot
                or checks.unhealthy(seen.members)
                or checks.strangers(seen.members)
                or trust.objection_to_restart(member, step.install, seen.members, seen.now)
                or (quorum_objection(seen.quorum, step.action()) if step.if_healthy else "")
                or ""
            )
        case InstallCertificate(), member if member:
            wanted = {name: side.wanted.chain for name, side in member.sides.items()}
            return trust.distrust_of(wanted, member, seen.members, seen.now)
    return ""
