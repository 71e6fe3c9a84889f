"""host-drain as the engine runs it. The function's handler has checked that a hook is ours, and keeps it alive."""

from collections.abc import Sequence
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.machine import Machine, Triggers, Turn
from fleetmend.core.model import DONE, Outcome, Request
from fleetmend.core.steps import Decision, Step
from fleetmend.core.work import Origin
from fleetmend.fixes.lifecycle.drain.hook import hook_has_lapsed, is_being_taken
from fleetmend.fixes.lifecycle.drain.look import DrainReader
from fleetmend.fixes.lifecycle.drain.notices import LAPSED
from fleetmend.fixes.lifecycle.drain.plan import plan
from fleetmend.fixes.lifecycle.drain.putting_back import done_if_all_is_back
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.drain.steps import ReleaseHost
from fleetmend.fixes.nomad import leaving
from fleetmend.fixes.nomad.origin import objection_to_cluster, origin_after
from fleetmend.fixes.nomad.region import RegionReader
from fleetmend.fixes.shared.raft import Departures
from fleetmend.fixes.shared.seats import CountAgain, CountAsDead
from fleetmend.systems.autoscaling import AutoScaling
from fleetmend.systems.nomad import Nomad

State = DrainState


class HostDrain(Machine[DrainState, DrainSeen]):
    """One host's drain in one Nomad cluster."""

    name = "host-drain"
    stored_as = "nomad-drain"
    state_type = DrainState
    step_types = (*leaving.STEPS, CountAsDead, CountAgain, ReleaseHost)

    def __init__(self, nomad: Nomad, instance: str, context: Context, request: Request) -> None:
        super().__init__(
            "nomad",
            nomad.config.name,
            store=context.store,
            clock=context.clock,
            run=context.run_id,
            request=request,
            subject=instance,
        )
        self.lease = f"{self.raft_lease}/{instance}"
        self.instance = instance
        self.context = context
        self.participant = RegionReader(nomad, context)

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
            drain_deadline=self.participant.nomad.config.drain_deadline,
            previous=turn.previous.state if turn.previous else None,
            paused=turn.paused is not None,
        )
        return DrainReader(self.participant, self.context, self.key).look(turn, seen)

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
        return origin_after(origin, self.participant.nomad, seen.nomad)

    def objection_to_cluster(self, origin: Origin, seen: DrainSeen) -> str:
        return objection_to_cluster(origin, self.participant.nomad, seen.nomad)

    def decide_in_wrong_cluster(self, turn: Turn[DrainState], seen: DrainSeen, objection: str) -> Decision[DrainState]:
        """A hook must be answered all the same. It is, by the rules for a Nomad that is silent."""
        if not self.request.hook:
            return super().decide_in_wrong_cluster(turn, seen, objection)
        problem = f"{objection}; correct its address in the config"
        return plan(turn.state, replace(seen, problem=problem, nomad=None, host=None, running={}, consul=()))

    def take(self, steps: Sequence[Step]) -> list[Outcome]:
        (step,) = steps
        if isinstance(step, ReleaseHost):
            return [self._release(step)]
        if not_taken := self._last_look_at_the_hook():
            return [not_taken]
        if isinstance(step, CountAsDead | CountAgain):
            return [step.take(self.context)]
        assert isinstance(step, leaving.NomadStep)
        return [leaving.take(self.participant, step)]

    def _release(self, step: ReleaseHost) -> Outcome:
        for seat in step.dead_seats:
            Departures(self.context.store, self.context.clock, seat.system, seat.cluster).count_as_dead(seat.server)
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
        match step, outcome.state:
            case leaving.DrainNode(), "done":
                return state.changed(deadline_in_nomad=state.deadline)
            case leaving.TransferLeadership(), "kept":
                return state.changed(transfer_unsupported=True)
            case leaving.RetireServer(), "kept":
                return state.changed(prune_denied=True)
            case leaving.MakeEligible() | leaving.StopDrain(), "done":
                return done_if_all_is_back(state.changed(drained=None))
            case CountAgain(server=server), "done":
                still_dead = [seat for seat in state.dead_seats if seat.server != server]
                return done_if_all_is_back(state.changed(dead_seats=still_dead))
            case ReleaseHost(), "done":
                return state.changed(phase="done")
        return state


def build(context: Context, request: Request) -> list[HostDrain]:
    if not request.instance_ids:
        raise UsageError("host-drain has no sweep: name an instance")
    clusters = [Nomad(cluster, context.references, manage=True) for cluster in context.config.nomad]
    return [HostDrain(nomad, instance, context, request) for nomad in clusters for instance in request.instance_ids]
