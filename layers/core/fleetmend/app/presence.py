"""Who is at work on a store: each `serve`, and each command that follows its own run."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypedDict

from fleetmend.core.config import FixMode
from fleetmend.core.model import Mode
from fleetmend.core.state import Cell, Store, unpack
from fleetmend.core.work import Key

SERVING, FOLLOWING = "serving", "following"
"""Spaces of the store."""
MISSED_AFTER = 60
"""Seconds without a sign of life after which a `serve` counts as gone."""


class Serving(TypedDict):
    """One `serve`, as it last described itself."""

    by: str
    pid: int
    version: str
    mode: Mode
    every: float
    listen: str
    fixes: list[str]
    modes: dict[str, FixMode]
    """Of each fix, and of those that are off. `mode` is only the default."""
    since: str
    seen: str


def is_alive(serve: Serving, now: float) -> bool:
    return now - datetime.fromisoformat(serve["seen"]).timestamp() < MISSED_AFTER


def carried_on(store: Store, now: float) -> set[str]:
    """The fixes whose unfinished work a `serve` takes up."""
    known: list[Serving] = [unpack(raw) for _, raw in store.scan(SERVING)]
    return applied_by(serve for serve in known if is_alive(serve, now))


def applied_by(serving: Iterable[Serving]) -> set[str]:
    return {fix for serve in serving for fix, mode in serve["modes"].items() if mode == "apply"}


def follow(store: Store, run: str, *, until: float) -> None:
    """`serve` takes no step in work that this run takes part in, since its passes would lack the run's approval."""
    Cell(store, FOLLOWING, run).write(until, until)


def stop_following(store: Store, run: str) -> None:
    Cell(store, FOLLOWING, run).change(lambda _: None)


def is_followed(store: Store, key: Key, now: float) -> bool:
    runs = [run for run, until in store.scan(FOLLOWING) if unpack(until) > now]
    return any(Cell(store, "joined", f"{run}/{key}").read() for run in runs)
