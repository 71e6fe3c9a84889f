"""What speaks against a step. Each answer is a sentence, or empty."""

from collections.abc import Sequence

from fleetmend.core.guards import quorum_objection
from fleetmend.core.hosts import instance_in
from fleetmend.core.wording import counted
from fleetmend.fixes.etcd import checks, trust
from fleetmend.fixes.etcd.order import Due
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.steps import AnyCommand, InstallCertificate, MemberChange, RestartMember
from fleetmend.systems.etcd import Handshake, Install, Member

FEWEST_FOR_NO_DOWNTIME = 3
"""A smaller cluster loses its quorum while one member restarts."""
LOCKED_OUT = (
    "{member} already has a certificate that its own process does not trust, so no member could rejoin after a "
    "restart. Put the old certificate back and roll through a bundle of both CAs, or set coordinated_restart to "
    "restart all members at once"
)
CLIENTS_LOCKED_OUT = (
    "{member} already has a certificate that its own client port refuses, so nothing can check its health. Its peers "
    "check no certificates, so no outage is needed: restart the members by hand, one at a time"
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
        if not (peer := locked.sides.get("peer")) or not peer.checks_callers:
            return CLIENTS_LOCKED_OUT.format(member=locked)
        if not seen.config.coordinated_restart:
            return LOCKED_OUT.format(member=locked)
        return _unknown_voters(members) or _restart_that_cannot_work(due, seen)
    match due:
        case [Due(step=InstallCertificate(replaces_expired=True)), *_]:
            pass
        case _ if why := _refuses_only_itself(members) or _unhealthy_members(members):
            return why
        case _ if why := _voter_let_go([step for _, step in due], seen):
            return why
    if why := _unknown_voters(members) or _learner_left_behind(due, members) or _restart_that_cannot_work(due, seen):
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
            if why := _voter_let_go([step], seen):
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
        side = member.sides.get("client")
        if side and not member.healthy and side.handshake == Handshake.REFUSED and checks.peers_accept(member, side):
            return (
                f"{member} refuses its own certificate, which its peers accept. {trust.BUNDLE_FIRST}, "
                "and restart that member alone"
            )
    return ""


def _unhealthy_members(members: Sequence[Member]) -> str:
    return "; ".join(member.not_healthy for member in members if not member.healthy)


def _voter_let_go(steps: Sequence[AnyCommand], seen: SeenCluster) -> str:
    """Once its host is gone, and until its seat is too, `_unknown_voters` holds the roll."""
    restarted = {step.host for step in steps if isinstance(step, RestartMember)}
    for member in seen.members:
        released_on, runs_on = seen.let_go.get(member.raft_id), instance_in(str(member))
        has_moved = released_on and runs_on and released_on != runs_on
        if released_on is not None and not has_moved and restarted - {str(member)}:
            return f"{member} has been let go by a drain or a roll, so no other member restarts until it has left etcd"
    return ""


def _restart_that_cannot_work(due: Sequence[Due], seen: SeenCluster) -> str:
    restarting = {
        name for _, step in due if isinstance(step, MemberChange) and step.restarts for name in step.member_names
    }
    for member in seen.members:
        if str(member) in restarting and member.cannot_restart:
            return f"{member} needs a restart, but {member.cannot_restart}"
    return ""


def _unknown_voters(members: Sequence[Member]) -> str:
    """Every voter must be among the hosts that were checked, and every host in the one cluster."""
    hosts_by_id: dict[str, Member] = {}
    for member in members:
        if member.id and hosts_by_id.setdefault(member.id, member) is not member:
            return f"{hosts_by_id[member.id]} and {member} lead to the same etcd member"
    found = set(hosts_by_id)
    for member in members:
        if not member.roster and not member.healthy:
            continue
        if not member.roster:
            return f"neither the gateway nor the peer port of {member} gave the list of members"
        if learners := [entry["ID"] for entry in member.roster if entry.get("isLearner") and entry["ID"] in found]:
            return f"{hosts_by_id[learners[0]]} is a learner; promote it, or leave it out of the hosts"
        voters = {entry["ID"] for entry in member.roster if not entry.get("isLearner")}
        if len(voters) != len(members) or not found <= voters:
            hosts = counted(len(members), "configured host")
            return f"{member} counts {counted(len(voters), 'voting member')}, and that does not match the {hosts}"
    return ""


def _learner_left_behind(due: Sequence[Due], members: Sequence[Member]) -> str:
    """No roll reaches a learner, so it would lose its peers when their CA changes."""
    learners = [entry for member in members for entry in member.roster if entry.get("isLearner")]
    installs = {step.install for _, step in due if isinstance(step, MemberChange)}
    if learners and trust.with_peer_tls(members) and installs & {Install.BUNDLE, Install.CA}:
        name = learners[0].get("name") or ", ".join(learners[0].get("peerURLs", ()))
        return f"the learner {name} would not get the new CA; promote or remove it first"
    return ""
