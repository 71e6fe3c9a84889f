"""What Nomad says about live hosts that are about to go."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance, exempt, instance_in
from fleetmend.core.ledger import Ledger
from fleetmend.core.model import Json, Quorum
from fleetmend.fixes.shared.raft import PROBE_TIMEOUT, Departures, Raft, Seat, probe, released_in, seats_of
from fleetmend.systems.gossip import Member, Peer
from fleetmend.systems.http import each
from fleetmend.systems.nomad import PRUNES_SINCE, Nomad, oldest_build

_NOT_ENDED = ("pending", "running", "unknown")
"""An allocation is `unknown` while its client is disconnected, and its task may well be running."""


@dataclass
class Host:
    """An instance, and what it is in Nomad."""

    instance: Instance
    server: Member | None = None
    """Its member, if gossip calls that alive or it has a seat in raft."""
    node: Json | None = None
    """Its client, unless that is `down`."""
    allocations: Sequence[Json] = ()
    """Those that have not ended. Read only for hosts that are leaving."""
    ambiguous: bool = False
    """Nomad has something at its address, but another instance has that address too. Nothing there may be touched."""
    hides_allocations: bool = False
    """It shows none, but the token cannot read every namespace."""
    down_node: Json | None = None
    """Its client, if that is `down`. Its meta still exempts the host."""

    @property
    def exempt(self) -> bool:
        return self.instance.ignored or exempt((self.node or self.down_node or {}).get("Meta"))

    @property
    def ready(self) -> bool:
        return bool(self.node and self.node["Status"] == "ready")

    @property
    def eligible(self) -> bool:
        return bool(self.node and self.node["SchedulingEligibility"] == "eligible")

    @property
    def draining(self) -> bool:
        return bool(self.node and self.node["Drain"])

    @property
    def name(self) -> str:
        return self.server.name if self.server else self.node["Name"] if self.node else self.instance.id


@dataclass
class Cluster:
    """One look at a Nomad region."""

    members: Mapping[str, Member]
    peers: Sequence[Peer] = ()
    """Empty without a leader."""
    hosts: dict[str, Host] = field(default_factory=dict)
    departing: Json = field(default_factory=dict)
    """What `Departures` has on record."""
    silent: Collection[str] = ()
    """The voters that failed a probe. They are probed only while a server is among the hosts that are leaving."""
    name: str = "default"

    @property
    def prunes(self) -> bool:
        return oldest_build(self.members) >= PRUNES_SINCE

    @property
    def raft(self) -> Raft:
        released = released_in(self.departing)
        return Raft("nomad", self.name, seats_of(self.members, self.peers, released=released, silent=self.silent))

    @property
    def quorum(self) -> Quorum:
        return self.raft.quorum()

    def seat_of(self, host: Host) -> Seat | None:
        if host.server:
            return next((seat for seat in self.raft.seats if seat.id == host.server.id), None)
        return self.raft.seat_at(host.instance.addresses)

    def leads(self, host: Host) -> bool:
        return bool(host.server and host.server.id == self.quorum.leader)


class NomadParticipant:
    """Reads only. `leaving.take` makes the changes."""

    def __init__(self, nomad: Nomad, context: Context) -> None:
        self.nomad, self._context = nomad, context
        self.departures = Departures(context.store, context.clock, "nomad", nomad.config.name)

    def look(self, instances: Sequence[Instance], *, leaving: Collection[str], shared: Collection[str]) -> Cluster:
        """`shared` are the addresses that another instance has too. Without a leader, there are no peers or clients."""
        nomad, led = self.nomad, bool(self.nomad.leader())
        cluster = Cluster(nomad.members(), nomad.peers() if led else (), name=nomad.config.name)
        if led and not any(peer.leader for peer in cluster.peers):
            raise RemoteError(f"nomad {cluster.name}: it names a leader, but no raft peer leads")
        cluster.departing = self.departures.read()
        candidates = self._candidates(instances, nomad.nodes() if led else [])
        for host in each(
            lambda instance: self._identify(instance, cluster, candidates[instance.id], shared), instances
        ):
            cluster.hosts[host.instance.id] = host
        going = [host for host in cluster.hosts.values() if host.instance.id in leaving]
        each(self._read_allocations, going)
        if any(host.server or cluster.seat_of(host) for host in going):
            cluster.silent = probe(cluster.peers, lambda address: nomad.leader_known_to(address, PROBE_TIMEOUT))
        return cluster

    def running(self, jobs: Collection[str]) -> dict[str, tuple[int, int]]:
        """For each service job, by `namespace/id`: how many allocations run and stay, and how many it asks for."""

        def count(job: str) -> tuple[int, int] | None:
            namespace, _, name = job.partition("/")
            spec = self.nomad.find("job", "job", name, namespace=namespace)
            if not spec or spec["Stop"] or spec["Type"] != "service":
                return None
            found = self.nomad.call("get", "job", name, "allocations", namespace=namespace)
            running = sum(a["ClientStatus"] == "running" and a["DesiredStatus"] == "run" for a in found)
            return running, sum(group["Count"] for group in spec["TaskGroups"])

        return {job: counts for job, counts in zip(jobs, each(count, jobs), strict=True) if counts}

    def _identify(self, instance: Instance, cluster: Cluster, nodes: Sequence[str], shared: Collection[str]) -> Host:
        host, seated = Host(instance), {peer.id for peer in cluster.peers}
        servers = [member for member in cluster.members.values() if member.alive or member.id in seated]
        here = [m for m in servers if m.address in instance.addresses or instance_in(m.name) == instance.id]
        own = [m for m in here if m.address not in shared or instance_in(m.name) == instance.id]
        host.server = max(own, key=lambda member: member.alive, default=None)
        host.ambiguous = bool(here) and not own
        for node in filter(None, map(self.nomad.node, nodes)):
            carried = instance_in((node["Attributes"] or {}).get("unique.platform.aws.instance-id"))
            if carried not in ("", instance.id):
                continue
            if node["Status"] == "down":
                host.down_node = node
            elif not carried and any(address in shared for address in instance.addresses):
                host.ambiguous = True
            else:
                host.node = node
        return host

    def _candidates(self, instances: Sequence[Instance], stubs: Sequence[Json]) -> dict[str, list[str]]:
        """The clients at each instance's address. One that advertises another address is known only to the ledger."""
        found = {i.id: [stub["ID"] for stub in stubs if stub["Address"] in i.addresses] for i in instances}
        live = {stub["ID"] for stub in stubs if stub["Status"] != "down"}
        if unmatched := {instance for instance, nodes in found.items() if live.isdisjoint(nodes)}:
            for node, binding in Ledger(self._context.store, f"nomad-clients/{self.nomad.config.name}").known.items():
                if binding.carried and binding.instance in unmatched:
                    found[binding.instance].append(node)
        return found

    def _read_allocations(self, host: Host) -> None:
        if host.node:
            found = self.nomad.allocations_on(host.node["ID"])
            host.allocations = [allocation for allocation in found if allocation["ClientStatus"] in _NOT_ENDED]
            host.hides_allocations = not host.allocations and not self.nomad.reads_every_namespace()


def shared_addresses(instances: Sequence[Instance], holders: Sequence[Instance]) -> set[str]:
    """Where networks overlap, an address that another instance also has identifies nothing."""
    by_id = {instance.id: instance for instance in (*holders, *instances)}
    counts = Counter(address for instance in by_id.values() for address in instance.addresses)
    return {address for address, count in counts.items() if count > 1}


def jobs_on(hosts: Sequence[Host]) -> list[str]:
    """Each as `namespace/id`."""
    jobs = {(found["Namespace"], found["JobID"]) for host in hosts for found in host.allocations}
    return ["/".join(job) for job in sorted(jobs)]


def shortfall(before: Mapping[str, int], now: Mapping[str, tuple[int, int]]) -> list[str]:
    """The jobs that run fewer allocations than they did, and than they ask for."""
    return [job for job, (running, wanted) in now.items() if running < min(before.get(job, 0), wanted)]
