"""Reports for a terminal or a pipe. Text from a cluster is never read as markup or as a terminal's control code."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import groupby

from rich import box
from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from fleetmend.app.commands import cancel_command, how_to_cancel, with_flags
from fleetmend.app.prose import WIDTH, printable, wrapped
from fleetmend.app.rows import Row, row_lines
from fleetmend.app.summary import action_rows, message_lines, more_rows, next_steps, standing, title_of
from fleetmend.app.unfinished import is_unfinished, stage
from fleetmend.app.without_aws import LeftOut, sentence_about
from fleetmend.cli.history import HistoryAnswer, HistoryRow
from fleetmend.core.model import SEVERITY
from fleetmend.core.public import PublicReport, PublicResult
from fleetmend.fixes.registry import is_workflow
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
    "left alone": "dim",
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


def aside(out: Console, text: str) -> None:
    """For standard error. A log gets one line, which can be searched for."""
    if out.is_terminal:
        say(out, text)
    else:
        out.print(plain(text), soft_wrap=True)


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
        title = title_of(result["fix"], result["cluster"])
        for line in wrapped(f"{title}: {standing(result, answer['mode'])}", out.width, hang=6):
            print_line(out, line, style="bold")
        details = list(_details(result, out.width, flags))
        if is_unfinished(result) and answer["mode"] == "apply":
            cancel = cancel_command(result["work"]["run"])
            advice = "" if cancelling or cancel in result["message"] else f" {how_to_cancel(result['work'], cancel)}"
            unfinished = f"The work is unfinished, in {stage(result['work'])}.{advice}"
            details += wrapped(with_flags(unfinished, flags), out.width, indent=2)
        for line in details:
            print_line(out, line)
        if details:
            out.print()


def ending(answer: PublicReport, out: Console, flags: str, *, apply_command: str = "") -> None:
    """How the run ended, and what to run next. `apply_command` carries a plan out."""
    run, status, results = answer["run"], answer["status"], answer["results"]
    if answer["mode"] == "apply":
        print_line(out, f"Run {run}: {status}", style="bold")
    else:
        say(out, f"This was a plan, so nothing was changed. Run {run}", style="bold")
    steps = next_steps(answer)
    would_act = any(result["totals"]["outcomes"].keys() & {"planned", "waiting"} for result in results)
    if answer["mode"] == "plan" and apply_command and (would_act or status == "waiting"):
        say(out, "To carry it out:")
        print_line(out, f"  {printable(apply_command)}")
    elif answer["mode"] == "plan" and status == "refused" and not steps:
        steps = ["Clear what stands in the way, and then plan again."]
    elif answer["mode"] == "plan" and status == "done" and not would_act:
        steps = ["There is nothing to apply."]
    elif answer["mode"] == "apply" and any(map(_met_a_pause, results)):
        steps.append("To see who paused it, and the command that resumes: fleetmend status")
    for step in steps:
        say(out, with_flags(step, flags))


def _met_a_pause(result: PublicResult) -> bool:
    return result["status"] == "refused" and "paused since " in result["message"]


def left_out(fixes: Sequence[LeftOut], out: Console) -> None:
    for one in fixes:
        say(out, sentence_about(one), hang=2, style="yellow")


def _details(result: PublicResult, width: int, flags: str) -> Iterator[str]:
    actions, skipped = result["actions"][:ROWS], result["skipped"][:ROWS]
    yield from row_lines(action_rows(actions, flags), width, keep_order=is_workflow(result["fix"]))
    kept = (Row("left alone", "", skip["target"], with_flags(skip["reason"], flags)) for skip in skipped)
    yield from row_lines(kept, width)
    if hidden := result["totals"]["actions"] + result["totals"]["skipped"] - len(actions) - len(skipped):
        yield from wrapped(f"{more_rows(hidden)} --json lists more.", width, indent=2)
    for warning in result["warnings"]:
        head, _, rest = warning.partition(": ")
        # A warning must make sense alone in a notification. Here its reason stands just above it.
        repeats_a_reason = any(skip["reason"] == rest for skip in skipped)
        yield from wrapped(
            with_flags(f"warning: {head if repeats_a_reason else warning}", flags), width, indent=2, hang=2
        )
    yield from message_lines(result, actions, width, flags)


def history(answer: HistoryAnswer, out: Console) -> None:
    """What the rows of a pass share is a heading."""
    passes = groupby(answer["history"], lambda row: (row["time"], row["run"], row["fix"], row["cluster"]))
    for (time, run, fix, cluster), rows in passes:
        say(out, f"{time}  {run}  {title_of(fix or 'every fix', cluster)}", hang=6, style="bold")
        for line in _history_lines(list(rows), out.width, keep_order=is_workflow(fix)):
            print_line(out, line)
    if not answer["history"]:
        say(out, "Nothing is on record for this. By default it looks back 7 days; --since 90d looks further.")
    if answer["more"]:
        say(out, "There are older rows. To see them all, add --limit 0.")


def _history_lines(rows: Sequence[HistoryRow], width: int, *, keep_order: bool) -> Iterator[str]:
    targets = []
    callers_not_named = dict.fromkeys(row["by"] for row in rows if row.get("by"))
    for row in rows:
        if row["action"] or row["outcome"] == "kept":
            targets.append(Row(row["outcome"], row["action"], row["target"], row["why"]))
            continue
        yield from row_lines(targets, width, keep_order=keep_order)
        targets = []
        is_a_note = row["outcome"] not in SEVERITY and row.get("by")
        if is_a_note:
            callers_not_named.pop(row["by"], None)
        what = f"{row['outcome']} by {row['by']}" if is_a_note else row["outcome"]
        why, *other_reasons = row["why"].split(" | ") if row["outcome"] in SEVERITY else [row["why"]]
        yield from wrapped(": ".join(filter(None, (what, row["target"], why))), width, indent=2, hang=2)
        for reason in other_reasons:
            yield from wrapped(reason, width, indent=4)
    yield from row_lines(targets, width, keep_order=keep_order)
    for caller in callers_not_named:
        yield from wrapped(f"asked for by {caller}", width, indent=2, hang=2)


def print_line(out: Console, line: str, style: str = "") -> None:
    """A line that is wrapped already. The outcome at its start, or a heading's status, gets its colour."""
    text = Text(line, style)
    found = re.search(r": (\w+)", line) if style else re.match(r"  (\w+|left alone):", line)
    if found and found[1] in _STYLES:
        text.stylize(_STYLES[found[1]], *found.span(1))
    out.print(text, soft_wrap=True)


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
        aside(self._out, message)


@contextmanager
def progress() -> Iterator[Progress]:
    out = console(errors=True)
    with out.status("starting") if out.is_terminal else nullcontext() as spinner:
        yield Progress(out, spinner)
