"""Reports as tables. Text from a cluster is never read as markup or as a terminal's control code."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fleetmend.core.model import Json

ROWS = 200
_STYLES = {
    "ok": "green",
    "warning": "yellow",
    "done": "green",
    "planned": "cyan",
    "waiting": "yellow",
    "refused": "yellow",
    "failed": "red",
}


def console(*, errors: bool = False) -> Console:
    stream = sys.stderr if errors else sys.stdout
    return Console(stderr=errors, highlight=False, width=None if stream.isatty() else 160)


def plain(value: object, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value)), style)


def state(word: str) -> Text:
    return plain(word, _STYLES.get(word, "dim"))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for column in columns:
        made.add_column(column, overflow="fold")
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return made


def as_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def report(answer: Json, out: Console, flags: str = "") -> None:
    """`flags` are those that led to this config or stack, for the commands that it suggests."""
    for result in answer["results"]:
        actions, skipped, totals = result["actions"][:ROWS], result["skipped"][:ROWS], result["totals"]
        counts = [f"{count} {outcome}" for outcome, count in totals["outcomes"].items()]
        counts += [f"{totals['skipped']} left alone"] if totals["skipped"] else []
        summary = ", ".join(counts) or ("nothing to do" if result["status"] == "done" else "nothing done")
        title = plain(f"{result['fix']} on {result['cluster']}", "bold")
        out.print(Text.assemble(title, ": ", state(result["status"]), f" ({summary})"))
        rows = [
            (state(a["outcome"]), a["action"], a["target"], _why(a["evidence"], a["weak"], a["detail"]))
            for a in actions
        ]
        rows += [(state("left alone"), "", skip["target"], _reason(skip)) for skip in skipped]
        if rows:
            out.print(table(("outcome", "action", "target", "why"), rows))
        if hidden := totals["actions"] + totals["skipped"] - len(rows):
            out.print(f"  and {hidden} more; --json lists more")
        # A table would wrap them, and the first line of one can be a command of its own.
        if commands := [skip["command"] for skip in skipped if "command" in skip]:
            out.print("  To remove an entry that you know is dead:")
            for command in commands:
                out.print(plain(f"    {command} {flags}".rstrip()), soft_wrap=True)
        for warning in result["warnings"]:
            out.print(plain(f"  warning: {warning}", "yellow"), soft_wrap=True)
        if result["message"]:
            out.print(plain(f"  {result['message']}"), soft_wrap=True)
        if rows:
            out.print()
    note = "; nothing was changed" if answer["mode"] == "plan" else ""
    out.print(Text.assemble(f"run {answer['run']} ({answer['mode']}): ", state(answer["status"]), note))


def checks(answer: Json, out: Console) -> None:
    rows = [
        (state(c["status"]), c["subject"], c["check"], c["detail"] + (f" → {c['remedy']}" if c["remedy"] else ""))
        for c in answer["checks"]
    ]
    out.print(table(("status", "of", "check", "detail"), rows))
    out.print(f"{sum(check['status'] == 'failed' for check in answer['checks'])} of {len(rows)} checks failed")


def history(answer: Json, out: Console) -> None:
    rows = [
        (
            r["time"],
            r["run"],
            f"{r['fix']} on {r['cluster']}",
            state(r["outcome"]),
            f"{r['action']} {r['target']}".strip(),
            r["why"],
        )
        for r in answer["history"]
    ]
    out.print(
        table(("time", "run", "fix", "outcome", "target", "why"), rows) if rows else "nothing is on record for this"
    )
    if answer["more"]:
        out.print("there are older rows; --limit 0 shows all")


def _reason(skip: Json) -> str:
    reason: str = skip["reason"]
    return reason.removesuffix(skip["command"]) + "see below" if "command" in skip else reason


def _why(evidence: str, weak: bool, detail: str) -> str:
    return f"{'weak evidence: ' if weak else ''}{evidence}{f' ({detail})' if detail else ''}"


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal. In a log, one line for each new reason to wait."""
    out = console(errors=True)
    if out.is_terminal:
        with out.status("starting") as spinner:
            yield lambda message: spinner.update(plain(message))
        return
    said: set[str] = set()

    def say(message: str) -> None:
        if message.startswith("waiting") and message not in said:
            said.add(message)
            out.print(plain(message), soft_wrap=True)

    yield say
