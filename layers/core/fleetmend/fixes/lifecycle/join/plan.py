"""Decides, from the state and one look, whether a new host is held, admitted or abandoned."""

import shlex

from fleetmend.core.model import PLANNED_WAIT, Hook, Skip
from fleetmend.core.steps import Decision
from fleetmend.core.values import stamp
from fleetmend.core.work import Wait
from fleetmend.fixes.lifecycle.join.objections import objection_to_abandoning
from fleetmend.fixes.lifecycle.join.seen import SHORTEST_HEARTBEAT, JoinSeen
from fleetmend.fixes.lifecycle.join.state import JoinState
from fleetmend.fixes.lifecycle.join.steps import AbandonHost, AdmitHost
from fleetmend.fixes.lifecycle.join.verdict import Verdict, verdict_on
from fleetmend.fixes.lifecycle.voters import seats_of_host
from fleetmend.fixes.shared.seats import DeadSeat

JoinDecision = Decision[JoinState]

TIME_AFTER_DOUBT = 300
"""Seconds that a host gets to join after a pause or a cluster's silence, unless its whole timeout is shorter."""
PASSES_A_SECOND = 5
"""For all the newcomers of one group. Each pass sends a heartbeat, and Auto Scaling limits its calls."""
ABANDON_LEASE = "host-join/abandon"
"""Joins run side by side, so they count against the cap one at a time."""


def plan(state: JoinState | None, seen: JoinSeen) -> JoinDecision:
    request = seen.request
    if seen.cancelled and state:
        return _cancelled(state, seen)
    if request.hook is None:
        return _for_a_person(seen)
    if state is None and seen.previous and seen.previous.hook == request.hook:
        return JoinDecision(message=f"the work on this launch of {seen.instance} has ended already")
    noticed = request.noticed or seen.now
    if state and state.hook != request.hook and (request.notice == "lapsed" or noticed < state.noticed):
        return JoinDecision(message=f"a later launch of {seen.instance} has taken the place of this one")
    if state is None or state.hook != request.hook:
        state = JoinState(hook=request.hook, noticed=noticed, since=seen.now)
    if request.notice == "lapsed":
        return _lapsed(state, seen)

    is_overdue = seen.now >= state.since + seen.settings.timeout
    verdict = verdict_on(seen, is_overdue=is_overdue)
    if verdict.may_pass:
        return _admit(state, seen, verdict)
    if seen.paused or seen.silences:
        state = state.changed(last_doubt=seen.now)
    if not seen.problem:
        state = state.changed(last_reason=verdict.why)
    if is_overdue:
        return _overdue(state, seen, verdict.why)
    wait = Wait(what="the host to join", since=state.since, until=state.since + seen.settings.timeout)
    held = JoinDecision(state.changed(phase="joining", wait=wait))
    return held.wait(pause_between_passes(state.since, seen), f"{seen.instance} is held: {verdict.why}")


def pause_between_passes(since: float, seen: JoinSeen) -> int:
    """It grows with the host's wait and with the crowd, but three passes fit into the hook's heartbeat timeout."""
    survey = seen.survey
    crowd = len(survey.newcomers) if survey else 1
    heartbeat_timeout = survey.heartbeat_timeout if survey else SHORTEST_HEARTBEAT
    wanted = max(2, min((seen.now - since) / 10, PLANNED_WAIT), crowd / PASSES_A_SECOND)
    return int(min(wanted, heartbeat_timeout / 3))


def _admit(state: JoinState, seen: JoinSeen, verdict: Verdict) -> JoinDecision:
    step = AdmitHost(target=seen.instance, why=verdict.why, host=seen.instance, hook=state.hook)
    warnings = list(verdict.warnings)
    if state.phase == "overdue":
        warnings.append(f"{seen.instance} was late, and is no longer held: {verdict.why}")
    message = f"{seen.instance} may go into service: {verdict.why}"
    return JoinDecision(state.changed(phase="admitting", wait=None), [step], message=message, warnings=warnings)


def _overdue(state: JoinState, seen: JoinSeen, why: str) -> JoinDecision:
    deadline = stamp(state.since + seen.settings.timeout)
    late = f"{seen.instance} of {state.hook.group} had not joined by {deadline}: {state.last_reason or why}"
    objection = _objection(state, seen) if seen.settings.abandon else ""
    if seen.settings.abandon and not objection:
        return _abandon(state.changed(phase="overdue", wait=None), seen, late)

    not_abandoned = f" It is not abandoned, because {objection}." if objection else ""
    announcement = state.announcement or f"{late}.{not_abandoned} It stays held, and passes if it joins."
    decision = JoinDecision(
        state.changed(phase="overdue", wait=None, announcement=announcement),
        skipped=[Skip(seen.instance, f"{why}.{not_abandoned}", seen.instance)],
        warnings=how_to_answer(state.hook, seen),
    )
    if seen.request.approve:  # It must not linger, and lift the cap at some later time.
        return decision.refuse(f"{seen.instance} is not abandoned, because {objection or '`join.abandon` is off'}")
    return decision.refuse(announcement, retry_after=pause_between_passes(state.since, seen))


def _objection(state: JoinState, seen: JoinSeen) -> str:
    if objection := objection_to_abandoning(seen):
        return objection
    if state.last_doubt is not None and seen.now < state.last_doubt + min(TIME_AFTER_DOUBT, seen.settings.timeout):
        return "a pause or a cluster's silence has only just ended"
    return ""


def _abandon(state: JoinState, seen: JoinSeen, late: str) -> JoinDecision:
    """If the cap refuses the step, the work goes on, and the host stays held."""
    assert seen.survey
    seats = seats_of_host(seen.instance, list(seen.views.values()))
    dead_seats = tuple(DeadSeat(system=raft.system, cluster=raft.cluster, server=seat.id) for raft, seat in seats)
    step = AbandonHost(target=seen.instance, why=late, host=seen.instance, hook=state.hook, dead_seats=dead_seats)
    return JoinDecision(
        state,
        [step],
        message=f"{seen.instance} of {state.hook.group} has not joined in time",
        population=seen.survey.settled,
        leases=[ABANDON_LEASE, *(raft.lease for raft, _ in seats)],
    )


def _lapsed(state: JoinState, seen: JoinSeen) -> JoinDecision:
    decision = JoinDecision(state.changed(phase="done", wait=None), message=f"the hook no longer holds {seen.instance}")
    if state.phase != "admitting":
        decision.warnings.append(
            f"{seen.instance} of {state.hook.group} was not seen to join before its hook ended: somebody has answered "
            "the hook, or it has reached its limit, or the host is terminated"
        )
    return decision


def _cancelled(state: JoinState, seen: JoinSeen) -> JoinDecision:
    return JoinDecision(
        state.changed(phase="cancelled", wait=None),
        message=f"The hook of {seen.instance} is not answered, and gets no more heartbeats. Its default result applies "
        "after its heartbeat timeout.",
        warnings=how_to_answer(state.hook, seen),
    )


def _for_a_person(seen: JoinSeen) -> JoinDecision:
    """It only tells, or waits. A hook that holds the host is left to its own run."""
    is_overdue = seen.now >= seen.asked + seen.settings.timeout
    verdict = verdict_on(seen, is_overdue=is_overdue)
    if verdict.may_pass:
        return JoinDecision(message=f"{seen.instance} needs no hold: {verdict.why}", warnings=verdict.warnings)
    message = f"{seen.instance} has not joined: {verdict.why}"
    if is_overdue:
        return JoinDecision().refuse(message)
    return JoinDecision().wait(pause_between_passes(seen.asked, seen), message)


def how_to_answer(hook: Hook, seen: JoinSeen) -> list[str]:
    """Auto Scaling's own command works even if fleetmend does not."""
    command = ["aws", "autoscaling", "complete-lifecycle-action", "--region", seen.region]
    command += [f"--auto-scaling-group-name={hook.group}", f"--lifecycle-hook-name={hook.name}"]
    command += ["--instance-id", seen.instance, "--lifecycle-action-result"]
    return [
        f"To let it pass: {shlex.join([*command, 'CONTINUE'])}",
        f"To have it terminated: {shlex.join([*command, 'ABANDON'])}",
    ]
