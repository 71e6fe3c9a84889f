"""What one pass of a join has read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fleetmend.core.config import JoinSettings
from fleetmend.core.model import Request
from fleetmend.core.work import Record
from fleetmend.fixes.lifecycle.instances import Ec2Answer
from fleetmend.fixes.lifecycle.join.state import JoinState
from fleetmend.fixes.shared.participant import View

Role = Literal["server", "client", "server and client"]
SHORTEST_HEARTBEAT = 30
"""No hook's heartbeat timeout is shorter."""


class Place(Record):
    """What a group's settled hosts are in one cluster."""

    cluster: str
    """As messages name it."""
    standing: Literal["inside", "outside", "unknown"]
    """`unknown` only if the cluster is silent, and no record says."""
    none_ran: bool = False
    """It is `outside`, but none of the hosts was in service and running. That says nothing about later ones."""
    roles: tuple[Role, ...] = ()
    """Empty if neither the cluster nor a record says. Then any role will do."""
    servers: tuple[str, ...] = ()
    """The addresses of the servers that they are known to be with. A raft that has none of them is another cluster."""
    silence: str = ""
    """Why the cluster gave no answer."""


class Survey(Record):
    """One look at a group. Its newcomers share it through the store."""

    group: str
    at: float
    settled: int = 0
    """How many of its hosts are in service, on standby or leaving."""
    new_until: float = 0
    """A survey that finds no settled host starts the group's first `join.timeout`. This is when that ends."""
    newcomers: dict[str, Ec2Answer | None] = {}  # noqa: RUF012
    """Its pending hosts, with None for one that EC2 does not list yet."""
    places: dict[str, Place] = {}  # noqa: RUF012
    """By `Participant.key`. Empty if no host has settled."""
    heartbeat_timeout: int = SHORTEST_HEARTBEAT
    """That of its launch hook."""

    @property
    def is_of_a_new_group(self) -> bool:
        """Its first hosts may be in service while they still boot, or wait for each other to elect a leader."""
        return self.at < self.new_until


@dataclass(kw_only=True)
class JoinSeen:
    """The request, the host's group, and the host in each cluster."""

    now: float
    instance: str
    request: Request
    settings: JoinSettings
    region: str
    asked: float
    """When this run began."""
    previous: JoinState | None = None
    paused: bool = False
    cancelled: bool = False
    window_is_closed: bool = False
    survey: Survey | None = None
    problem: str = ""
    """Why the clusters were not asked. The survey is then missing or old, and only sets the pace."""
    views: Mapping[str, View] = field(default_factory=dict)
    silences: Mapping[str, str] = field(default_factory=dict)
    """Both go by `Participant.key`. They cover every cluster if the host may be abandoned, and else its group's."""
    at_work_in: Sequence[str] = ()
    """The clusters that may have work or services on it. They are asked only if it may be abandoned."""
    tagged_exempt: bool = False
