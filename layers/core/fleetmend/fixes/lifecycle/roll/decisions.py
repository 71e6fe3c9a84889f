"""The kinds of decision that every phase makes: to act, to wait, to give up and to end. Each has its limit here."""

from collections.abc import Sequence

from fleetmend.core.steps import Decision, Step
from fleetmend.core.wording import counted
from fleetmend.core.work import Wait
from fleetmend.fixes.lifecycle.roll.records import Attempt, GroupChange, TerminatedHost, Withdrawal
from fleetmend.fixes.lifecycle.roll.resuming import not_resumed, resume
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import ResizeGroup
from fleetmend.fixes.lifecycle.systems import REJOIN_BY_HAND, RUNS_WORK
from fleetmend.fixes.nomad.leaving import NO_PRUNE, NO_TRANSFER
from fleetmend.systems.autoscaling import Group

RollDecision = Decision[RollState]

MOST_ATTEMPTS = 300
"""How often in a row the same step is taken. With the waits in between, that is about ten minutes."""
LEAST_PATIENCE = 120
"""Seconds. An election or a death takes this long to get over, however short `join_timeout` is."""
NONE_MAY_GO = "its new hosts are exempt, or cannot be removed"


def patience(seen: RollSeen) -> float:
    """The limit for an outage, for a quorum, and for a cluster to notice a death."""
    return max(seen.settings.join_timeout, LEAST_PATIENCE)


def act(state: RollState, seen: RollSeen, steps: Sequence[Step], *, what: str = "") -> RollDecision:
    what = what or f"{steps[0].name} {steps[0].target}"
    count = state.attempt.count + 1 if state.attempt and state.attempt.what == what else 1
    if count > MOST_ATTEMPTS:
        return give_up(state.changed(change=None), seen, f"{what} had no effect in {MOST_ATTEMPTS} attempts")
    state = state.changed(attempt=Attempt(what=what, count=count))
    return RollDecision(state, steps=steps, quorum=seen.nomad.cluster.quorum).wait(1 if count == 1 else 2, what)


def resize(
    state: RollState, seen: RollSeen, group: Group, *, desired: int, maximum: int, why: str, evens_out: int = 0
) -> RollDecision:
    step = ResizeGroup(
        target=group.name,
        why=f"desired size {desired}, maximum {maximum}: {why}",
        desired=desired,
        maximum=maximum,
        seen=(group.desired, group.maximum),
    )
    change = GroupChange(group=group.name, desired=desired, maximum=maximum, evens_out=evens_out, at=seen.now)
    return act(state.changed(change=change), seen, [step])


def waiting(state: RollState, seen: RollSeen, what: str, limit: float) -> RollState:
    """Until there is progress, a wait for the same thing has the same deadline, whatever came in between."""
    if earlier := next((wait for wait in state.waits if wait.what == what), None):
        return state.changed(wait=earlier)
    wait = Wait(what=what, since=seen.now, until=seen.now + limit)
    return state.changed(wait=wait, waits=[*state.waits, wait])


def wait_for(state: RollState, seen: RollSeen, what: str, *, limit: float, why: str, failure: str) -> RollDecision:
    state = waiting(state, seen, what, limit)
    return give_up(state, seen, failure) if state.overdue(seen.now) else RollDecision(state).wait(2, why)


def wait_for_quiet(state: RollState, seen: RollSeen, busy: str) -> RollDecision:
    """A scale-in keeps its group busy for as long as its drain takes."""
    limit = max(seen.settings.drain_timeout, LEAST_PATIENCE)
    return wait_for(state, seen, "a busy group", limit=limit, why=busy, failure=busy)


def wait_to_join(state: RollState, seen: RollSeen, who: str, cluster: str) -> RollDecision:
    """The deadline is not that of one instance, because a group replaces a host that fails its health check."""
    why = f"waiting for {who} to join {cluster}"
    failure = f"{who} never joined {cluster}"
    if waiting(state, seen, "the replacements", seen.settings.join_timeout).overdue(seen.now):
        state = state.noting(*_how_to_drop_a_cluster(state, seen, who))
    return wait_for(state, seen, "the replacements", limit=seen.settings.join_timeout, why=why, failure=failure)


def _how_to_drop_a_cluster(state: RollState, seen: RollSeen, instance: str) -> list[str]:
    """For a host that has joined some of its group's clusters, and that others do not list at all."""
    host = seen.all_hosts.get(instance)
    group = seen.group_of(instance)
    if not (host and host.memberships and group):
        return []
    return [
        f"if the new image of {group.name} is meant to do without {seen.view(role.cluster).raft}, roll with a config "
        "that does not have that cluster; nothing then guards its quorum or its services"
        for role in state.group(group.name).roles or ()
        if role.cluster not in host.memberships and role.cluster != seen.nomad.key
    ]


def await_death(state: RollState, seen: RollSeen, awaited: Sequence[TerminatedHost]) -> RollDecision:
    without = state.changed(gone=[gone for gone in state.gone if gone not in awaited])
    return wait_until_dead(state, seen, who=", ".join(gone.instance for gone in awaited[:3]), without=without)


def wait_until_dead(state: RollState, seen: RollSeen, *, who: str, without: RollState) -> RollDecision:
    """At the deadline the roll goes on `without` them. Nothing that shows a sign of life is removed."""
    state = waiting(state, seen, "the clusters to notice a death", patience(seen))
    if not state.overdue(seen.now):
        return RollDecision(state).wait(2, f"waiting for EC2 and the clusters to notice that {who} is gone")
    note = f"EC2 or a cluster did not confirm the end of {who} in time; the sweeps remove what is left"
    return RollDecision(without.noting(note).progressed()).wait(1, note)


def stop(state: RollState, why: str) -> RollState:
    return state.progressed().changed(phase="restoring", stopped=why, attempt=None)


def give_up(state: RollState, seen: RollSeen, failure: str) -> RollDecision:
    """A roll backs out. If it is doing that already, it leaves the batch alone, and failing that, all the rest."""
    if state.phase == "starting":
        return end(state.changed(stopped=failure), seen)
    if not state.stopped:
        return RollDecision(stop(state, failure)).wait(1, f"backing out: {failure}")
    if not state.batch:
        return end(state.noting(f"it could not finish backing out: {failure}"), seen)
    for host in seen.hosts(state.batch):
        if group := seen.group_of(host.id):
            state = state.with_group(state.group(group.name).changed(stuck=failure))
    state = state.changed(phase="restoring", attempt=None)
    return RollDecision(drop_from_batch(state, seen, state.batch).with_batch()).wait(1, f"the surplus stays: {failure}")


def drop_from_batch(state: RollState, seen: RollSeen, instances: Sequence[str]) -> RollState:
    """These hosts leave the batch, and are not terminated."""
    staying = {host.server.id for host in seen.nomad.hosts(instances) if host.server}
    state = state.changed(retired={name: server for name, server in state.retired.items() if server not in staying})
    for host in seen.hosts(instances):
        if seen.has_left_raft(state, host) and not seen.is_leaving(host.id):
            state = state.noting(f"{host.id} has left raft and still runs; {_how_to_mend_its_server(state)}")
    return state.changed(batch=[instance for instance in state.batch if instance not in instances])


def _how_to_mend_its_server(state: RollState) -> str:
    """For the host that the roll was retiring, and that stays."""
    systems = dict.fromkeys(cluster.partition("/")[0] for cluster in state.retiring_from or [RUNS_WORK])
    remedies = [f"to bring it back into {system.title()}, {REJOIN_BY_HAND[system]}" for system in systems]
    return "; ".join([*remedies, "or else terminate it"])


def end(state: RollState, seen: RollSeen) -> RollDecision:
    """The last decision, which says what the roll has left. Only the resumption of AZRebalance may come first."""
    if decision := resume(state, seen):
        return decision
    warnings = [NO_TRANSFER] if state.transfer_unsupported else []
    roles = [role for rolled in state.groups for role in rolled.roles or () if role.cluster == seen.nomad.key]
    if seen.nomad.was_read and not seen.nomad.cluster.prunes and any(role.server for role in roles):
        warnings.append(NO_PRUNE)
    warnings += [*not_resumed(state, seen), *state.fallbacks.values(), *state.notes, *_left_in_clusters(state)]
    summary = f"replaced {counted(state.replaced, 'instance')}"
    sizes = "; ".join(_left_in_aws(state, seen))
    if not state.stopped:
        message = f"{summary}; {sizes}" if sizes else summary
        return RollDecision(state.changed(phase="done"), message=message, warnings=warnings)
    summary += f"; {sizes or 'no surplus is left'}"
    if seen.cancelled:
        return RollDecision(state.changed(phase="cancelled"), message=f"It {summary}.", warnings=warnings)
    failed = RollDecision(state.changed(phase="failed"), warnings=warnings)
    return failed.end("failed", f"stopped: {state.stopped}; {summary}")


def _left_in_aws(state: RollState, seen: RollSeen) -> list[str]:
    left = []
    outage = seen.outage
    for rolled in state.groups:
        if rolled.name not in seen.groups and not seen.aws_outage:
            left.append(f"{rolled.name} no longer exists")
        elif rolled.surplus:
            left.append(f"{rolled.name} stays larger by {rolled.surplus}: {rolled.stuck or outage or NONE_MAY_GO}")
        elif rolled.added is None or (state.change and state.change.group == rolled.name):
            left.append(f"{rolled.name} may be larger than it was: {outage}")
        elif rolled.maximum > max(rolled.own_maximum, rolled.desired):
            left.append(f"the maximum of {rolled.name} stays {rolled.maximum}, and was {rolled.own_maximum}")
    return left


def still_withdrawn(withdrawal: Withdrawal) -> str:
    return f"the services of {withdrawal.instance} may still be withdrawn in {withdrawal.cluster}; check them there"


def _left_in_clusters(state: RollState) -> list[str]:
    left = [f"node {closed.node} may still be ineligible or draining; check it in Nomad" for closed in state.closed]
    left += [f"{seat.instance} counts as a dead voter for up to two hours" for seat in state.counted]
    left += [f"{gone.instance} is terminated, and the sweeps remove what it left" for gone in state.gone]
    left += map(still_withdrawn, state.withdrawn)
    if state.retiring in state.batch:
        left.append(f"{state.retiring} may have left raft; if so, {_how_to_mend_its_server(state)}")
    return left
