"""All that one pass of a drain knows when it plans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.model import Json, Request
from fleetmend.core.work import Origin
from fleetmend.fixes.lifecycle.drain.state import OVERTIME, SPOT_NOTICE, DrainState
from fleetmend.fixes.lifecycle.half_out import LaterSeats
from fleetmend.fixes.lifecycle.systems import RUNS_WORK
from fleetmend.fixes.nomad.jobs import JobCounts
from fleetmend.fixes.nomad.region import Cluster, Host
from fleetmend.fixes.shared.participant import Membership, View
from fleetmend.fixes.shared.raft import Raft
from fleetmend.systems.capacity import Capacity


@dataclass(kw_only=True)
class DrainSeen:
    """The request, and what AWS and the clusters say about its host. What was not read is empty."""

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
    nomad_only: bool = False
    """A person has asked for nomad-drain, which changes only Nomad, and only asks the other clusters."""
    still_held: bool = False
    """The hook of the drain under way holds the host, so a start of that host is no return."""

    stopped: bool = False
    """EC2 says that the host is stopped or terminated, or on its way there."""
    has_restarted: bool = False
    """It has been started since the Spot warning of this request. For that warning, it counts as `stopped`."""
    waits_its_turn: bool = False
    """The `problem` is only that other drains are asking EC2."""
    hook_ends: float | None = None
    addresses: Sequence[str] = ()
    shared_addresses: Sequence[str] = ()
    tagged_exempt: bool = False
    views: Sequence[View] = ()
    """Of each cluster that has answered, in the order in which the host leaves them."""
    problem: str = ""
    """Why EC2, or the drain's own Nomad cluster, could not say. What stands here is then only a part."""
    silent: Mapping[str, str] = field(default_factory=dict)
    """Why each other cluster could not, by participant key."""
    origins: Mapping[str, Origin] = field(default_factory=dict)
    was_client: bool = False
    was_server: bool = False
    """What a cluster that cannot be asked said of the host when it last could."""
    capacity: Capacity | None = None
    """The host's Auto Scaling group. It is read only for a server."""
    capacity_problem: str = ""
    half_out: LaterSeats = field(default_factory=dict)
    """The servers that have begun to leave their rafts. It too is read only for a server."""

    region: str = ""
    """The name of the drain's own Nomad cluster, where it moves the work. Empty without Nomad."""
    nomad: Cluster | None = None
    host: Host | None = None
    running: JobCounts = field(default_factory=dict)
    drained_node: Json | None = None
    """The client that we drained, read only in order to put it back."""
    elsewhere: Mapping[str, DrainState | None] = field(default_factory=dict)
    """The host's drain in each other Nomad cluster. None if that has not looked yet."""
    finisher: str = ""
    """The other Nomad cluster whose drain does all that belongs to no Nomad. Empty if this drain does."""

    @property
    def memberships(self) -> list[Membership]:
        return [found for view in self.views if (found := view.membership(self.instance))]

    @property
    def own_views(self) -> list[View]:
        """Of the clusters in which this drain takes the steps."""
        return [view for view in self.views if self._takes_steps_in(view.raft)]

    def _takes_steps_in(self, raft: Raft) -> bool:
        if raft.system == RUNS_WORK:
            return raft.cluster == self.region
        return self.nomad_only or not self.finisher

    def view_of(self, cluster: str) -> View | None:
        return next((view for view in self.views if view.raft.lease == cluster), None)

    @property
    def name(self) -> str:
        if self.host and (self.host.server or self.host.node):
            return self.host.name
        return next((found.name for found in self.memberships if not found.ambiguous), self.instance)

    @property
    def exempt(self) -> bool:
        """An exemption in one cluster holds for all, except in a drain that changes only Nomad."""
        if self.nomad_only:
            return bool(self.host and self.host.exempt)
        return self.tagged_exempt or any(found.exempt for found in self.memberships)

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
