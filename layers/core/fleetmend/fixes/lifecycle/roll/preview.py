"""What `fleetmend plan` prints: all that is left to do, from the functions that choose the next step."""

from fleetmend.core.steps import Step
from fleetmend.core.values import chunks
from fleetmend.fixes.lifecycle.roll.putting_back import put_back
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RolledGroup, RollState
from fleetmend.fixes.lifecycle.roll.steps import ReplaceClient, ReplaceServer, ResizeGroup, TerminateInstance
from fleetmend.fixes.lifecycle.roll.surplus import sheddable
from fleetmend.fixes.nomad.region import Host


def remaining(state: RollState, seen: RollSeen) -> list[Step]:
    _, rows = put_back(state, seen)
    if not state.stopped:
        for stage in seen.stages(state):
            rows += _servers(state, seen, stage[0]) if stage[0].servers else _clients(state, seen, stage)
    for name in seen.groups:
        rows += _shrinking(state, seen, state.group(name))
    return rows


def _servers(state: RollState, seen: RollSeen, rolled: RolledGroup) -> list[Step]:
    rows: list[Step] = []
    for host in seen.old(state, rolled):
        role = "the leader, so it hands over first" if seen.cluster.leads(host) else "a follower"
        why = f"{role}; {rolled.name} grows by one first"
        rows.append(ReplaceServer(target=host.name, why=why, host=host.instance.id))
    return rows


def _clients(state: RollState, seen: RollSeen, stage: list[RolledGroup]) -> list[Step]:
    old = {rolled.name: seen.old(state, rolled) for rolled in stage}
    hosts = [(name, host) for name in old for host in old[name]]
    return [
        ReplaceClient(
            target=host.name, why=f"batch {number}; {name} grows by {len(old[name])} first", host=host.instance.id
        )
        for number, batch in enumerate(chunks(hosts, seen.settings.batch), 1)
        for name, host in batch
    ]


def _shrinking(state: RollState, seen: RollSeen, rolled: RolledGroup) -> list[Step]:
    group = seen.groups[rolled.name]
    old = seen.old(state, rolled)
    if state.stopped:
        old = [host for host in old if host.instance.id in state.batch and seen.has_left_raft(state, host)]
    unneeded = max(rolled.surplus - len(old), 0)
    unlaunched = min(unneeded, max(group.desired - len(group.instances), 0))
    shed = sheddable(seen, rolled)[: unneeded - unlaunched]

    def termination(host: Host, why: str) -> Step:
        instance = host.instance.id
        return TerminateInstance(target=instance, why=why, host=instance, group=group.name, desired=group.desired)

    rows = [termination(host, "it has left raft") for host in old] if state.stopped else []
    rows += [termination(host, "the roll added it, and it is not needed") for host in shed]
    desired = group.desired - min(rolled.surplus, len(old)) - unlaunched - len(shed)
    maximum = max(rolled.own_maximum, desired)
    if unlaunched or group.maximum > maximum:
        why = f"to {desired}, of {maximum} at most: without the roll's surplus"
        rows.append(ResizeGroup(target=group.name, why=why, desired=desired, maximum=maximum))
    return rows
