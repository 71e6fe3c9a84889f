"""Reads the audit record as rows: what was done to a thing or why it was kept, and who asked."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from heapq import merge
from itertools import islice
from typing import Literal, TypedDict

from fleetmend.core.errors import UsageError
from fleetmend.core.journal import Journal, Note, PassHead, RecordedResult
from fleetmend.core.model import Request
from fleetmend.core.values import seconds, stamp
from fleetmend.fixes.registry import stored_name_of

MOST_ROWS = 1_000_000


def moment(text: str, now: float) -> str:
    """A date or time, in UTC unless it has a zone, or else a span before now."""
    try:
        if "-" not in text:
            return stamp(now - seconds(text))
        when = datetime.fromisoformat(text.strip())
        return stamp(when.replace(tzinfo=when.tzinfo or UTC).timestamp())
    except ValueError:
        raise ValueError("expected a span such as 2h or 7d, or a time such as 2026-01-31 or 2026-01-31T12:00") from None


@dataclass(frozen=True)
class Query:
    """Which rows to show. None stands for any. A run's rows are shown however old they are."""

    run: str | None
    fix: str | None
    cluster: str | None
    host: str | None
    since: str
    until: str | None


class HistoryRow(TypedDict):
    """An action, a target that was kept, a pass that failed or was refused, or a note."""

    time: str
    run: str
    fix: str
    cluster: str
    by: str
    order: str
    action: str
    target: str
    host: str
    outcome: str
    why: str


class HistoryAnswer(TypedDict):
    """The newest rows, oldest first."""

    history: list[HistoryRow]
    more: bool
    """The limit has left older rows out."""
    status: Literal["done"]


def newest(journal: Journal, query: Query, limit: int) -> HistoryAnswer:
    """A limit of 0 stands for all rows."""
    if not 0 <= limit <= MOST_ROWS:
        raise UsageError(f"--limit: expected a number of rows up to {MOST_ROWS}, or 0 for all")
    found = rows(journal, query)
    shown = sorted(islice(found, limit or None), key=lambda row: row["order"])
    return HistoryAnswer(history=shown, more=next(found, None) is not None, status="done")


def rows(journal: Journal, query: Query) -> Iterator[HistoryRow]:
    """Newest first, so that a limit need not read the rest."""
    if query.run:
        notes = journal.notes_on(query.run)
        try:
            heads = journal.passes(query.run)
        except UsageError:
            if not notes:
                raise
            heads = []
    else:
        notes = [note for note in journal.notes() if note.time >= query.since]
        heads = journal.since(query.since)
    notes.sort(key=lambda note: note.order, reverse=True)
    pass_rows = (
        row for head in reversed(heads) if _selects(query, head) for row in _pass_rows(head, journal.result(head))
    )
    for row in merge(map(_note_row, notes), pass_rows, key=lambda row: row["order"], reverse=True):
        about_host = query.host is None or query.host == row["host"] or query.host.lower() in row["target"].lower()
        if about_host and _selects(query, row):
            yield row


def _selects(query: Query, record: PassHead | HistoryRow) -> bool:
    same_fix = query.fix is None or stored_name_of(query.fix) == stored_name_of(record["fix"])
    same_place = same_fix and query.cluster in (None, record["cluster"])
    return same_place and (not query.until or record["time"] <= query.until)


def _note_row(note: Note) -> HistoryRow:
    return HistoryRow(
        time=note.time,
        run=note.run,
        fix=note.fix,
        cluster=note.cluster,
        by=note.by,
        order=note.order,
        action="",
        target=note.target,
        host="",
        outcome=note.what,
        why=note.why,
    )


def _pass_rows(head: PassHead, result: RecordedResult) -> Iterator[HistoryRow]:
    caller = Request(**{key: value for key, value in head["request"].items() if key in ("by", "trigger")}).caller

    def row(*, outcome: str, why: str, action: str = "", target: str = "", host: str = "") -> HistoryRow:
        return HistoryRow(
            time=head["time"],
            run=head["run"],
            fix=head["fix"],
            cluster=head["cluster"],
            by=caller,
            order=head["id"],
            action=action,
            target=target,
            host=host,
            outcome=outcome,
            why=why,
        )

    for action in result["actions"]:
        why = action["evidence"] + (f" ({action['detail']})" if action["detail"] else "")
        yield row(
            action=action["action"], target=action["target"], host=action["host"], outcome=action["outcome"], why=why
        )
    for skip in result["skipped"]:
        yield row(target=skip["target"], host=skip["host"], outcome="kept", why=skip["reason"])
    if result["status"] in ("failed", "refused"):
        yield row(outcome=result["status"], why=result["message"])
