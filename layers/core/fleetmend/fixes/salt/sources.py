"""Every host that one key has answered from.

A clone has the same key as its original, so the end of the last host does not say that the key is dead. An answer is
*placed* once EC2 has shown the instance that it came from. A later answer erases neither kind.
"""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

MOST_SOURCES = 8
"""How many instances are kept for one key."""
MOST_UNPLACED = 4
"""How many earlier answers that EC2 has not placed are kept for one key."""


class Source(NamedTuple):
    """An instance that the key has answered from."""

    instance: str
    address: str
    at: float
    """The last answer that was placed on it. 0 if only the ledger knew of it."""
    terminated: bool = False
    """EC2 has shown it as terminated."""


class Unplaced(NamedTuple):
    """An answer that has not been placed."""

    at: float
    addresses: tuple[str, ...]
    """Those that it reported, sorted, and without the loopback address."""


class Sources(NamedTuple):
    """The hosts of one key, oldest first. Two masters' copies can be joined in any order."""

    placed: tuple[Source, ...] = ()
    unplaced: tuple[Unplaced, ...] = ()
    """Without the last answer, which `Answer` itself has."""
    incomplete: bool = False
    """There was no room for a host that may still have the key."""

    @classmethod
    def from_stored(cls, row: list[Any]) -> "Sources":
        placed, unplaced, incomplete = row
        return cls(
            placed=tuple(Source(*source) for source in placed),
            unplaced=tuple(Unplaced(at, tuple(addresses)) for at, addresses in unplaced),
            incomplete=incomplete,
        )

    def stored(self) -> list[Any]:
        """Only lists, so that it equals what is read back."""
        placed = [list(source) for source in self.placed]
        unplaced = [[answer.at, list(answer.addresses)] for answer in self.unplaced]
        return [placed, unplaced, self.incomplete]

    def joined(self, other: "Sources") -> "Sources":
        both = self.with_placed(other.placed).with_unplaced(other.unplaced)
        return both._replace(incomplete=both.incomplete or other.incomplete)

    def with_placed(self, more: Iterable[Source]) -> "Sources":
        """If there are too many, the terminated ones are forgotten first, and then the oldest."""
        by_instance: dict[str, Source] = {}
        for source in sorted([*self.placed, *more], key=lambda source: source.at):
            older = by_instance.pop(source.instance, source)
            by_instance[source.instance] = source._replace(terminated=source.terminated or older.terminated)
        forgotten = sorted(by_instance.values(), key=lambda source: not source.terminated)[:-MOST_SOURCES]
        return Sources(
            placed=tuple(source for source in by_instance.values() if source not in forgotten),
            unplaced=tuple(answer for answer in self.unplaced if not _accounted_for(answer, by_instance.values())),
            incomplete=self.incomplete or any(not source.terminated for source in forgotten),
        )

    def with_unplaced(self, more: Iterable[Unplaced]) -> "Sources":
        """Of answers with the same addresses, the last stands for all. If there are too many, the oldest stay."""
        last_of_each = {answer.addresses: answer for answer in sorted([*self.unplaced, *more])}
        unplaced = [answer for answer in last_of_each.values() if not _accounted_for(answer, self.placed)]
        return self._replace(
            unplaced=tuple(unplaced[:MOST_UNPLACED]), incomplete=self.incomplete or len(unplaced) > MOST_UNPLACED
        )

    def with_terminated(self, instances: Collection[str]) -> "Sources":
        ended = [source._replace(terminated=True) for source in self.placed if source.instance in instances]
        return self.with_placed(ended) if ended else self

    def without(self, addresses: tuple[str, ...]) -> "Sources":
        """Without the unplaced answer that reported just these."""
        return self._replace(unplaced=tuple(answer for answer in self.unplaced if answer.addresses != addresses))


def _accounted_for(answer: Unplaced, placed: Iterable[Source]) -> bool:
    """An instance keeps its address for life. So a later answer from there is the same host's, or that has ended."""
    return any(source.address in answer.addresses and source.at >= answer.at for source in placed)
