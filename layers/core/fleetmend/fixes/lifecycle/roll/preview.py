"""What `fleetmend plan` prints: all that is left to do, from the functions that choose the next step."""

from itertools import count

from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.roll.hosts import RolledHost
from fleetmend.fixes.lifecycle.roll.order import Leadership, in_turn, leadership, stages
from fleetmend.fixes.lifecycle.roll.putting_back import put_back
from fleetmend.fixes.lifecycle.roll.records import RolledGroup
from fleetmend.fixes.lifecycle.roll.resuming import to_resume
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import (
    ReplaceClient,
    ReplaceServer,
    ResizeGroup,
    ResumeRebalancing,
    TerminateInstance,
)
from fleetmend.fixes.lifecycle.roll.surplus import sheddable, wanted_surplus
from fleetmend.fixes.lifecycle.roll.zones import to_suspend

ROLES = {
    Leadership.FOLLOWS: "a follower",
    Leadership.HANDS_OVER: "the leader, so it hands over first",
    Leadership.CAUSES_ELECTION: "the leader, so its exit causes an election",
}


def remaining(state: RollState, seen: RollSeen) -> list[Step]:
    _, rows = put_back(state, seen)
    suspensions = to_suspend(state, seen)
    rows += suspensions
    if not state.stopped:
        rows += _servers(state, seen) + _clients(state, seen)
    for name in seen.groups:
        rows += _shrinking(state, seen, state.group(name))
    resumed = {step.target for step in (*suspensions, *to_resume(state, seen))}
    return rows + [ResumeRebalancing(target=name, why="as the roll found it") for name in sorted(resumed)]


def _servers(state: RollState, seen: RollSeen) -> list[Step]:
    """A server that has its replacement goes first. Then the followers of every group, and then the leaders."""
    turns = [
        (not (rolled.surplus and place == 0), leadership(state, seen, host), rolled.name, host)
        for rolled, *_ in stages(state, seen)
        if rolled.servers
        for place, host in enumerate(in_turn(state, seen, rolled))
    ]
    return [
        ReplaceServer(target=host.name, why=f"{ROLES[role]}; {name} grows by one first", host=host.id)
        for _, role, name, host in sorted(turns, key=lambda turn: turn[:2])
    ]


def _clients(state: RollState, seen: RollSeen) -> list[Step]:
    """A batch has no more hosts of a group than that has replacements."""
    old = {rolled.name: in_turn(state, seen, rolled) for rolled in state.groups if not rolled.servers}
    growth = {name: wanted_surplus(seen, state.group(name)) for name in old}
    rows: list[Step] = []
    for number in count(1):
        ready = [(name, host) for name in old for host in old[name][: min(growth[name], seen.settings.batch)]]
        if not ready:
            break
        for name, host in ready[: seen.settings.batch]:
            why = f"batch {number}; {name} grows by {growth[name]} first"
            rows.append(ReplaceClient(target=host.name, why=why, host=host.id))
            old[name].remove(host)
    return rows


def _shrinking(state: RollState, seen: RollSeen, rolled: RolledGroup) -> list[Step]:
    group = seen.groups[rolled.name]
    old = seen.old(rolled)
    if state.stopped:
        old = [host for host in old if host.id in state.batch and seen.has_left_raft(state, host)]
    unneeded = max(rolled.surplus - len(old), 0)
    unlaunched = min(unneeded, max(group.desired - len(group.instances), 0))
    shed = sheddable(state, seen, rolled)[: unneeded - unlaunched]

    def termination(host: RolledHost, why: str) -> Step:
        instance = host.id
        return TerminateInstance(target=instance, why=why, host=instance, group=group.name, desired=group.desired)

    rows = [termination(host, "it has left raft") for host in old] if state.stopped else []
    rows += [termination(host, "the roll added it, and it is not needed") for host in shed]
    desired = group.desired - min(rolled.surplus, len(old)) - unlaunched - len(shed)
    maximum = max(rolled.own_maximum, desired)
    if unlaunched or group.maximum > maximum:
        why = f"desired size {desired}, maximum {maximum}: without the roll's surplus"
        rows.append(ResizeGroup(target=group.name, why=why, desired=desired, maximum=maximum))
    return rows
