"""`fleetmend pause` and `resume`, with their rows in the audit record."""

from fleetmend.core.journal import Journal, Note, position
from fleetmend.core.model import new_run
from fleetmend.core.state import Pause, Store
from fleetmend.core.values import stamp

KEEP = 3650 * 86400
"""The longest `retention`. The config is not read, because a broken one must not stand in the way of a pause."""


def pause(store: Store, reason: str, *, by: str, now: float) -> None:
    Pause(store).set(reason, stamp(now), by)
    Journal(store).note(Note("paused", run=new_run(now), by=by, order=position(now), why=reason), now + KEEP)


def resume(store: Store, *, by: str, now: float) -> None:
    if Pause(store).clear():
        Journal(store).note(Note("resumed", run=new_run(now), by=by, order=position(now)), now + KEEP)
