"""All that one pass of a drain knows when it plans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.model import Json, Request
from fleetmend.fixes.lifecycle.drain.state import OVERTIME, SPOT_NOTICE, DrainState
from fleetmend.fixes.nomad.jobs import JobCounts
from fleetmend.fixes.nomad.participant import NomadView
from fleetmend.fixes.nomad.region import Cluster, Host
from fleetmend.fixes.shared.participant import View


@dataclass(kw_only=True)
class DrainSeen:
    """The request, and what EC2, Nomad and Consul say about its host. What was not read is empty."""

    now: float
    run: str
    instance: str
    request: Request
    drain_deadline: float
    previous: DrainState | None = None
    """The host's last drain, if it has ended."""
    paused: bool = False
    cancelling: bool = False
    """It is cancelled, and AWS is not taking the host."""
    still_held: bool = False
    """The hook of the drain under way holds the host, so a start of that host is no return."""

    stopped: bool = False
    """EC2 says that the host is stopped or terminated, or on its way there."""
    hook_ends: float | None = None
    addresses: Sequence[str] = ()
    shared_addresses: Sequence[str] = ()
    nomad: Cluster | None = None
    host: Host | None = None
    running: JobCounts = field(default_factory=dict)
    problem: str = ""
    """Why EC2 or Nomad could not say. What stands above is then only a part."""
    consul: Sequence[View] = ()
    """The rafts that have a server at its address."""
    consul_problem: str = ""
    was_client: bool = False
    was_server: bool = False
    """What a cluster that cannot be asked said of the host when it last could."""
    elsewhere: Mapping[str, DrainState | None] = field(default_factory=dict)
    """For a hook, its drain in each other Nomad cluster. None if that has not looked yet."""
    drained_node: Json | None = None
    """The client that we drained, read only in order to put it back."""

    @property
    def views(self) -> list[View]:
        return [NomadView(self.nomad), *self.consul] if self.nomad else list(self.consul)

    @property
    def by_hand(self) -> bool:
        return self.request.notice is None

    @property
    def noticed(self) -> float:
        """When this request's notice was given."""
        return self.now if self.request.noticed is None else self.request.noticed

    @property
    def spot_warning(self) -> float | None:
        """When the Spot warning of this request was given."""
        return min(self.noticed, self.now) if self.request.notice == "spot" else None

    @property
    def warning_is_old(self) -> bool:
        return self.spot_warning is not None and self.now > self.spot_warning + SPOT_NOTICE + OVERTIME
