"""All that a drain would do from here, which `fleetmend plan` prints."""

from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.drain.advice import will_lapse
from fleetmend.fixes.lifecycle.drain.client import first_step
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision
from fleetmend.fixes.lifecycle.drain.rafts import (
    thin_raft_warnings,
    way_through,
)
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.services import (
    to_withdraw,
)
from fleetmend.fixes.lifecycle.drain.state import DrainState


def with_preview(decision: DrainDecision, state: DrainState, seen: DrainSeen) -> DrainDecision:
    if seen.problem:
        return decision
    offers = to_withdraw(state, seen)
    steps: list[Step] = first_step(state, seen)
    steps += [services.withdraw for services in offers.values() if services.withdraw]
    way = way_through(seen.own_views, state, seen)
    decision.remaining = [*steps, *way.steps] or decision.steps
    decision.quorum = way.quorum
    if seen.request.mode == "plan":
        if decision.steps and decision.status == "waiting":
            decision.message = f"these steps would take {seen.name} out"
        decision.warnings += thin_raft_warnings(seen.own_views, seen)
        decision.warnings += [will_lapse(cluster, offer.lapses) for cluster, offer in offers.items() if offer.lapses]
    return decision
