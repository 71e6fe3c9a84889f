"""The drain's own step. The others are in `nomad/leaving.py` and `shared/seats.py`."""

from fleetmend.core.model import Hook
from fleetmend.core.steps import Step
from fleetmend.fixes.shared.seats import DeadSeat


class ReleaseHost(Step):
    """Completes the lifecycle hook, which lets Auto Scaling go on."""

    name = "release-host"
    hook: Hook
    dead_seats: tuple[DeadSeat, ...] = ()
    """They count as dead from now on, however long ago they were first let go."""
