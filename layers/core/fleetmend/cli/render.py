"""Reports as tables. Text from a cluster is never read as markup or as a terminal's control code."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import groupby

from rich import box
from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from fleetmend.app.commands import cancel_command, with_flags
from fleetmend.app.prose import WIDTH, printable, wrapped
from fleetmend.app.unfinished import is_unfinished, stage
from fleetmend.app.without_aws import LeftOut, sentence_about
from fleetmend.cli.history import HistoryAnswer, HistoryRow
from fleetmend.core.public import PublicAction, PublicReport, PublicResult, PublicSkip
from fleetmend.moved import superseded_in

__getattr__ = superseded_in(__name__)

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
    """A pipe gets the same width wherever it is run, unless COLUMNS gives one."""
    stream = sys.stderr if errors else sys.stdout
    knows_its_width = stream.isatty() or os.environ.get("COLUMNS", "").isdigit()
    return Console(stderr=errors, highlight=False, width=None if knows_its_width else WIDTH)


def plain(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def say(out: Console, text: str, *, indent: int = 0, hang: int = 0, style: str = "") -> None:
    """Sentences, wrapped to the console's width. Ids and commands stay whole."""
    for line in wrapped(text, out.width, indent=indent, hang=hang):
        out.print(Text(line, style), soft_wrap=True)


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


def report(answer: PublicReport, out: Console, flags: str = "", *, cancelling: bool = False) -> None:
    """`flags` are those that led to this config or stack, for the commands that it suggests."""
    for result in answer["results"]:
        title = plain(f"{result['fix']} on {result['cluster']}", "bold")
        out.print(Text.assemble(title, ": ", state(result["status"]), f" ({_counts(result)})"))
        _targets(result, out, flags)
        for warning in result["warnings"]:
            out.print(plain(f"  warning: {warning}", "yellow"), soft_wrap=True)
        if result["message"]:
            out.print(plain(f"  {result['message']}"), soft_wrap=True)
        if is_unfinished(result) and answer["mode"] == "apply":
            cancel = with_flags(cancel_command(result["work"]["run"]), flags)
            advice = "" if cancelling or cancel in result["message"] else f" To cancel it: {cancel}"
            out.print(plain(f"  The work is unfinished, in {stage(result['work'])}.{advice}"), soft_wrap=True)
        if result["actions"] or result["skipped"]:
            out.print()
    note = "; nothing was changed" if answer["mode"] == "plan" else ""
    out.print(Text.assemble(f"run {answer['run']} ({answer['mode']}): ", state(answer["status"]), note))


def left_out(fixes: Sequence[LeftOut], out: Console) -> None:
    for one in fixes:
        out.print(plain(sentence_about(one), "yellow"), soft_wrap=True)


def _counts(result: PublicResult) -> str:
    totals = result["totals"]
    counts = [f"{count} {outcome}" for outcome, count in totals["outcomes"].items()]
    if totals["skipped"]:
        counts.append(f"{totals['skipped']} left alone")
    if counts:
        return ", ".join(counts)
    return "nothing to do" if result["status"] == "done" else "nothing done"


def _targets(result: PublicResult, out: Console, flags: str) -> None:
    actions, skipped = result["actions"][:ROWS], result["skipped"][:ROWS]
    rows = [(state(action["outcome"]), action["action"], action["target"], _why(action)) for action in actions]
    rows += [(state("left alone"), "", skip["target"], _reason(skip)) for skip in skipped]
    if rows:
        out.print(table(("outcome", "action", "target", "why"), rows))
    if hidden := result["totals"]["actions"] + result["totals"]["skipped"] - len(rows):
        out.print(f"  and {hidden} more; --json lists more")
    # A table would wrap them, and the first line of one can be a command of its own.
    if commands := [skip["command"] for skip in skipped if "command" in skip]:
        out.print("  To remove an entry that you know is dead:")
        for command in commands:
            out.print(plain(f"    {command} {flags}".rstrip()), soft_wrap=True)


def history(answer: HistoryAnswer, out: Console) -> None:
    """A table would have to fold ids and ARNs, so what the rows of a pass share is a heading."""
    for heading, rows in groupby(answer["history"], lambda row: f"{row['time']}  {row['run']}  {_where(row)}"):
        out.print(plain(heading, "bold"), soft_wrap=True)
        for row in rows:
            by = f" by {row['by']}" if row.get("by") else ""
            what = "".join(f": {part}" for part in (f"{row['action']} {row['target']}".strip(), row["why"]) if part)
            out.print(Text.assemble("  ", state(row["outcome"]), plain(by + what)), soft_wrap=True)
    if not answer["history"]:
        out.print("nothing is on record for this")
    if answer["more"]:
        out.print("there are older rows; --limit 0 shows all")


def _where(row: HistoryRow) -> str:
    return f"{row['fix']} on {row['cluster']}" if row["fix"] else "every fix"


def _reason(skip: PublicSkip) -> str:
    if "command" in skip:
        return skip["reason"].removesuffix(skip["command"]) + "see below"
    return skip["reason"]


def _why(action: PublicAction) -> str:
    weak = "weak evidence: " if action["weak"] else ""
    detail = f" ({action['detail']})" if action["detail"] else ""
    return weak + action["evidence"] + detail


class Progress:
    """What a run is doing. A terminal shows the latest, and a log gets each new reason to wait."""

    def __init__(self, out: Console, spinner: Status | None) -> None:
        self._out = out
        self._spinner = spinner
        self._said: set[str] = set()

    def __call__(self, message: str) -> None:
        """For programs written against the first release, where a message's first word chose between the two."""
        if message.startswith("waiting"):
            self.waiting(message)
        else:
            self.show(message)

    def waiting(self, reason: str) -> None:
        self.show(reason)
        if not self._spinner and reason not in self._said:
            self._said.add(reason)
            self.say(reason)

    def show(self, message: str) -> None:
        """Only on a terminal, and only until the next."""
        if self._spinner:
            self._spinner.update(plain(message))

    def say(self, message: str) -> None:
        """A line that stays, also on a terminal."""
        self._out.print(plain(message), soft_wrap=True)


@contextmanager
def progress() -> Iterator[Progress]:
    out = console(errors=True)
    with out.status("starting") if out.is_terminal else nullcontext() as spinner:
        yield Progress(out, spinner)
