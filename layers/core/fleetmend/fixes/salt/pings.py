"""Sends a wake-up's pings through one master, and records who answered."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from fleetmend.core.context import Context
from fleetmend.core.model import Json, Outcome
from fleetmend.core.state import Sheet
from fleetmend.fixes.salt.answers import AnswerBook
from fleetmend.fixes.salt.masters import Connection, Location
from fleetmend.fixes.salt.steps import Ping
from fleetmend.systems.salt import Listing

NO_KEYS = Listing(keys={}, rotating=False, running=False, version="")


class Mark(NamedTuple):
    """What one master's pings have shown of one minion, in one wake-up."""

    began: float = 0
    """The wake-up."""
    key: str = ""
    """The fingerprint of the key in question. The first release stored none."""
    round: int = 0
    """The last round that asked about it."""
    at: float = 0
    """When that ping ended."""
    addresses: list[str] | None = None
    """Those that it reported, if it answered."""
    pinged: bool = False
    """It is silent, though this master accepts its name and so has sent the ping."""
    missed: int = 0
    """How many rounds it has been silent in, since `pinged` last changed."""
    unusable: str = ""
    """What is wrong with this master's key file for it."""

    @property
    def answered(self) -> bool:
        return self.addresses is not None

    def stored(self) -> Json:
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}


NOT_PINGED = Mark()


class Pinger:
    """Pings through one master, and keeps a mark for each minion that it was asked about."""

    def __init__(self, location: Location, marks: Sheet, context: Context) -> None:
        self.connection = Connection(location, context)
        self.answers = AnswerBook(context.store, location.cluster)
        self.listing = NO_KEYS
        self._config, self._sheet, self._clock = location.config, marks, context.clock
        self._stored: Json | None = None

    def list_keys(self) -> Listing:
        self.listing = self.connection.listing()
        return self.listing

    def marks(self, began: float, keys: Mapping[str, str]) -> dict[str, Mark]:
        """Those of this wake-up. A new key under an old name has none."""
        self._stored = self._sheet.read()
        current = {name: Mark(**row) for name, row in self._stored.items() if row["began"] == began and name in keys}
        return {name: mark for name, mark in current.items() if mark.key in ("", keys[name])}

    def ping(self, step: Ping, asking: Listing) -> Outcome:
        """Call it after `list_keys`. `asking` has the keys of the master whose wake-up this is."""
        started = time.monotonic()
        accepted = [name for name in step.ids if name in self.listing.keys]
        answers = self.connection.master.ping(accepted, self._config.timeout) if accepted else {}
        now, unusable = self._clock(), self.listing.unusable()
        self.answers.note(answers, self.listing, now)

        stored = self._sheet.read() if self._stored is None else self._stored
        rows = {name: row for name, row in stored.items() if row["began"] == step.began}
        for name in step.ids:
            mark = Mark(began=step.began, key=asking.keys[name], round=step.round, at=now)
            if name in answers and _same_key(name, asking, self.listing):
                mark = mark._replace(addresses=answers[name])
            else:
                why = unusable[name].why if name in unusable else ""
                mark = _missed(
                    mark._replace(pinged=name in self.listing.keys, unusable=why), Mark(**rows.get(name, {}))
                )
            rows[name] = mark.stored()
        self._sheet.save(stored, rows)
        self._stored = rows
        time.sleep(max(0, len(accepted) / self._config.rate - (time.monotonic() - started)))
        return Outcome("done", f"{len(answers)} of {len(accepted)} answered")


def _missed(mark: Mark, before: Mark) -> Mark:
    """The count starts again with a new key, and when the master begins or ceases to accept the name."""
    goes_on = before.key == mark.key and before.pinged == mark.pinged
    return mark._replace(missed=before.missed + 1 if goes_on else 1)


def _same_key(name: str, one: Listing, other: Listing) -> bool:
    """Without digests nothing shows that they differ, so the name decides."""
    return name not in one.digests or name not in other.digests or one.digests[name] == other.digests[name]
