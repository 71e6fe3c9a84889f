"""Every pause that can stop a pass: that of all fixes, and those of one fix or one cluster."""

from typing import NamedTuple

from fleetmend.core.errors import StoreError
from fleetmend.core.model import Scope
from fleetmend.core.state import Cell, Pause, Store, pack, unpack

NARROW = "pause"
"""The space of the store that has the pauses of one fix or one cluster."""


class Selection(NamedTuple):
    """What a narrow pause stops. An empty `fix` stands for every fix, and an empty `cluster` for every cluster."""

    fix: str = ""
    cluster: str = ""

    @property
    def key(self) -> str:
        return f"{self.fix}/{self.cluster}"

    @classmethod
    def of(cls, key: str) -> "Selection":
        fix, _, cluster = key.partition("/")
        return cls(fix=fix, cluster=cluster)

    def covers(self, scope: Scope) -> bool:
        return self.fix in ("", scope.fix) and (not self.cluster or self.cluster in scope.clusters)


class NarrowPause(NamedTuple):
    """A pause of one fix, one cluster, or one fix in one cluster."""

    fix: str
    """As the person named it."""
    cluster: str
    since: str
    reason: str
    by: str


def what_is_paused(fix: str, cluster: str) -> str:
    return (fix or "every fix") + (f" on {cluster}" if cluster else "")


class Pauses:
    """A record that cannot be read raises, and so stops what it covers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._whole = Pause(store)
        self._stops = Cell(store, "control", "stops")

    def reason(self, scope: Scope) -> str | None:
        """None if no pause covers the scope."""
        if reason := self._whole.reason():
            return reason
        for key, raw in self._store.scan(NARROW):
            if Selection.of(key).covers(scope):
                pause = NarrowPause(**unpack(raw))
                return f"{what_is_paused(pause.fix, pause.cluster)} is paused since {pause.since}: {pause.reason}"
        return None

    def count(self, scope: Scope) -> int:
        """How often the scope's work has been stopped. A workflow whose count has changed starts its waits again."""
        stops: dict[str, int] = self._stops.read() or {}
        return self._whole.count() + sum(count for key, count in stops.items() if Selection.of(key).covers(scope))

    def count_a_stop(self, selection: Selection) -> None:
        """For a pause, and for what stops work as a pause does: a closed window, or a mode other than apply."""

        def one_more(stored: dict[str, int] | None) -> dict[str, int]:
            stops = stored or {}
            return stops | {selection.key: stops.get(selection.key, 0) + 1}

        self._stops.change(one_more)

    def set(self, selection: Selection, pause: NarrowPause) -> None:
        self._store.put(NARROW, selection.key, pack(pause._asdict()))
        self.count_a_stop(selection)

    def clear(self, selection: Selection) -> bool:
        """Whether there was such a pause. Its record is not read, so a damaged one can be cleared too."""
        stored = self._store.get(NARROW, selection.key)
        if stored is not None and not self._store.swap(NARROW, selection.key, stored, None):
            raise StoreError("somebody has just changed this pause; see `fleetmend status`")
        return stored is not None
