"""What salt-wake remembers between passes. What each minion has answered is too large for it: see `pings`."""

from typing import Literal, Self

from fleetmend.core import work
from fleetmend.core.model import Json
from fleetmend.core.work import Record, Wait

Phase = Literal["settling", "unreachable", "rotating", "pinging", "acting", "done", "failed", "cancelled"]
NAMES_KEPT = 10


class Minions(Record):
    """A number of minions, and the names of the first few."""

    count: int = 0
    names: tuple[str, ...] = ()

    def plus(self, name: str) -> "Minions":
        return Minions(count=self.count + 1, names=(*self.names, name)[:NAMES_KEPT])

    def __str__(self) -> str:
        listed = ", ".join(map(repr, self.names))
        others = self.count - len(self.names)
        return f"{listed} and {others} more" if others else listed


class Changes(Record):
    """What the work has done so far. None of it can be put back, so a cancel can only name it."""

    restarted: Minions = Minions()
    deleted: Minions = Minions()
    unconfirmed: int = 0
    """The restarts and deletions that were meant, and of which it is not known whether they were made."""

    def went_well(self) -> bool:
        return bool(self.restarted.count or self.deleted.count) and not self.unconfirmed


class WakeUp(Record):
    """One series of pings, from its first round to its deadline. Every time is the engine's own."""

    began: float
    """When its first round was due. Each `PingRecord` carries this, so that no other wake-up counts it."""
    round: int = 1
    due: float
    """When the round in hand may start."""
    deadline_from: float
    """The minions' time to answer counts from here: from `began`, or from the end of a rotation."""
    vouched_from: float
    """An answer since then shows that a master's pings reach its minions."""
    unheard: dict[str, str] = {}  # noqa: RUF012 (pydantic copies a default)
    """The other masters that have failed in this wake-up, and why."""
    failed_pings: int = 0
    """How many pings in a row this master has failed to send."""
    ping_error: str = ""


class State(work.State):
    """One master's work: a wake-up, and another one after each time that it restarts or deletes."""

    phase: Phase
    triggers: int
    """The `Triggers.count` that it has taken up. A higher one means that somebody has asked again."""
    asked_at: float
    """When it took that up."""
    wake_up: WakeUp
    lap: int = 1
    """Which wake-up this is, since it was last asked."""
    steps_to_clear: int = 0
    """While `acting`: how many of its steps have not been refused."""
    key_survived: bool = False
    """The master was told to delete a key, and still has it."""
    changes: Changes = Changes()

    def starts_again(self, triggers: int) -> bool:
        """Whether its pings no longer count: a rotation, a change of its own or a pause may have come since."""
        was_paused = self.wait is None
        return triggers > self.triggers or self.phase == "acting" or was_paused

    def with_wake_up(self, **fields: object) -> Self:
        return self.changed(wake_up=self.wake_up.changed(**fields))

    @classmethod
    def from_first_release(cls, stored: Json) -> Self:
        asked = stored["asked"]
        if "ended" in stored:
            over = WakeUp(began=asked, due=asked, deadline_from=asked, vouched_from=asked)
            phase: Phase = "failed" if stored["status"] == "failed" else "done"
            return cls(phase=phase, step=2, steps=2, triggers=0, asked_at=asked, wake_up=over)
        began = stored["began"]
        due = stored["due"]
        wake_up = WakeUp(
            began=began,
            round=stored["round"],
            due=due,
            deadline_from=stored.get("since") or began,
            vouched_from=began,
        )
        wait = Wait(what="the next round of pings", since=began, until=due)
        return cls(phase="pinging", step=2, steps=2, wait=wait, triggers=0, asked_at=asked, wake_up=wake_up)
