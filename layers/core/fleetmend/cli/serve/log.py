"""One line for each thing that happened. What is as it was in the last sweep is not said again."""

import json
import logging
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from fleetmend.app.commands import cancel_command, with_flags
from fleetmend.app.news import cause_in
from fleetmend.app.summary import title_of
from fleetmend.app.unfinished import is_unfinished, stage
from fleetmend.cli.render import plain
from fleetmend.core.public import PublicAction, PublicResult
from fleetmend.core.values import stamp

log = logging.getLogger("fleetmend")

_LEVELS = {"failed": logging.ERROR, "refused": logging.WARNING, "unknown": logging.WARNING}


class LineFormatter(logging.Formatter):
    """Text from a cluster can neither begin a line of its own nor steer a terminal."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time, level, message = stamp(record.created), record.levelname.lower(), super().format(record)
        if self._as_json:
            return json.dumps({"time": time, "level": level, "message": message})
        return f"{time} {level} {plain(message).plain}"


class Line(NamedTuple):
    """Something to say."""

    level: int
    text: str
    about: str = ""
    """What makes it the same as an earlier line, if that is not its whole text."""

    @property
    def key(self) -> int:
        return hash(self.about or cause_in(self.text))


class Log:
    """Remembers, for each topic, what has been said of the state that it is in."""

    def __init__(self, flags: str) -> None:
        self._flags = flags
        self._said: dict[Hashable, set[int]] = {}
        self._in_this_run: dict[Hashable, set[int]] = {}
        self._failing: set[Hashable] = set()

    def state(self, topic: Hashable, lines: Iterable[Line], *, is_whole: bool = True, suffix: str = "") -> None:
        """Says the lines that are new. Once a state `is_whole`, what it lacks is forgotten, and would be new again."""
        said = self._said.setdefault(topic, set())
        current = self._in_this_run.setdefault(topic, set())
        for line in lines:
            if line.key not in said:
                log.log(line.level, "%s", with_flags(line.text, self._flags) + suffix)
            said.add(line.key)
            current.add(line.key)
        if is_whole:
            self._said[topic] = self._in_this_run.pop(topic)

    def trouble(self, topic: str, problem: str) -> None:
        """An empty `problem` says that there is none."""
        self.state(topic, [Line(logging.ERROR, f"{topic}: {problem}")] if problem else [])
        self._note_recovery(topic, topic, is_failing=bool(problem))

    def result(self, topic: Hashable, run: str, result: PublicResult, *, ended: bool) -> None:
        name = title_of(result["fix"], result["cluster"])
        suffix = f" (run {run})"
        if result["status"] != "waiting":
            self._note_recovery(topic, name, is_failing=result["status"] == "failed")
        for action in result["actions"]:
            if action["outcome"] == "done" and not action["quiet"]:
                log.info("%s: %s%s", name, _described(action), suffix)
        lines = (line._replace(text=f"{name}: {line.text}") for line in _state_of(result))
        # A pass that only waits, as for a lease, may not have looked.
        self.state(topic, lines, is_whole=ended and result["status"] != "waiting", suffix=suffix)

    def forget(self, topic: Hashable) -> None:
        self._said.pop(topic, None)
        self._in_this_run.pop(topic, None)
        self._failing.discard(topic)

    def _note_recovery(self, topic: Hashable, name: str, *, is_failing: bool) -> None:
        if is_failing:
            self._failing.add(topic)
        elif topic in self._failing:
            self._failing.discard(topic)
            log.info("%s: no longer fails", name)


def _state_of(result: PublicResult) -> Iterator[Line]:
    status, work = result["status"], result.get("work")
    for action in result["actions"]:
        if action["outcome"] not in ("done", "waiting") and not action["quiet"]:
            about = f"{action['outcome']} {action['action']} {action['target']}"  # Its evidence may name a time.
            yield Line(_LEVELS.get(action["outcome"], logging.INFO), _described(action), about)
    for warning in result["warnings"]:
        yield Line(logging.WARNING, warning)
    if work and work["phase"] == "cancelled":
        yield Line(logging.INFO, result["message"], f"cancelled {work['run']}")
    elif status in ("failed", "refused"):
        yield Line(_LEVELS[status], f"{status}: {result['message']}")
    elif work and work["changing"] and is_unfinished(result):
        text = f"{stage(work)}. To cancel it: {cancel_command(work['run'])}"
        yield Line(logging.INFO, text, f"{stage(work)} {work['run']}")
    elif work and work["changing"]:
        yield Line(logging.INFO, f"the work is done: {result['message']}".removesuffix(": "), f"done {work['run']}")
    elif status == "done" and result["message"] and not work:
        yield Line(logging.INFO, result["message"])


def _described(action: PublicAction) -> str:
    detail = f"; {action['detail']}" if action["detail"] else ""
    return f"{action['outcome']}: {action['action']} {action['target']}: {action['evidence']}{detail}"
