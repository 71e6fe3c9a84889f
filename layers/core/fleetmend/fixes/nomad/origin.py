"""Tells the Nomad cluster in which work began from another that has the same name in some config."""

from fleetmend.core.errors import NO_ANSWER, explain
from fleetmend.core.work import Origin
from fleetmend.fixes.nomad.region import Cluster
from fleetmend.systems.nomad import Nomad

KEPT_NODES = 20


def origin_after(origin: Origin | None, nomad: Nomad, seen: Cluster | None) -> Origin | None:
    """Work belongs to the first cluster that has one of its hosts. The ids follow, since a roll replaces them all."""
    if seen is None:
        return origin
    nodes = sorted(host.node_id for host in seen.hosts.values() if host.node)[:KEPT_NODES]
    if origin is None:
        if not nodes and not any(host.server for host in seen.hosts.values()):
            return None
        origin = Origin()
    return origin.changed(
        addresses=list(dict.fromkeys((*origin.addresses, _address_of(nomad)))),
        servers=sorted(member.id for member in seen.members.values()) or origin.servers,
        nodes=nodes or origin.nodes,
    )


def objection_to_cluster(origin: Origin, nomad: Nomad, seen: Cluster | None) -> str:
    """Empty if this is the work's own cluster. An address alone does not show that: a tunnel can lead anywhere."""
    here = _address_of(nomad)
    if seen is None and here in origin.addresses:
        return ""  # It is silent, and each workflow has its rules for an outage.
    began = f"this work began in the Nomad cluster at {origin.addresses[0]}, and {nomad.config.name} is now {here}"
    try:
        members = seen.members if seen else nomad.members()
        if any(member.id in origin.servers for member in members.values()):
            return ""
        if any(node["ID"] in origin.nodes for node in nomad.nodes()):
            return ""
    except NO_ANSWER as error:
        return f"{began}, which cannot show that it is the same cluster: {explain(error)}"
    return f"{began}, which has none of that cluster's servers or clients"


def is_at_its_address(origin: Origin, nomad: Nomad) -> bool:
    return _address_of(nomad) in origin.addresses


def _address_of(nomad: Nomad) -> str:
    config = nomad.config
    return f"{config.address} (region {config.region})" if config.region else config.address
