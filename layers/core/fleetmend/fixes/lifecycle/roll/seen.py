"""What one pass of a roll has read, and the questions that its plan asks of that."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fleetmend.core.config import RollSettings
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Json
from fleetmend.core.work import Origin
from fleetmend.fixes.lifecycle.half_out import LaterSeats
from fleetmend.fixes.lifecycle.roll.hosts import RolledHost
from fleetmend.fixes.lifecycle.roll.records import RolledGroup
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.nomad.jobs import JobCounts
from fleetmend.fixes.nomad.region import Cluster, Host
from fleetmend.fixes.shared.leftovers import Leftover
from fleetmend.fixes.shared.participant import Serving, View
from fleetmend.systems.autoscaling import Group


@dataclass(frozen=True, kw_only=True)
class NomadSeen:
    """The Nomad cluster whose work the roll moves. Empty if there is none, or if it could not be read."""

    cluster: Cluster = field(default_factory=lambda: Cluster({}))
    running: JobCounts = field(default_factory=dict)
    """The service jobs that the roll moves."""
    system_jobs: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each system job that the roll moves, the nodes on which it runs. A job that is stopped is in neither."""
    nodes: Mapping[str, Json | None] = field(default_factory=dict)
    """The clients that the roll has closed or terminated, by id. None for one that Nomad no longer has."""
    untraced_work: Collection[str] = ()
    """Hosts of the batch that show no client, although one that is down or has another address may run work there."""
    hides_namespaces: bool = False
    """The token cannot read every namespace. Read only before a roll begins."""

    @property
    def was_read(self) -> bool:
        return bool(self.cluster.peers)

    @property
    def key(self) -> str:
        return f"nomad/{self.cluster.name}"

    def hosts(self, instances: Iterable[str]) -> list[Host]:
        return [self.cluster.hosts[instance] for instance in instances if instance in self.cluster.hosts]


@dataclass(frozen=True, kw_only=True)
class RollSeen:
    """AWS and every cluster at one moment. What could not be read is empty, and its `outage` says why."""

    now: float
    settings: RollSettings
    names: Sequence[str]
    """The groups that this run asks for, sorted."""
    run: str = ""
    """The id that cancels the roll under way."""
    cancelled: bool = False
    only_nomad_hosts: bool = False
    """It was asked for as nomad-roll, which refuses a group that is not in Nomad."""
    objection_on_record: str = ""
    """Why the store says that this roll may not begin."""

    aws_outage: str = ""
    groups: Mapping[str, Group] = field(default_factory=dict)
    """A group that has been deleted is missing."""
    instances: Sequence[Instance] = ()
    """Those of the groups that EC2 lists, and does not call terminated."""
    lingering: Collection[str] = ()
    """Instances that the roll has terminated, and that EC2 does not yet call so."""

    cluster_outage: str = ""
    views: Sequence[View] = ()
    """In the order in which a host leaves the clusters."""
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """What `RollState.origins` becomes."""
    wrong_cluster: str = ""
    """Why a cluster may be another than the one that had the roll's hosts. It is then not among the `views`."""
    untouched: Collection[str] = ()
    """The keys of the clusters that are only asked."""
    half_out: LaterSeats = field(default_factory=dict)
    """The servers that have begun to leave their rafts. It is read only while the roll has a batch."""
    leftovers: Sequence[Leftover] = ()
    serving: Mapping[str, Mapping[str, Serving]] = field(default_factory=dict)
    """By instance, and then by the cluster's key. It is read only for the host that goes next."""
    nomad: NomadSeen = field(default_factory=NomadSeen)

    @property
    def outage(self) -> str:
        return self.aws_outage or self.cluster_outage

    @cached_property
    def all_hosts(self) -> dict[str, RolledHost]:
        return {instance.id: RolledHost.of(instance, self.views) for instance in self.instances}

    def hosts(self, instances: Iterable[str]) -> list[RolledHost]:
        return [self.all_hosts[instance] for instance in instances if instance in self.all_hosts]

    def view(self, key: str) -> View:
        return next(view for view in self.views if view.raft.lease == key)

    def group_of(self, instance: str) -> Group | None:
        return next((group for group in self.groups.values() if instance in group.instances), None)

    def is_leaving(self, instance: str) -> bool:
        return any(instance in group.leaving for group in self.groups.values())

    def outdated(self, rolled: RolledGroup) -> list[RolledHost]:
        """The group's hosts that are on none of the roll's target templates, exempt or not."""
        group = self.groups.get(rolled.name)
        if group is None:
            return []
        return self.hosts(i for i in group.stale if group.launched_from.get(i) not in rolled.targets)

    def old(self, rolled: RolledGroup) -> list[RolledHost]:
        """The hosts to replace."""
        return [host for host in self.outdated(rolled) if not host.exempt]

    def all_old(self, state: RollState) -> list[RolledHost]:
        return [host for rolled in state.groups for host in self.old(rolled)]

    def busy(self, state: RollState, name: str) -> str:
        """What else is changing the group. The roll's own terminations keep it busy too, and they do not count."""
        group = self.groups[name]
        own = {gone.instance for gone in state.gone}
        leaving = set(group.leaving) - set(group.warmed)
        only_ours = leaving and own.issuperset(leaving) and not group.refreshing and not group.pending
        return f"{name} is busy: {group.busy}" if group.busy and not only_ours else ""

    def has_left_raft(self, state: RollState, host: RolledHost) -> bool:
        """The roll has taken one of its seats away, or its server is stopping for that. Nothing can give it back."""

        if host.id != state.retiring:
            return False
        # It had a seat in each of these rafts when the roll set out to retire it. So one that is missing was given up.
        seats = [host.seat_in(key) for key in state.retiring_from or [self.nomad.key]]
        has_lost_a_seat = any(seat is None for seat in seats)
        is_stopping = any(seat.released and (seat.doubt or seat.vacated) for seat in seats if seat)
        return has_lost_a_seat or is_stopping
