"""Remembers strangers: the entries that kept passing while no listing had their workload.

Such a workload runs where no configured witness looks: in another cluster, or on a plain host. When it falls sick, its
absence from the listings is nothing new.
"""

from collections.abc import Mapping

PASSES_FOR = 120
"""Seconds for which it must pass. A dead workload's check also passes for a while."""
CONFIRMED = 0.0
"""Stored in place of the time, once it has passed for that long."""


class Strangers:
    """By each entry's key: since when it has passed unlisted, or `CONFIRMED`."""

    def __init__(self, known: Mapping[str, float], now: float, *, hidden: bool) -> None:
        self._known = known
        self._now = now
        # What a token hides is not gone, so it is not forgotten.
        self.learnt: dict[str, float] = dict(known) if hidden else {}

    def confirmed(self, key: str) -> bool:
        return self._known.get(key) == CONFIRMED

    def note(self, key: str, *, passes_unlisted: bool) -> None:
        """Call it for each entry whose workload no listing has ever had. The others are forgotten."""
        if self.confirmed(key):
            self.learnt[key] = CONFIRMED
        elif passes_unlisted:
            since = self._known.get(key, self._now)
            self.learnt[key] = CONFIRMED if self._now - since >= PASSES_FOR else since
