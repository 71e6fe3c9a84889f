"""The answer to a run that would carry on a wake-up under a name that is no longer configured."""

from collections.abc import Sequence

from fleetmend.core.model import Action, Fix, Outcome, Plan
from fleetmend.fixes.salt.spec import SPEC


class LeftBehind(Fix[None]):
    """Refuses, and says how to end the work."""

    name = SPEC.name

    def __init__(self, cluster: str, run: str) -> None:
        super().__init__("salt", cluster)
        self._run = run

    def observe(self) -> None:
        return None

    def plan(self, seen: None) -> Plan:
        return Plan().refuse(
            f"No master is named {self.cluster} any more, so its wake-up cannot go on. A master that was renamed "
            f"is woken under its new name. To end this one, run: fleetmend cancel {self._run}"
        )

    def apply(self, actions: Sequence[Action]) -> Sequence[Outcome]:
        raise TypeError("work that was left behind has no steps")
