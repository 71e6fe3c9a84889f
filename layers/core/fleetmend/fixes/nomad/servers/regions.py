"""The servers of a retired region, which only a surviving region can still prune.

They share this region's gossip and not its raft, so they are never peers or voters here.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from fleetmend.core.errors import FleetmendError
from fleetmend.core.hosts import Node
from fleetmend.core.ledger import Survey
from fleetmend.core.model import Json, Outcome
from fleetmend.core.testimony import Testimony, alive, unheard, weigh
from fleetmend.core.witness import testimony_about
from fleetmend.fixes.shared.dead_members import erase, nodes_of
from fleetmend.systems.gossip import Member, Peer
from fleetmend.systems.nomad import Nomad


def servers_by_region(foreign: Mapping[str, Member]) -> dict[str, list[Node]]:
    """An id is unique only within its region's raft, so here it gets the region's name."""
    members: dict[str, dict[str, Member]] = defaultdict(dict)
    for name, member in foreign.items():
        members[member.tags["region"]][name] = member
    return {
        region: [_in_region(node, region) for node in nodes_of(found, peers=())] for region, found in members.items()
    }


def _in_region(node: Node, region: str) -> Node:
    return replace(node, id=f"{region}/{node.id}", data=node.data | {"region": region})


def from_the_config(regions: Collection[str], entries: Sequence[Nomad]) -> dict[str, list[Testimony]]:
    """A region with an entry of its own is cleaned through that entry, which can guard its quorum."""
    if not regions:
        return {}
    by_region: dict[str, list[Testimony]] = {region: [] for region in regions}
    for entry in entries:
        name = entry.config.name
        try:
            region = entry.config.region or entry.federation().region
        except FleetmendError as error:
            for region, testimony in by_region.items():
                testimony.append(unheard(f"the entry {name} sets no `region`, and may be that of {region}: {error}"))
        else:
            if region in by_region:
                by_region[region].append(alive(f"{region} is not retired: the config has it as {name}"))
    return by_region


def from_its_region(survey: Survey, region: str, others: Sequence[Node], grace: float) -> list[Testimony]:
    """A region that is cut off looks as dead as a retired one, so EC2 must account for each of its other servers."""
    return [
        alive(f"{region} is not retired: {other.name} is {other.status}, and may be running")
        for other in others
        if not _accounted_for(survey, other, grace)
    ]


def _accounted_for(survey: Survey, server: Node, grace: float) -> bool:
    instance = survey.instances.get(survey.bindings[server.id].instance)
    if instance and instance.state == "stopped" and not server.alive:
        return True
    verdict = weigh(testimony_about(survey, server, grace))
    # Weak evidence rests on listings that are made only for the servers in question.
    return verdict.removes if survey.in_question(server) else verdict.kind == "proven"


def erase_foreign(nomad: Nomad, servers: Sequence[Json], *, prune: bool) -> list[Outcome]:
    """As `erase`, for servers of other regions."""
    gossip = _OtherRegions(nomad)
    living = {member.tags["region"] for member in gossip.members().values() if member.alive}
    still_retired = [data for data in servers if data["region"] not in living]
    erased = iter(erase(gossip, still_retired, prune=prune))
    return [
        Outcome("kept", f"{data['region']} has a live server again") if data["region"] in living else next(erased)
        for data in servers
    ]


class _OtherRegions:
    """The other regions' gossip, with no way to this region's raft."""

    def __init__(self, nomad: Nomad) -> None:
        self._nomad = nomad

    def members(self) -> Mapping[str, Member]:
        return self._nomad.federation().foreign

    def force_leave(self, name: str, *, prune: bool) -> None:
        self._nomad.force_leave(name, prune=prune)

    def peers(self, *, health: bool = True) -> Sequence[Peer]:
        return ()

    def remove_peer(self, peer: str) -> None:
        raise NotImplementedError("another region's server has no seat here")
