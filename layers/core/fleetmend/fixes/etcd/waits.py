"""The two timers of a roll. `State.wait` is the longest that it waits; `State.sign` is how long it has seen something.

A roll waits for one thing at a time, so one `State.wait` serves for all. Waiting for the same thing keeps the deadline.
Waiting for another starts a new one, and so does `wait=None`, which marks progress.
"""

from enum import StrEnum

from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.state import State


class Awaited(StrEnum):
    """All that a roll waits for, and what happens at the deadline. The words are stored, and `status` shows them."""

    WINDOW = "the window to open"
    """The deadline is `timeout` after the opening, so a closed window ends no roll."""
    NEXT_STEP = "the next step to be taken"
    """For objections to pass, and for the host to take the step. The roll stops where it is, or backs out if the step
    is still half done."""
    RECOVERY = "the last step to work"
    """For a step that was taken. The roll backs out, or, if the looks show nothing either way, stops where it is after
    twice the time."""
    LAST_STEP = "the last step to settle"
    """While backing out. The step is given up."""
    RESTORE = "the files to be put back"
    """While backing out. The new files stay, and a warning names them."""
    SECOND_START = "the stopped member"
    """While backing out. The sign `MEMBER_DOWN` ends this wait, by lasting or by passing."""


class Symptom(StrEnum):
    """The signs that must last before a harmful step. `State.sign` also times how long a restarted process stays up."""

    STEP_NOT_WORKING = "a step that has not worked"
    """Before the roll backs out."""
    REFUSED_CERTIFICATE = "a refused certificate"
    """Before the roll backs out."""
    LOCK_OUT = "a lock-out"
    """Before all members restart at once."""
    MEMBER_DOWN = "a member is down"
    """Before a member is started a second time."""


def awaiting(state: State, what: Awaited, seen: SeenCluster) -> State:
    return state.waiting(what, seen.now, seen.config.timeout)
