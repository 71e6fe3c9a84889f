"""A fix that takes many passes. Each plans one step, and the engine stores the step's intent before it acts."""

from collections.abc import Sequence

from fleetmend.core.model import Action, Fix, Json, Plan, Result, Seen, run_time
from fleetmend.core.state import Cell, Store


class Workflow(Fix[Seen]):
    """What the engine asks of a workflow, with a plain dict as its state. The package's own are each a `Machine`."""

    outlasts_pause = True
    """Whether a run that a pause has refused comes back until the pause is over. Otherwise the refusal ends it."""

    def __init__(self, system: str, cluster: str, store: Store, run: str, subject: str = "") -> None:
        super().__init__(system, cluster)
        self.run = run
        self.memory = Cell(store, "work", f"{self.name}/{cluster}/{subject}")
        self.underway = False
        """The store has work that has begun and not ended."""
        self.asked = run_time(run) + 1
        """For `witnessed`: the end of the second in which this run began."""
        self.dirty = Cell(store, "dirty", f"{self.name}/{cluster}")
        """For `touch`."""

    def announce(self) -> None:
        """Called before the lease is tried, so that a request counts even if another run then does the work."""

    def store_intent(self, state: Json) -> None:
        """Called with a plan's state, once the guards have passed it."""
        self.memory.write(state)
        self.underway = "ended" not in state

    def store_outcomes(self, actions: Sequence[Action], result: Result) -> None:
        """Called with the actions that the cap has refused, and with each batch once it has been applied."""

    def interruption(self) -> str:
        """Why the rest of this pass's actions must not be taken."""
        return ""

    def report(self, result: Result) -> None:
        """Called at the end of each pass."""

    # The rest serves programs that keep a plain dict as their state. Neither the engine nor a `Machine` calls it.

    def touch(self, when: float) -> None:
        """Store the latest time at which the work was asked for."""
        self.dirty.change(lambda last: max(last or 0, when))

    def recall(self) -> Json:
        """The stored state, which is empty if there is none."""
        state: Json = self.memory.read() or {}
        self.underway = bool(state) and "ended" not in state
        return state

    def remember(self, **facts: object) -> None:
        """Add to the stored state what only `apply` learns."""
        self.memory.change(lambda state: (state or {}) | facts)

    def finish(self, plan: Plan, now: float, **facts: object) -> Plan:
        """Have the plan end the work."""
        plan.state = {"ended": now, "run": self.run, "status": plan.status, "message": plan.message} | facts
        return plan

    def witnessed(self, state: Json) -> bool:
        """Whether the work ended while this run was at it. Such a run reports that ending and starts nothing."""
        return "ended" in state and (state["run"] == self.run or state["ended"] > self.asked)
