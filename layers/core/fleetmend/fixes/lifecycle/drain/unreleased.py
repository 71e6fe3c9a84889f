"""A server that goes without its release. Its agent may answer for a while yet, but nobody may count on it."""

from fleetmend.core.context import Context
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.shared.raft import RELEASED_FOR
from fleetmend.fixes.shared.released_hosts import ReleasedHosts
from fleetmend.fixes.shared.seats import DeadSeat


def is_its_hook(state: DrainState, seen: DrainSeen) -> bool:
    """The first release stored no hook, but its `since` is the time of the hook's event."""
    return state.hook == seen.request.hook or state.since == seen.request.noticed


def lost_seats(state: DrainState, seen: DrainSeen) -> tuple[DeadSeat, ...]:
    """All of the host's seats once its hook has ended, it is stopping, or it can be held no longer. Else none."""
    if state.phase in ("returning", "released"):
        return ()
    is_stopping = seen.stopped and not seen.has_restarted
    return state.seats if is_stopping or _hook_is_over(state, seen) else ()


def _hook_is_over(state: DrainState, seen: DrainSeen) -> bool:
    is_over = seen.request.notice == "lapsed" or seen.now >= state.limit
    return seen.request.hook is not None and is_its_hook(state, seen) and is_over


def count_lost_seats_as_dead(state: DrainState, seen: DrainSeen, context: Context) -> None:
    """This is no step, since a drain that has ended would not take it again after a crash."""
    for seat in lost_seats(state, seen):
        seat.count_as_dead(context, seen.instance, may_stay=state.hook is None)
    if state.phase not in ("returning", "released") and _hook_is_over(state, seen):
        ReleasedHosts(context).note(seen.instance, state.addresses, since=state.since, until=seen.now + RELEASED_FOR)
