"""How a batch's work moves: its Nomad clients are closed and drained. Without Nomad, there is nothing to do."""

from collections.abc import Iterable, Sequence

from fleetmend.core.wording import counted
from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, act, give_up, wait_for
from fleetmend.fixes.lifecycle.roll.jobs import wait_for_jobs, with_jobs_noted
from fleetmend.fixes.lifecycle.roll.putting_back import is_taken_over
from fleetmend.fixes.lifecycle.roll.records import ClosedClient
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.nomad.leaving import DrainNode, MakeIneligible, last_drain
from fleetmend.fixes.nomad.region import Host


def close(state: RollState, seen: RollSeen, instances: Iterable[str], why: str) -> RollDecision | None:
    """None once no new work can reach them."""
    hosts = seen.nomad.hosts(instances)
    nodes = [(host.instance.id, host.node) for host in hosts if host.node and host.eligible and not host.ambiguous]
    if not nodes:
        return None
    closed = [ClosedClient(node=node["ID"], was_eligible=True, drain_before=last_drain(node)) for _, node in nodes]
    steps = [MakeIneligible(target=node["Name"], why=why, host=instance, node=node["ID"]) for instance, node in nodes]
    return act(state.with_closed(*closed), seen, steps)


def with_drain_progress(state: RollState, seen: RollSeen) -> RollState:
    """An allocation makes progress when it is told to stop, and when it has."""
    state = with_jobs_noted(state, seen)
    allocations = [allocation for host in seen.nomad.hosts(state.batch) for allocation in host.allocations]
    not_yet_stopping = [allocation for allocation in allocations if allocation.get("DesiredStatus") == "run"]
    load = len(allocations) + len(not_yet_stopping)
    if state.least_load is None or load < state.least_load:
        state = state.changed(least_load=load).progressed()
    return state


def drain(state: RollState, seen: RollSeen) -> RollDecision | None:
    """None once the batch is known to be empty, and its work runs elsewhere. No drain begins while work is missing."""
    hosts = seen.nomad.hosts(state.batch)
    why = "it is about to go"
    if interrupted := next((host for host in hosts if _drain_was_cancelled(state, host)), None):
        return give_up(state, seen, f"somebody else ended the drain of {interrupted.name}")
    decision = close(state, seen, state.batch, why) or wait_for_jobs(state, seen)
    if decision := decision or _start_drains(state, seen, hosts, why):
        return decision
    for host in hosts:
        if work := work_on(host) or _unseen_work_on(state, seen, host):
            failure = f"{host.name} did not drain: {work}"
            return wait_for(state, seen, "the drain", limit=seen.settings.drain_timeout, why=work, failure=failure)
    return None


def work_on(host: Host) -> str:
    """Why the host cannot be called empty. System and CSI tasks count until they have stopped."""
    if host.ambiguous:
        return f"another instance has the address of {host.instance.id}, so Nomad's word on it cannot be trusted"
    count = len(host.allocations)
    if host.allocations and host.node and not host.ready:
        return f"{host.name} is {host.node['Status']}, and {counted(count, 'allocation')} may still run there"
    if host.allocations:
        return f"{counted(count, 'allocation has', 'allocations have')} yet to move from {host.name}"
    if host.hides_allocations:
        return f"{host.name} may run work that the token cannot see; give it read-job in the namespace *"
    return ""


def _unseen_work_on(state: RollState, seen: RollSeen, host: Host) -> str:
    """Only a host that came during the roll may go without a client's word: it may never have joined."""
    instance = host.instance.id
    was_client = any(rolled.clients and instance in rolled.found for rolled in state.groups)
    only_a_server = host.server or seen.nomad.cluster.seat_of(host) or instance == state.retiring
    if host.node is None and (instance in seen.nomad.untraced_work or (was_client and not only_a_server)):
        return f"the client on {instance} is down or cannot be identified, and its work may still run"
    return ""


def _closed(state: RollState, host: Host) -> ClosedClient | None:
    return next((closed for closed in state.closed if host.node and closed.node == host.node["ID"]), None)


def _drain_was_cancelled(state: RollState, host: Host) -> bool:
    closed = _closed(state, host)
    if not closed or not closed.drained or not host.node or host.draining:
        return False
    status = (host.node.get("LastDrain") or {}).get("Status")
    return last_drain(host.node) != closed.drain_before and status == "canceled"


def _start_drains(state: RollState, seen: RollSeen, hosts: Sequence[Host], why: str) -> RollDecision | None:
    """A drain that is running is left alone, whoever began it. One whose tasks have all been told to stop is over."""
    steps = []
    for host in hosts:
        if not (host.node and host.ready and host.has_work_to_move) or host.draining or host.ambiguous:
            continue
        earlier = _closed(state, host)
        ours = bool(earlier and earlier.was_eligible and not is_taken_over(earlier, host.node))
        closed = ClosedClient(node=host.node["ID"], was_eligible=ours, drain_before=last_drain(host.node), drained=True)
        state = state.with_closed(closed)
        name = host.node["Name"]
        steps.append(
            DrainNode(target=name, why=why, host=host.instance.id, node=closed.node, seconds=0, label=closed.label)
        )
    return act(state, seen, steps) if steps else None
