"""Each key's last answer, and the instance that it came from.

A key can move to another host, so only the end of the host that it last answered from says that it is dead. An answer
is stored before EC2 is asked about it, and so counts even if EC2 fails.

So a key's instance is stored twice: here, and in the ledger. The answer is the source. It has a time, so that the
masters can share it and take the newest. The ledger's is a copy, which `hosts` sets from the answer before each use,
because the witnesses that all fixes share read the ledger. The ledger adds what only this master has seen: since when
the minion is silent, and when EC2 showed its instance as terminated. It alone names the host of a key that has no
answer on record, such as one that last answered the first release.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fleetmend.core.ledger import Binding
from fleetmend.core.model import Json
from fleetmend.core.state import Store
from fleetmend.fixes.salt.records import Record, sheet
from fleetmend.fixes.salt.sources import Sources, Unplaced
from fleetmend.systems.salt import KeyListing

LOOPBACK = "127.0.0.1"
KEPT_FOR = 86400
"""Seconds for which an answer is kept for the other masters' sake, though this one no longer accepts the key."""


class Answer(NamedTuple):
    """A minion's answer to a ping. Stored as a list: new fields go last, with a default."""

    at: float
    addresses: list[str]
    """Those that it reported, or once `instance` is known, that instance's own."""
    instance: str = ""
    """Empty until EC2 has shown which instance it came from."""
    exempt: bool = False
    """That instance was exempt when EC2 showed it."""
    contested: bool = False
    """Its instance is terminated, and another one that may have the key was seen at its address. That ends the proof,
    also for a later pass in which EC2 leaves the other one out, unless that one's own minion answers."""
    master: str = ""
    """The name of the master that it came through."""
    place: str = ""
    """That master's `Location.place`, which finds it after a rename."""
    sources: Sources = Sources()
    """The hosts of this answer and of the earlier ones."""

    @classmethod
    def from_stored(cls, row: list[Any]) -> "Answer":
        answer = cls(*row)
        stored = dict(zip(cls._fields, row, strict=False))
        return answer._replace(sources=Sources.from_stored(stored["sources"])) if "sources" in stored else answer

    def stored(self) -> list[Any]:
        return list((self._asdict() | {"sources": self.sources.stored()}).values())

    def other_sources(self) -> list[str]:
        """The instances besides its own that may still have the key."""
        existing = [source.instance for source in self.sources.placed if not source.terminated]
        return [instance for instance in existing if instance != self.instance]

    def as_unplaced(self) -> Unplaced:
        return Unplaced(self.at, tuple(sorted(set(self.addresses) - {LOOPBACK})))

    def replacing(self, earlier: "Answer") -> "Answer":
        """This answer, with all that an earlier one of the same key says about its hosts."""
        addresses = self.as_unplaced().addresses  # It stands for every earlier answer that reported just these.
        sources = self.sources.joined(earlier.sources.without(addresses))
        if not earlier.instance and earlier.as_unplaced().addresses != addresses:
            sources = sources.with_unplaced([earlier.as_unplaced()])
        return self._replace(sources=sources)

    def likely_address(self, binding: Binding | None) -> str:
        """The one that is likely its host's own: the ledger's, or else the only one. Empty if there is none."""
        if binding and binding.address in self.addresses:
            return binding.address
        candidates = set(self.addresses) - {LOOPBACK}
        return candidates.pop() if len(candidates) == 1 else ""


def key_id(name: str, listing: KeyListing) -> str:
    """What an answer is stored under. It is the same on every master that accepts this key."""
    return f"{name} {listing.digests.get(name) or listing.keys[name]}"


def minion_of(key: str) -> str:
    """The name in a `key_id`."""
    return key.rpartition(" ")[0]


class LastAnswers:
    """The last answer that is known of each key that one master accepts, by `key_id`."""

    def __init__(self, store: Store, cluster: str) -> None:
        self._sheet = sheet(store, Record.ANSWERS, cluster)
        self._master = cluster
        self._stored: dict[str, Answer] = {}
        self._rows: Json = {}
        """As they are stored, which may be without the last fields."""

    def read(self) -> dict[str, Answer]:
        self._rows = self._sheet.read()
        self._stored = {key: Answer.from_stored(row) for key, row in self._rows.items()}
        return self._stored

    def note(self, answers: Mapping[str, list[str]], listing: KeyListing, now: float, *, place: str) -> None:
        """Stores what a ping has just brought: the addresses of each minion that answered."""
        if not answers:
            return
        # Read afresh: another master's wake-up writes here too, and a save loses to any entry that has changed.
        updated = dict(self.read())
        for name, addresses in answers.items():
            key = key_id(name, listing)
            earlier = updated.get(key)
            # An answer with no address, as in a blackout, does not undo what an earlier one showed.
            best = earlier.addresses if earlier and set(addresses) <= {LOOPBACK} else addresses
            answer = Answer(at=now, addresses=best, master=self._master, place=place)
            updated[key] = answer.replacing(earlier) if earlier else answer
        self._save(updated)

    def update(self, by_name: Mapping[str, Answer], listing: KeyListing, now: float) -> None:
        """Stores these, and forgets the old answers of other keys. Call it after `read`.

        A key whose file is bad is not forgotten, because the file may be restored.
        """
        unusable = listing.unusable()
        kept = {
            key: answer
            for key, answer in self._stored.items()
            if now - answer.at < KEPT_FOR or minion_of(key) in unusable
        }
        self._save(kept | {key_id(name, listing): answer for name, answer in by_name.items()})

    def take_over(self, answers: Mapping[str, Answer]) -> None:
        """Adds those that were stored under an earlier name, by `key_id`. What was contested stays so."""
        merged = newest(self.read(), [answers])
        for key, answer in answers.items():
            if answer.contested and answer.at == merged[key].at:
                merged[key] = merged[key]._replace(contested=True)
        self._save(merged)

    def _save(self, answers: dict[str, Answer]) -> None:
        rows = {key: answer.stored() for key, answer in answers.items()}
        self._sheet.save(self._rows, rows)
        self._rows = rows
        self._stored = answers


def newest(own: Mapping[str, Answer], others: Iterable[Mapping[str, Answer]]) -> dict[str, Answer]:
    """Each key's last answer to any master. What is contested, each master finds out for itself."""
    merged = dict(own)
    for answers in others:
        for key, answer in answers.items():
            if key not in merged:
                merged[key] = answer._replace(contested=False)
            elif _supersedes(answer, merged[key]):
                merged[key] = answer._replace(contested=False).replacing(merged[key])
            else:
                merged[key] = merged[key].replacing(answer)
    return merged


def _supersedes(answer: Answer, other: Answer) -> bool:
    """Of two copies of one answer, the one that has its instance wins."""
    if answer.at == other.at:
        return bool(answer.instance) and not other.instance
    return answer.at > other.at
