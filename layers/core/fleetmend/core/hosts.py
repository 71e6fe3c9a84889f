"""Hosts as a cluster sees them and as their provider does."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network
from typing import Protocol

from fleetmend.core.listing import Pod
from fleetmend.core.model import Json
from fleetmend.core.values import INSTANCE_ID, within

NO_SUCH_HOST = "no-such-host"
"""The code of the error that `Provider.select` raises for a host that is missing."""


@dataclass(slots=True)
class Node:
    """A cluster's record of a host."""

    id: str
    name: str
    address: str
    alive: bool
    status: str
    instance: str = ""
    """The instance id that the node itself carries."""
    ignored: bool | None = None
    """Whether its meta exempts it. None if the cluster did not show that."""
    died: float | None = None
    """When the cluster lost it, if the cluster says."""
    voter: bool = False
    pod: Pod | None = None
    data: Json = field(default_factory=dict)
    agentless: bool = False
    """It never had an agent that the cluster could lose, so only its instance's fate speaks about it."""
    presumed: bool = False
    """It is `alive` only by its cluster's presumption, so the ledger learns nothing from that."""

    @property
    def is_seen_alive(self) -> bool:
        return self.alive and not self.presumed


@dataclass(frozen=True, slots=True)
class Instance:
    """A host as its provider lists it."""

    id: str
    state: str
    address: str = ""
    since: float = 0
    """Since when it has held its address."""
    tags: Mapping[str, str] = field(default_factory=dict)
    other_addresses: Sequence[str] = ()
    """A server often keeps a fixed address on a second interface."""
    started: float = field(default=0, compare=False)
    """When it was last started."""

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.address, *self.other_addresses)))

    @property
    def ignored(self) -> bool:
        return exempt(self.tags)


@dataclass(frozen=True, slots=True)
class Subnet:
    """A range of addresses in a VPC. `owner` is the account, which may share it with others."""

    network: IPv4Network
    vpc: str
    owner: str

    def holds(self, address: str) -> bool:
        return within(address, [self.network])


@dataclass(frozen=True, slots=True)
class Interface:
    """A network interface. It holds an address, whether or not an instance is behind it."""

    id: str
    vpc: str
    owner: str
    since: float
    """When it was attached; 0 if that is not known."""


class Provider(Protocol):
    """Says which hosts exist. Each answer covers every configured account and region, or the call raises."""

    def by_id(self, ids: Collection[str]) -> Sequence[Instance]: ...

    def by_address(self, addresses: Collection[str]) -> Sequence[Instance]: ...

    def subnets(self) -> Sequence[Subnet]: ...

    def interfaces(self) -> Mapping[str, Sequence[Interface]]:
        """Every network interface, under each address that it holds."""

    def own(self, ids: Sequence[str]) -> list[Instance]:
        """Like `by_id`, but only in the caller's own account and region."""

    def select(self, ids: Sequence[str], tags: Mapping[str, str]) -> list[Instance]:
        """The hosts with these ids, or else with these tags, that a transport can reach. Raises if one is missing."""


def exempt(labels: Mapping[str, str] | None) -> bool:
    return str((labels or {}).get("fleetmend", "")).strip().lower() == "ignore"


def instance_in(*texts: str | None) -> str:
    """The first instance id that stands as a word of its own in one of the texts."""
    for text in texts:
        if found := re.search(rf"(?<![A-Za-z0-9]){INSTANCE_ID}(?![A-Za-z0-9])", text or ""):
            return found[0]
    return ""
