"""Tells the cluster in which work has found its hosts from another that has the same name in some config."""

from collections.abc import Collection

from fleetmend.core.work import Origin
from fleetmend.fixes.shared.participant import View
from fleetmend.fixes.shared.raft import title_of


def origin_after(origin: Origin | None, address: str, view: View, instances: Collection[str]) -> Origin | None:
    """None until the cluster knows one of the hosts. The ids follow, since servers are replaced."""
    if origin is None and not knows_any(view, instances):
        return None
    origin = origin or Origin()
    return origin.changed(
        addresses=list(dict.fromkeys((*origin.addresses, address))),
        servers=sorted(seat.id for seat in view.raft.seats) or origin.servers,
        server_addresses=sorted(view.server_addresses) or origin.server_addresses,
    )


def objection_to_cluster(origin: Origin, address: str, view: View, instances: Collection[str]) -> str:
    """Empty if it is the same cluster. An address alone does not show that: a tunnel can lead anywhere."""
    if any(seat.id in origin.servers for seat in view.raft.seats):
        return ""
    is_at_its_address = address in origin.addresses
    knows_a_host = knows_any(view, instances)
    if is_at_its_address and knows_a_host:
        return ""  # Every server has been replaced since.
    # For clients, raft is not read. Another network can have the same addresses, so they need a second sign.
    has_its_servers = not view.raft.seats and not set(origin.server_addresses).isdisjoint(view.server_addresses)
    if has_its_servers and (is_at_its_address or knows_a_host):
        return ""
    return (
        f"this work began in the {title_of(view.raft.system)} cluster at {origin.addresses[0]}, and "
        f"{view.raft.cluster} is now {address}, which has none of that cluster's servers; correct its address in the "
        "config"
    )


def knows_any(view: View, instances: Collection[str]) -> bool:
    return any(map(view.membership, instances))
