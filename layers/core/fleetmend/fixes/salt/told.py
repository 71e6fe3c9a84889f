"""Which silences and denied keys a report has warned of, so that each is news once.

A silence is known by the key and its last answer. So a minion that answers and falls silent again is news again.
"""

from collections.abc import Collection, Mapping

from fleetmend.core.state import Store
from fleetmend.fixes.salt.answers import key_id, minion_of
from fleetmend.fixes.salt.records import Record, sheet
from fleetmend.systems.salt import KeyListing

NEVER = 0.0
"""The time of the last answer, for a key that has none on record."""


class Told:
    """What one master's wake-ups have warned of. `listing` has the keys that are asked about."""

    def __init__(self, store: Store, cluster: str, listing: KeyListing) -> None:
        self._silences = sheet(store, Record.SILENCES, cluster)
        self._denials = sheet(store, Record.DENIALS, cluster)
        self._listing = listing

    def silent(self, last_heard: Mapping[str, float]) -> set[str]:
        """Those of these minions whose present silence has been told."""
        told = self._silences.read() if last_heard else {}
        return {name for name, at in last_heard.items() if told.get(key_id(name, self._listing), -1) >= at}

    def denied(self) -> set[str]:
        """The minions whose present denied key has been told."""
        told = self._denials.read() if self._listing.denied else {}
        return {name for name, digest in self._listing.denied.items() if told.get(name) == digest}

    def note(self, last_heard: Mapping[str, float], silent: Collection[str]) -> None:
        """These minions' silences have been told, and so has every denied key. What has ended is forgotten."""
        listing = self._listing
        present = {key_id(name, listing) for name in last_heard}
        unusable = listing.unusable()
        before = self._silences.read()
        lasting = {key: at for key, at in before.items() if key in present or minion_of(key) in unusable}
        self._silences.save(before, lasting | {key_id(name, listing): last_heard[name] for name in silent})
        self._denials.save(self._denials.read(), listing.denied)
