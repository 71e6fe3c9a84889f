"""Lists targets for people. Those with like reasons share one, which is given once."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from fleetmend.app.commands import any_command
from fleetmend.app.prose import printable, wrapped

_NAME = re.compile(r"(?<![^\s(])(?=[^\s,;()]*[\d/])[^\s,;()]*\w(?=[.,;:)]*(?:\s|$))")
"""An id, an address, a time or a number: what may differ between like reasons."""
_GAP = "..."
_LONG_NAME = 12


@dataclass(frozen=True)
class Row:
    """What became of one target, and why."""

    outcome: str
    action: str
    target: str
    why: str


class _Reason:
    """A row's reason, taken apart: the words that like reasons share, the names in between, and a last command."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self.command = ""
        text = row.why
        commands = list(any_command().finditer(text))
        if commands and commands[-1].end() == len(text) and text.endswith(": ", 0, commands[-1].start()):
            last = commands.pop()
            text, self.command = text[: last.start()].rstrip(), last[0]
        # A command inside the text must stay as it is, so such a reason is like only an equal one.
        self.names = [] if commands else _NAME.findall(text)
        self.words = [text] if commands else _NAME.split(text)

    @cached_property
    def likeness(self) -> tuple[object, ...]:
        return self.row.outcome, self.row.action, tuple(self.words)


def row_lines(rows: Iterable[Row], width: int, *, keep_order: bool = False) -> Iterator[str]:
    """A workflow's steps must `keep_order`, so only neighbours share a reason."""
    reasons = [_Reason(row) for row in rows]
    if not keep_order:
        first_seen: dict[object, int] = {}
        reasons.sort(key=lambda reason: first_seen.setdefault(reason.likeness, len(first_seen)))
    for _, alike in groupby(reasons, lambda reason: reason.likeness):
        yield from _group_lines(list(alike), width)


def _group_lines(group: Sequence[_Reason], width: int) -> Iterator[str]:
    """Where the reasons differ, the shared one has a gap, and each target is followed by what fills it."""
    first = group[0]
    gaps = [at for at, name in enumerate(first.names) if any(other.names[at] != name for other in group)]
    for reason in group:
        row = reason.row
        own = ", ".join(reason.names[at] for at in gaps)
        parts = (f"{row.outcome}:", row.action, row.target, "" if _is_plain_from(own, row.target) else f"({own})")
        yield from wrapped(" ".join(filter(None, parts)), width, indent=2, hang=6)
    names = [_GAP if at in gaps else name for at, name in enumerate(first.names)]
    why = "".join(words + name for words, name in zip(first.words, [*names, ""], strict=True))
    if why:
        label = {1: "Why", 2: "Why, for both"}.get(len(group), f"Why, for all {len(group)}")
        yield from wrapped(f"{label}: {why.replace(_GAP + '.', _GAP)}", width, indent=4)
    for command in dict.fromkeys(reason.command for reason in group if reason.command):
        yield " " * 6 + printable(command)


def _is_plain_from(name: str, target: str) -> bool:
    """A short name may be a part of the target's by chance."""
    return name in ("", target) or (len(name) >= _LONG_NAME and name in target)
