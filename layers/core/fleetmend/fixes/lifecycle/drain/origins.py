"""Tells the cluster in which a drain has found its host from another that has the same name in some config."""

from fleetmend.core.work import Origin
from fleetmend.fixes.shared.participant import View


def origin_after(origin: Origin | None, address: str, view: View, instance: str) -> Origin | None:
    """None until the cluster knows the host. The ids follow, since servers are replaced."""
    if origin is None and view.membership(instance) is None:
        return None
    origin = origin or Origin()
    servers = sorted(seat.id for seat in view.raft.seats) or origin.servers
    return origin.changed(addresses=list(dict.fromkeys((*origin.addresses, address))), servers=servers)


def objection_to_cluster(origin: Origin, address: str, view: View, instance: str) -> str:
    """Empty if it is the same cluster. An address alone does not show that: a tunnel can lead anywhere."""
    if any(seat.id in origin.servers for seat in view.raft.seats):
        return ""
    if address in origin.addresses and view.membership(instance):
        return ""  # Every server has been replaced since.
    return (
        f"this work began in the {view.raft.system.title()} cluster at {origin.addresses[0]}, and {view.raft.cluster} "
        f"is now {address}, which has none of that cluster's servers; correct its address in the config"
    )
