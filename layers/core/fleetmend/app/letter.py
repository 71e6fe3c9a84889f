"""The text of a notification, for 80 columns."""

import shlex
import socket
from collections.abc import Collection, Iterable, Iterator

from fleetmend.app.commands import cancel_command, how_to_cancel, region_of, topic_part, with_flags
from fleetmend.app.news import findings_in
from fleetmend.app.prose import WIDTH, wrapped
from fleetmend.app.rows import row_lines
from fleetmend.app.summary import action_rows, message_lines, more_rows, next_steps, standing, title_of
from fleetmend.app.unfinished import is_unfinished, stage
from fleetmend.core.model import REVIEW_THE_LIST
from fleetmend.core.public import PublicReport, PublicResult
from fleetmend.core.settings import Settings
from fleetmend.core.wording import counted
from fleetmend.fixes.registry import find, is_workflow

ROWS = 20
"""For each cluster: the most targets, and the most warnings."""
MOST_CHARACTERS = 30_000


def sender(settings: Settings) -> str:
    """Where a notification comes from. A team may get those of many accounts in one channel."""
    account, region = topic_part(settings, "account"), region_of(settings)
    if not settings.topic:
        return f"From fleetmend on the host {socket.gethostname()}" + (f", for {region}." if region else ".")
    where = f", in account {account} and region {region}" if account else ""
    return f"From the stack {settings.stack or 'fleetmend'}{where}."


def paragraphs(text: str, flags: str) -> list[str]:
    """Each line of the text, wrapped under its own indent."""
    lines = []
    for line in with_flags(text, flags).splitlines():
        lines += wrapped(line, indent=len(line) - len(line.lstrip(" "))) or [""]
    return lines


def about_a_run(fix: str, report: PublicReport, flags: str, *, fresh: Collection[str], is_on_record: bool) -> list[str]:
    """What happened, and what to do. `fresh` has the keys of the news that is told for the first time."""
    lines = _fitting(line for result in report["results"] for line in _result_lines(report, result, fresh, flags))
    works = {result["work"]["run"]: result["work"] for result in report["results"] if is_unfinished(result)}
    steps = [how_to_cancel(work, cancel_command(run)) for run, work in works.items()]
    steps += [*_how_to_act(fix, report), *next_steps(report)]
    history = f"fleetmend history {report['run']}" if is_on_record else f"fleetmend history --fix {fix}"
    return [*lines, *paragraphs("\n".join([*steps, f"To see the whole record: {history}"]), flags)]


def _result_lines(report: PublicReport, result: PublicResult, fresh: Collection[str], flags: str) -> Iterator[str]:
    yield from wrapped(f"{title_of(result['fix'], result['cluster'])}: {standing(result, report['mode'])}")
    if is_unfinished(result):
        work = result["work"]
        yield from wrapped(f"It was started by {work['started_by']}, and is now in {stage(work)}.", indent=2)
    actions = [action for action in result["actions"] if not action["quiet"]]
    findings = findings_in(result) if report["mode"] == "plan" else {}
    if findings:
        actions = [action for key, action in findings.items() if key in fresh]
    yield from row_lines(action_rows(actions[:ROWS], flags), WIDTH, keep_order=is_workflow(result["fix"]))
    if len(actions) > ROWS:
        yield f"  {more_rows(len(actions) - ROWS)}"
    if findings and (earlier := len(findings) - len(actions)):
        yield f"  {counted(earlier, 'earlier finding still stands', 'earlier findings still stand')}."
    for warning in result["warnings"][:ROWS]:
        yield from wrapped(with_flags(f"warning: {warning}", flags), indent=2, hang=2)
    if len(result["warnings"]) > ROWS:
        yield f"  {counted(len(result['warnings']) - ROWS, 'more warning is', 'more warnings are')} not listed here."
    yield from message_lines(result, actions[:ROWS], WIDTH, flags)
    yield ""


def _how_to_act(fix: str, report: PublicReport) -> Iterator[str]:
    with_findings = [result for result in report["results"] if findings_in(result)]
    if report["mode"] != "plan" or not with_findings:
        return
    yield f"Nothing was changed, because {fix} is in plan mode."
    spec = find(fix)
    if spec and spec.sweeps:  # The others answer an event, which has passed.
        for result in (result for result in with_findings if REVIEW_THE_LIST not in result["message"]):
            yield f"To act on this once: fleetmend apply {fix} --cluster {shlex.quote(result['cluster'])}"
    yield f"To let it act by itself, put `fixes: {{{fix}: {{mode: apply}}}}` in the config."


def _fitting(lines: Iterable[str]) -> list[str]:
    """As many whole lines as every channel takes, so that no command is cut."""
    kept: list[str] = []
    room = MOST_CHARACTERS
    for line in lines:
        room -= len(line) + 1
        if room < 0:
            return [*kept, "The rest is too long for a notification.", ""]
        kept.append(line)
    return kept
