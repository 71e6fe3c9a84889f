"""What doctor found, as a page: each problem once, with its remedy, and then a summary of what is right."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from rich.console import Console

from fleetmend.app.doctor import CheckRow, DoctorAnswer
from fleetmend.cli.render import plain, say
from fleetmend.core.values import chunks
from fleetmend.core.wording import counted, listed

K = TypeVar("K", bound=Hashable)

MOST_NAMED = 6
MOST_CAUSES = 5
"""Of those that share a remedy."""
_TELLING = ("version", "members", "master")
"""The checks whose detail shows that the right cluster was found."""
_LABELS = {"failed": ("FAILED", "red"), "warning": ("WARNING", "yellow")}


def checks(answer: DoctorAnswer, out: Console) -> None:
    by_status: dict[str, list[CheckRow]] = _grouped(answer["checks"], lambda check: check["status"])
    for status in _LABELS:
        for alike in _grouped(by_status[status], lambda check: check["remedy"] or check["detail"]).values():
            _problem(alike, out)
    _hops([check for check in by_status["ok"] if "seconds" in check], out)
    _section("What is right:", _in_order([check for check in by_status["ok"] if "seconds" not in check]), out)
    _section("What this does not prove:", [f"- {text}" for text in answer.get("not_proven", ())], out)
    say(out, _verdict(by_status))


def _grouped(rows: Iterable[CheckRow], key: Callable[[CheckRow], K]) -> dict[K, list[CheckRow]]:
    groups: dict[K, list[CheckRow]] = defaultdict(list)
    for check in rows:
        groups[key(check)].append(check)
    return groups


def _subject(check: CheckRow) -> str:
    return check["subject"].removeprefix(f"{check['function']}: ") if "function" in check else check["subject"]


def _problem(alike: Sequence[CheckRow], out: Console) -> None:
    """Findings that have one remedy."""
    label, colour = _LABELS[alike[0]["status"]]
    causes = list(_grouped(alike, lambda check: check["detail"]).items())
    for detail, rows in causes[:MOST_CAUSES]:
        say(out, f"{label} {_what(rows)}", hang=4, style=f"bold {colour}")
        say(out, detail, indent=2)
        if functions := dict.fromkeys(check["function"] for check in rows if "function" in check):
            say(out, f"Seen by {listed(functions, most=MOST_NAMED)}.", indent=2)
    if hidden := causes[MOST_CAUSES:]:
        say(out, f"And {len(hidden)} more with the same remedy; --json lists them.", indent=2)
    if remedy := alike[0]["remedy"]:
        _remedy("Next, for each of these" if len(causes) > 1 else "Next", remedy, out)
    out.print()


def _remedy(label: str, remedy: str, out: Console) -> None:
    """What follows `run: ` is a command, of whichever program, and gets a line to itself."""
    advice, run, command = remedy.partition("run: ")
    say(out, f"{label}: {advice}{run}", indent=2)
    if command:
        out.print(plain(f"    {command}"), soft_wrap=True)


def _what(rows: Sequence[CheckRow]) -> str:
    """`consul a and consul b: TLS`, or `consul a: node:write and operator:write`."""
    subjects_by_checks: dict[str, list[str]] = defaultdict(list)
    for subject, own in _grouped(rows, _subject).items():
        subjects_by_checks[listed(dict.fromkeys(check["check"] for check in own), most=MOST_NAMED)].append(subject)
    return "; ".join(f"{listed(subjects, most=MOST_NAMED)}: {names}" for names, subjects in subjects_by_checks.items())


def _section(title: str, lines: Sequence[str], out: Console) -> None:
    if lines:
        say(out, title, style="bold")
        for line in lines:
            say(out, line, indent=2, hang=2)
        out.print()


def _hops(rows: Sequence[CheckRow], out: Console) -> None:
    """A hop that was taken several times shows its longest time."""
    if not rows:
        return
    say(out, "The probe's way, with the seconds that each hop took:", style="bold")
    widest = max(len(check["check"]) for check in rows)
    for subject, own in _grouped(rows, _subject).items():
        by_name = _grouped(own, lambda check: check["check"])
        cells = [f"{name:{widest}} {max(one['seconds'] for one in same):.2f}" for name, same in by_name.items()]
        say(out, subject, indent=2)
        for line in chunks(cells, max((out.width - 2) // (len(cells[0]) + 2), 1)):
            out.print(plain("    " + "  ".join(line)), soft_wrap=True)
    out.print()


def _in_order(rows: Sequence[CheckRow]) -> list[str]:
    """A line for each subject, and one for all subjects of which the same is said."""
    subjects_by_text: dict[str, list[str]] = defaultdict(list)
    for subject, own in _grouped(rows, _subject).items():
        by_name = _grouped(own, lambda check: check["check"])
        names = (_named(same[0], with_detail=len(by_name) == 1 or name in _TELLING) for name, same in by_name.items())
        subjects_by_text[", ".join(names)].append(subject)
    return [f"{listed(subjects, most=3)}: {text}" for text, subjects in subjects_by_text.items()]


def _named(check: CheckRow, *, with_detail: bool) -> str:
    return f"{check['check']} ({check['detail']})" if with_detail and check["detail"] else check["check"]


def _verdict(by_status: Mapping[str, Sequence[CheckRow]]) -> str:
    failed, warnings = (len({(one["detail"], one["remedy"]) for one in by_status[status]}) for status in _LABELS)
    passed = len(by_status["ok"])
    found = [counted(number, name) for number, name in ((failed, "problem"), (warnings, "warning")) if number]
    opening = f"Found {listed(found)}" if found else "Found nothing wrong"
    return f"{opening}; {counted(passed, 'check')} passed. --json lists every check."
