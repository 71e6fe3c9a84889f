"""Whether a roll may begin, and what it notes about its groups when it does."""

from fleetmend.fixes.lifecycle.roll.hosts import RolledHost
from fleetmend.fixes.lifecycle.roll.joining import roles_of
from fleetmend.fixes.lifecycle.roll.quorums import objection_of_min_voters, objection_to_touching, with_voters_noted
from fleetmend.fixes.lifecycle.roll.records import RolledGroup
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.systems.autoscaling import Group


def begin(seen: RollSeen) -> RollState:
    """This pins each group's target: a host that is on it now is never old, wherever `$Latest` moves."""
    groups = tuple(_noted(group, seen) for group in seen.groups.values())
    return with_voters_noted(RollState(phase="starting", groups=groups, origins=dict(seen.origins)), seen)


def _noted(group: Group, seen: RollSeen) -> RolledGroup:
    roles = roles_of(seen.hosts(group.instances))
    return RolledGroup(
        name=group.name,
        servers=any(role.server for role in roles),
        clients=any(host.node for host in seen.nomad.hosts(group.instances)),
        roles=tuple(roles),
        found=tuple(group.instances),
        targets=tuple(sorted(group.templates)),
        desired=group.desired,
        maximum=group.maximum,
        own_maximum=group.maximum,
    )


def objection_to_start(state: RollState, seen: RollSeen) -> str:
    for rolled in state.groups:
        for host in seen.old(rolled):
            if objection := objection_to_touching(seen, host) or _objection_of_nomad(seen, rolled, host):
                return objection
            if not host.is_member:
                return f"{host.name} is no live server or client of any configured cluster; is the group right?"
            if objection := _only_voter(seen, host) or _no_replacement_can_join(seen, rolled, host):
                return objection
    return objection_of_min_voters(state, seen)


def _no_replacement_can_join(seen: RollSeen, rolled: RolledGroup, host: RolledHost) -> str:
    for view in seen.views:
        if why := view.objection_to_replacing(host.id):
            return (
                f"a roll adds a host before it takes one away, and one of {rolled.name} cannot join {view.raft}: {why}"
            )
    return ""


def _only_voter(seen: RollSeen, host: RolledHost) -> str:
    """Of two voters, neither can go with its seat. So the roll could neither go on nor take its replacement back."""
    for view in (seen.view(key) for key in host.leads if key != seen.nomad.key):
        leaving = view.exit_of(host.id)
        if leaving and leaving.keeps_seat and len(view.raft.seats) == 1:
            return f"{host.name} is the only server of {view.raft}, which could not spare one of two; give it three"
    return ""


def _objection_of_nomad(seen: RollSeen, rolled: RolledGroup, old: RolledHost) -> str:
    """A host that may run work needs Nomad's word, whatever it is in the other clusters."""
    for host in seen.nomad.hosts([old.id]):
        may_run_work = seen.only_nomad_hosts or rolled.clients or host.down_node
        if may_run_work and not (host.server or host.node):
            return f"{host.name} is no live server or client of {seen.nomad.cluster.raft}; is the group right?"
        if host.node and seen.nomad.hides_namespaces:
            return "the token cannot show that a client is empty; give it read-job in the namespace *"
    return ""
