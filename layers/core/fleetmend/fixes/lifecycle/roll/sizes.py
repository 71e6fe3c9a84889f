"""Keeps account of the groups' sizes: how much is the roll's surplus, and what somebody else has changed."""

from fleetmend.fixes.lifecycle.roll.records import GroupChange, RolledGroup
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.systems.autoscaling import Group

LAG = 30
"""Seconds for which AWS may still describe a group as it was before a change that it has accepted."""


def is_lagging(state: RollState, seen: RollSeen) -> bool:
    change = state.change
    if not change or not change.accepted or change.group not in seen.groups or seen.now - change.at >= LAG:
        return False
    group = seen.groups[change.group]
    return not _shows(group, change, state) and group.desired == state.group(change.group).desired


def accounted(state: RollState, seen: RollSeen) -> RollState:
    """First the roll's own last change is booked. What still differs after that is somebody else's."""
    if change := state.change:
        group = seen.groups.get(change.group)
        if change.accepted or (group and _shows(group, change, state)):
            state = _booked(state, change)
        elif group and group.maximum == change.maximum:  # Somebody may have set the desired size alone since.
            state = state.with_group(state.group(group.name).changed(maximum=change.maximum))
        state = state.changed(change=None)
    for name, group in seen.groups.items():
        if state.group(name).added is None:
            state = _from_first_release(state, group)
        state = _with_changes_of_others(state, group)
    return state


def _shows(group: Group, change: GroupChange, state: RollState) -> bool:
    """A group that takes a host away by itself keeps its size, so a host's absence alone shows no shrinking."""
    before = state.group(group.name).desired
    if change.terminates:
        still_to_shrink = change.desired < before == group.desired
        return change.terminates.instance not in group.instances and not still_to_shrink
    if change.desired != before:
        return group.desired == change.desired
    return group.maximum == change.maximum


def _booked(state: RollState, change: GroupChange) -> RollState:
    replaced = 1 if change.replaces else 0
    rolled = state.group(change.group)
    rolled = rolled.changed(
        added=rolled.surplus + change.desired - rolled.desired,
        desired=change.desired,
        maximum=change.maximum,
        replaced=rolled.replaced + replaced,
        misplaced=change.evens_out or rolled.misplaced,
    )
    state = state.with_group(rolled).progressed().changed(attempt=None)
    if not (gone := change.terminates):
        return state
    return state.changed(
        gone=[*state.gone, gone],
        replaced=state.replaced + replaced,
        batch=[instance for instance in state.batch if instance != gone.instance],
        closed=[closed for closed in state.closed if closed.node != gone.node],
        counted=[seat for seat in state.counted if seat.instance != gone.instance],
        withdrawn=[withdrawal for withdrawal in state.withdrawn if withdrawal.instance != gone.instance],
    )


def _with_changes_of_others(state: RollState, group: Group) -> RollState:
    """A size that somebody else has set is the size at which the roll ends. So none of it is surplus."""
    rolled = state.group(group.name)
    if group.desired != rolled.desired:
        if rolled.surplus:
            state = state.noting(f"somebody else changed the size of {group.name} during the roll, and theirs stands")
        # Hosts that came and went during the roll were never among the voters that it began with.
        least = rolled.own_size if rolled.least_size is None else rolled.least_size
        state = _with_fewer_voters(state, rolled, by=max(least - group.desired, 0))
        rolled = rolled.changed(desired=group.desired, added=0, least_size=min(least, group.desired))
    if group.maximum != rolled.maximum:
        rolled = rolled.changed(maximum=group.maximum, own_maximum=group.maximum)
    if newer := sorted(set(group.templates) - set(rolled.targets)):
        if rolled.targets:
            state = state.noting(f"the launch template of {group.name} changed during the roll; roll it again")
        rolled = rolled.changed(targets=[*rolled.targets, *newer])
    above_minimum = max(group.desired - group.minimum, 0)
    return state.with_group(rolled.changed(added=min(rolled.surplus, above_minimum)))


def _with_fewer_voters(state: RollState, rolled: RolledGroup, *, by: int) -> RollState:
    """Somebody has made a group of servers smaller, so its clusters are meant to have fewer voters than they had."""
    clusters = {role.cluster for role in rolled.roles or () if role.server}
    return state.changed(voters={key: count - by if key in clusters else count for key, count in state.voters.items()})


def _from_first_release(state: RollState, group: Group) -> RollState:
    """It stored the sizes that it found. What is above them is its surplus, if it could have added that much."""
    rolled = state.group(group.name)
    old = len(set(rolled.found) & set(group.stale))
    largest_surplus = min(old, 1) if rolled.servers else old
    if 0 <= group.desired - rolled.desired <= largest_surplus:
        rolled = rolled.changed(added=group.desired - rolled.desired, desired=group.desired)
    if rolled.maximum < group.maximum <= _most_it_grew_to(state.group(group.name)):
        rolled = rolled.changed(maximum=group.maximum)
    # It booked a termination before it made it.
    unmade = [gone for gone in state.gone if gone.instance in group.instances]
    state = state.with_group(rolled.changed(added=rolled.surplus))
    if not unmade:
        return state
    return state.changed(
        phase="draining",
        gone=[gone for gone in state.gone if gone not in unmade],
        batch=[*state.batch, *(gone.instance for gone in unmade)],
        retiring=unmade[0].instance if rolled.servers else state.retiring,
        replaced=state.replaced if state.stopped else state.replaced - len(unmade),
    )


def _most_it_grew_to(rolled: RolledGroup) -> int:
    return rolled.desired + (1 if rolled.servers else len(rolled.found))
