"""`Workloads`, `Allocations` and `Seen`. Use `Witnesses` and `Catalog` of `fixes.consul.zombies`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.testimony import Verdict, weigh
from fleetmend.deprecated.pods import Pods
from fleetmend.fixes.consul.strangers import Strangers
from fleetmend.fixes.consul.zombies.allocation_witness import AllocationWitness
from fleetmend.fixes.consul.zombies.allocations import Allocation, AllocationListing
from fleetmend.fixes.consul.zombies.entries import Entry
from fleetmend.fixes.consul.zombies.seen import Catalog
from fleetmend.fixes.consul.zombies.witnesses import Witnesses, claims_of

ABSENT = "absent"
Seen = Catalog


@dataclass
class Allocations:
    """Nomad's word for each allocation, or ABSENT. One that the token may not see is not in here."""

    status: Mapping[str, str] = field(default_factory=dict)
    clients: Collection[str] = ()


class Workloads(Witnesses):
    """Judges by today's rules. `homes` does not say which cluster it was learnt from, so it counts for nothing."""

    def __init__(
        self, entries: Sequence[Entry], pods: Pods | None, allocations: Allocations, homes: Mapping[str, int]
    ) -> None:
        pod_witness = None
        if pods:
            nodes = {name for entry in entries for name in (entry.node, entry.node_address)}
            pod_witness = pods.witness(claims_of(entries), nodes)
        super().__init__(entries, pods=pod_witness, allocations=_allocation_witness(allocations, entries))
        self.homes = dict(homes)

    def verdict(self, entry: Entry) -> Verdict | None:
        """None if no witness has anything against the entry. How long it has been critical does not count."""
        testimony = self.testimony(entry)
        return weigh(testimony) if self.accuses(entry) or any(said.word == "gone" for said in testimony) else None


def _allocation_witness(allocations: Allocations, entries: Sequence[Entry]) -> AllocationWitness | None:
    if not allocations.status:
        return None
    listed = {key: Allocation(status, client="") for key, status in allocations.status.items() if status != ABSENT}
    listing = AllocationListing(listed, absent=allocations.status.keys() - listed.keys())
    return AllocationWitness(listing, entries, known={}, strangers=Strangers({}, now=0, hidden=False), hidden=False)
