"""The phase `draining`: a client is told to drain, and is waited for until it is empty or its time is up."""

from datetime import datetime
from typing import NamedTuple

from fleetmend.core.model import Json
from fleetmend.core.steps import Step
from fleetmend.core.wording import counted
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision, give_up, in_phase, waiting
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import OVERTIME, SPOT_NOTICE, DrainedNode, DrainState
from fleetmend.fixes.nomad.jobs import shortfall
from fleetmend.fixes.nomad.leaving import DrainNode, cordoned_since_its_drain, drained_by_another, last_drain
from fleetmend.fixes.nomad.region import Host


class WorkLeft(NamedTuple):
    """Something that keeps a client, in the words for a wait and in those for a missed deadline."""

    waiting_for: str
    missed: str


def draining(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    """None once the client is empty and its jobs run elsewhere, or its time is up."""
    host = seen.host
    if host is None or seen.problem or is_left_alone(state, seen):
        return None
    if host.node and not seen.exempt:
        if _ended_by_an_operator(state, host, seen):
            theirs = state.changed(drained=None)  # Nothing of it is ours to put back any more.
            return give_up(theirs, f"somebody else has ended the drain of {host.name}, and that stands")
        if _must_send_drain(state, host, seen):
            return _send_drain(state, host, host.node, seen)
    if host.draining and seen.now < state.deadline + OVERTIME:
        if not host.allocations:
            return waiting(state, seen, f"{host.name} shows no allocation, but Nomad has not ended its drain")
        allocations = counted(len(host.allocations), "allocation is", "allocations are")
        return waiting(state, seen, f"{allocations} still on {host.name}")
    left = work_left(state, host, seen)
    if left and seen.now < state.deadline:
        return waiting(state, seen, f"waiting for {left[0].waiting_for}")
    return None


def is_left_alone(state: DrainState, seen: DrainSeen) -> bool:
    """An exempt client is not waited for, unless it became exempt only after its drain had begun."""
    return seen.exempt and state.deadline_in_nomad is None


def needs_drain(host: Host) -> bool:
    return bool(host.node) and not host.draining and (host.eligible or host.has_work_to_move)


def _ended_by_an_operator(state: DrainState, host: Host, seen: DrainSeen) -> bool:
    """It counts only for a drain by hand. A host that AWS is taking is drained again."""
    had_begun = state.deadline_in_nomad is not None or _answer_was_lost(state.drained, host, seen)
    return not state.is_taken_by_aws and had_begun and needs_drain(host) and not _is_ours(state.drained, host)


def _answer_was_lost(drained: DrainedNode | None, host: Host, seen: DrainSeen) -> bool:
    """This run asked for a drain, and Nomad has begun one since."""
    if drained is None or host.node is None or drained.id != host.node["ID"]:
        return False
    return drained.label == _label(seen) and last_drain(host.node) != drained.drain_before


def _label(seen: DrainSeen) -> str:
    return f"fleetmend nomad-drain, run {seen.run}"


def _is_ours(drained: DrainedNode | None, host: Host) -> bool:
    if drained is None or host.node is None or drained.id != host.node["ID"]:
        return False
    return is_as_we_left_it(host.node, drained)


def is_as_we_left_it(node: Json, drained: DrainedNode) -> bool:
    if node["SchedulingEligibility"] == "eligible" or cordoned_since_its_drain(node):
        return False
    return not drained_by_another(node, label=drained.label, before=drained.drain_before)


def _must_send_drain(state: DrainState, host: Host, seen: DrainSeen) -> bool:
    assert host.node
    deadline_is_unsent = state.deadline_in_nomad != state.deadline
    warned_late = deadline_is_unsent and state.spot_warning is not None and seen.now < state.spot_warning + SPOT_NOTICE
    if seen.now >= state.deadline and not warned_late:
        return False
    if not host.draining:
        return deadline_is_unsent or needs_drain(host)
    if _is_ours(state.drained, host):
        return deadline_is_unsent
    # Somebody else's drain stands, unless it would outlast the host.
    forced_at = _forced_at(host.node)
    return state.is_taken_by_aws and (forced_at is None or forced_at > state.deadline)


def _forced_at(node: Json) -> float | None:
    strategy = node.get("DrainStrategy") or {}
    return datetime.fromisoformat(strategy["ForceDeadline"]).timestamp() if strategy.get("Deadline") else None


def _send_drain(state: DrainState, host: Host, node: Json, seen: DrainSeen) -> DrainDecision:
    if state.drained and _is_ours(state.drained, host):
        drained = state.drained
    else:
        drained = DrainedNode(
            id=node["ID"],
            was_eligible=host.eligible,
            was_draining=host.draining,
            label=_label(seen),
            drain_before=last_drain(node),
        )
    step = DrainNode(
        target=node["Name"],
        why=_why(state),
        host=seen.instance,
        node=node["ID"],
        seconds=max(1, state.deadline - seen.now),
        label=drained.label,
    )
    state = in_phase(
        state.changed(drained=drained), "draining", waits_for="its work to move", now=seen.now, until=state.deadline
    )
    return DrainDecision(state, [step]).wait(1, f"{host.name} is leaving")


def _why(state: DrainState) -> str:
    if state.spot_warning is not None:
        return "a Spot interruption is coming"
    return "Auto Scaling is taking it away" if state.hook else "asked for"


def first_step(state: DrainState, seen: DrainSeen) -> list[Step]:
    """For a plan that is held, and lists all that would follow."""
    decision = draining(state, seen)
    return list(decision.steps) if decision else []


def work_left(state: DrainState, host: Host, seen: DrainSeen) -> list[WorkLeft]:
    """What must happen before the client counts as empty."""
    left = [WorkLeft(f"{job} to run elsewhere", f"{job} ran elsewhere") for job in shortfall(state.jobs, seen.running)]
    if host.allocations:
        tasks = f"{counted(len(host.allocations), 'allocation')} on {host.name}"
        left.append(WorkLeft(f"{tasks} to stop", f"{tasks} had stopped"))
    if host.hides_allocations:
        cause = "the token cannot read every namespace"
        left.append(WorkLeft(f"the deadline, because {cause}", f"{host.name} was seen to be empty: {cause}"))
    if host.ambiguous and state.role == "client":
        cause = "another instance has its address too"
        left.append(WorkLeft(f"the deadline, because {cause}", f"it could be drained: {cause}"))
    return left
