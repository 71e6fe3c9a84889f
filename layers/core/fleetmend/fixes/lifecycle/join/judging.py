"""Whether a host has joined, and what speaks against abandoning one that has not."""

from fleetmend.fixes.lifecycle.join.seen import JoinSeen, Place, Role
from fleetmend.fixes.lifecycle.voters import USUAL_VOTERS, healthy_voters, voters_left
from fleetmend.fixes.shared.participant import Membership, View


def role_of(membership: Membership) -> Role | None:
    """None for a host that the cluster knows only as dead."""
    if membership.is_server:
        return "server and client" if membership.is_client else "server"
    return "client" if membership.is_client else None


def why_not_joined(place: Place, membership: Membership | None) -> str:
    """Empty if the host is in this cluster what one of its group's settled hosts is."""
    if membership is None:
        return f"{place.cluster} does not know it"
    if membership.unready and not _is_back_in_its_seat(membership):
        return f"in {place.cluster}, {membership.unready}"
    role = role_of(membership)
    if place.roles and role not in (*place.roles, "server and client"):
        return f"in {place.cluster} it is a {role}, but each other host of its group is a {' or a '.join(place.roles)}"
    return ""


def _is_back_in_its_seat(membership: Membership) -> bool:
    """A voter from the warm pool counts as let go until its drain is undone, and that waits for this hook's answer."""
    seat = membership.seat
    return seat is not None and seat.released and seat.voter and not seat.doubt


def objection_to_abandoning(seen: JoinSeen) -> str:
    """Empty if every cluster has answered, and none would lose anything with the host."""
    if seen.paused:
        return "fleetmend is paused"
    if silence := seen.problem or next(iter(seen.silences.values()), ""):
        return f"there is no answer ({silence})"
    if seen.tagged_exempt:
        return "it is exempt"
    return next(filter(None, (_objection_of(view, seen.instance) for view in seen.views.values())), "")


def _objection_of(view: View, instance: str) -> str:
    membership = view.membership(instance)
    if membership is None:
        return ""
    if membership.exempt:
        return "it is exempt"
    if membership.ambiguous:
        return f"{view.raft} cannot tell it from another instance with the same address"
    if view.runs_work(instance):
        return f"it may be at work in {view.raft}"
    if membership.seat is None:
        return ""
    if membership.seat.leader:
        return f"it leads {view.raft}"
    left = voters_left(instance, view)
    if left is not None and left < (view.min_voters or USUAL_VOTERS):
        return f"{view.raft} would be left with {healthy_voters(left)}"
    return view.raft.objection(membership.seat.id, keeps_seat=True)
