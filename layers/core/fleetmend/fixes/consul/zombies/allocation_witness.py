"""Nomad as a witness to the workload behind a Consul entry."""

from collections.abc import Mapping, Sequence

from fleetmend.core.state import Sheet, Store, digest
from fleetmend.core.testimony import Testimony, alive, gone, unheard, unknown
from fleetmend.fixes.consul.strangers import Strangers
from fleetmend.fixes.consul.zombies.allocations import Allocation, AllocationListing
from fleetmend.fixes.consul.zombies.entries import Entry
from fleetmend.fixes.shared.allocation_status import ENDED, RUNNING

EXPLAINS_NOTHING = (
    "Nomad may be the wrong cluster: none of its allocations has a passing entry in Consul. "
    "Check that the config names the right cluster"
)
LEAVES_SOME = (
    "some passing entries belong to no listed allocation, so another Nomad cluster may register in this Consul. "
    "Add it to `nomad`. If there is none, remove those entries with --id"
)


class AllocationLedger:
    """Each allocation as Nomad last listed it, for as long as Consul has an entry of it."""

    SHARDS = 64

    def __init__(self, store: Store, cluster: str) -> None:
        self._sheet = Sheet(store, f"allocations/{cluster}", self.SHARDS)
        self._rows = self._sheet.read()
        self.known = {key: Allocation(*row) for key, row in self._rows.items()}
        self._strangers = Sheet(store, f"strangers/allocations/{cluster}", self.SHARDS)
        self.strangers: dict[str, float] = self._strangers.read()

    def save(self, learnt: Mapping[str, Allocation], strangers: dict[str, float]) -> None:
        self._strangers.save(self.strangers, strangers)
        self._sheet.save(self._rows, {key: list(allocation) for key, allocation in learnt.items()})


class AllocationWitness:
    """That Nomad lacks an allocation counts only if its listing explains the passing entries. It makes no call."""

    def __init__(
        self,
        listing: AllocationListing,
        entries: Sequence[Entry],
        known: Mapping[str, Allocation],
        strangers: Strangers,
        *,
        hidden: bool,
    ) -> None:
        self._listing = listing
        self._known = known
        self._strangers = strangers
        self.failure = listing.failure
        self._lost_addresses = {client.address for client in listing.clients.values() if client.status != "ready"}

        passing = {entry.allocation for entry in entries if entry.allocation and entry.passing}
        self._explains_any = not passing.isdisjoint(listing.allocations)
        self._doubt = self._vouch(passing, hidden)
        self.doubts = {self._doubt} if self._doubt and listing.absent else set()
        """Why an absence was not believed."""

        # What a token hides is not gone, so it is not forgotten.
        self.learnt: dict[str, Allocation] = dict(known) if hidden else {}
        for allocation in {entry.allocation for entry in entries} - {""}:
            if sighting := self._sighting(allocation):
                self.learnt[digest(allocation)] = sighting
            else:
                strangers.note(digest(allocation), passes_unlisted=allocation in passing and self._lacks(allocation))

    def ended(self, entry: Entry) -> bool:
        """Whether Nomad has seen the allocation end, which outweighs a check that still passes."""
        found = self._listing.allocations.get(entry.allocation) or self._once_listed(entry.allocation)
        return found is not None and found.status in ENDED

    def accuses(self, entry: Entry) -> bool:
        """Whether its allocation does not run, by a listing that explains other entries."""
        if found := self._listing.allocations.get(entry.allocation):
            return found.status not in RUNNING
        return self.ended(entry) or self._lacks(entry.allocation)

    def about(self, entry: Entry) -> Testimony:
        name = f"allocation {entry.allocation}"
        if found := self._listing.allocations.get(entry.allocation):
            if found.status in RUNNING:
                return alive(f"its {name} runs")
            if found.status in ENDED:
                return gone(f"Nomad says that {name} is {found.status}")
            return unknown(f"Nomad has lost sight of {name}, which may still run")
        if self._listing.failure:
            return unheard(self._listing.failure)
        if entry.allocation not in self._listing.absent:
            return unheard(f"the Nomad token may not see {name}; let it read the jobs of every namespace")
        return self._about_absence(entry, f"Nomad has no {name}")

    def _about_absence(self, entry: Entry, why: str) -> Testimony:
        earlier = self._once_listed(entry.allocation)
        if earlier is None and digest(entry.allocation) in self._known:
            return unheard(f"{why}, but neither has it the client that ran it, so this may be another cluster")
        if earlier and earlier.status in ENDED:
            return gone(f"{why}, which was {earlier.status} when it last listed it")
        if self._doubt:
            return unheard(f"{why}, but {self._doubt}")
        if self._strangers.confirmed(digest(entry.allocation)):
            return unheard(f"{why}, but it kept passing while no listing had it, so it runs in another cluster")
        if (earlier and self._is_out_of_sight(earlier)) or entry.node_address in self._lost_addresses:
            return unknown(f"{why}, but it had lost sight of the client, where the task may still run")
        return gone(why) if entry.failing else unknown(f"{why}, but the entry is not critical")

    def _is_out_of_sight(self, earlier: Allocation) -> bool:
        return earlier.status not in RUNNING or self._listing.clients[earlier.client].status != "ready"

    def _lacks(self, allocation: str) -> bool:
        """Whether it is absent from a listing that explains other entries."""
        return self._explains_any and allocation in self._listing.absent

    def _once_listed(self, allocation: str) -> Allocation | None:
        """What was learnt counts only for the cluster that still has the same client."""
        earlier = self._known.get(digest(allocation))
        return earlier if earlier and earlier.client in self._listing.clients else None

    def _vouch(self, passing: set[str], hidden: bool) -> str:
        """Why an absence from the listing means nothing. Empty if the listing is vouched for."""
        if not self._explains_any:
            return EXPLAINS_NOTHING
        unlisted = passing - self._listing.allocations.keys()
        if not all(map(self._once_listed, unlisted)):
            return LEAVES_SOME
        return "the Consul token hides entries, which may belong to another Nomad cluster" if hidden else ""

    def _sighting(self, allocation: str) -> Allocation | None:
        """What to remember. On a client that is not ready, `running` is only what Nomad last heard."""
        found = self._listing.allocations.get(allocation) or self._known.get(digest(allocation))
        client = self._listing.clients.get(found.client) if found else None
        if found and found.status in RUNNING and client and client.status != "ready":
            return found._replace(status="lost")
        return found
