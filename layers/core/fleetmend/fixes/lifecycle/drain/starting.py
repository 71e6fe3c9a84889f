"""Whether a request begins a drain. A hook must be answered whatever the host is; any other needs work to do."""

from fleetmend.core.model import Skip
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision
from fleetmend.fixes.lifecycle.drain.doubt import unanswered
from fleetmend.fixes.lifecycle.drain.rafts import objection_to_leaving
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.systems import RUNS_WORK
from fleetmend.fixes.shared.participant import Membership


def nothing_to_do(state: DrainState | None, seen: DrainSeen) -> DrainDecision | None:
    def skip(why: str) -> DrainDecision:
        return DrainDecision(skipped=[Skip(seen.name, why, seen.instance)])

    is_a_spot_drain = state and state.spot_warning is not None and not state.hook and state.phase != "returning"
    if seen.warning_is_old and not is_a_spot_drain:
        return skip("the Spot warning is old")
    is_its_warning = state and state.spot_warning is not None and state.spot_warning == seen.spot_warning
    is_returning = state and state.phase == "returning" and is_its_warning
    if is_returning or (seen.has_restarted and not is_a_spot_drain):
        return skip("it has been started again since the Spot warning")
    if state:
        return None
    if seen.request.hook:
        answered = seen.previous and seen.previous.hook == seen.request.hook
        return skip("its hook has been answered") if answered else None
    if seen.stopped:
        return skip("it is not running")
    memberships = _memberships_that_count(seen)
    is_live = any(found.is_client or found.is_server for found in memberships)
    problem = seen.problem if is_live or _minds_only_its_nomad(seen) else unanswered(seen)
    if problem and seen.spot_warning is not None:
        return None
    if problem:
        return DrainDecision().refuse(problem) if seen.nomad else DrainDecision().end("failed", problem)
    if seen.exempt:
        return skip("exempt by fleetmend=ignore")
    if any(found.ambiguous for found in memberships):
        why = "another instance has its address too, so what a cluster has there may not be its own"
        return DrainDecision().refuse(f"{seen.instance} is left alone: {why}") if seen.by_hand else skip(why)
    if is_live:
        return None
    if memberships:
        return skip("its client is down")
    return skip("Nomad does not know this host" if _minds_only_its_nomad(seen) else "no cluster knows this host")


def _minds_only_its_nomad(seen: DrainSeen) -> bool:
    return seen.nomad_only or bool(seen.finisher)


def _memberships_that_count(seen: DrainSeen) -> list[Membership]:
    if not _minds_only_its_nomad(seen):
        return seen.memberships
    view = seen.view_of(f"{RUNS_WORK}/{seen.region}")
    membership = view.membership(seen.instance) if view else None
    return [membership] if membership else []


def refusal_to_start(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    """A person's request is refused before anything is changed, if a cluster cannot spare the host."""
    objection = objection_to_leaving(state, seen)
    if not objection and state.role != "client":
        objection = unanswered(seen) or ("" if seen.nomad_only else seen.capacity_problem)
    if not objection and seen.elsewhere and seen.request.cluster and not seen.nomad_only:
        objection = "a host leaves all of its clusters together, so leave out --cluster"
    return DrainDecision().refuse(f"{seen.name} stays: {objection}") if objection else None
