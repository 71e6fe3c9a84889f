"""Which hosts the roll takes away again, and the sizes that it puts back."""

from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, resize
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RolledGroup, RollState
from fleetmend.fixes.nomad.region import Host


def sheddable(seen: RollSeen, rolled: RolledGroup) -> list[Host]:
    """The hosts that came during the roll, in the order in which they would go: first those that never joined."""
    group = seen.groups.get(rolled.name)
    if group is None or rolled.stuck:
        return []
    added = [host for host in seen.hosts(group.instances) if host.instance.id not in rolled.found and not host.exempt]

    def order(host: Host) -> tuple[bool, bool, bool, float]:
        instance = host.instance
        return seen.has_joined(rolled, instance.id), bool(host.node), seen.cluster.leads(host), -instance.since

    return sorted(added, key=order)


def unlisted(seen: RollSeen, rolled: RolledGroup) -> str:
    """An instance that may be surplus, and that only its group knows of. EC2 is late to list a new one."""
    group = seen.groups.get(rolled.name)
    if group is None or not rolled.surplus or rolled.stuck:
        return ""
    return next((instance for instance in group.instances if instance not in seen.cluster.hosts), "")


def withdraw_unlaunched(state: RollState, seen: RollSeen) -> RollDecision | None:
    """Only a size that no instance fills may be lowered. Otherwise the group would choose what to terminate."""
    for name, group in seen.groups.items():
        unlaunched = min(state.group(name).surplus, group.desired - len(group.instances))
        if unlaunched > 0:
            desired = group.desired - unlaunched
            return resize(state, seen, group, desired=desired, maximum=group.maximum, why="they were never launched")
    return None


def restore_maximum(state: RollState, seen: RollSeen) -> RollDecision | None:
    for name, group in seen.groups.items():
        maximum = max(state.group(name).own_maximum, group.desired)
        if group.maximum > maximum:
            return resize(state, seen, group, desired=group.desired, maximum=maximum, why="as the roll found it")
    return None
