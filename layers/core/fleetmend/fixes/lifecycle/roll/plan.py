"""The next decision of a roll, from its state and one look. There is a function for each phase.

A group has a surplus while the roll has made it larger. Going forward, an old host leaves for each host of the surplus.
Once the roll has stopped, the surplus itself leaves, by the same phases.
"""

from collections.abc import Sequence
from dataclasses import replace

from fleetmend.core.model import Skip
from fleetmend.fixes.lifecycle.roll import cleaning, decisions, drains, jobs, outages, retiring, sizes, surplus, zones
from fleetmend.fixes.lifecycle.roll.decisions import RollDecision
from fleetmend.fixes.lifecycle.roll.hosts import RolledHost
from fleetmend.fixes.lifecycle.roll.joining import with_roles_noted, yet_to_join
from fleetmend.fixes.lifecycle.roll.order import in_turn, stages
from fleetmend.fixes.lifecycle.roll.preview import remaining
from fleetmend.fixes.lifecycle.roll.putting_back import put_back
from fleetmend.fixes.lifecycle.roll.quorums import with_voters_noted
from fleetmend.fixes.lifecycle.roll.records import RolledGroup
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.services import with_lapsing_repeated
from fleetmend.fixes.lifecycle.roll.starting import begin, objection_to_start
from fleetmend.fixes.lifecycle.roll.state import RollState

CANCELLED = "it was cancelled"
NOTHING_IS_OLD = "every other instance is on its group's launch template"
LEAST_WARM_POOL = 10
"""A warm pool may hand a group this many old hosts, or as many as its maximum, before the roll stops."""


def plan(state: RollState | None, seen: RollSeen) -> RollDecision:
    if state and state.names != list(seen.names):
        unfinished = f"a roll of {', '.join(state.names)} is unfinished; apply that one first"
        return RollDecision().refuse(f"{unfinished}, or run: fleetmend cancel {seen.run}")
    if seen.objection_on_record:
        return RollDecision().refuse(seen.objection_on_record)
    if state is None and seen.cluster_outage:
        return RollDecision().refuse(seen.cluster_outage)
    if state is None:
        return _starting(None, seen)
    state = state.changed(origins=dict(seen.origins))
    if state.wait is None:  # The engine clears it after a pause, and then every deadline starts again.
        state = state.progressed()
    if seen.cancelled and state.phase == "starting":
        return RollDecision(state.changed(phase="cancelled"), message="It had changed nothing.")
    if seen.cancelled and not state.stopped:
        state = decisions.stop(state, CANCELLED)
    if seen.aws_outage:
        return outages.during_outage(state, seen)
    if seen.wrong_cluster:
        return outages.in_wrong_cluster(seen)
    if not state.stopped and (deleted := [name for name in state.names if name not in seen.groups]):
        return RollDecision().refuse(
            f"{deleted[0]} no longer exists; to end its roll, run: fleetmend cancel {seen.run}"
        )
    state, warnings = zones.with_suspensions_checked(state, seen)
    decision = _going_on(state, seen)
    # They are told at once, and not only in the last report.
    return replace(decision, warnings=[*decision.warnings, *(new for new in warnings if new not in decision.warnings)])


def _going_on(state: RollState, seen: RollSeen) -> RollDecision:
    """AWS has answered, and no cluster is the wrong one."""
    if sizes.is_lagging(state, seen):
        return RollDecision(state).wait(2, "waiting for AWS to show the roll's last change")
    state = sizes.accounted(state, seen)
    if seen.cluster_outage:
        return outages.during_outage(state, seen)
    state = outages.after_outage(state, seen)
    if state.phase == "starting":
        return _starting(state, seen)
    state = with_voters_noted(with_roles_noted(state, seen), seen)
    state = _with_the_batch_checked(cleaning.with_the_cleaned_forgotten(state, seen), seen)
    return _with_report(with_lapsing_repeated(_next(state, seen), seen), state, seen)


def _next(state: RollState, seen: RollSeen) -> RollDecision:
    state, steps = put_back(state, seen)
    if steps:
        return decisions.act(state, seen, steps)
    if state.is_ending:
        return decisions.end(zones.with_unevenness_noted(state, seen), seen)
    return _draining(state, seen) if state.batch else _cleaning(state, seen)


def _with_the_batch_checked(state: RollState, seen: RollSeen) -> RollState:
    """A host stays in the batch only while the reasons for which it was chosen still hold."""

    def still_goes(instance: str) -> bool:
        host = seen.all_hosts.get(instance)
        group = seen.group_of(instance)
        if host is None or group is None or host.exempt:
            return False
        rolled = state.group(group.name)
        if seen.has_left_raft(state, host):
            return True
        if state.phase == "restoring":
            return False
        if not state.stopped and seen.all_old(state):
            return host in seen.old(rolled)
        return rolled.surplus > 0 and host in surplus.sheddable(state, seen, rolled)

    return decisions.drop_from_batch(state, seen, [instance for instance in state.batch if not still_goes(instance)])


def _with_report(decision: RollDecision, state: RollState, seen: RollSeen) -> RollDecision:
    """Adds what only the report needs: the progress, the exempt hosts, and all that is left to do."""
    exempt = [host for rolled in state.groups for host in seen.outdated(rolled) if host.exempt]
    skipped = [Skip(host.name, "exempt by fleetmend=ignore", host.id) for host in exempt]
    if decision.state:
        hosts = max(state.replaced + len(seen.all_old(state)), 1)
        decision = replace(decision, state=decision.state.changed(step=min(state.replaced + 1, hosts), steps=hosts))
    ends = decision.state and decision.state.ended
    return replace(decision, skipped=skipped, remaining=[] if ends else remaining(state, seen))


def _starting(stored: RollState | None, seen: RollSeen) -> RollDecision:
    """Nothing has been changed yet, so the groups are noted afresh on each pass. Only a wait has been stored."""
    state = begin(seen)
    if stored:
        state = state.changed(wait=stored.wait, waits=stored.waits)
    if busy := next(filter(None, (seen.busy(state, name) for name in state.names)), ""):
        decision = decisions.wait_for_quiet(state, seen, busy)
    elif objection := objection_to_start(state, seen):
        return RollDecision(stored.changed(phase="failed") if stored else None).refuse(objection)
    elif not stages(state, seen):
        decision = RollDecision(stored.changed(phase="done") if stored else None, message=NOTHING_IS_OLD)
    else:
        decision = _growing(state.progressed(), seen)
    return _with_report(decision, state, seen)


def _growing(state: RollState, seen: RollSeen) -> RollDecision:
    """Clients of all groups are closed together, so that no work moves to an old one."""
    stage = stages(state, seen)[0]
    state = state.changed(phase="growing")
    if decision := zones.suspend_rebalancing(state, seen) or _make_room(state, seen, stage):
        return decision
    with_a_replacement = [host for rolled in stage for host in in_turn(state, seen, rolled)[: rolled.surplus]]
    closing = [host.id for rolled in stage for host in seen.old(rolled) if _is_closed_early(seen, rolled, host)]
    closing = list(dict.fromkeys([*(host.id for host in with_a_replacement), *closing]))
    if decision := drains.close(state, seen, closing, "it is on an old launch template"):
        return decision
    return _choose(state, seen, with_a_replacement[: _batch_size(stage[0], seen)])


def _is_closed_early(seen: RollSeen, rolled: RolledGroup, host: RolledHost) -> bool:
    """Before it has a replacement. An old client that a warm pool has supplied is one itself, and must take work."""
    return rolled.servers or (seen.settings.surge is not None and host.id in rolled.found)


def _batch_size(rolled: RolledGroup, seen: RollSeen) -> int:
    return 1 if rolled.servers else seen.settings.batch


def _make_room(state: RollState, seen: RollSeen, stage: Sequence[RolledGroup]) -> RollDecision | None:
    """None once the groups have their surplus, all of it has joined, and nothing else is changing them."""
    for rolled in stage:
        group = seen.groups[rolled.name]
        wanted = surplus.wanted_surplus(seen, rolled)
        if rolled.surplus >= wanted or yet_to_join(state, seen, rolled) or seen.busy(state, rolled.name):
            continue
        if rolled.replaced >= len(rolled.found) + max(rolled.own_maximum, LEAST_WARM_POOL):
            return decisions.give_up(state, seen, f"{group.name} keeps launching old hosts; empty its warm pool")
        desired = rolled.own_size + wanted
        maximum = max(group.maximum, desired)
        return decisions.resize(state, seen, group, desired=desired, maximum=maximum, why="room for replacements")
    if missing := next(filter(None, (yet_to_join(state, seen, rolled) for rolled in stage)), None):
        return decisions.wait_to_join(state, seen, *missing)
    if busy := next(filter(None, (seen.busy(state, rolled.name) for rolled in stage)), ""):
        return decisions.wait_for_quiet(state, seen, busy)
    return None


def _choose(state: RollState, seen: RollSeen, hosts: Sequence[RolledHost]) -> RollDecision:
    """Their allocations are read on the next pass."""
    state = state.with_batch(*(host.id for host in hosts)).changed(phase="draining", retiring="", retiring_from=())
    return decisions.act(state, seen, [], what="choosing the next hosts")


def _draining(state: RollState, seen: RollSeen) -> RollDecision:
    state = drains.with_drain_progress(state, seen).changed(phase="draining")
    growing = _make_room(state.changed(phase="growing"), seen, _lacking_replacements(state, seen))
    return growing or retiring.hold(state, seen) or drains.drain(state, seen) or retiring.retire(state, seen)


def _lacking_replacements(state: RollState, seen: RollSeen) -> list[RolledGroup]:
    """An old host goes on leaving only while its replacement is there, unless it has left raft already."""
    leaving = [host for host in seen.hosts(state.batch) if not state.stopped and not seen.has_left_raft(state, host)]
    groups = [rolled for rolled in state.groups if any(host in leaving for host in seen.old(rolled))]
    return [rolled for rolled in groups if not rolled.surplus or yet_to_join(state, seen, rolled)]


def _cleaning(state: RollState, seen: RollSeen) -> RollDecision:
    if decision := cleaning.clean(state.changed(phase="cleaning"), seen, last=False):
        return decision
    return _growing(state, seen) if not state.stopped and stages(state, seen) else _shrinking(state, seen)


def _shrinking(state: RollState, seen: RollSeen) -> RollDecision:
    state, steps = put_back(state.changed(phase="shrinking"), seen)
    if steps:
        return decisions.act(state, seen, steps)
    if not state.stopped and (decision := zones.even_out(state, seen)):
        return decision
    if decision := surplus.withdraw_unlaunched(state, seen):
        return decision
    for rolled in state.groups:
        if going := surplus.sheddable(state, seen, rolled)[: rolled.surplus]:
            return _choose(state, seen, going[: _batch_size(rolled, seen)])
        if unlisted := surplus.unlisted(seen, rolled):
            why = f"EC2 does not list {unlisted} as running"
            return decisions.wait_for(state, seen, "EC2", limit=decisions.patience(seen), why=why, failure=why)
    return _ending(state, seen)


def _ending(state: RollState, seen: RollSeen) -> RollDecision:
    if decision := surplus.restore_maximum(state, seen):
        return decision
    if decision := cleaning.clean(state.changed(phase="cleaning"), seen, last=True):
        return decision
    if not state.stopped and (decision := jobs.wait_for_jobs(state, seen)):
        return decision
    return decisions.end(zones.with_unevenness_noted(state, seen), seen)
