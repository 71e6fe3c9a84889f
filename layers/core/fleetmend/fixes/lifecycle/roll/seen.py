"""What one pass of a roll has read, and the questions that its plan asks of that."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.config import RollSettings
from fleetmend.core.model import Json
from fleetmend.fixes.lifecycle.roll.state import RolledGroup, RollState
from fleetmend.fixes.nomad.jobs import JobCounts
from fleetmend.fixes.nomad.participant import NomadView
from fleetmend.fixes.nomad.region import Cluster, Host
from fleetmend.fixes.shared.participant import View
from fleetmend.systems.autoscaling import Group


@dataclass(frozen=True, kw_only=True)
class RollSeen:
    """AWS, Nomad and Consul at one moment. What could not be read is empty, and its `outage` says why."""

    now: float
    settings: RollSettings
    names: Sequence[str]
    """The groups that this run asks for, sorted."""
    run: str = ""
    """The id that cancels the roll under way."""
    cancelled: bool = False

    aws_outage: str = ""
    groups: Mapping[str, Group] = field(default_factory=dict)
    """A group that has been deleted is missing."""
    lingering: Collection[str] = ()
    """Instances that the roll has terminated, and that EC2 does not yet call so."""

    nomad_outage: str = ""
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

    consul_outage: str = ""
    consul: Sequence[View] = ()
    """The Consul rafts in which a host of the batch has a seat."""

    @property
    def views(self) -> list[View]:
        return [NomadView(self.cluster), *self.consul]

    def hosts(self, instances: Iterable[str]) -> list[Host]:
        return [self.cluster.hosts[instance] for instance in instances if instance in self.cluster.hosts]

    def group_of(self, instance: str) -> Group | None:
        return next((group for group in self.groups.values() if instance in group.instances), None)

    def is_leaving(self, instance: str) -> bool:
        return any(instance in group.leaving for group in self.groups.values())

    def newcomers(self, state: RollState) -> list[Host]:
        """The hosts that came during the roll."""
        return self.hosts(self.cluster.hosts.keys() - state.found)

    def outdated(self, rolled: RolledGroup) -> list[Host]:
        """The group's hosts that are on none of the roll's target templates, exempt or not."""
        group = self.groups.get(rolled.name)
        if group is None:
            return []
        return self.hosts(i for i in group.stale if group.launched_from.get(i) not in rolled.targets)

    def old(self, state: RollState, rolled: RolledGroup) -> list[Host]:
        """The hosts to replace, in the order in which they go."""

        def order(host: Host) -> tuple[bool, ...]:
            instance = host.instance.id
            return instance not in state.batch, self.cluster.leads(host), instance not in rolled.found

        return sorted((host for host in self.outdated(rolled) if not host.exempt), key=order)

    def all_old(self, state: RollState) -> list[Host]:
        return [host for rolled in state.groups for host in self.old(state, rolled)]

    def stages(self, state: RollState) -> list[list[RolledGroup]]:
        """The groups that have old hosts: those of servers one by one, the leader's last, and then all the rest."""
        due = [rolled for rolled in state.groups if self.old(state, rolled)]

        def order(rolled: RolledGroup) -> tuple[bool, bool]:
            return not rolled.surplus, any(map(self.cluster.leads, self.old(state, rolled)))

        stages = [[rolled] for rolled in sorted((rolled for rolled in due if rolled.servers), key=order)]
        clients = [rolled for rolled in due if not rolled.servers]
        return [*stages, clients] if clients else stages

    def has_joined(self, rolled: RolledGroup, instance: str, closed: Collection[str] = ()) -> bool:
        """A replacement must be open to work, unless it is among the nodes that the roll itself has `closed`."""
        host = self.cluster.hosts.get(instance)
        if host is None or host.ambiguous:
            return False
        votes = bool(host.server and self.cluster.quorum.voters.get(host.server.id))
        is_open = host.eligible or instance in rolled.found or bool(host.node and host.node["ID"] in closed)
        if rolled.servers and not votes:
            return False
        return (host.ready and is_open) or not rolled.clients

    def yet_to_join(self, state: RollState, rolled: RolledGroup) -> str:
        """Empty if all have. A replacement counts whatever its template is: a warm pool's may be an old one."""
        group = self.groups[rolled.name]
        not_counted_on = {host.instance.id for host in self.outdated(rolled)}
        not_counted_on |= {host.instance.id for host in self.hosts(group.instances) if host.exempt}
        not_counted_on = (not_counted_on & set(rolled.found)) | set(state.batch)
        closed = {closed.node for closed in state.closed if closed.was_eligible}
        for instance in group.instances:
            if instance not in not_counted_on and not self.has_joined(rolled, instance, closed):
                ineligible = any(host.ready and not host.eligible for host in self.hosts([instance]))
                return f"{instance} (ineligible)" if ineligible else instance
        return f"a new instance of {group.name}" if len(group.instances) < group.desired else ""

    def busy(self, state: RollState, name: str) -> str:
        """What else is changing the group. The roll's own terminations keep it busy too, and they do not count."""
        group = self.groups[name]
        own = {gone.instance for gone in state.gone}
        only_ours = group.leaving and own.issuperset(group.leaving) and not group.refreshing
        return f"{name} is busy: {group.busy}" if group.busy and not only_ours else ""

    def has_left_raft(self, state: RollState, host: Host) -> bool:
        """The roll has taken its seat away, and nothing can give that back."""
        seated = any(peer.address in host.instance.addresses for peer in self.cluster.peers)
        return host.instance.id == state.retiring and not seated
