"""Which Nomad clients hold a claim on which CSI volumes."""

from typing import NamedTuple

from fleetmend.core.model import Json
from fleetmend.systems.nomad import Nomad, oldest_build

LISTS_ALL_NAMESPACES_SINCE = (1, 3)
"""Some older servers take `*` for a namespace's name, and list nothing."""


class Volume(NamedTuple):
    """A CSI volume and its claims."""

    name: str
    plugin: str
    nodes: frozenset[str]
    """The ids of the clients that are known to hold a claim."""
    untraced: bool
    """A claim's allocation has been collected, and the API names a claim's client only through its allocation."""


def claimed_volumes(nomad: Nomad) -> list[Json]:
    """The list's own `node_id` filter would not do: it leaves out the claims of lost allocations."""
    namespaces = ["*"]
    if oldest_build(nomad.members()) < LISTS_ALL_NAMESPACES_SINCE:
        namespaces = [found["Name"] for found in nomad.optional((404, 501), "namespaces") or ()] or ["default"]
    listed = (stub for name in namespaces for stub in nomad.call("get", "volumes", type="csi", namespace=name) or ())
    return [stub for stub in listed if (stub.get("CurrentReaders"), stub.get("CurrentWriters")) != (0, 0)]


def read_volume(nomad: Nomad, stub: Json) -> Volume | None:
    found = nomad.find("volume", "volume", "csi", stub["ID"], namespace=stub["Namespace"])
    if found is None:
        return None
    claimants = {*(found.get("ReadAllocs") or ()), *(found.get("WriteAllocs") or ())}
    nodes = {allocation["ID"]: allocation["NodeID"] for allocation in found.get("Allocations") or ()}
    return Volume(
        name=f"{stub['Namespace']}/{stub['ID']}",
        plugin=found["PluginID"],
        nodes=frozenset(nodes.values()),
        untraced=not claimants <= nodes.keys(),
    )


def asks_for_a_volume(allocation: Json) -> bool:
    groups = [group for group in allocation["Job"]["TaskGroups"] if group["Name"] == allocation["TaskGroup"]]
    return any(volume["Type"] == "csi" for group in groups for volume in (group.get("Volumes") or {}).values())
