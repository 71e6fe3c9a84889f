"""host-drain as the engine runs it. The function's handler has checked that a hook is ours, and keeps it alive."""

from collections.abc import Sequence
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import NO_ANSWER, RemoteError, UsageError, explain
from fleetmend.core.machine import Machine, Triggers, Turn
from fleetmend.core.model import DONE, EVERY_CLUSTER, Outcome, Request
from fleetmend.core.steps import Decision, Step
from fleetmend.core.work import Origin
from fleetmend.fixes.lifecycle.drain import outcomes
from fleetmend.fixes.lifecycle.drain.hook import hook_has_lapsed, is_being_taken
from fleetmend.fixes.lifecycle.drain.look import DrainReader
from fleetmend.fixes.lifecycle.drain.notices import LAPSED
from fleetmend.fixes.lifecycle.drain.plan import plan
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.drain.steps import ReleaseHost
from fleetmend.fixes.lifecycle.drain.unreleased import count_lost_seats_as_dead
from fleetmend.fixes.lifecycle.half_out import HalfOut
from fleetmend.fixes.lifecycle.participants import participants, step_types_of, take
from fleetmend.fixes.lifecycle.systems import cluster_names
from fleetmend.fixes.nomad.origin import objection_to_cluster, origin_after
from fleetmend.fixes.nomad.participant import NomadParticipant
from fleetmend.fixes.shared.participant import SeatStep
from fleetmend.fixes.shared.raft import RELEASED_FOR
from fleetmend.fixes.shared.released_hosts import ReleasedHosts
from fleetmend.systems.autoscaling import AutoScaling
from fleetmend.systems.nomad import Nomad

State = DrainState

DEADLINE_WITHOUT_WORK = 300
"""In place of `drain_deadline` where there is no Nomad: how long a client is held for a cluster that is in trouble."""


class HostDrain(Machine[DrainState, DrainSeen]):
    """One host's drain. There is one for each Nomad cluster, or without Nomad one in all."""

    name = "host-drain"
    stored_as = "nomad-drain"
    state_type = DrainState

    def __init__(self, nomad: Nomad | None, instance: str, context: Context, request: Request) -> None:
        super().__init__(
            "nomad" if nomad else "host",
            nomad.config.name if nomad else EVERY_CLUSTER,
            store=context.store,
            clock=context.clock,
            run=context.run_id,
            request=request,
            subject=instance,
        )
        self.lease = f"{self.raft_lease}/{instance}"
        self.nomad = nomad
        self.instance = instance
        self.context = context
        self.drain_deadline = nomad.config.drain_deadline if nomad else DEADLINE_WITHOUT_WORK
        self._own = NomadParticipant(nomad, context) if nomad else None
        self._others = [other for other in participants(context) if other.key != self.raft_lease]
        self._participants = [self._own, *self._others] if self._own else self._others
        """Its own Nomad is first, so that it takes the steps that name no cluster."""
        self.step_types = (*step_types_of(self._participants), ReleaseHost)

    def changes_only_nomad(self, state: DrainState | None) -> bool:
        return False

    def clusters_of(self, state: DrainState | None) -> set[str]:
        """Each Nomad cluster has a drain of every host, so its own counts only if the host is in it."""
        if state is None:
            return set()
        own = {self.cluster} if state.drained else set()
        return own | cluster_names([*state.origins, *state.withdrawals])

    def carries_on(self, state: DrainState) -> bool:
        return self.request.notice != "back" or state.phase == "returning"

    def is_answered_by(self, ended: DrainState, triggers: Triggers) -> bool:
        if self.request.hook:
            return ended.hook == self.request.hook
        return self.request.notice != "spot" or ended.spot_warning is not None

    def objection_to_cancel(self, state: DrainState) -> str:
        if not is_being_taken(self.context, state):
            return ""
        return f"AWS is terminating {self.instance}, so its drain cannot be cancelled: the host goes either way"

    def look(self, turn: Turn[DrainState]) -> DrainSeen:
        seen = DrainSeen(
            now=turn.now,
            run=self.run,
            instance=self.instance,
            request=self._confirmed_request(turn.state),
            drain_deadline=self.drain_deadline,
            nomad_only=self.changes_only_nomad(turn.state),
            region=self.cluster if self.nomad else "",
            previous=turn.previous.state if turn.previous else None,
            paused=turn.paused is not None,
        )
        seen = DrainReader(self._own, self._others, self.context, self.key).look(turn, seen)
        self._mind_the_pauses_of_its_clusters(seen)
        if turn.state and self.request.mode == "apply":
            count_lost_seats_as_dead(turn.state, seen, self.context)
        last = turn.state or seen.previous
        if last and self.request.mode == "apply" and self.request.notice == "back" and not seen.still_held:
            ReleasedHosts(self.context).forget(self.instance, last.addresses, back_at=self.request.noticed or seen.now)
        return seen

    def _mind_the_pauses_of_its_clusters(self, seen: DrainSeen) -> None:
        """Only the look shows which clusters the host is in, and so which of their pauses stop this drain."""
        found = {view.raft.cluster for view in seen.views if view.membership(seen.instance)}
        if seen.host and (seen.host.node or seen.host.server):
            found.add(seen.region)
        if seen.request.notice == "back":
            found |= self.clusters_of(seen.previous)
        if seen.by_hand:  # Under a hook, the doubt would only let a client go undrained. A server is held anyway.
            found |= cluster_names(seen.silent)
        if found - self.clusters:
            self.clusters |= found
            seen.paused = self.pause_reason() is not None

    def _confirmed_request(self, state: DrainState | None) -> Request:
        """A late hook starts no deadline, and joins no drain, on its event's word. Raises if Auto Scaling is silent."""
        request = self.request
        is_new = request.mode == "apply" and request.notice != "lapsed" and not (state and state.hook == request.hook)
        if is_new and hook_has_lapsed(self.context, request):
            return request.model_copy(update={"notice": "lapsed"})
        return request

    def decide(self, turn: Turn[DrainState], seen: DrainSeen) -> Decision[DrainState]:
        return plan(turn.state, seen)

    def origin_after(self, origin: Origin | None, seen: DrainSeen) -> Origin | None:
        return origin_after(origin, self.nomad, seen.nomad) if self.nomad else None

    def objection_to_cluster(self, origin: Origin, seen: DrainSeen) -> str:
        return objection_to_cluster(origin, self.nomad, seen.nomad) if self.nomad else ""

    def decide_in_wrong_cluster(self, turn: Turn[DrainState], seen: DrainSeen, objection: str) -> Decision[DrainState]:
        """A hook must be answered all the same. It is, by the rules for a Nomad that is silent."""
        if not self.request.hook:
            return super().decide_in_wrong_cluster(turn, seen, objection)
        problem = f"{objection}; correct its address in the config"
        return plan(turn.state, replace(seen, problem=problem, nomad=None, host=None, running={}, views=(), origins={}))

    def take(self, steps: Sequence[Step]) -> list[Outcome]:
        (step,) = steps
        assert self._work
        state = self._work.state
        if isinstance(step, ReleaseHost):
            return [self._release(step, state)]
        if state.phase != "released" and (not_taken := self._last_look_at_the_hook()):
            return [not_taken]
        if outcomes.withdrawal_by(step, state):
            return [self._try(step)]
        if isinstance(step, SeatStep):
            HalfOut(self.context.store, self.context.clock).note(self.instance, state.later_seats)
        return [take(step, self._participants, self.context)]

    def _try(self, step: Step) -> Outcome:
        """Trouble with the services must neither end the run nor stop the steps that follow."""
        try:
            outcome = take(step, self._participants, self.context)
        except NO_ANSWER as error:
            return Outcome("unknown", explain(error))
        return outcome if outcome.state in ("done", "kept") else Outcome("unknown", outcome.detail)

    def _release(self, step: ReleaseHost, state: DrainState) -> Outcome:
        until = self.context.clock() + RELEASED_FOR
        ReleasedHosts(self.context).note(step.host, state.addresses, since=state.since, until=until)
        for seat in step.dead_seats:
            seat.count_as_dead(self.context, step.host)
        AutoScaling(self.context.aws).complete(step.hook)
        return DONE

    def _last_look_at_the_hook(self) -> Outcome | None:
        """The outcome of a step that must not be taken. None if it may be."""
        try:
            lapsed = hook_has_lapsed(self.context, self.request)
        except RemoteError as error:
            return Outcome("failed", f"not tried, since Auto Scaling does not say that the hook still holds: {error}")
        return Outcome("waiting", LAPSED) if lapsed else None

    def after(self, state: DrainState, step: Step, outcome: Outcome) -> DrainState:
        return outcomes.after(state, step, outcome, self.context.clock())


def build(context: Context, request: Request) -> list[HostDrain]:
    if not request.instance_ids:
        raise UsageError("host-drain has no sweep: name an instance with --instance-id, or `instance_id` in an event")
    clusters: list[Nomad | None] = [Nomad(cluster, context.references, manage=True) for cluster in context.config.nomad]
    return [
        HostDrain(nomad, instance, context, request)
        for nomad in clusters or [None]
        for instance in request.instance_ids
    ]
