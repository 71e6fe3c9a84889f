"""Runs a fix: observe, plan, guard, apply, verify. Every change to a cluster passes through here."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from fleetmend.core.config import Config
from fleetmend.core.errors import FleetmendError, Stopped, StoreError, explain
from fleetmend.core.guards import Cap, quorum_objection
from fleetmend.core.journal import Entry, Journal
from fleetmend.core.model import PAST_THE_CAP, REVIEW_THE_LIST, Action, Fix, Plan, Report, Request, Result, Skip, State
from fleetmend.core.pauses import Pauses, Selection
from fleetmend.core.state import Clock, Lease, Store
from fleetmend.core.values import chunks, stamp
from fleetmend.core.window import closed_for
from fleetmend.core.workflow import Workflow

log = logging.getLogger("fleetmend")

RESERVE = 30
"""Seconds before the deadline at which no new batch starts, so that none outlives its lease."""

# Seconds until the next pass is due, by what ended this one.
_RETRY_AT_ONCE = 1
_RETRY_AFTER_WAITING_ACTION = 2
_RETRY_AFTER_TAKEN_LEASE = 3
_RETRY_AFTER_ERROR = 5
_RETRY_AFTER_QUORUM_OBJECTION = 15
_RETRY_AFTER_PAUSE = 30
_LONGEST_WAIT_FOR_A_WINDOW = 1800


@dataclass
class Engine:
    """Makes one pass of each fix that it is given, one after another."""

    config: Config
    store: Store
    deadline: float
    """When the invocation ends. Leases expire with it."""
    clock: Clock = time.time
    progress: Callable[[str], None] = log.debug
    stopping: Callable[[], bool] = lambda: False
    """Once it says so, no new batch starts."""
    records_repeats: bool = True
    """If False, passes that try nothing and end alike are recorded once a day."""

    def run(self, run: str, request: Request, fixes: Iterable[Fix[Any]]) -> Report:
        return Report(run, request.mode, [_Pass(self, run, request, fix).run() for fix in fixes])


class _Pass:
    """One pass of one fix over one cluster. `_plan_and_act` has every guard, in the order in which they apply."""

    def __init__(self, engine: Engine, run: str, request: Request, fix: Fix[Any]) -> None:
        self.engine = engine
        self.store = engine.store
        self.run_id = run
        self.request = request
        self.fix = fix
        self.name = f"{fix.name}/{fix.cluster}"
        self.applying = request.mode == "apply"
        self.workflow = fix if isinstance(fix, Workflow) else None
        self.result = Result(fix.name, fix.cluster)
        self.entry = Entry(self.store, run, request, self.result, now=engine.clock(), keep=engine.config.retention)

    def run(self) -> Result:
        try:
            while self._plan_and_act():
                self._keep_only_what_was_tried()
        except Exception as error:  # One broken cluster must not stop the others.
            if not isinstance(error, FleetmendError):
                log.exception("%s failed", self.name)
            # A workflow that has begun is worth another try: an election alone can fail a call.
            has_begun = self.workflow is not None and self.workflow.underway
            self.result.end("failed", explain(error), _RETRY_AFTER_ERROR if has_begun else 0)
        except Stopped:  # The leases are released by now. The record says how far the pass came.
            self.result.end("failed", "a signal ended the command")
            self._close()
            raise
        return self._close()

    def _plan_and_act(self) -> bool:
        """Plan once and act on it, under the lease. True means that a voter went, and the next needs a new plan."""
        if self._out_of_time():
            return False
        if self.workflow and self.applying:
            self.workflow.announce()
        with ExitStack() as leases:
            plan = self._plan_under_leases(leases)
            if plan is None:
                return False
            cap = Cap(self.store, self.name, self.engine.config.limits_for(self.fix.name), self.engine.clock())
            self._report_plan(plan)
            actions = self._approved(plan)
            self.result.actions += actions
            if self._window_is_closed(plan, actions):
                return False
            self._guard_cap(actions, plan, cap)
            other_voters_wait = self._guard_quorum(actions, plan)
            if not self.applying:
                return False

            cleared = _with_outcome(actions, "planned")
            if not self._store_intent(plan, cleared):
                return False
            self._store_outcomes(_with_outcome(actions, "refused"))
            reached_the_end = self._act_in_batches(plan, cleared, cap)
            return reached_the_end and other_voters_wait and all(action.outcome == "done" for action in cleared)

    def _plan_under_leases(self, leases: ExitStack) -> Plan | None:
        """A plan that was made under every lease that it needs, or None if one of them is taken."""
        held: set[str] = set()
        needed = {self.fix.lease}
        while True:
            if not all(self._hold(leases, name) for name in sorted(needed - held)):
                return None
            held |= needed
            self.engine.progress(f"{self.name}: looking")
            plan = self.fix.plan(self.fix.observe())
            needed = set(plan.leases)
            if any(action.voter for action in plan.actions):
                needed.add(self.fix.raft_lease)
            if needed <= held:
                return plan

    def _report_plan(self, plan: Plan) -> None:
        self.result.skipped = plan.skipped
        self.result.warnings = plan.warnings
        self.result.groups = plan.groups
        self.result.commands = plan.commands
        self.result.end(plan.status, plan.message, plan.retry_after)

    def _store_intent(self, plan: Plan, cleared: Sequence[Action]) -> bool:
        """Store a workflow's next state. False if its steps may not be taken now, and then its state stays too."""
        if self.workflow is None:
            return True
        has_work = self.workflow.underway or plan.actions or plan.retry_after
        if has_work and self._paused(plan, cleared):
            return False
        if cleared and self._out_of_time():
            return False
        if any(action.voter for action in _with_outcome(plan.actions, "refused")):
            return False
        if plan.state is not None:
            self.workflow.store_intent(plan.state)
        return True

    def _store_outcomes(self, actions: Sequence[Action]) -> None:
        if self.workflow and actions:
            self.workflow.store_outcomes(actions, self.result)

    def _interrupted(self) -> bool:
        reason = self.workflow.interruption() if self.workflow else ""
        if reason:
            self.result.end("waiting", reason, _RETRY_AT_ONCE)
        return bool(reason)

    def _hold(self, leases: ExitStack, name: str) -> bool:
        """A pass that only plans needs no lease."""
        lease = Lease(self.store, name, self.engine.clock)
        if not self.applying or leases.enter_context(lease.held(self.engine.deadline)):
            return True
        why = f"another run holds the lease on {name}; if that run has died, its lease ends at {stamp(lease.ends)}"
        self.result.end("waiting", why, _RETRY_AFTER_TAKEN_LEASE)
        return False

    def _out_of_time(self) -> bool:
        late = self.engine.stopping() or self.engine.clock() > self.engine.deadline - RESERVE
        if late:
            self.result.end("waiting", "this pass is out of time; the next one goes on", _RETRY_AT_ONCE)
        return late

    def _paused(self, plan: Plan, actions: Sequence[Action]) -> bool:
        reason = None if plan.despite_pause else Pauses(self.store).reason(self.fix.pause_scope())
        if reason is None:
            return False
        _mark(_with_outcome(actions, "planned"), "refused", reason)
        self.result.end("refused", reason)
        # This overrides the plan's own wait. A clean-up ends here, since a later sweep finds the same targets.
        waits_for_resume = self.workflow is not None and self.workflow.outlasts_pause
        self.result.retry_after = _RETRY_AFTER_PAUSE if waits_for_resume else 0
        return True

    def _window_is_closed(self, plan: Plan, actions: Sequence[Action]) -> bool:
        """True if the plan must wait for the fix's window. A pass that only plans mentions that, and goes on."""
        window, now = self.engine.config.settings_for(self.fix.name).window, self.engine.clock()
        closed = 0 if self.request.outside_window else closed_for(window, now)
        if not closed or not self.fix.waits_for_its_window(plan):
            return False
        why = f"{self.fix.name} waits for its window ({window}), which opens at {stamp(now + closed)}"
        if not self.applying:
            self.result.end("done", why)
            return False

        is_under_way = self.workflow is not None and self.workflow.underway
        self.result.retry_after = 0
        if self.result.status in ("done", "waiting"):  # What the plan says of its steps does not happen.
            self.result.status, self.result.message = "done", ""
        if self.request.trigger == "person" and not is_under_way:
            _mark(_with_outcome(actions, "planned"), "refused", "its window is closed")
            self.result.end("refused", f"{why}. To act now, add --outside-window")
            return True
        _mark(_with_outcome(actions, "planned"), "waiting", "its window is closed")
        if self.workflow is None:  # A sweep inside the window finds the same targets.
            self.result.end("done", why)
            return True
        if is_under_way:
            Pauses(self.store).count_a_stop(Selection(fix=self.fix.pause_scope().fix, cluster=self.fix.cluster))
        self.result.end("waiting", why, min(math.ceil(closed), _LONGEST_WAIT_FOR_A_WINDOW))
        return True

    def _approved(self, plan: Plan) -> list[Action]:
        """Under `--approve`, only the actions that the approved run listed, and those that need no approval."""
        run = self.request.approve
        if run is None or not self.fix.approves_by_target:
            return plan.actions
        keys = Journal(self.store).reviewed(run, self.fix.name, self.fix.cluster)
        keys |= {action.key for action in plan.actions if action.quiet}
        others = [action for action in plan.actions if action.key not in keys]
        self.result.skipped += [Skip(action.target, f"not a target of run {run}", action.host) for action in others]
        return [action for action in plan.actions if action.key in keys]

    def _guard_cap(self, actions: Sequence[Action], plan: Plan, cap: Cap) -> None:
        """Past the cap, every weak action is refused, and not only the excess. An approval lifts the cap."""
        weak = [action for action in _with_outcome(actions, "planned") if action.weak]
        if not weak or self.request.approve:
            return
        if objection := cap.objection(weak, plan.population, plan.withheld):
            _mark(weak, *PAST_THE_CAP)
            self.result.end("refused", f"{objection} {REVIEW_THE_LIST}fleetmend apply --approve {self.run_id}")

    def _guard_quorum(self, actions: Sequence[Action], plan: Plan) -> bool:
        """Clear one voter at most. True if others must wait for it."""
        voters = [action for action in _with_outcome(actions, "planned") if action.voter]
        if not voters:
            return False
        if objection := quorum_objection(plan.quorum, voters[0]):
            _mark(voters, "refused", objection)
            self.result.end("refused", f"{voters[0].target} stays: {objection}", _RETRY_AFTER_QUORUM_OBJECTION)
            return False
        if self.applying and len(voters) > 1:
            _mark(voters[1:], "waiting", "one voter at a time")
            self.result.end("waiting", "one voter goes at a time", _RETRY_AFTER_WAITING_ACTION)
            return True
        return False

    def _act_in_batches(self, plan: Plan, cleared: Sequence[Action], cap: Cap) -> bool:
        """False if it had to stop."""
        taken = 0
        for batch in self._batches(cleared):
            if self._paused(plan, cleared) or self._out_of_time() or self._interrupted():
                return False
            self.engine.progress(f"{self.name}: {taken} of {len(cleared)} done")
            self._act(batch, cap)
            self._store_outcomes(batch)
            taken += len(batch)
            if self.workflow and _with_outcome(batch, "waiting"):
                return False  # A workflow's later steps may count on this one.
        return True

    def _batches(self, actions: Sequence[Action]) -> Iterator[Sequence[Action]]:
        """In the plan's order. A batch has actions of one kind."""
        for kind, alike in groupby(actions, lambda action: action.action):
            yield from chunks(list(alike), self.fix.batch_size(kind))

    def _act(self, batch: Sequence[Action], cap: Cap) -> None:
        self.entry.intend(batch)
        if not self.request.approve:
            cap.spend([action for action in batch if action.weak])
        try:
            outcomes = list(zip(batch, self.fix.apply(batch), strict=True))
        except (Exception, Stopped):
            _mark(batch, "unknown", "interrupted; the next pass reads the state back")
            raise
        for action, outcome in outcomes:
            action.outcome, action.detail = outcome
            if outcome.state in ("failed", "refused"):
                self.result.end(outcome.state, f"{action.action} {action.target}: {outcome.detail}")
            elif outcome.state == "waiting":
                self.result.end("waiting", f"{action.target}: {outcome.detail}", _RETRY_AFTER_WAITING_ACTION)

    def _keep_only_what_was_tried(self) -> None:
        """The next plan decides the rest afresh."""
        self.result.actions = [action for action in self.result.actions if action.outcome not in ("waiting", "refused")]
        self.result.status = "done"
        self.result.message = ""
        self.result.retry_after = 0

    def _close(self) -> Result:
        if self.applying:
            _mark(_with_outcome(self.result.actions, "planned"), "waiting", "not reached in this pass")
        try:
            if self.workflow:
                self.workflow.report(self.result)
            self.entry.close(even_if_repeated=self.engine.records_repeats)
        except StoreError as error:
            self.result.end("failed", f"the result was not recorded: {error}")
        return self.result


def _with_outcome(actions: Iterable[Action], outcome: State) -> list[Action]:
    return [action for action in actions if action.outcome == outcome]


def _mark(actions: Iterable[Action], outcome: State, detail: str) -> None:
    for action in actions:
        action.outcome = outcome
        action.detail = detail
