"""Whether a group's replacements have joined every cluster that its hosts were in, in the same role."""

from collections.abc import Collection, Sequence

from fleetmend.fixes.lifecycle.roll.hosts import RolledHost
from fleetmend.fixes.lifecycle.roll.records import Role, RolledGroup
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState


def roles_of(hosts: Sequence[RolledHost]) -> list[Role]:
    """Where some are servers and the rest are clients, a replacement must be a server."""
    roles = []
    for key in dict.fromkeys(key for host in hosts for key in host.memberships):
        memberships = [host.memberships[key] for host in hosts if key in host.memberships]
        servers = [membership for membership in memberships if membership.is_server]
        is_client = any(membership.is_client for membership in servers or memberships)
        if servers or is_client:
            roles.append(Role(cluster=key, server=bool(servers), client=is_client))
    return roles


def with_roles_noted(state: RollState, seen: RollSeen) -> RollState:
    """An earlier release noted only Nomad's. The hosts that it found, and that are still there, show the rest."""
    for rolled in state.groups:
        if rolled.roles is None:
            roles = [role for role in roles_of(seen.hosts(rolled.found)) if role.cluster != seen.nomad.key]
            if rolled.servers or rolled.clients:
                roles.insert(0, Role(cluster=seen.nomad.key, server=rolled.servers, client=rolled.clients))
            state = state.with_group(rolled.changed(roles=roles, servers=any(role.server for role in roles)))
    return state


def not_joined(seen: RollSeen, rolled: RolledGroup, instance: str, closed: Collection[str] = ()) -> str:
    """The cluster that it has yet to join, and why. Empty once it has joined all.

    A replacement must be open to work, unless it is among the nodes that the roll itself has `closed`.
    """
    host = seen.all_hosts.get(instance)
    if host is None:
        return "its clusters (EC2 does not list it yet)"
    for role in rolled.roles or ():
        if lack := _lack(host, role):
            return f"{seen.view(role.cluster).raft} ({lack})"
    for in_nomad in seen.nomad.hosts([instance] if rolled.clients else []):
        is_open = in_nomad.eligible or instance in rolled.found or in_nomad.node_id in closed
        if not (in_nomad.ready and is_open):
            return f"{seen.nomad.cluster.raft} (it has no client that is ready and eligible)"
    return ""


def _lack(host: RolledHost, role: Role) -> str:
    membership = host.memberships.get(role.cluster)
    if membership is None:
        return "it is not listed there"
    if membership.unready:
        return membership.unready
    if role.server and not membership.is_server:
        return "it is no server there"
    if role.client and not membership.is_client:
        return "it is no client there"
    return ""


def yet_to_join(state: RollState, seen: RollSeen, rolled: RolledGroup) -> tuple[str, str] | None:
    """Who is missing, and from where. A replacement counts whatever its template is: a warm pool's may be old."""
    group = seen.groups[rolled.name]
    not_counted_on = {host.id for host in seen.outdated(rolled)}
    not_counted_on |= {host.id for host in seen.hosts(group.instances) if host.exempt}
    not_counted_on = (not_counted_on & set(rolled.found)) | set(state.batch)
    closed = {closed.node for closed in state.closed if closed.was_eligible}
    for instance in group.instances:
        if instance not in not_counted_on and (cluster := not_joined(seen, rolled, instance, closed)):
            return instance, cluster
    return ("a new instance", group.name) if len(group.instances) < group.desired else None
