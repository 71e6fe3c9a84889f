"""What a workflow keeps in the store: its own typed state, inside a record that is the same for all workflows."""

from typing import Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fleetmend.core.errors import StoreError
from fleetmend.core.model import Json, Status
from fleetmend.core.public import WorkProgress
from fleetmend.core.state import Cell, Store, digest
from fleetmend.core.values import stamp

VERSION = 2
"""The first release stored a bare dict, with no version."""
ENDINGS = ("done", "failed", "cancelled")
"""The phases in which every workflow ends."""
EARLIER_RELEASE = "an earlier release"


class Record(BaseModel):
    """A stored value. It never changes, so a plan cannot alter what it was given."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def changed(self, **fields: object) -> Self:
        return type(self).model_validate(dict(self) | fields)


class Wait(Record):
    """What a workflow waits for, and when it gives up."""

    what: str
    since: float
    until: float


class State(Record):
    """Each workflow narrows `phase` to its own phases, and adds what it has changed and must put back."""

    phase: str
    step: int = 1
    steps: int = 1
    wait: Wait | None = None
    """The engine clears it after a pause, so that the time starts again."""

    @classmethod
    def from_first_release(cls, stored: Json) -> Self:
        """The state that goes on from what the first release stored. If that has `ended`, so must the phase."""
        raise NotImplementedError

    def options(self, subject: str) -> Json:
        """The fields that a request needs in order to reach this work."""
        return {}

    @property
    def ended(self) -> bool:
        return self.phase in ENDINGS

    @property
    def can_be_cancelled(self) -> bool:
        return True

    @property
    def needs_its_event(self) -> bool:
        """Only its own event can carry this work on. A request with just the `options` would ask for other work."""
        return False

    def waiting(self, what: str, now: float, limit: float) -> Self:
        """A wait for the same thing keeps its deadline. So `what` must change only when there is real progress."""
        if self.wait and self.wait.what == what:
            return self
        return self.changed(wait=Wait(what=what, since=now, until=now + limit))

    def overdue(self, now: float) -> bool:
        return self.wait is not None and now >= self.wait.until


S = TypeVar("S", bound=State)


class Ended(Record):
    """How the work ended. Every run that took part reports this."""

    at: float
    run: str
    status: Status
    message: str
    warnings: tuple[str, ...] = ()


class Origin(Record):
    """The cluster in which work began. Its name does not say that, since any config can give any cluster that name."""

    addresses: tuple[str, ...] = ()
    """Where the work has reached it, the first one first."""
    servers: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    """Both are ids that it has listed lately."""
    server_addresses: tuple[str, ...] = ()
    """For the passes that read no server's id."""


class Work(Record, Generic[S]):
    """One piece of work, from its first step to its ending."""

    version: Literal[2] = 2
    run: str
    """The run that began it. This is the id that `fleetmend cancel` takes."""
    since: float | None
    started_by: str
    began_as: str = ""
    """The fix that began it, if that is not the one in its `Key`."""
    state: S
    changing: bool = False
    """It has set out to change something."""
    pauses: int = 0
    """How many pauses there had been when it was stored."""
    origin: Origin | None = None
    """None until a pass has noted it. An earlier release noted none."""
    ended: Ended | None = None


class Key(NamedTuple):
    """Where a piece of work is stored. A fix has one at a time for each cluster and subject."""

    fix: str
    cluster: str
    subject: str

    def __str__(self) -> str:
        return "/".join(self)


def fix_of(key: Key, work: Work[S]) -> str:
    """The name by which people know the work, and of the fix that carries it on."""
    return work.began_as or key.fix


def read_work(key: Key, stored: Json, kind: type[S]) -> Work[S]:
    if stored.get("version", 1) > VERSION:
        raise StoreError(f"the work {key} was stored by a newer fleetmend; upgrade to go on with it")
    try:
        if "version" not in stored:
            return _from_first_release(key, stored, kind)
        return Work(**stored | {"state": kind.model_validate(stored["state"])})
    except (ValidationError, KeyError) as error:
        raise StoreError(f"the stored work {key} is damaged: {str(error).splitlines()[0]}") from None


def _from_first_release(key: Key, stored: Json, kind: type[S]) -> Work[S]:
    """It kept no run id while it was under way, so one is made from its key."""
    since = stored.get("began", stored.get("since"))
    ended = None
    if "ended" in stored:
        ended = Ended(
            at=stored["ended"],
            run=stored["run"],
            status=stored["status"],
            message=stored["message"],
            warnings=stored.get("warnings", ()),
        )
    made_up = f"{stamp(since or 0).replace('-', '').replace(':', '')}-{digest(str(key))[:8]}"
    return Work(
        run=ended.run if ended else made_up,
        since=since,
        started_by=EARLIER_RELEASE,
        state=kind.from_first_release(stored),
        changing=True,
        ended=ended,
    )


def cancelled_by(store: Store, key: Key, work: Work[S]) -> str:
    """Empty if nobody has. A cancel of earlier work under the same key does not count."""
    cancel = Cell(store, "cancel", str(key)).read()
    return str(cancel["by"]) if cancel and cancel["work"] == work.run else ""


def progress(work: Work[S], last_message: str) -> WorkProgress:
    state = work.state
    wait = None if state.ended else state.wait
    waiting_for = wait.what if wait else ""
    if last_message and not state.ended:
        waiting_for = last_message
    return WorkProgress(
        run=work.run,
        phase=state.phase,
        step=state.step,
        steps=state.steps,
        since=None if work.since is None else stamp(work.since),
        started_by=work.started_by,
        changing=work.changing,
        can_be_cancelled=state.can_be_cancelled,
        waiting_for=waiting_for,
        until=stamp(wait.until) if wait else None,
    )
