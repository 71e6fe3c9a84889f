"""Reads what the configured Nomad clusters know of some allocations."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetmend.core.config import NomadCluster
from fleetmend.core.context import ReferenceReader
from fleetmend.core.errors import FleetmendError
from fleetmend.systems.calls import each


class Allocation(NamedTuple):
    """A Nomad allocation. Also stored, as a list: new fields go last, with a default."""

    status: str
    client: str
    """The id of the node that runs it, which no other Nomad cluster has."""


class Client(NamedTuple):
    """A Nomad client node."""

    status: str
    address: str


@dataclass
class AllocationListing:
    """The answers of all configured Nomad clusters."""

    allocations: dict[str, Allocation] = field(default_factory=dict)
    clients: dict[str, Client] = field(default_factory=dict)
    absent: Collection[str] = ()
    """Those that every cluster says it lacks. One that a token may not see is neither here nor listed."""
    failure: str = ""


def read_allocations(
    clusters: Sequence[NomadCluster], references: ReferenceReader, wanted: Collection[str]
) -> AllocationListing:
    from fleetmend.systems.nomad import Nomad  # Its library is slow to load, and many fleets have no Nomad.

    nomads = [Nomad(cluster, references) for cluster in clusters]
    listing = AllocationListing()
    try:
        for nomad in nomads:
            for found in nomad.call("get", "allocations", namespace="*", task_states="false"):
                listing.allocations[found["ID"]] = Allocation(found["ClientStatus"], found["NodeID"])
            listing.clients |= {node["ID"]: Client(node["Status"], node["Address"]) for node in nomad.nodes()}
        missing = [key for key in wanted if key not in listing.allocations]
        lacking = each(lambda key: all(nomad.lacks_allocation(key) for nomad in nomads), missing)
        listing.absent = {key for key, lacks in zip(missing, lacking, strict=True) if lacks}
    except FleetmendError as error:
        listing.failure = f"no evidence from Nomad: {error}"
    return listing
