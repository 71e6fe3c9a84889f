"""What speaks against abandoning a host that has not joined."""

from fleetmend.fixes.lifecycle.join.seen import JoinSeen
from fleetmend.fixes.lifecycle.voters import USUAL_VOTERS, healthy_voters, voters_left
from fleetmend.fixes.shared.participant import View


def objection_to_abandoning(seen: JoinSeen) -> str:
    """Empty if every cluster has answered, and none would lose anything with the host."""
    if seen.paused:
        return "host-join is paused"
    if seen.window_is_closed:
        return "the window of host-join is closed"
    if silence := seen.problem or next(iter(seen.silences.values()), ""):
        return f"there is no answer ({silence})"
    if seen.tagged_exempt:
        return "it is exempt"
    if seen.at_work_in:
        return f"it may be at work in {seen.at_work_in[0]}"
    return next(filter(None, (_objection_of(view, seen.instance) for view in seen.views.values())), "")


def _objection_of(view: View, instance: str) -> str:
    membership = view.membership(instance)
    if membership is None:
        return ""
    if membership.exempt:
        return "it is exempt"
    if membership.ambiguous:
        return f"{view.raft} cannot tell it from another instance with the same address"
    if membership.seat is None:
        return ""
    if membership.seat.leader:
        return f"it leads {view.raft}"
    left = voters_left(instance, view)
    if left is not None and left < (view.min_voters or USUAL_VOTERS):
        return f"{view.raft} would be left with {healthy_voters(left)}"
    return view.raft.objection(membership.seat.id, keeps_seat=True)
