"""Which host goes next. A cluster's leader changes as seldom as the hosts allow, and then the zones stay balanced."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from enum import IntEnum
from itertools import groupby

from fleetmend.fixes.lifecycle.roll.hosts import RolledHost
from fleetmend.fixes.lifecycle.roll.records import RolledGroup
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.nomad.participant import inabilities
from fleetmend.systems.autoscaling import Group

Rank = tuple[float, ...]


class Leadership(IntEnum):
    """What a host's exit does to the clusters. An election comes last, when no old host is left to win it."""

    FOLLOWS = 0
    HANDS_OVER = 1
    CAUSES_ELECTION = 2


def unable(state: RollState, seen: RollSeen) -> list[str]:
    """The steps that cannot be taken, as a `View` wants them."""
    return [*state.unable, *inabilities(seen.nomad.cluster, can_transfer=not state.transfer_unsupported)]


def leadership(state: RollState, seen: RollSeen, host: RolledHost) -> Leadership:
    def hands_over(key: str) -> bool:
        return key not in seen.untouched and seen.view(key).can_hand_over(unable=unable(state, seen))

    if not host.leads:
        return Leadership.FOLLOWS
    return Leadership.HANDS_OVER if all(map(hands_over, host.leads)) else Leadership.CAUSES_ELECTION


def in_turn(state: RollState, seen: RollSeen, rolled: RolledGroup) -> list[RolledHost]:
    """The group's old hosts, in the order in which they go."""

    def rank(host: RolledHost) -> Rank:
        is_found = host.id in rolled.found
        return host.id not in state.batch, leadership(state, seen, host), not is_found, not host.is_failing_voter

    old = seen.old(rolled)
    return fullest_zone_first(old, seen.groups[rolled.name], rank=rank, tie=lambda host: ()) if old else []


def stages(state: RollState, seen: RollSeen) -> list[list[RolledGroup]]:
    """The groups that have old hosts: those of servers one by one, and then all the rest.

    The order is chosen afresh for each server, so the followers of every group go before any leader.
    """
    due = [rolled for rolled in state.groups if seen.old(rolled)]

    def rank(rolled: RolledGroup) -> Rank:
        roles = [leadership(state, seen, host) for host in seen.old(rolled)]
        return not rolled.surplus, min(roles), max(roles)

    servers = [[rolled] for rolled in sorted((rolled for rolled in due if rolled.servers), key=rank)]
    clients = [rolled for rolled in due if not rolled.servers]
    return [*servers, clients] if clients else servers


def unfit_to_lead(state: RollState, seen: RollSeen) -> set[str]:
    """The old hosts. So too the new ones in a zone that has too many, as long as their group has others."""
    unfit = {host.id for host in seen.all_old(state)}
    for name, group in seen.groups.items():
        staying = set(group.instances) - unfit - set(state.batch)
        counts = Counter(group.zone_of.get(instance, "") for instance in staying)
        fair_share = -(-state.group(name).own_size // max(len(group.zones), 1))
        crowded = [instance for instance in staying if counts[group.zone_of.get(instance, "")] > fair_share]
        if len(crowded) < len(staying):
            unfit.update(crowded)
    return unfit


def fullest_zone_first(
    hosts: Iterable[RolledHost], group: Group, *, rank: Callable[[RolledHost], Rank], tie: Callable[[RolledHost], Rank]
) -> list[RolledHost]:
    """By `rank`. Among equals, each is from the zone that is fullest once those before it have gone. Then by `tie`."""
    counts = Counter(group.zone_of.values())
    ordered = []
    for _, equals in groupby(sorted(hosts, key=lambda host: (rank(host), tie(host))), key=rank):
        queues: dict[str, list[tuple[int, RolledHost]]] = defaultdict(list)
        for place, host in enumerate(equals):
            queues[group.zone_of.get(host.id, "")].append((place, host))
        while heads := [(-counts[zone], queue[0][0], zone) for zone, queue in queues.items() if queue]:
            *_, zone = min(heads)
            ordered.append(queues[zone].pop(0)[1])
            counts[zone] -= 1
    return ordered
