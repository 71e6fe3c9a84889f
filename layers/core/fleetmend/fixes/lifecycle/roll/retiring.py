"""How an empty host leaves: its services are withdrawn, it is taken out of each raft, and it is terminated.

Old hosts and the roll's own surplus go the same way. Every check is made again on the pass that terminates.
"""

from dataclasses import replace

from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.half_out import WAITED_FOR, seats_after, who_goes_first
from fleetmend.fixes.lifecycle.roll import services, successors
from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, act, patience, wait_for, wait_for_quiet
from fleetmend.fixes.lifecycle.roll.hosts import RolledHost
from fleetmend.fixes.lifecycle.roll.order import unable
from fleetmend.fixes.lifecycle.roll.quorums import is_replaced, objection_to_leaving, way_out_of
from fleetmend.fixes.lifecycle.roll.records import GroupChange, HostSeat, TerminatedHost
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import TerminateInstance
from fleetmend.fixes.nomad.leaving import RetireServer
from fleetmend.fixes.shared.leftovers import Trace
from fleetmend.fixes.shared.seats import CountAsDead, DeadSeat
from fleetmend.systems.autoscaling import Group


def hold(state: RollState, seen: RollSeen) -> RollDecision | None:
    """None if every cluster can spare the batch. This comes before its drain, and before each later step."""
    for host in seen.hosts(state.batch):
        if objection := objection_to_leaving(state, seen, host):
            why = f"{host.name} stays: {objection}"
            return wait_for(state, seen, "the quorum", limit=patience(seen), why=why, failure=why)
    return None


def retire(state: RollState, seen: RollSeen) -> RollDecision:
    """The next step of the batch's first host."""
    host = seen.hosts(state.batch)[0]
    state = successors.with_services_noted(state, seen, host)
    if decision := successors.wait_for_services(state, seen, host):
        return decision
    state = state.changed(phase="retiring")
    group = seen.group_of(host.id)
    assert group
    if _waits_for_quiet(host, group) and (busy := seen.busy(state, group.name)):
        return wait_for_quiet(state, seen, busy)
    way = way_out_of(state, seen, host)
    if way.step and (decision := _wait_for_another_server(state, seen, host)):
        return decision
    if decision := services.withdraw(state, seen, host.id):
        return decision
    if way.lost_seat:
        state = state.changed(later_seats=seats_after(way.lost_seat, host.id, seen.views))
    if way.step:
        decision = act(_with_dead_seat(state, way.step, way.lost_seat), seen, [way.step])
    else:
        decision = _terminate(state, seen, host, group)
    return replace(decision, quorum=way.quorum, leases=way.leases)


def _wait_for_another_server(state: RollState, seen: RollSeen, host: RolledHost) -> RollDecision | None:
    """The limit is longer than an abandoned drain is waited for, so that such a drain does not stop the roll."""
    first = who_goes_first(host.id, seen.views, seen.half_out)
    if not first:
        return None
    why = f"{host.name} waits: {first}"
    return wait_for(state, seen, "another server to leave", limit=WAITED_FOR + patience(seen), why=why, failure=why)


def _waits_for_quiet(host: RolledHost, group: Group) -> bool:
    """A group is never quiet while it keeps replacing a host that joins nothing, or while a launch hook holds one."""
    is_held_at_launch = host.id in group.pending and not group.refreshing
    return host.is_member and not is_held_at_launch


def _with_dead_seat(state: RollState, step: Step, lost: DeadSeat | None) -> RollState:
    """The state remembers the seat, in order to put it back."""
    if lost is None:
        return state
    if isinstance(step, RetireServer):
        state = state.changed(retired=state.retired | {step.target: step.server})
    if not isinstance(step, CountAsDead):
        state = state.retiring_host(step.host, f"{lost.system}/{lost.cluster}")
    seat = HostSeat(instance=step.host, **dict(lost))
    return state if seat in state.counted else state.changed(counted=[*state.counted, seat])


def _terminate(state: RollState, seen: RollSeen, host: RolledHost, group: Group) -> RollDecision:
    shrink = state.group(group.name).surplus > 0
    gone = TerminatedHost(instance=host.id, traces=_traces(state, seen, host))
    for in_nomad in seen.nomad.hosts([host.id]):
        gone = gone.changed(node=in_nomad.node_id, server=in_nomad.server_id)
    step = TerminateInstance(
        target=host.id,
        why="it holds no work, and every quorum can spare it",
        host=host.id,
        group=group.name,
        desired=group.desired,
        shrink=shrink,
        node=gone.node,
        unable=tuple(unable(state, seen)),
    )
    change = GroupChange(
        group=group.name,
        desired=group.desired - 1 if shrink else group.desired,
        maximum=group.maximum,
        terminates=gone,
        replaces=is_replaced(state, seen, host),
        at=seen.now,
    )
    return act(state.changed(change=change), seen, [step])


def _traces(state: RollState, seen: RollSeen, host: RolledHost) -> tuple[Trace, ...]:
    """Also for a cluster that it has left, which may no longer say that it knows the host."""
    keys = dict.fromkeys([*host.memberships, *(state.retiring_from if state.retiring == host.id else ())])
    return tuple(Trace(cluster=key, instance=host.id, addresses=host.instance.addresses) for key in keys)
