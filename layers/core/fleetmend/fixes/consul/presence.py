"""Decides which of Consul's members is a host's own. It makes no call."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.hosts import Instance, exempt, instance_in
from fleetmend.core.model import Json
from fleetmend.systems.consul.catalog import NODE_MAINTENANCE
from fleetmend.systems.gossip import Member

REASON = "fleetmend: this host is about to go"
"""Tells fleetmend's maintenance from anybody else's."""
CRITICAL_CHECK = "fleetmend-withdrawn"
"""The id of the node check that stands in for a maintenance."""


@dataclass(frozen=True, kw_only=True)
class Agent:
    """A member, with what the catalog has of that very node."""

    member: Member
    meta: Mapping[str, str] = field(default_factory=dict)
    checks: Mapping[str, Json] = field(default_factory=dict)
    """By id. Empty if the catalog lacks the node, or has another under its name."""

    @property
    def instance(self) -> str:
        """The instance id that it carries, if any."""
        return instance_in(self.meta.get("instance-id"), self.member.name)

    @property
    def exempt(self) -> bool:
        return exempt(self.meta)


@dataclass(frozen=True, kw_only=True)
class Presence:
    """What gossip has of one host."""

    agent: Agent | None = None
    ambiguous: bool = False
    """A member at its address may be its own, or another host's."""
    predecessors: Collection[str] = ()
    """The ids of the dead members that had its address before it."""


def runs_a_server(member: Member) -> bool:
    return member.tags.get("role") == "consul"


def in_our_maintenance(checks: Mapping[str, Json]) -> bool:
    return checks.get(NODE_MAINTENANCE, {}).get("Notes") == REASON


def presence_of(instance: Instance, candidates: Sequence[Agent], shared: Collection[str]) -> Presence:
    """`candidates` have one of its addresses, or its id in their names. The live come before the dead."""
    live = [agent for agent in candidates if agent.member.alive]
    dead = [agent for agent in candidates if not agent.member.alive]
    dead_of_its_own = [agent for agent in dead if agent.instance in ("", instance.id)]
    possible = live or dead_of_its_own
    named = [agent for agent in possible if agent.instance == instance.id]
    by_address = [agent for agent in possible if not agent.instance and agent.member.address not in shared]
    certain = named or by_address
    if possible and not certain:
        return Presence(ambiguous=True)
    if live and len(named or live) > 1:  # Gossip has yet to notice that one is dead, or the host runs two.
        return Presence(ambiguous=True)
    agent = min(certain, key=lambda agent: agent.member.status == "left", default=None)
    predecessors = [other.member.id for other in dead if live or other not in dead_of_its_own]
    return Presence(agent=agent, predecessors=predecessors)
