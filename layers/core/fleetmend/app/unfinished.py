"""Reads the work that the workflows have stored, whichever release stored it."""

from __future__ import annotations  # Otherwise `Work[State]` builds a model while a function starts.

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TypedDict

from fleetmend.core.errors import explain
from fleetmend.core.public import PublicResult, WorkProgress
from fleetmend.core.state import Cell, Store, unpack
from fleetmend.core.work import ENDINGS, Key, State, Work, cancelled_by, fix_of, progress, read_work
from fleetmend.fixes.registry import is_workflow, spec_of


class WorkPlace(TypedDict):
    """A `Key` in its public form."""

    fix: str
    cluster: str
    subject: str


class RunningWork(WorkPlace, WorkProgress):
    """Work that has not ended."""

    cancelled_by: str
    """Empty unless it is backing out after a cancel."""


@contextmanager
def tolerating(damaged: list[str] | None, record: str) -> Iterator[None]:
    """Given a list, a record that cannot be read is named there, and does not hide the others."""
    try:
        yield
    except Exception as error:
        if damaged is None:
            raise
        damaged.append(f"Cannot read {record}: {explain(error)}")


def all_work(
    store: Store, damaged: list[str] | None = None, fixes: Collection[str] | None = None
) -> Iterator[tuple[Key, Work[State]]]:
    """The last work of each fix, cluster and subject. A workflow's module names its kind of state `State`."""
    wanted = None if fixes is None else {spec_of(fix).stored_name for fix in fixes}
    for text, raw in store.scan("work"):
        fix, _, rest = text.partition("/")
        cluster, _, subject = rest.rpartition("/")
        if not is_workflow(fix) or (wanted is not None and fix not in wanted):
            continue
        key = Key(fix, cluster, subject)
        work = None
        with tolerating(damaged, f"work/{text}"):
            work = read_work(key, unpack(raw), spec_of(fix).load().State)
        if work:
            yield key, work


def stored_key(key: Key) -> Key:
    """Where the store has the work that people know by this key. Two fixes may be names for the same work."""
    return key._replace(fix=spec_of(key.fix).stored_name)


def running(store: Store, damaged: list[str] | None = None, fixes: Collection[str] | None = None) -> list[RunningWork]:
    rows = []
    for key, work in all_work(store, damaged, fixes):
        if work.ended:
            continue
        canceller = last_message = ""
        with tolerating(damaged, f"cancel/{key}"):
            canceller = cancelled_by(store, key, work)
        with tolerating(damaged, f"message/{key}"):
            last_message = (Cell(store, "message", str(key)).read() or "").strip()
        place = WorkPlace(fix=fix_of(key, work), cluster=key.cluster, subject=key.subject)
        rows.append(RunningWork(**place, **progress(work, last_message), cancelled_by=canceller))
    return rows


def is_unfinished(result: PublicResult) -> bool:
    """Whether the result is of work that has not ended."""
    return "work" in result and result["work"]["phase"] not in ENDINGS


def stage(work: WorkProgress) -> str:
    return f"phase {work['phase']}, step {work['step']} of {work['steps']}"


def described(work: WorkProgress) -> str:
    """How work stands, on one line."""
    waiting = f": {work['waiting_for']}" if work["waiting_for"] else ""
    until = f" (until {work['until']})" if work["until"] else ""
    return stage(work) + waiting + until
