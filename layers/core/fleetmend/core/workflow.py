"""A fix that takes many passes. Each plans one step, and the engine stores the step's intent before it acts."""

from fleetmend.core.model import Fix, Json, Plan, Seen, run_time
from fleetmend.core.state import Cell, Store


class Workflow(Fix[Seen]):
    outlasts_pause = True
    """Whether it waits for a pause to end, or ends itself."""

    def __init__(self, system: str, cluster: str, store: Store, run: str, subject: str = "") -> None:
        super().__init__(system, cluster)
        self.run, self.asked = run, run_time(run) + 1
        self.memory = Cell(store, "work", f"{self.name}/{cluster}/{subject}")
        self.dirty = Cell(store, "dirty", f"{self.name}/{cluster}")
        self.underway = False

    def announce(self) -> None:
        """Called before the lease is tried, so that a request counts even if another run then does the work."""

    def touch(self, when: float) -> None:
        self.dirty.change(lambda last: max(last or 0, when))

    def recall(self) -> Json:
        state: Json = self.memory.read() or {}
        self.underway = bool(state) and "ended" not in state
        return state

    def remember(self, **facts: object) -> None:
        """For what only `apply` learns."""
        self.memory.change(lambda state: (state or {}) | facts)

    def finish(self, plan: Plan, now: float, **facts: object) -> Plan:
        plan.state = {"ended": now, "run": self.run, "status": plan.status, "message": plan.message} | facts
        return plan

    def witnessed(self, state: Json) -> bool:
        """Whether the work ended while this run was at it. Such a run reports that ending and starts nothing."""
        return "ended" in state and (state["run"] == self.run or state["ended"] > self.asked)
