"""A workflow as a state machine. Each pass looks at the world, plans from that and the state, and takes the steps."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, Self

from fleetmend.core.model import Action, Ending, Json, Outcome, Plan, Request, Result, Scope, Seen
from fleetmend.core.pauses import Pauses
from fleetmend.core.state import Cell, Clock, Store
from fleetmend.core.steps import Decision, Step
from fleetmend.core.work import Ended, Key, Origin, Record, S, Work, cancelled_by, progress, read_work
from fleetmend.core.workflow import Workflow

RUNS_KEPT = 30 * 86400
"""Seconds for which the store knows which work a run took part in."""
KEPT_WARNINGS = 100
_RETRY_IN_ANOTHER_CLUSTER = 30


class Triggers(Record):
    """The runs that have asked for the work. They are counted in the store, so no caller's clock orders them."""

    count: int = 0
    last_event: float = 0
    """When the last event among them arrived."""

    @classmethod
    def of(cls, stored: Json | None) -> Self:
        return cls(**(stored or {}))


@dataclass(frozen=True, kw_only=True)
class Turn(Generic[S]):
    """What the store says at the start of a pass."""

    now: float
    state: S | None = None
    """Of the work under way."""
    previous: Work[S] | None = None
    """The last work, if it has ended."""
    paused: str | None = None
    """The reason, if a pause is in force."""
    cancelled: bool = False
    triggers: Triggers = field(default_factory=Triggers)


@dataclass(frozen=True)
class Observed(Generic[S, Seen]):
    """`seen` is None if this run has nothing left to do but report how the work ended."""

    turn: Turn[S]
    seen: Seen | None
    wrong_cluster: str = ""
    """Why what was seen may be another cluster than the work's own."""


class Machine(Workflow[Observed[S, Seen]]):
    """A subclass supplies `look`, `decide` and `take`. None of them writes the state: the engine does."""

    state_type: type[S]
    step_types: tuple[type[Step], ...]
    approves_by_target = False
    stored_as = ""
    """As `Spec.stored_as`."""

    def __init__(
        self, system: str, cluster: str, *, store: Store, clock: Clock, run: str, request: Request, subject: str = ""
    ) -> None:
        super().__init__(system, cluster, store, run, subject)
        self.request = request
        self.key = Key(self.stored_as or self.name, cluster, subject)
        self.memory = Cell(store, "work", str(self.key))
        self._storage = store
        self._clock = clock
        self._pauses = Pauses(store)
        self.clusters = {cluster}
        """The names of those that the work touches, as far as this pass knows."""

        self._joined = Cell(store, "joined", f"{run}/{self.key}")
        """`{"work": RUN}` once this run takes part in the work that RUN began. None for RUN: it is only counted."""
        self._cancel = Cell(store, "cancel", str(self.key))
        self._triggers = Cell(store, "triggers", str(self.key))
        self._last_message = Cell(store, "message", str(self.key))

        self._work: Work[S] | None = None
        """As the store has it."""
        self._planned: Work[S] | None = None
        """As the last plan would store it."""
        self._cancelled_by = ""
        self._cancel_objection = ""
        self._pause_count = 0

    @abstractmethod
    def look(self, turn: Turn[S]) -> Seen:
        """Read the world as it is now."""

    @abstractmethod
    def decide(self, turn: Turn[S], seen: Seen) -> Decision[S]:
        """Call the workflow's pure `plan`. Once `turn.cancelled`, it must lead to the phase `cancelled`."""

    @abstractmethod
    def take(self, steps: Sequence[Step]) -> Sequence[Outcome]:
        """Take steps of one kind. Any of them may be taken twice, after a crash."""

    def after(self, state: S, step: Step, outcome: Outcome) -> S:
        """The state once a step has this outcome. It is only for what no later look could see."""
        return state

    def carries_on(self, state: S) -> bool:
        """Whether this run asks for the work that is under way, and not for other work that must wait for it."""
        return True

    def is_trigger(self) -> bool:
        """Whether this run counts in `Turn.triggers`."""
        return False

    def is_answered_by(self, ended: S, triggers: Triggers) -> bool:
        """Whether work that ended while this run took part has done what the run asks. If not, new work begins."""
        return True

    def objection_to_cancel(self, state: S) -> str:
        """Why the work may not be cancelled. Empty if it may."""
        return ""

    def origin_after(self, origin: Origin | None, seen: Seen) -> Origin | None:
        """What the work notes about its cluster, once a pass has seen this of it."""
        return origin

    def objection_to_cluster(self, origin: Origin, seen: Seen) -> str:
        """Why this may be another cluster than the one in which the work began. Empty if it is the same."""
        return ""

    def decide_in_wrong_cluster(self, turn: Turn[S], seen: Seen, objection: str) -> Decision[S]:
        """The work stays as it is, and goes on once the config leads to its own cluster again."""
        cancel = " The cancel is on record, and takes effect there." if turn.cancelled else ""
        return Decision[S]().refuse(
            f"no step is taken: {objection}. Go on with the config or the variables that the work began with, and "
            f"give each cluster its own name or its own state file.{cancel} If that cluster is gone for good, cancel "
            f"the work with `--cluster {self.cluster}` and a config that has no cluster of that name.",
            retry_after=_RETRY_IN_ANOTHER_CLUSTER,
        )

    def clusters_of(self, state: S | None) -> set[str]:
        """The names of the clusters that the work is known to touch before a look."""
        return {self.cluster}

    def may_rest_between(self, before: S, after: S) -> bool:
        """Whether work that has begun can wait for its next window here. Otherwise it is finished first."""
        return False

    def pause_scope(self) -> Scope:
        return Scope(fix=self.key.fix, clusters=self.clusters)

    def pause_reason(self) -> str | None:
        return self._pauses.reason(self.pause_scope())

    def waits_for_its_window(self, plan: Plan) -> bool:
        """AWS does not wait with a host that it is taking, and nobody waits with a cancel."""
        if self.request.notice or self.request.cancel or (self.underway and self._cancelled_by):
            return False
        if self._work and self.underway and self._work.changing:
            return self._planned is not None and self.may_rest_between(self._work.state, self._planned.state)
        return super().waits_for_its_window(plan)

    def stored(self) -> Work[S] | None:
        found = self.memory.read()
        return None if found is None else read_work(self.key, found, self.state_type)

    def announce(self) -> None:
        """Before the lease, so that a request or a cancel counts even while another run does the work."""
        work = self.stored()
        joined = self._joined.read()
        current = work if work and not work.ended else None
        self.underway = current is not None
        if self.request.cancel:
            if current and current.run == self.request.cancel:
                self._ask_to_cancel(current)
            return
        is_new_trigger = joined is None and self.is_trigger()
        if is_new_trigger:
            self._triggers.change(self._with_this_trigger)
        takes_part_already = bool(joined and joined["work"])
        if current and not takes_part_already and self.carries_on(current.state):
            self._join(current.run)
        elif is_new_trigger:
            self._join(None)  # So that its later passes are not counted again.

    def observe(self) -> Observed[S, Seen]:
        work = self._work = self.stored()
        self.underway = work is not None and not work.ended
        self.clusters = self.clusters_of(work.state if work and self.underway else None)
        self._pause_count = self._pauses.count(self.pause_scope())
        # A person who is told `refused` must not find, after the pause, that the work has begun by itself.
        self.outlasts_pause = self.underway or self.request.trigger != "person"
        state = None
        if work and self.underway:
            was_paused_since = work.pauses != self._pause_count
            state = work.state.changed(wait=None) if was_paused_since else work.state
        self._cancelled_by = self._who_cancelled(work) if work else ""
        turn = Turn(
            now=self._clock(),
            state=state,
            previous=None if self.underway else work,
            paused=self.pause_reason(),
            cancelled=self.underway and bool(self._cancelled_by or self.request.cancel),
            triggers=Triggers.of(self._triggers.read()),
        )
        if self._cancel_objection or self._is_over(turn):
            return Observed(turn, seen=None)
        seen = self.look(turn)
        origin = self._origin()
        return Observed(turn, seen, wrong_cluster=self.objection_to_cluster(origin, seen) if origin else "")

    def plan(self, seen: Observed[S, Seen]) -> Plan:
        if self._cancel_objection:
            return Plan().refuse(self._cancel_objection)
        if seen.seen is None:
            return self._how_it_ended(seen.turn)
        turn = seen.turn
        origin = self._origin()
        if seen.wrong_cluster:
            decision = self.decide_in_wrong_cluster(turn, seen.seen, seen.wrong_cluster)
        else:
            decision = self.decide(turn, seen.seen)
            origin = self.origin_after(origin, seen.seen)
        plan = Plan(
            actions=[step.action() for step in decision.steps],
            skipped=decision.skipped,
            population=decision.population,
            quorum=decision.quorum,
            leases=decision.leases,
            despite_pause=decision.despite_pause or turn.cancelled,
            **decision.ending(),
        )
        if self.request.mode == "plan":
            return _as_preview(plan, decision.remaining)
        if decision.state is None:
            self._planned = None
            return plan
        ends_cancelled = decision.state.phase == "cancelled"
        if ends_cancelled:
            plan.message = f"Cancelled by {self._cancelled_by}. {plan.message}".strip()
        self._planned = self._next_work(turn, decision.state, plan).changed(origin=origin)
        plan.state = self._planned.model_dump(mode="json")
        if ends_cancelled and not self.request.cancel:
            plan.refuse(plan.message)  # What this run asked for was not done.
        return plan

    def apply(self, actions: Sequence[Action]) -> Sequence[Outcome]:
        return self.take([self.step_of(action) for action in actions])

    def step_of(self, action: Action) -> Step:
        return next(kind for kind in self.step_types if kind.name == action.action).of(action)

    def store_intent(self, state: Json) -> None:
        assert self._planned
        if not self.underway:
            self._join(self._planned.run)
        if self._work and self._work.state.phase != self._planned.state.phase:
            # `status` would show it beside the new phase until this pass ends, and for good if it crashes.
            self._last_message.change(lambda _: None)
        self._store(self._planned)

    def store_outcomes(self, actions: Sequence[Action], result: Result) -> None:
        if not self._work or self._work.ended:
            return
        state = self._work.state
        for action in actions:
            state = self.after(state, self.step_of(action), Outcome(action.outcome, action.detail))
        self._store(self._work.changed(state=state, ended=self._ended(state, result, self._clock())))

    def interruption(self) -> str:
        """A cancel that has arrived since this pass looked."""
        if self._work is None or not self.underway or self._cancelled_by:
            return ""
        canceller = self._who_cancelled(self._work)
        return f"{canceller} has cancelled this work" if canceller else ""

    def report(self, result: Result) -> None:
        work = self._work
        if work is None:
            return
        if self.underway or self._took_part(work):
            result.work = progress(work, result.message)
        at_work = self.underway and self.request.mode == "apply" and not self._cancel_objection
        if at_work and self.carries_on(work.state):
            self._last_message.change(lambda _: result.message, self._clock() + RUNS_KEPT)

    def _ask_to_cancel(self, work: Work[S]) -> None:
        """The first to cancel it stays on record."""
        if self._who_cancelled(work):
            return
        self._cancel_objection = self.objection_to_cancel(work.state)
        if not self._cancel_objection:
            self._cancel.write({"work": work.run, "by": self.request.caller})

    def _origin(self) -> Origin | None:
        return self._work.origin if self._work and self.underway else None

    def _store(self, work: Work[S]) -> None:
        if work != self._work:
            self.memory.write(work.model_dump(mode="json"))
        self._work = work
        self.underway = not work.ended

    def _next_work(self, turn: Turn[S], state: S, plan: Plan) -> Work[S]:
        if self._work and self.underway:
            work = self._work
        else:
            began_as = self.name if self.name != self.key.fix else ""
            work = Work(run=self.run, since=turn.now, started_by=self.request.caller, began_as=began_as, state=state)
        return work.changed(
            state=state,
            changing=work.changing or any(not action.quiet for action in plan.actions),
            pauses=self._pause_count,
            ended=self._ended(state, plan, turn.now),
        )

    def _ended(self, state: S, ending: Ending, now: float) -> Ended | None:
        if not state.ended:
            return None
        warnings = tuple(ending.warnings[:KEPT_WARNINGS])
        return Ended(at=now, run=self.run, status=ending.status, message=ending.message, warnings=warnings)

    def took_part_in_cancelled_work(self) -> bool:
        cancel = self._cancel.read()
        return bool(cancel) and cancel["work"] == self._joined_work()

    def _join(self, work: str | None) -> None:
        self._joined.write({"work": work}, self._clock() + RUNS_KEPT)

    def _joined_work(self) -> str | None:
        """The id of the work that this run takes part in. To cancel it is to take part."""
        return self.request.cancel or (self._joined.read() or {}).get("work")

    def _took_part(self, work: Work[S]) -> bool:
        return work.run == self._joined_work() or bool(work.ended and work.ended.run == self.run)

    def _is_over(self, turn: Turn[S]) -> bool:
        """A run never starts the same work twice, so a cancel holds against every run that was carrying it on."""
        if self.request.cancel:
            return turn.state is None or not self._work or self._work.run != self.request.cancel
        if not turn.previous or not (self._joined_work() or self._took_part(turn.previous)):
            return False
        return self.is_answered_by(turn.previous.state, turn.triggers)

    def _how_it_ended(self, turn: Turn[S]) -> Plan:
        if not turn.previous or not turn.previous.ended:
            return Plan(message="This work is no longer on record.")
        ended = turn.previous.ended
        plan = Plan(warnings=list(ended.warnings)).end(ended.status, ended.message)
        if turn.previous.state.phase == "cancelled" and not self.request.cancel:
            plan.refuse(ended.message)
        return plan

    def _who_cancelled(self, work: Work[S]) -> str:
        return cancelled_by(self._storage, self.key, work)

    def _with_this_trigger(self, stored: Json | None) -> Json:
        before = Triggers.of(stored)
        last_event = self._clock() if self.request.trigger == "event" else before.last_event
        return Triggers(count=before.count + 1, last_event=last_event).model_dump()


def take_part(store: Store, key: Key, run: str, now: float) -> None:
    """Bind a run to its own work before a pass. If that work ends first, the pass reports it and begins nothing."""
    Cell(store, "joined", f"{run}/{key}").write({"work": run}, now + RUNS_KEPT)


def _as_preview(plan: Plan, remaining: Sequence[Step] | None) -> Plan:
    """A plan is whole after one pass, so it never waits."""
    if remaining is not None:
        plan.actions = [step.action() for step in remaining]
    if plan.status == "waiting":
        plan.status = "done"
        plan.retry_after = 0
    return plan
