"""The two answers to a launch hook."""

from dataclasses import replace

from fleetmend.core.model import Action, Hook
from fleetmend.core.state import digest
from fleetmend.core.steps import Step
from fleetmend.fixes.shared.seats import DeadSeat


class AdmitHost(Step):
    """Completes the hook with CONTINUE, which puts the host in service. That is routine, and so it is no news."""

    name = "admit-host"
    hook: Hook

    def action(self) -> Action:
        return replace(super().action(), quiet=True)


class AbandonHost(Step):
    """Completes the hook with ABANDON, so Auto Scaling terminates the host. That it is late is no proof against it."""

    name = "abandon-host"
    hook: Hook
    dead_seats: tuple[DeadSeat, ...] = ()
    """They count as dead from now on, because no terminate hook may run to retire them."""

    def action(self) -> Action:
        """An approval is for this launch, and not for a later one of the same instance from a warm pool."""
        return replace(super().action(), weak=True, key=f"{self.name} {self.host} {digest(self.hook.token)}")
