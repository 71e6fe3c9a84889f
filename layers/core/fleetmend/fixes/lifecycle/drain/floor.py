"""The floor that a group's size sets: a healthy voter stays until the group's other hosts make up that size.

Only those hosts count, and not the whole raft, so that a group of one in each zone waits for its replacement too.
"""

from collections.abc import Sequence

from fleetmend.fixes.lifecycle.voters import healthy_voters, voters_left
from fleetmend.fixes.shared.participant import Membership, View
from fleetmend.systems.capacity import Capacity


def has_a_floor(instance: str, views: Sequence[View]) -> bool:
    """A server that is dead or out of raft takes no healthy voter with it. One that only counts as dead does.

    A cluster in which no replacement can join until this host is gone sets no floor, since that wait would never end.
    """
    waiting_helps = [view for view in views if not view.is_in_its_replacements_way(instance)]
    return any(voters_left(instance, view) is not None for view in waiting_helps)


def below_group_size(instance: str, views: Sequence[View], capacity: Capacity | None) -> str:
    """The objection of the first cluster that would be left with too few healthy voters in the host's group."""
    if capacity is None:
        return ""
    for view in views:
        if has_a_floor(instance, [view]) and (objection := _objection(instance, view, capacity)):
            return objection
    return ""


def _objection(instance: str, view: View, capacity: Capacity) -> str:
    others = capacity.staying_beside(instance)
    members = {other: found for other in others if (found := view.membership(other)) and not found.unready}
    voters = [other for other, found in members.items() if _is_healthy_voter(found)]
    # A group may mix servers and clients by design. But an image that has yet to make one voter may just be broken.
    proven = {capacity.hosts[host].template for host in (instance, *voters) if host in capacity.hosts}
    if (leaver := view.membership(instance)) and leaver.is_client:
        proven = set()  # Where servers run a client too, a client alone may be a host whose server has died.
    clients = [
        other for other, found in members.items() if _is_plain_client(found) and others[other].template in proven
    ]

    wanted = capacity.desired - sum(others[client].weight for client in clients)
    left = sum(others[voter].weight for voter in voters)
    if left >= wanted:
        return ""
    numbers = (
        f"{view.raft} would be left with {healthy_voters(left)} in the group {capacity.group}, "
        f"which is meant to have {wanted}"
    )
    missing = [f"{other} {_why_no_voter(view, other)}" for other in sorted(others.keys() - {*voters, *clients})]
    details = f" ({'; '.join(missing[:5])})" if missing else ""
    return f"{numbers}{details}; {_next_step(instance, capacity)}"


def _is_healthy_voter(membership: Membership) -> bool:
    return membership.seat is not None and membership.seat.is_healthy_voter


def _is_plain_client(membership: Membership) -> bool:
    return membership.is_client and not membership.is_server


def _why_no_voter(view: View, instance: str) -> str:
    membership = view.membership(instance)
    if membership is None:
        return "has not joined"
    return f"is not ready: {membership.unready}" if membership.unready else "has joined, but not as a voter"


def _next_step(instance: str, capacity: Capacity) -> str:
    if instance in capacity.hosts and capacity.hosts[instance].stays:
        return "put this host in Standby or terminate it through Auto Scaling, so that the group replaces it first"
    return "see that the group's other hosts join as voters, or lower its desired capacity"
