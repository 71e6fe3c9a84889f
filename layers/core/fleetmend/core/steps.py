"""What a workflow's `plan` returns: its next state, and the steps to take."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, Self

from fleetmend.core.model import Action, Ending, Quorum, Skip
from fleetmend.core.work import Record, S


class Step(Record):
    """One thing that a workflow does. Each kind is a subclass, whose fields are all that it takes to do it."""

    name: ClassVar[str]
    """The `action` of reports and of the audit record."""

    target: str
    why: str
    host: str = ""

    def action(self) -> Action:
        """The step as the engine guards and records it. A subclass adds what the guards need, such as `voter`."""
        data = self.model_dump(mode="json", exclude={"target", "why", "host"})
        return Action(self.name, target=self.target, evidence=self.why, host=self.host, data=data)

    @classmethod
    def of(cls, action: Action) -> Self:
        return cls(target=action.target, why=action.evidence, host=action.host, **action.data)


@dataclass
class Decision(Ending, Generic[S]):
    """The engine stores `state` first, and then takes the steps. So a state says what is meant, not what is done."""

    state: S | None = None
    """None leaves the store as it is. A state whose phase is an ending ends the work."""
    steps: Sequence[Step] = ()
    remaining: Sequence[Step] | None = None
    """All that `apply` would do from here, which `fleetmend plan` prints. By default, `steps`."""
    skipped: list[Skip] = field(default_factory=list)
    population: int = 0
    quorum: Quorum | None = None
    leases: Sequence[str] = ()
    """Other leases that it needs. The engine takes them, and then looks and plans again."""
    despite_pause: bool = False
    """The plan has seen the pause, and these steps are what a pause calls for."""
