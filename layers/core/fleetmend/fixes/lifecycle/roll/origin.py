"""Tells the clusters in which a roll began from others of the same names, where no Nomad does that."""

from collections.abc import Sequence

from fleetmend.core.work import Origin
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.shared.participant import Participant


def origin_after(origin: Origin | None, participants: Sequence[Participant], seen: RollSeen) -> Origin | None:
    """The ids follow the clusters, since a roll replaces every server."""
    if seen.outage or not _servers(seen):
        return origin
    addresses = origin.addresses if origin else tuple(participant.config.address for participant in participants)
    return Origin(addresses=addresses, servers=tuple(sorted(_servers(seen))))


def objection_to_cluster(origin: Origin, participants: Sequence[Participant], seen: RollSeen) -> str:
    """During an outage no host is touched anyway."""
    if seen.outage or not seen.instances or not _servers(seen).isdisjoint(origin.servers):
        return ""
    is_at_its_address = all(participant.config.address in origin.addresses for participant in participants)
    if is_at_its_address and any(host.memberships for host in seen.all_hosts.values()):
        return ""  # Something else, such as an instance refresh, has replaced every server since.
    return f"this work began at {', '.join(origin.addresses)}, and the configured clusters have none of those servers"


def _servers(seen: RollSeen) -> set[str]:
    return {seat.id for view in seen.views for seat in view.raft.seats}
