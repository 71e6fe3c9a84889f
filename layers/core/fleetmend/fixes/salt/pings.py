"""Sends a wake-up's pings through one master, and records who answered."""

import time
from collections.abc import Mapping, Sequence

from fleetmend.core.model import Json, Outcome
from fleetmend.core.state import Sheet
from fleetmend.fixes.context import Context
from fleetmend.fixes.salt.answers import AnswerBook
from fleetmend.fixes.salt.masters import Connection, Location
from fleetmend.systems.salt import Listing

NO_KEYS = Listing(keys={}, rotating=False, running=False, version="")


class Pinger:
    """Pings through one master, and keeps a mark for each minion that it was asked about.

    A mark has the wake-up's `began`, the `key` in question, the last `round`, and when that ended (`at`). If the minion
    answered, it has `addresses`. Otherwise it says whether this master accepts the name and so `pinged` it, how many
    rounds it has `missed` since that last changed, and, if the key file is bad, why it is `unusable`.
    """

    def __init__(self, location: Location, marks: Sheet, context: Context) -> None:
        self.connection = Connection(location, context)
        self.answers = AnswerBook(context.store, location.cluster)
        self.listing = NO_KEYS
        self._config, self._sheet, self._clock = location.config, marks, context.clock
        self._stored: Json = {}

    def list_keys(self) -> Listing:
        self.listing = self.connection.listing()
        return self.listing

    def marks(self, began: float, keys: Mapping[str, str]) -> dict[str, Json]:
        """Those of this wake-up. A new key under an old name has none."""
        self._stored = self._sheet.read()
        current = {name: mark for name, mark in self._stored.items() if mark["began"] == began and name in keys}
        return {name: mark for name, mark in current.items() if mark.get("key", keys[name]) == keys[name]}

    def ping(self, names: Sequence[str], asking: Listing, *, began: float, round: int) -> Outcome:
        """Call it after `marks` and `list_keys`. `asking` has the keys of the master whose wake-up this is."""
        started = time.monotonic()
        accepted = [name for name in names if name in self.listing.keys]
        answers = self.connection.master.ping(accepted, self._config.timeout) if accepted else {}
        now, unusable = self._clock(), self.listing.unusable()
        self.answers.note(answers, self.listing, now)

        marks = {name: mark for name, mark in self._stored.items() if mark["began"] == began}
        for name in names:
            before = marks[name] if marks.get(name, {}).get("key") == asking.keys[name] else {}
            marks[name] = {"began": began, "key": asking.keys[name], "round": round, "at": now}
            if name in answers and _same_key(name, asking, self.listing):
                marks[name]["addresses"] = answers[name]
                continue
            marks[name]["pinged"] = name in self.listing.keys
            marks[name]["missed"] = 1 + (before["missed"] if before.get("pinged") == marks[name]["pinged"] else 0)
            if name in unusable:
                marks[name]["unusable"] = unusable[name].why
        self._sheet.save(self._stored, marks)
        self._stored = marks
        time.sleep(max(0, len(accepted) / self._config.rate - (time.monotonic() - started)))
        return Outcome("done", f"{len(answers)} of {len(accepted)} answered")


def _same_key(name: str, one: Listing, other: Listing) -> bool:
    """Without digests nothing shows that they differ, so the name decides."""
    return name not in one.digests or name not in other.digests or one.digests[name] == other.digests[name]
