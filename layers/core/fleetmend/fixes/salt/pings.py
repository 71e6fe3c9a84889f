"""Sends a wake-up's pings through one master, and records who answered."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from fleetmend.core.context import Context
from fleetmend.core.model import Json, Outcome
from fleetmend.core.state import Sheet
from fleetmend.fixes.salt.answers import LastAnswers
from fleetmend.fixes.salt.masters import Connection, Location
from fleetmend.fixes.salt.steps import Ping
from fleetmend.systems.salt import KeyListing

NO_KEYS = KeyListing(keys={}, rotating=False, running=False, version="")


class PingRecord(NamedTuple):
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
        """Without the fields that have their default, since there is a record for every minion."""
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}


NOT_PINGED = PingRecord()


class Pinger:
    """Pings through one master, and keeps a record of each minion that it was asked about."""

    def __init__(self, location: Location, records: Sheet, context: Context) -> None:
        self.connection = Connection(location, context)
        self.answers = LastAnswers(context.store, location.cluster)
        self.listing = NO_KEYS
        self._config = location.config
        self._place = location.place
        self._sheet = records
        self._clock = context.clock
        self._stored: Json | None = None

    def list_keys(self) -> KeyListing:
        self.listing = self.connection.listing()
        return self.listing

    def records(self, began: float, keys: Mapping[str, str]) -> dict[str, PingRecord]:
        """Those of the wake-up that `began` then. A new key under an old name has none."""
        self._stored = self._sheet.read()
        records = {name: PingRecord(**row) for name, row in _of_wake_up(began, self._stored).items() if name in keys}
        return {name: record for name, record in records.items() if record.key in ("", keys[name])}

    def ping(self, step: Ping, asking: KeyListing) -> Outcome:
        """Call it after `list_keys`. `asking` has the keys of the master whose wake-up this is."""
        started = time.monotonic()
        accepted = [name for name in step.ids if name in self.listing.keys]
        answers = self.connection.master.ping(accepted, self._config.timeout) if accepted else {}
        now = self._clock()
        self.answers.note(answers, self.listing, now, place=self._place)
        self._save_records(step, asking, answers, now)
        time_at_the_rate = len(accepted) / self._config.rate
        time.sleep(max(0, time_at_the_rate - (time.monotonic() - started)))
        return Outcome("done", f"{len(answers)} of {len(accepted)} answered")

    def _save_records(self, step: Ping, asking: KeyListing, answers: Mapping[str, list[str]], now: float) -> None:
        """Also drops those of earlier wake-ups."""
        unusable = self.listing.unusable()
        stored = self._sheet.read() if self._stored is None else self._stored
        rows = _of_wake_up(step.began, stored)
        for name in step.ids:
            record = PingRecord(began=step.began, key=asking.keys[name], round=step.round, at=now)
            if name in answers and _same_key(name, asking, self.listing):
                record = record._replace(addresses=answers[name])
            else:
                why_unusable = unusable[name].why if name in unusable else ""
                record = record._replace(pinged=name in self.listing.keys, unusable=why_unusable)
                record = _count_the_miss(record, before=PingRecord(**rows.get(name, {})))
            rows[name] = record.stored()
        self._sheet.save(stored, rows)
        self._stored = rows


def _of_wake_up(began: float, rows: Json) -> Json:
    return {name: row for name, row in rows.items() if row["began"] == began}


def _count_the_miss(record: PingRecord, *, before: PingRecord) -> PingRecord:
    """The count starts again with a new key, and when the master begins or ceases to accept the name."""
    goes_on = before.key == record.key and before.pinged == record.pinged
    return record._replace(missed=before.missed + 1 if goes_on else 1)


def _same_key(name: str, one: KeyListing, other: KeyListing) -> bool:
    """Without digests nothing shows that they differ, so the name decides."""
    return name not in one.digests or name not in other.digests or one.digests[name] == other.digests[name]
