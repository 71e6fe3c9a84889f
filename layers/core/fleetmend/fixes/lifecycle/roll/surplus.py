"""How many hosts the roll adds, which it takes away again, and the sizes that it puts back."""

from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, resize
from fleetmend.fixes.lifecycle.roll.hosts import RolledHost
from fleetmend.fixes.lifecycle.roll.joining import not_joined
from fleetmend.fixes.lifecycle.roll.order import Rank, fullest_zone_first, leadership
from fleetmend.fixes.lifecycle.roll.records import RolledGroup
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState


def wanted_surplus(seen: RollSeen, rolled: RolledGroup) -> int:
    """How many replacements the group should have at a time."""
    if rolled.servers:
        return 1
    every_old_host = min(len(seen.old(rolled)), max(rolled.own_size, 1))
    return min(every_old_host, seen.settings.surge or every_old_host)


def sheddable(state: RollState, seen: RollSeen, rolled: RolledGroup) -> list[RolledHost]:
    """The hosts that came during the roll, in the order in which they would go: first those that never joined."""
    group = seen.groups.get(rolled.name)
    if group is None or rolled.stuck:
        return []
    added = [host for host in seen.hosts(group.instances) if host.id not in rolled.found and not host.exempt]

    # A roll that has stopped adds no host to even the zones out, and AZRebalance would go for a leader with less care.
    zones_come_first = rolled.will_rebalance if state.stopped else rolled.is_evening_out

    def rank(host: RolledHost) -> Rank:
        may_run_work = any(in_nomad.node for in_nomad in seen.nomad.hosts([host.id]))
        has_joined = not not_joined(seen, rolled, host.id) and host.id not in rolled.not_serving
        return has_joined, may_run_work, 0 if zones_come_first else leadership(state, seen, host)

    def tie(host: RolledHost) -> Rank:
        return leadership(state, seen, host), -host.instance.since

    return fullest_zone_first(added, group, rank=rank, tie=tie)


def unlisted(seen: RollSeen, rolled: RolledGroup) -> str:
    """An instance that may be surplus, and that only its group knows of. EC2 is late to list a new one."""
    group = seen.groups.get(rolled.name)
    if group is None or not rolled.surplus or rolled.stuck:
        return ""
    return next((instance for instance in group.instances if instance not in seen.all_hosts), "")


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
