"""What Consul and Nomad share: a gossip member list beside a raft peer list."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from fleetmend.core.model import Json
from fleetmend.moved import superseded_in

if not TYPE_CHECKING:
    __getattr__ = superseded_in(__name__)

MAX_TRAILING_LOGS = 250
"""By how many entries a log may trail the leader's and still be level. It is autopilot's default."""


@dataclass(frozen=True, slots=True)
class Member:
    """An agent in the gossip pool."""

    id: str
    name: str
    address: str
    status: str
    tags: Mapping[str, str]

    @property
    def alive(self) -> bool:
        return self.status not in ("failed", "left")


@dataclass(frozen=True, slots=True)
class Peer:
    """A server's seat in raft."""

    id: str
    address: str
    voter: bool
    leader: bool
    healthy: bool | None
    """Autopilot's word; None where autopilot has none."""
    lags: bool = False
    """Autopilot does not show its vote yet, or shows its log behind the leader's. It may call it healthy even so."""


class Gossip(Protocol):
    """A cluster whose members and raft peers can be listed and removed."""

    def members(self) -> Mapping[str, Member]:
        """By name."""

    def force_leave(self, name: str, *, prune: bool) -> None: ...

    def peers(self, *, health: bool = True) -> Sequence[Peer]:
        """Autopilot is slow to answer while a peer is dead, so `health` can be left out."""

    def remove_peer(self, peer: str) -> None: ...


def version_in(text: str) -> tuple[int, ...]:
    """Empty if the text has none, which compares as older than any."""
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def peers_from(servers: Sequence[Json], health: Sequence[Json]) -> list[Peer]:
    reports = {report["ID"]: report for report in health}
    healthy = {server_id: report["Healthy"] for server_id, report in reports.items()}
    of_the_leader = next((reports.get(server["ID"], {}) for server in servers if server["Leader"]), {})
    return [
        Peer(
            id=server["ID"],
            address=host_of(server["Address"]),
            voter=server["Voter"],
            leader=server["Leader"],
            healthy=healthy.get(server["ID"]),
            lags=server["ID"] in reports and _lags(reports[server["ID"]], of_the_leader),
        )
        for server in servers
    ]


def _lags(report: Json, of_the_leader: Json) -> bool:
    in_an_older_term = report.get("LastTerm", 0) < of_the_leader.get("LastTerm", 0)
    entries_behind = of_the_leader.get("LastIndex", 0) - report.get("LastIndex", 0)
    return bool(report.get("Voter") is False or in_an_older_term or entries_behind > MAX_TRAILING_LOGS)
