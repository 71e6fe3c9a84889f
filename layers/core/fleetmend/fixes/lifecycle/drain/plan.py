"""Plans a drain's next step. The phase follows from what is seen: looking, draining, retiring, releasing."""

from fleetmend.core.model import Skip
from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.drain import putting_back
from fleetmend.fixes.lifecycle.drain.client import draining, is_left_alone, work_left
from fleetmend.fixes.lifecycle.drain.decisions import DrainDecision, give_up, held, held_until, in_phase
from fleetmend.fixes.lifecycle.drain.notices import after_lapse, with_notice
from fleetmend.fixes.lifecycle.drain.release import may_go_as_a_client, release, releasing
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.voters import WayOut, is_server, seats_of_host, way_out
from fleetmend.fixes.nomad.leaving import RetireServer
from fleetmend.fixes.nomad.participant import inabilities
from fleetmend.fixes.nomad.region import Host
from fleetmend.fixes.shared.seats import DeadSeat

QUIET_TROUBLE = 30
"""Seconds for which an error is only waited out. After that, the hold is reported as a refusal."""


def plan(state: DrainState | None, seen: DrainSeen) -> DrainDecision:
    if seen.request.notice == "back":
        return putting_back.returning(state or seen.previous, seen)
    if seen.request.notice == "lapsed":
        return after_lapse(state, seen)
    if state and seen.cancelling:
        return putting_back.cancelling(state, seen)
    if nothing := _nothing_to_do(state, seen):
        return nothing
    if state and seen.paused and not seen.request.hook and seen.request.mode == "apply":
        return DrainDecision().refuse("the drain goes on after the pause", retry_after=30)
    state = _with_findings(with_notice(state, seen), seen)
    if seen.paused and seen.request.hook:
        return _while_paused(state, seen)
    if seen.stopped:
        return releasing(state, seen, "it is not running")
    decision = draining(state, seen) or _in_doubt(state, seen) or _retiring(state, seen)
    if seen.host and not seen.problem and decision.remaining is None:
        decision.remaining = [*decision.steps, *_way_out(state, seen).steps]
    return decision


def _nothing_to_do(state: DrainState | None, seen: DrainSeen) -> DrainDecision | None:
    """A hook must be answered whatever the host is. Any other request begins a drain only where there is work."""

    def skip(why: str) -> DrainDecision:
        return DrainDecision(skipped=[Skip(seen.host.name if seen.host else seen.instance, why, seen.instance)])

    is_a_spot_drain = state and state.spot_warning is not None and not state.hook
    if seen.warning_is_old and not is_a_spot_drain:
        return skip("the Spot warning is old")
    if state:
        return None
    if seen.request.hook:
        answered = seen.previous and seen.previous.hook == seen.request.hook
        return skip("its hook has been answered") if answered else None
    if seen.stopped:
        return skip("it is not running")
    if seen.problem and seen.spot_warning is not None:
        return None
    if seen.problem or not seen.host:
        return DrainDecision().refuse(seen.problem) if seen.nomad else DrainDecision().end("failed", seen.problem)
    if seen.host.exempt:
        return skip("exempt by fleetmend=ignore")
    if seen.host.ambiguous:
        why = "another instance has its address too, so Nomad's node there may not be its own"
        return DrainDecision().refuse(f"{seen.instance} is left alone: {why}") if seen.by_hand else skip(why)
    if seen.by_hand and (refusal := _refusal_to_start(seen)):
        return refusal
    if seen.host.node or seen.host.server:
        return None
    return skip("its client is down" if seen.host.down_node else "Nomad does not know this host")


def _refusal_to_start(seen: DrainSeen) -> DrainDecision | None:
    """A person's request is refused before anything is changed, if a quorum cannot spare the host."""
    assert seen.host and seen.nomad
    way = way_out(seen.instance, seen.views)
    objection = way.objection
    if not objection and (seen.host.server or seen.was_server):
        objection = seen.consul_problem
    if not objection:
        return None
    return DrainDecision(remaining=way.steps, quorum=way.quorum).refuse(f"{seen.host.name} stays: {objection}")


def _with_findings(state: DrainState, seen: DrainSeen) -> DrainState:
    host = seen.host
    role = state.role
    if seen.was_server or is_server(seen.instance, seen.views):
        role = "server"
    elif role == "unknown" and (seen.was_client or (host and (host.node or host.down_node or host.ambiguous))):
        role = "client"
    jobs = {job: running for job, (running, _) in seen.running.items()} | state.jobs
    state = state.changed(role=role, jobs=jobs, hook_ends=seen.hook_ends or state.hook_ends)
    if state.hook:
        state = state.with_dead_seats(*_seats_counted_as_dead(seen))
    return state.changed(addresses=seen.addresses, shared_addresses=seen.shared_addresses) if seen.addresses else state


def _seats_counted_as_dead(seen: DrainSeen) -> list[DeadSeat]:
    """A roll leaves these to the drain of a host that a scale-in takes from it. They count again if it returns."""
    if not seen.nomad or not seen.host:
        return []
    return [
        DeadSeat(system=raft.system, cluster=raft.cluster, server=seat.id)
        for raft, seat in seats_of_host(seen.instance, seen.views)
        if seat.released
    ]


def _while_paused(state: DrainState, seen: DrainSeen) -> DrainDecision:
    """A pause lets a client go, undrained, and holds every server."""
    if seen.stopped:
        decision = releasing(state, seen, "it is not running")
    elif may_go_as_a_client(state, seen):
        decision = release(state, seen, "fleetmend is paused, and it is no server")
        decision.warnings.append(f"{seen.instance} was let go during a pause, so its work was not waited for")
    elif state.role == "server" or seen.problem or seen.consul_problem:
        why = "fleetmend is paused, and it may be a voter"
        decision = held(state, seen, "retiring", waits_for="the pause to end", why=why)
    else:
        decision = releasing(state, seen, "it is no server")
    decision.despite_pause = True
    return decision


def _in_doubt(state: DrainState, seen: DrainSeen) -> DrainDecision | None:
    """An error is no answer. Only a client goes without one, at its deadline."""
    problem = seen.problem or seen.consul_problem
    only_a_warning = not seen.problem and state.hook is None and state.role == "client"
    if not problem or only_a_warning:
        return None
    if seen.request.hook and seen.now >= state.deadline and may_go_as_a_client(state, seen):
        decision = release(state, seen, "its deadline has passed, and it is no server")
        decision.warnings.append(f"{seen.instance} went at its deadline, unchecked: {problem}")
        return decision
    trying = in_phase(state, "looking", waits_for="an answer", now=seen.now, until=held_until(state))
    if trying.wait and seen.now < min(trying.wait.since + QUIET_TROUBLE, state.limit):
        return DrainDecision(trying).wait(2, f"{seen.instance} is held: {problem}")
    return held(state, seen, "looking", waits_for="an answer", why=problem)


def _way_out(state: DrainState, seen: DrainSeen) -> WayOut:
    assert seen.host and seen.nomad
    unable = inabilities(seen.nomad, can_transfer=not state.transfer_unsupported, can_prune=not state.prune_denied)
    return way_out(seen.instance, seen.views, unable=unable)


def _retiring(state: DrainState, seen: DrainSeen) -> DrainDecision:
    assert seen.host
    way = _way_out(state, seen)
    if way.objection:
        decision = held(
            state, seen, "retiring", waits_for="the other voters to be a healthy majority", why=way.objection
        )
    elif way.step and seen.now < state.limit:
        state, step = _with_dead_seat(state, way.step, way.lost_seat)
        state = in_phase(state, "retiring", waits_for="it to leave raft", now=seen.now, until=held_until(state))
        decision = DrainDecision(state, [step]).wait(1, f"{seen.host.name} is leaving raft")
    elif way.step:
        decision = give_up(state, f"{seen.host.name} is still a voter, and its time is up")
    else:
        decision = _out_of_every_raft(state, seen.host, seen)
    decision.quorum = way.quorum
    decision.remaining = way.steps or decision.steps
    if not way.objection:
        decision.leases = way.leases
    return decision


def _out_of_every_raft(state: DrainState, host: Host, seen: DrainSeen) -> DrainDecision:
    left = [] if is_left_alone(state, host) else work_left(state, host, seen)
    if left and host.allocations and not state.is_taken_by_aws:
        return give_up(state, f"{len(host.allocations)} allocations still run on {host.name}, and its time is up")
    decision = releasing(state, seen, "its deadline has passed" if left else _why_it_may_go(state, host))
    decision.warnings += [f"the deadline passed before {work.missed}" for work in left]
    if seen.consul_problem:
        decision.warnings.append(f"Consul could not say whether it is one of its servers: {seen.consul_problem}")
    return decision


def _with_dead_seat(state: DrainState, step: Step, seat: DeadSeat | None) -> tuple[DrainState, Step]:
    """The state remembers the seat, in order to put it back. The step learns whether its host may stay."""
    if seat is None:
        return state, step
    if isinstance(step, RetireServer):
        state = state.changed(may_have_left_raft=True)
    return state.with_dead_seats(seat), step.changed(may_stay=not state.is_taken_by_aws)


def _why_it_may_go(state: DrainState, host: Host) -> str:
    if state.role == "server":
        return "it holds no work, and no quorum counts on it"
    if is_left_alone(state, host):
        return "it is exempt by fleetmend=ignore, and no server"
    if host.down_node and not host.node:
        return "its client is down, so Nomad has given up its work"
    return "it is empty, and its jobs run elsewhere" if state.role == "client" else "no cluster knows this host"
