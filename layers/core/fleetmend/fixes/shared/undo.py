"""`fleetmend undo` for one fix and cluster. It works from the copies in the audit record."""

from collections.abc import Mapping, Sequence

from fleetmend.core.journal import Journal, PassHead, SavedCopy
from fleetmend.core.model import Action, Fix, Outcome, Plan, Skip


class BaseUndo(Fix[list[SavedCopy]]):
    """Lists what the passes did, and why each thing stays so. A fix that can restore has a subclass."""

    name = "undo"

    def __init__(
        self, heads: Sequence[PassHead], journal: Journal, reasons: Mapping[str, str], system: str = "undo"
    ) -> None:
        """`reasons` says, by action, why it cannot be taken back."""
        super().__init__(system, heads[0]["cluster"])
        self.heads = heads
        self.journal = journal
        self._reasons = reasons

    def observe(self) -> list[SavedCopy]:
        """The copy of each target whose action was taken, or may have been."""
        removed: dict[str, SavedCopy] = {}
        for head in self.heads:
            actions = self.journal.result(head)["actions"]
            taken = {action["key"] for action in actions if action["outcome"] in ("done", "unknown")}
            removed |= {copy["key"]: copy for copy in self.journal.copies(head) if copy["key"] in taken}
        return list(removed.values())

    def objection(self, copy: SavedCopy) -> str:
        """Why this one is not restored. Empty if it is."""
        return self._reasons.get(copy["action"], f"a {copy['action']} cannot be taken back")

    def plan(self, seen: list[SavedCopy]) -> Plan:
        plan = Plan()
        evidence = f"removed by run {self.heads[0]['run']}"
        for copy in seen:
            if objection := self.objection(copy):
                plan.skipped.append(Skip(copy["target"], reason=objection, host=copy["host"]))
            else:
                plan.actions.append(Action("restore", target=copy["target"], evidence=evidence, data=copy["data"]))
        return plan

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        return []
