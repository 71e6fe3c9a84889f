"""The audit record: what each pass meant to do, the copies that it took first, and how it ended."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple, TypedDict

from fleetmend.core.errors import UsageError
from fleetmend.core.model import Action, Json, Request, Result
from fleetmend.core.public import PublicAction, PublicReport, PublicResult, PublicSkip, Status
from fleetmend.core.reports import joined, without_done
from fleetmend.core.state import Cell, Store, digest, pack, unpack
from fleetmend.core.values import stamp

_PART = 300_000
"""The most bytes in one item of the store. A larger document is split."""


class PassHead(TypedDict):
    """One pass of one fix over one cluster, and what it was asked."""

    id: str
    """From `position`."""
    run: str
    time: str
    fix: str
    cluster: str
    request: Json
    """The fields of the `Request` that were set, by whichever release made the pass."""


class RecordedAction(PublicAction):
    """An action with its target's identity, which an approval goes by."""

    key: str


class SavedCopy(RecordedAction):
    """An action as it is stored before it is taken, with the copy that an undo restores."""

    data: Json


class RecordedResult(TypedDict):
    """As much of a `PublicResult` as the record has for every pass, even one that was cut short."""

    status: Status
    message: str
    actions: Sequence[RecordedAction]
    skipped: Sequence[PublicSkip]


class Note(NamedTuple):
    """Who started, approved or cancelled work, paused or resumed it, or changed a fix's mode."""

    what: Literal["started", "approved", "cancelled", "paused", "resumed", "mode-changed"]
    run: str
    by: str
    order: str
    """From `position`."""
    fix: str = ""
    cluster: str = ""
    target: str = ""
    why: str = ""
    about: str = ""
    """The other run, which this one approves or cancels."""

    @property
    def time(self) -> str:
        return self.order.partition(".")[0]


def position(now: float) -> str:
    """A place in the record. These sort by time, also within a second."""
    return f"{stamp(now)}.{time.time_ns()}.{secrets.token_hex(2)}"


class Entry:
    """The record of one pass of one fix over one cluster."""

    def __init__(self, store: Store, run: str, request: Request, result: Result, now: float, keep: float) -> None:
        self._store = store
        self._result = result
        self._expires = now + keep
        self._id = position(now)
        self._batches = 0
        self._head = PassHead(
            id=self._id,
            run=run,
            time=stamp(now),
            fix=result.fix,
            cluster=result.cluster,
            request=request.model_dump(mode="json", exclude_defaults=True),
        )

    def intend(self, actions: Sequence[Action]) -> None:
        """Store the evidence and the copies. Raises if that fails, and then nothing may be changed."""
        if not self._batches:
            self._open()
        self._batches += 1
        copies = [SavedCopy(**action.public(), key=action.key, data=action.data) for action in actions]
        for copy in copies:
            copy["outcome"] = "unknown"
        self._write(f"copies/{self._id}.{self._batches:06}", copies)

    def close(self, *, even_if_repeated: bool = True) -> None:
        """Store the result, unless it is a quiet one that only repeats the last."""
        result = self._result
        record = result.public()
        record["actions"] = [RecordedAction(**action.public(), key=action.key) for action in result.actions]
        last = Cell(self._store, "last", f"{result.fix}/{result.cluster}")
        quiet = not result.actions and result.status in ("done", "waiting")
        fingerprint = hashlib.sha256(pack(record)).hexdigest()
        if last.read() == fingerprint and quiet:
            return
        if not (quiet or even_if_repeated or self._batches):
            self._close_once_a_day(record, last)
            return
        if result.skipped or result.message or result.warnings or not quiet:
            self._write(f"result/{self._id}", record)
            self._open()
        last.write(fingerprint)

    def _close_once_a_day(self, record: PublicResult, last: Cell) -> None:
        """For a pass that tried nothing. If the day's last one ended just so, that run stands for this one too."""
        run, result = self._head["run"], self._result
        day = self._head["time"].partition("T")[0]
        content = [day, self._head["request"], record | {"message": result.message.replace(run, "")}]
        fingerprint = hashlib.sha256(pack(content)).hexdigest()
        same, _, earlier = (last.read() or "").partition(" ")
        if same == fingerprint:
            result.repeats = earlier
            result.message = result.message.replace(run, earlier)
            return
        self._write(f"result/{self._id}", record)
        self._open()
        last.write(f"{fingerprint} {run}")

    def _open(self) -> None:
        self._store.put("passes", self._id, pack(self._head), self._expires)
        self._write(f"head/{self._id}", self._head)

    def _write(self, name: str, value: object) -> None:
        raw = pack(value)
        starts = range(0, len(raw), _PART)
        for number, start in enumerate(starts):
            key = f"{name}#{number:04}of{len(starts)}"
            self._store.put(f"run/{self._head['run']}", key, raw[start : start + _PART], self._expires)


def reviewed_in(passes: Iterable[PassHead]) -> set[tuple[str, str]]:
    """The fixes and clusters that an approval of these passes covers. A plugin that could not run had no cluster."""
    return {(head["fix"], head["cluster"]) for head in passes if head["cluster"]}


class Journal:
    """Reads the record back, and adds notes to it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def passes(self, run: str) -> list[PassHead]:
        heads = list(self._documents(run, "head/"))
        if not heads:
            raise UsageError(f"run {run} is not on record in this store; is it the store that the run used?")
        return heads

    def has(self, run: str) -> bool:
        return next(self._documents(run, "head/"), None) is not None

    def since(self, time: str) -> list[PassHead]:
        return [unpack(raw) for _, raw in self._store.scan("passes", time)]

    def note(self, note: Note, expires: float) -> None:
        """Each pass of a run may offer the same note. The first is kept."""
        key = "/".join((note.run, note.what, note.fix, note.cluster, digest(note.target)))
        if self._store.get("notes", key) is None:
            self._store.swap("notes", key, None, pack(note._asdict()), expires)

    def notes(self) -> list[Note]:
        stored = (unpack(raw) for _, raw in self._store.scan("notes"))
        return [Note(**{key: note[key] for key in note.keys() & Note._fields}) for note in stored]

    def notes_on(self, run: str) -> list[Note]:
        """A run's own, and those of the runs that approved or cancelled it."""
        return [note for note in self.notes() if run in (note.run, note.about)]

    def whole(self, last: PublicReport) -> PublicReport:
        """A run's last report, with all that its passes have done, whoever called them."""
        return joined(self._documents(last["run"], "result/"), without_done(last))

    def result(self, head: PassHead) -> RecordedResult:
        """How a pass ended. One that was cut short shows what it had set out to do, with outcome `unknown`."""
        record: RecordedResult | None = next(self._documents(head["run"], f"result/{head['id']}"), None)
        if record is not None:
            return record
        intended = list(self.copies(head))
        return RecordedResult(status="failed", message="the pass was cut short", actions=intended, skipped=[])

    def copies(self, head: PassHead) -> Iterator[SavedCopy]:
        for rows in self._documents(head["run"], f"copies/{head['id']}"):
            yield from rows

    def reviewed(self, run: str, fix: str, cluster: str) -> set[str]:
        """The identities of the targets that a run listed."""
        heads = [head for head in self.passes(run) if (head["fix"], head["cluster"]) == (fix, cluster)]
        return {action["key"] for head in heads for action in self.result(head)["actions"]}

    def _documents(self, run: str, prefix: str) -> Iterator[Any]:
        """Each is put together from items whose keys are `NAME#PARTofCOUNT`."""
        for name, group in groupby(self._store.scan(f"run/{run}", prefix), lambda item: item[0].partition("#")[0]):
            if not name.startswith(prefix):
                return
            keys, parts = zip(*group, strict=True)
            if len(parts) == int(keys[0].rpartition("of")[2]):  # Otherwise its writer crashed.
                yield unpack(b"".join(parts))
