"""Reads the audit record as rows: what was done to a thing, or why it was kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from fleetmend.core.journal import Journal
from fleetmend.core.model import Json
from fleetmend.core.values import seconds, stamp


def moment(text: str, now: float) -> str:
    """A date or time, in UTC unless it has a zone, or else a span before now."""
    try:
        when = datetime.fromisoformat(text.strip()) if "-" in text else None
        return stamp(when.replace(tzinfo=when.tzinfo or UTC).timestamp() if when else now - seconds(text))
    except ValueError:
        raise ValueError("expected a span such as 2h or 7d, or a time such as 2026-01-31 or 2026-01-31T12:00") from None


@dataclass(frozen=True)
class Query:
    run: str | None
    fix: str | None
    cluster: str | None
    host: str | None
    since: str
    until: str | None


def rows(journal: Journal, query: Query) -> Iterator[Json]:
    """Newest first, so that a limit need not read the rest."""
    heads = journal.passes(query.run) if query.run else journal.since(query.since)
    for head in reversed(heads):
        if (
            query.fix in (None, head["fix"])
            and query.cluster in (None, head["cluster"])
            and head["time"] <= (query.until or "9")
        ):
            common = {key: head[key] for key in ("time", "run", "fix", "cluster")}
            for row in _rows(journal.result(head)):
                if query.host is None or query.host == row["host"] or query.host.lower() in row["target"].lower():
                    yield common | row


def _rows(result: Json) -> Iterator[Json]:
    for action in result["actions"]:
        why = action["evidence"] + (f" ({action['detail']})" if action["detail"] else "")
        yield {key: action[key] for key in ("action", "target", "host", "outcome")} | {"why": why}
    for skip in result["skipped"]:
        yield {"action": "", "target": skip["target"], "host": skip["host"], "outcome": "kept", "why": skip["reason"]}
    if result["status"] in ("failed", "refused"):
        yield {"action": "", "target": "", "host": "", "outcome": result["status"], "why": result["message"]}
