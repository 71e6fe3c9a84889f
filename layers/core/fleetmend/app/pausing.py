"""`fleetmend pause` and `resume`, with their rows in the audit record."""

import shlex
from typing import TypedDict

from fleetmend.app.unfinished import tolerating
from fleetmend.core.journal import Journal, Note, position
from fleetmend.core.model import new_run
from fleetmend.core.pauses import NARROW, NarrowPause, Pauses, Selection, what_is_paused
from fleetmend.core.state import Pause, Store, unpack
from fleetmend.core.values import stamp
from fleetmend.fixes.registry import stored_name_of

KEEP = 3650 * 86400
"""The longest `retention`. The config is not read, because a broken one must not stand in the way of a pause."""
UNREADABLE = "its record cannot be read"


class PublicPause(TypedDict):
    """A pause in force."""

    since: str
    reason: str
    by: str


class PauseRow(PublicPause):
    """A pause, and what it stops. An empty `fix` stands for every fix, and an empty `cluster` for every cluster."""

    fix: str
    cluster: str


def pause(store: Store, reason: str, *, by: str, now: float, fix: str = "", cluster: str = "") -> None:
    if fix or cluster:
        narrow = NarrowPause(fix=fix, cluster=cluster, since=stamp(now), reason=reason, by=by)
        Pauses(store).set(selection_of(fix, cluster), narrow)
    else:
        Pause(store).set(reason, stamp(now), by)
    note = Note("paused", run=new_run(now), by=by, order=position(now), fix=fix, cluster=cluster, why=reason)
    Journal(store).note(note, now + KEEP)


def resume(store: Store, *, by: str, now: float, fix: str = "", cluster: str = "") -> bool:
    """Ends exactly that pause, and no wider or narrower one. False if there was none."""
    was_paused = Pauses(store).clear(selection_of(fix, cluster)) if fix or cluster else Pause(store).clear()
    if was_paused:
        note = Note("resumed", run=new_run(now), by=by, order=position(now), fix=fix, cluster=cluster)
        Journal(store).note(note, now + KEEP)
    return was_paused


def selection_of(fix: str, cluster: str) -> Selection:
    return Selection(fix=stored_name_of(fix), cluster=cluster)


def resume_command(fix: str, cluster: str) -> str:
    given = {"--fix": fix, "--cluster": cluster}
    return " ".join(["fleetmend resume", *(f"{flag} {shlex.quote(value)}" for flag, value in given.items() if value)])


def sentence_about_pause(pause: PauseRow) -> str:
    return f"{what_is_paused(pause['fix'], pause['cluster'])} is paused since {pause['since']}: {pause['reason']}"


def pauses_in_force(store: Store, problems: list[str]) -> list[PauseRow]:
    """That of everything comes first. A pause whose record is damaged is in force too."""
    rows = [whole] if (whole := _whole_pause(store, problems)) else []
    with tolerating(problems, NARROW):
        rows += [_narrow_pause(key, raw, problems) for key, raw in store.scan(NARROW)]
    return rows


def _whole_pause(store: Store, problems: list[str]) -> PauseRow | None:
    with tolerating(problems, "control/pause"):
        paused = Pause(store).current()
        if paused is None:
            return None
        return PauseRow(fix="", cluster="", since=paused.since, reason=paused.reason, by=paused.by)
    return PauseRow(fix="", cluster="", since="", reason=UNREADABLE, by="")


def _narrow_pause(key: str, raw: bytes, problems: list[str]) -> PauseRow:
    with tolerating(problems, f"{NARROW}/{key}"):
        found = NarrowPause(**unpack(raw))
        return PauseRow(fix=found.fix, cluster=found.cluster, since=found.since, reason=found.reason, by=found.by)
    selection = Selection.of(key)
    return PauseRow(fix=selection.fix, cluster=selection.cluster, since="", reason=UNREADABLE, by="")
