"""What speaks against a step. Each answer is a sentence, or empty."""

from collections.abc import Sequence

from fleetmend.core.guards import quorum_objection
from fleetmend.fixes.etcd import checks, trust
from fleetmend.fixes.etcd.order import Due
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.steps import AnyCommand, InstallCertificate, RestartMember
from fleetmend.systems.etcd import Handshake, Member

FEWEST_FOR_NO_DOWNTIME = 3
"""A smaller cluster loses its quorum while one member restarts."""
LOCKED_OUT = (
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
        return _unknown_voters(members) if seen.config.coordinated_restart else LOCKED_OUT.format(member=locked)
    if why := _refuses_only_itself(members) or _unhealthy_members(members) or _unknown_voters(members):
        return why
    # A member asks its peers about its new certificate only once its own CA file covers that.
    if not (due and due[0].phase == "trusting") and (why := trust.dead_end(members, seen.now)):
        return why
    restarts = any(isinstance(step, RestartMember) for _, step in due)
    if restarts and len(members) < FEWEST_FOR_NO_DOWNTIME and not seen.config.allow_downtime:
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


def to_finishing(step: AnyCommand, seen: SeenCluster) -> str:
    """Why a step that stopped part-way must not be sent again now. Its own member may be unhealthy from it."""
    members = seen.members
    match step, seen.member(step.host):
        case RestartMember(), member if member:
            if why := seen.blind_spot or _unhealthy_members(members) or _unknown_voters(members):
                return why
            if why := trust.objection_to_restart(member, step.install, members, seen.now):
                return why
            if step.if_healthy:
                return quorum_objection(seen.quorum, step.action()) or ""
        case InstallCertificate(), member if member:
            return trust.distrust_of(trust.wanted_chains(member), member, members, seen.now)
    return ""


def _refuses_only_itself(members: Sequence[Member]) -> str:
    for member in members:
        side = member.sides["client"]
        if not member.healthy and side.handshake == Handshake.REFUSED and checks.peers_accept(member, side):
            return (
                f"{member} refuses its own certificate, which its peers accept. {trust.BUNDLE_FIRST}, "
                "and restart that member alone"
            )
    return ""


def _unhealthy_members(members: Sequence[Member]) -> str:
    down = [str(member) for member in members if not member.healthy]
    return f"{', '.join(down)} is not healthy" if down else ""


def _unknown_voters(members: Sequence[Member]) -> str:
    """Every voter must be among the hosts that were checked, and every host in the one cluster."""
    found = {member.id for member in members if member.id}
    for member in members:
        if not member.roster and not member.healthy:
            continue
        voters = {entry["ID"] for entry in member.roster if not entry.get("isLearner")}
        if len(voters) != len(members) or not found <= voters:
            return f"{member} counts {len(voters)} voting members, which are not the {len(members)} configured hosts"
    return ""
