"""What a join remembers: its hook, and what people were told. Whether the host has joined is read in each pass."""

from typing import Literal

from fleetmend.core.model import Hook, Json
from fleetmend.core.work import State

Phase = Literal["joining", "overdue", "admitting", "done", "failed", "cancelled"]


class JoinState(State):
    """One launch that a hook holds. A person who only asks about a host leaves no state."""

    phase: Phase = "joining"
    hook: Hook
    noticed: float
    """When Auto Scaling sent the hook's event."""
    since: float
    """When the first pass looked. The timeout counts from here, so that a late event does not use it up."""
    last_reason: str = ""
    """What the clusters last held against it. It is only shown, if they cannot be asked when the time is up."""
    announcement: str = ""
    """What people were told when the time was up. Every later pass repeats it, so it is news only once."""
    last_doubt: float | None = None
    """When a pass last met a pause, or a cluster that gave no answer."""

    @property
    def needs_its_event(self) -> bool:
        return True

    def options(self, subject: str) -> Json:
        return {"instance_ids": (subject,)}
