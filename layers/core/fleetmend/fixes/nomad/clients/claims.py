"""CSI volumes as witnesses: a client's record is still needed while a volume has a claim on it."""

from collections.abc import Sequence

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.core.testimony import Testimony, alive, unheard, unknown
from fleetmend.systems.calls import each
from fleetmend.systems.gossip import version_in
from fleetmend.systems.nomad import Nomad, oldest_build
from fleetmend.systems.nomad.volumes import Volume, asks_for_a_volume, claimed_volumes, read_volume

RELEASES_CLAIMS_SINCE = (1, 10)
"""An older Nomad cannot release a claim once its client has been purged."""


def claims_at_risk(nomad: Nomad, nodes: Sequence[Json]) -> dict[str, Testimony]:
    """As `claims_on`, but only about the clients whose purge would strand a claim."""
    old = [node for node in nodes if _version(node) < RELEASES_CLAIMS_SINCE]
    has_new_client = len(old) < len(nodes)
    if has_new_client and oldest_build(nomad.members()) < RELEASES_CLAIMS_SINCE:
        return claims_on(nomad, nodes)
    return claims_on(nomad, old)


def claims_on(nomad: Nomad, nodes: Sequence[Json]) -> dict[str, Testimony]:
    """What the volumes say about each client, by its id. They are read once for all."""
    if not nodes:
        return {}
    try:
        stubs = claimed_volumes(nomad)
    except RemoteError as error:
        unlisted = _unread(error, "csi-list-volume")
        return dict(each(lambda node: (node["ID"], _without_the_volumes(nomad, node, unlisted)), nodes))
    try:
        volumes = [volume for volume in each(lambda stub: read_volume(nomad, stub), stubs) if volume]
    except RemoteError as error:
        return {node["ID"]: _unread(error, "csi-read-volume") for node in nodes}
    return {node["ID"]: _from_the_volumes(volumes, node) for node in nodes}


def _unread(error: RemoteError, right: str) -> Testimony:
    problem = f"the token lacks {right}" if error.status == 403 else str(error)
    return unheard(f"it may hold a CSI claim, and the volumes cannot be read: {problem}")


def _from_the_volumes(volumes: Sequence[Volume], node: Json) -> Testimony:
    for volume in volumes:
        if node["ID"] in volume.nodes:
            return alive(f"it holds a claim on the CSI volume {volume.name}, and stays until that is released")
        if volume.untraced and volume.plugin in _plugins(node):
            return unheard(f"the CSI volume {volume.name} has a claim that may be this client's; Nomad does not say")
    return unknown("it holds no CSI claim")


def _without_the_volumes(nomad: Nomad, node: Json, unlisted: Testimony) -> Testimony:
    """A drain stops the plugin, so a client that has none may still hold the claim of one of its allocations."""
    try:
        # Nomad leaves out, in silence, the allocations that the token may not read.
        if _plugins(node) or not nomad.reads_every_namespace():
            return unlisted
        if any(map(asks_for_a_volume, nomad.allocations_on(node["ID"]))):
            return unlisted
    except RemoteError:
        return unlisted
    return unknown("it cannot hold a CSI claim")


def _plugins(node: Json) -> Json:
    return node.get("CSINodePlugins") or {}


def _version(node: Json) -> tuple[int, ...]:
    return version_in((node.get("Attributes") or {}).get("nomad.version", ""))
