"""The four things that salt-wake does. The first two change nothing."""

from dataclasses import replace

from fleetmend.core.model import NEEDS_APPROVAL, Action
from fleetmend.core.steps import Step


class Ping(Step):
    """One publish to a batch of minions."""

    name = "ping"

    ids: tuple[str, ...]
    began: float
    """The wake-up that it counts for."""
    round: int
    master: str = ""
    """The other master that sends it. By default, the wake-up's own does."""

    def action(self) -> Action:
        return replace(super().action(), quiet=True)


class ListKeys(Step):
    """Asks another master which keys it accepts, before pings are sent through it."""

    name = "list-keys"

    master: str

    def action(self) -> Action:
        return replace(super().action(), quiet=True)


class RestartMinion(Step):
    """Restarts the minion on `host`. Silence is never proof, so the cap counts each."""

    name = "restart-minion"

    marker: str
    """The host restarts its minion only once for each marker."""

    def action(self) -> Action:
        return replace(super().action(), weak=True)


class DeleteKey(Step):
    """Deletes a key, if it still has this fingerprint."""

    name = "delete-key"

    fingerprint: str
    denied: str = ""
    """The digest of the denied key of that name, which goes with it."""
    weak: bool = False
    needs_approval: bool = False
    """It is listed so that it can be approved, and is not taken."""

    def action(self) -> Action:
        action = replace(super().action(), key=f"{self.target} {self.fingerprint}", weak=self.weak)
        if self.needs_approval:
            return replace(action, outcome=NEEDS_APPROVAL.state, detail=NEEDS_APPROVAL.detail)
        return action
