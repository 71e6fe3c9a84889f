"""host-join as the engine runs it. The function's handler has checked that a hook is ours, and keeps it alive."""

from collections.abc import Sequence

from fleetmend.core.context import Context
from fleetmend.core.errors import UsageError
from fleetmend.core.machine import Machine, Triggers, Turn
from fleetmend.core.model import DONE, EVERY_CLUSTER, Outcome, Request, Result, run_time
from fleetmend.core.steps import Decision, Step
from fleetmend.core.window import closed_for
from fleetmend.fixes.lifecycle.join.look import JoinReader
from fleetmend.fixes.lifecycle.join.plan import how_to_answer, pause_between_passes, plan
from fleetmend.fixes.lifecycle.join.seen import JoinSeen
from fleetmend.fixes.lifecycle.join.spec import SPEC
from fleetmend.fixes.lifecycle.join.state import JoinState
from fleetmend.fixes.lifecycle.join.steps import AbandonHost, AdmitHost
from fleetmend.fixes.lifecycle.participants import participants
from fleetmend.fixes.shared.participant import Participant
from fleetmend.systems.autoscaling import AutoScaling

State = JoinState

_HOOK_HAS_ENDED = Outcome("kept", "the hook had ended already")


class HostJoin(Machine[JoinState, JoinSeen]):
    """One new host, in all of its clusters."""

    name = "host-join"
    state_type = JoinState
    step_types = (AdmitHost, AbandonHost)
    approves_by_target = True

    def __init__(self, clusters: Sequence[Participant], instance: str, context: Context, request: Request) -> None:
        super().__init__(
            "host",
            EVERY_CLUSTER,
            store=context.store,
            clock=context.clock,
            run=context.run_id,
            request=request,
            subject=instance,
        )
        self.lease = f"{self.name}/{instance}"
        self.instance = instance
        self.context = context
        self._reader = JoinReader(context, clusters)
        self._last_look: tuple[Turn[JoinState], JoinSeen] | None = None

    def carries_on(self, state: JoinState) -> bool:
        return state.hook == self.request.hook

    def is_answered_by(self, ended: JoinState, triggers: Triggers) -> bool:
        return ended.hook == self.request.hook

    def clusters_of(self, state: JoinState | None) -> set[str]:
        """A host that has not joined may be meant for any."""
        return set(SPEC.cluster_names(self.context.config))

    def look(self, turn: Turn[JoinState]) -> JoinSeen:
        settings = self.context.config.join
        window = None if self.request.outside_window else self.context.config.settings_for(self.name).window
        seen = JoinSeen(
            now=turn.now,
            instance=self.instance,
            request=self.request,
            settings=settings,
            region=self.context.aws.name,
            asked=run_time(self.run),
            previous=turn.previous.state if turn.previous else None,
            paused=turn.paused is not None,
            cancelled=turn.cancelled,
            window_is_closed=closed_for(window, turn.now) > 0,
        )
        if turn.cancelled or self.request.notice in ("warming", "lapsed"):
            return seen
        is_overdue = turn.state is not None and turn.now >= turn.state.since + settings.timeout
        return self._reader.look(seen, may_abandon=settings.abandon and is_overdue)

    def decide(self, turn: Turn[JoinState], seen: JoinSeen) -> Decision[JoinState]:
        """A pause stops neither the hold nor an admission. The plan abandons nothing in one."""
        self._last_look = turn, seen
        decision = plan(turn.state, seen)
        decision.despite_pause = not any(isinstance(step, AbandonHost) for step in decision.steps)
        return decision

    def take(self, steps: Sequence[Step]) -> list[Outcome]:
        (step,) = steps
        if isinstance(step, AbandonHost):
            return [self._abandon(step)]
        assert isinstance(step, AdmitHost)
        return [DONE if AutoScaling(self.context.aws).complete(step.hook) else _HOOK_HAS_ENDED]

    def _abandon(self, step: AbandonHost) -> Outcome:
        """The survey may be some seconds old, so the tag is read again."""
        if any(instance.ignored for instance in self.context.provider.own([self.instance])):
            return Outcome("waiting", "it has just been made exempt")
        for seat in step.dead_seats:
            seat.count_as_dead(self.context, self.instance)
        if not AutoScaling(self.context.aws).abandon(step.hook):
            return _HOOK_HAS_ENDED
        return DONE

    def after(self, state: JoinState, step: Step, outcome: Outcome) -> JoinState:
        return state.changed(phase="done") if outcome in (DONE, _HOOK_HAS_ENDED) else state

    def report(self, result: Result) -> None:
        """If the cap or a pause refuses to abandon the host, its heartbeats must go on at their pace."""
        if self._last_look and any(action.outcome == "refused" for action in result.actions):
            turn, seen = self._last_look
            assert turn.state
            result.message += ". It stays held, and passes if it joins."
            result.warnings += how_to_answer(turn.state.hook, seen)
            result.retry_after = 0 if self.request.approve else pause_between_passes(turn.state.since, seen)
        super().report(result)


def build(context: Context, request: Request) -> list[HostJoin]:
    if not request.instance_ids:
        raise UsageError("host-join has no sweep: name an instance with --instance-id, or `instance_id` in an event")
    clusters = [participant.for_reading() for participant in participants(context)]
    return [HostJoin(clusters, instance, context, request) for instance in request.instance_ids]
