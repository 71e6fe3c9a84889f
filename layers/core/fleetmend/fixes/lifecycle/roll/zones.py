"""Keeps AZRebalance from terminating hosts during a roll, and leaves it nothing to do afterwards."""

from collections import Counter

from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, act, resize, waiting
from fleetmend.fixes.lifecycle.roll.joining import yet_to_join
from fleetmend.fixes.lifecycle.roll.records import RolledGroup
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.sizes import LAG
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import SuspendRebalancing
from fleetmend.fixes.lifecycle.roll.surplus import sheddable
from fleetmend.systems.autoscaling import REBALANCING, Group


def to_suspend(state: RollState, seen: RollSeen) -> list[SuspendRebalancing]:
    """Where somebody else has suspended it, it is theirs. A group in one zone has nothing to rebalance."""
    groups = [
        seen.groups[rolled.name]
        for rolled in state.groups
        if rolled.rebalancing in ("untouched", "suspending") and not state.stopped and seen.old(rolled)
    ]
    return [
        SuspendRebalancing(target=group.name, why="it would terminate hosts of its own choice during the roll")
        for group in groups
        if len(group.zones) > 1 and REBALANCING not in group.suspended
    ]


def suspend_rebalancing(state: RollState, seen: RollSeen) -> RollDecision | None:
    steps = to_suspend(state, seen)
    for step in steps:
        state = state.with_group(state.group(step.target).changed(rebalancing="suspending"))
    return act(state, seen, steps) if steps else None


def with_suspensions_checked(state: RollState, seen: RollSeen) -> tuple[RollState, list[str]]:
    """Gives up each suspension that somebody else has ended, and returns a warning for each."""
    if state.is_ending:  # The roll may have resumed it, and crashed before it could note that.
        return state, []
    warnings = []
    for name, group in seen.groups.items():
        rolled = state.group(name)
        shows_suspended = REBALANCING in group.suspended
        if rolled.rebalancing == "suspending" and shows_suspended:  # The call was made, and its answer was lost.
            state = state.with_group(rolled.changed(rebalancing="suspended", suspended_at=seen.now))
        elif rolled.rebalancing == "suspended" and not shows_suspended and seen.now - rolled.suspended_at >= LAG:
            state = state.with_group(rolled.changed(rebalancing="overruled"))
            warnings.append(
                f"somebody else resumed {REBALANCING} for {name} during the roll, and that stands; AWS may terminate "
                "hosts to even out the zones, and only the terminate hook guards their work and their votes then"
            )
    return state.noting(*warnings), warnings


def even_out(state: RollState, seen: RollSeen) -> RollDecision | None:
    """For when no old host is left. None once any surplus may be shed.

    Auto Scaling launches into the emptiest zone, and the leader's place decides which zone the last old host leaves.
    So a group can end uneven. It then grows once more, and sheds from its fullest zone, for as long as that helps.
    """
    for rolled in state.groups:
        group = seen.groups[rolled.name]
        if rolled.surplus:
            if rolled.is_evening_out and (missing := yet_to_join(state, seen, rolled)):
                return _wait_to_join(state, seen, rolled, missing[0])
        elif extra := _extra_hosts(state, seen, rolled):
            desired = group.desired + extra
            maximum = max(group.maximum, desired)
            why = "its zones are uneven"
            return resize(state, seen, group, desired=desired, maximum=maximum, why=why, evens_out=misplaced(group))
    return None


def with_unevenness_noted(state: RollState, seen: RollSeen) -> RollState:
    rebalancing = [rolled.name for rolled in state.groups if rolled.will_rebalance]
    uneven = [name for name in rebalancing if misplaced(seen.groups.get(name))]
    risk = "so Auto Scaling may replace a host; only the terminate hook guards its work and its vote then"
    return state.noting(*(f"the zones of {name} are uneven, {risk}" for name in uneven))


def misplaced(group: Group | None) -> int:
    """How many hosts must move, so that no zone has two more than another."""
    if group is None or len(group.zones) < 2:
        return 0
    counts = Counter(group.zone_of.values())
    share, rest = divmod(len(group.instances), len(group.zones))
    fullest_first = sorted((counts[zone] for zone in group.zones), reverse=True)
    fair = [share + 1] * rest + [share] * (len(group.zones) - rest)
    return sum(max(due - count, 0) for count, due in zip(fullest_first, fair, strict=True))


def _extra_hosts(state: RollState, seen: RollSeen, rolled: RolledGroup) -> int:
    group = seen.groups[rolled.name]
    moves = misplaced(group)
    has_helped = not rolled.is_evening_out or moves < rolled.misplaced
    if rolled.leaves_zones or not (moves and rolled.replaced and has_helped) or len(group.instances) != group.desired:
        return 0
    counts = Counter(group.zone_of.values())
    fullest = [
        host for host in sheddable(state, seen, rolled) if counts[group.zone_of[host.id]] == max(counts.values())
    ]
    stays_suspended = REBALANCING in group.suspended and not rolled.owes_resume
    # A leader goes for this only if Auto Scaling would otherwise terminate one, with less care.
    movable = [host for host in fullest if not (host.leads and stays_suspended)]
    return min(moves, len(movable), 1 if rolled.servers else seen.settings.surge or moves)


def _wait_to_join(state: RollState, seen: RollSeen, rolled: RolledGroup, who: str) -> RollDecision | None:
    """Every old host is replaced by now, so the roll does not fail over this one. It is shed again."""
    state = waiting(state, seen, "a host that evens out the zones", seen.settings.join_timeout)
    if not state.overdue(seen.now):
        return RollDecision(state).wait(2, f"waiting for {who} to join, to even out the zones of {rolled.name}")
    note = f"{who} was to even out the zones of {rolled.name}, and never joined"
    given_up = rolled.changed(misplaced=0, leaves_zones=True)
    return RollDecision(state.with_group(given_up).noting(note).progressed()).wait(1, note)
