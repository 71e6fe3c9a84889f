"""What sweeps learn about pods while they live, and its place in the store."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fleetmend.core.state import Sheet, Store, digest


class Sighting(NamedTuple):
    """A claim's pod, while it lived. Stored as a list: new fields go last, with a default."""

    source: str
    """The identity of the cluster that listed it."""
    pod: str
    """A digest of the uid of the first pod that was seen behind the claim."""
    workload: str = ""
    """A digest of the workload behind the claim when that last passed."""


@dataclass
class PodMemory:
    """What earlier passes learnt, by the key of each claim."""

    sightings: dict[str, Sighting] = field(default_factory=dict)
    absent_since: dict[str, float] = field(default_factory=dict)
    """When a pod was first missed. Its key also covers the clusters that were listed."""
    strangers: dict[str, float] = field(default_factory=dict)


class PodLedger:
    """Keeps a `PodMemory` in the store."""

    SHARDS = 64  # Room for about a million claims.

    def __init__(self, store: Store, name: str) -> None:
        self._pods = Sheet(store, f"pods/{name}", self.SHARDS)
        self._absent = Sheet(store, f"absent/{name}", self.SHARDS)
        self._strangers = Sheet(store, f"strangers/{name}", self.SHARDS)
        self._rows = self._pods.read()
        sightings = {key: Sighting(*row) for key, row in self._rows.items()}
        self.known = PodMemory(sightings, absent_since=self._absent.read(), strangers=self._strangers.read())

    def save(self, learnt: PodMemory) -> None:
        self._pods.save(self._rows, {key: list(sighting) for key, sighting in learnt.sightings.items()})
        self._absent.save(self.known.absent_since, learnt.absent_since)
        self._strangers.save(self.known.strangers, learnt.strangers)


def short_digest(text: str) -> str:
    """How a `Sighting` holds a uid or a workload."""
    return digest(text)[:8]
