"""`Workloads`, `Allocations` and `Seen`. Use `fixes.consul.witnesses.Witnesses` and `zombie_plan.Catalog`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.deprecated.pods import Pods
from fleetmend.fixes.consul.strangers import Strangers
from fleetmend.fixes.consul.zombies.allocation_witness import AllocationWitness
from fleetmend.fixes.consul.zombies.allocations import Allocation, AllocationListing
from fleetmend.fixes.consul.zombies.plan import Catalog, clock_key
from fleetmend.fixes.consul.zombies.witnesses import Witnesses, claims_of
from fleetmend.systems.consul.catalog import Entry

ABSENT = "absent"
Seen = Catalog
_spell = clock_key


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
        listed = {key: Allocation(status, "") for key, status in allocations.status.items() if status != ABSENT}
        listing = AllocationListing(listed, absent=allocations.status.keys() - listed.keys())
        nodes = {name for entry in entries for name in (entry.node, entry.node_address)}
        super().__init__(
            entries,
            pods.witness(claims_of(entries), nodes) if pods else None,
            AllocationWitness(listing, entries, {}, Strangers({}, 0, hidden=False), hidden=False)
            if allocations.status
            else None,
        )
        self.homes = dict(homes)
