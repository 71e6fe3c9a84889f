"""Takes back what the roll did to hosts that are going to stay after all, unless somebody else has touched them."""

from fleetmend.core.model import Json
from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.roll import services
from fleetmend.fixes.lifecycle.roll.records import ClosedClient, HostSeat
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.nomad.leaving import MakeEligible, StopDrain, drained_by_another
from fleetmend.fixes.shared.seats import CountAgain


def is_taken_over(closed: ClosedClient, node: Json) -> bool:
    return drained_by_another(node, label=closed.label, before=closed.drain_before)


def put_back(state: RollState, seen: RollSeen) -> tuple[RollState, list[Step]]:
    """The state without what needs nothing more, and the steps for the rest."""
    going = set(state.batch)
    if not state.stopped:
        going |= {host.id for host in seen.all_old(state)}
    why = "the roll has stopped" if state.stopped else "the roll no longer replaces it"
    state, reopen = _reopen(state, seen, going, why) if seen.nomad.was_read else (state, [])
    state, restore = services.restore(state, seen)
    # A host that a scale-in has taken may have been let go by its drain, which counts the same seat as dead.
    counted = [seat for seat in state.counted if not seen.is_leaving(seat.instance)]
    count_again = [_count_again(seat, why) for seat in counted if seat.instance not in state.batch]
    return state.changed(counted=counted), [*restore, *reopen, *count_again]


def _count_again(seat: HostSeat, why: str) -> CountAgain:
    return CountAgain(
        target=seat.instance, why=why, host=seat.instance, system=seat.system, cluster=seat.cluster, server=seat.server
    )


def _reopen(state: RollState, seen: RollSeen, going: set[str], why: str) -> tuple[RollState, list[Step]]:
    instances = {host.node["ID"]: instance for instance, host in seen.nomad.cluster.hosts.items() if host.node}
    terminated = {gone.node for gone in state.gone}
    remembered = []
    steps: list[Step] = []
    notes = []
    for closed in state.closed:
        node = seen.nomad.nodes.get(closed.node)
        instance = instances.get(closed.node, "")
        if node is None or closed.node in terminated:
            continue
        if instance in state.batch:
            remembered.append(closed)
        elif node["SchedulingEligibility"] == "eligible":
            continue
        elif instance in going or (not instance and not state.stopped and state.phase != "shrinking"):
            remembered.append(closed)  # A client that is down shows on no host, and may yet be replaced.
        elif seen.is_leaving(instance):
            notes.append(f"{node['Name']} stays ineligible: its group is scaling it in")
        elif is_taken_over(closed, node):
            if closed.was_eligible:
                notes.append(f"{node['Name']} stays ineligible: somebody else has drained it since")
        elif closed.was_eligible or node["Drain"]:
            remembered.append(closed)
            kind = MakeEligible if closed.was_eligible else StopDrain
            steps.append(kind(target=node["Name"], why=why, host=instance, node=closed.node))
    return state.changed(closed=remembered).noting(*notes), steps
