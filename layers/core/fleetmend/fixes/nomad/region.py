"""What Nomad says about live hosts that are about to go."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance, exempt, instance_in
from fleetmend.core.ledger import Ledger
from fleetmend.core.model import Json, Quorum
from fleetmend.fixes.shared.raft import Departure, Departures, Raft, Seat, released_in, seats_of
from fleetmend.fixes.shared.reach import PROBE_TIMEOUT, doubted_voters
from fleetmend.fixes.shared.released_hosts import ReleasedHosts
from fleetmend.fixes.shared.server_list import ServerList
from fleetmend.systems.calls import each
from fleetmend.systems.gossip import Member, Peer
from fleetmend.systems.nomad import INSTANCE_ID, PRUNES_SINCE, Nomad, oldest_build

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
    def has_work_to_move(self) -> bool:
        """Nomad has yet to tell one of its allocations to stop."""
        return any(allocation.get("DesiredStatus", "run") == "run" for allocation in self.allocations)

    @property
    def name(self) -> str:
        if self.server:
            return self.server.name
        return self.node["Name"] if self.node else self.instance.id

    @property
    def node_id(self) -> str:
        """Empty if it has no client."""
        return self.node["ID"] if self.node else ""

    @property
    def server_id(self) -> str:
        """Empty if it has no server."""
        return self.server.id if self.server else ""


@dataclass
class Cluster:
    """One look at a Nomad region."""

    members: Mapping[str, Member]
    peers: Sequence[Peer] = ()
    """Empty without a leader."""
    hosts: dict[str, Host] = field(default_factory=dict)
    departing: dict[str, Departure] = field(default_factory=dict)
    """What `Departures` has on record."""
    silent: Collection[str] = ()
    """The voters that failed a probe. They are probed only while a server is among the hosts that are leaving."""
    name: str = "default"
    on_released_hosts: Collection[str] = ()
    """The peers that `ReleasedHosts` has. Like `silent`, they are looked for only while a server is leaving."""

    @property
    def prunes(self) -> bool:
        return oldest_build(self.members) >= PRUNES_SINCE

    @property
    def raft(self) -> Raft:
        released = released_in(self.departing).union(self.on_released_hosts)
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


class RegionReader:
    """Finds out what each instance is in one Nomad region. It only reads: `leaving.take` makes the changes."""

    def __init__(self, nomad: Nomad, context: Context) -> None:
        self.nomad = nomad
        self._context = context
        self.departures = Departures(context.store, context.clock, "nomad", nomad.config.name)
        self.server_list = ServerList(context.store, f"nomad/{nomad.config.name}")

    def look(self, instances: Sequence[Instance], *, leaving: Collection[str], shared: Collection[str]) -> Cluster:
        """`shared` are the addresses that another instance has too. Without a leader, there are no peers or clients."""
        nomad = self.nomad
        has_leader = bool(nomad.leader())
        cluster = Cluster(members=nomad.members(), peers=nomad.peers() if has_leader else (), name=nomad.config.name)
        if has_leader and not any(peer.leader for peer in cluster.peers):
            raise RemoteError(f"nomad {cluster.name}: it names a leader, but no raft peer leads")
        cluster.departing = self.departures.read()
        candidates = self._candidates(instances, nomad.nodes() if has_leader else [])

        def identify(instance: Instance) -> Host:
            host = Host(instance)
            _find_server(host, cluster, shared)
            self._find_client(host, candidates[instance.id], shared)
            return host

        cluster.hosts = {host.instance.id: host for host in each(identify, instances)}
        going = [host for host in cluster.hosts.values() if host.instance.id in leaving]
        each(self._read_allocations, going)
        if any(host.server or cluster.seat_of(host) for host in going):
            cluster.silent = doubted_voters(
                cluster.peers,
                ask_for_leader=lambda address: nomad.leader_known_to(address, PROBE_TIMEOUT),
                read_leader=nomad.leader,
                read_autopilot=nomad.autopilot,
            )
            cluster.on_released_hosts = ReleasedHosts(self._context).servers_among(cluster.peers)
        return cluster

    def _candidates(self, instances: Sequence[Instance], stubs: Sequence[Json]) -> dict[str, list[str]]:
        """The clients at each instance's address. One that advertises another address is known only to the ledger."""
        found = {i.id: [stub["ID"] for stub in stubs if stub["Address"] in i.addresses] for i in instances}
        live = {stub["ID"] for stub in stubs if stub["Status"] != "down"}
        if unmatched := {instance for instance, nodes in found.items() if live.isdisjoint(nodes)}:
            for node, binding in Ledger(self._context.store, f"nomad-clients/{self.nomad.config.name}").known.items():
                if binding.carried and binding.instance in unmatched:
                    found[binding.instance].append(node)
        return found

    def _find_client(self, host: Host, candidates: Sequence[str], shared: Collection[str]) -> None:
        """A node is the host's if it names the instance, or names none and has an address that no other has."""
        for node in filter(None, map(self.nomad.node, candidates)):
            carried = instance_in((node["Attributes"] or {}).get(INSTANCE_ID))
            if carried not in ("", host.instance.id):
                continue
            if node["Status"] == "down":
                host.down_node = node
            elif not carried and any(address in shared for address in host.instance.addresses):
                host.ambiguous = True
            else:
                host.node = node

    def _read_allocations(self, host: Host) -> None:
        if host.node:
            found = self.nomad.allocations_on(host.node["ID"])
            host.allocations = [allocation for allocation in found if allocation["ClientStatus"] in _NOT_ENDED]
            host.hides_allocations = not host.allocations and not self.nomad.reads_every_namespace()


def _find_server(host: Host, cluster: Cluster, shared: Collection[str]) -> None:
    """A member is the host's if it is named after the instance, or has an address of it that no other has."""

    def is_named_after_it(member: Member) -> bool:
        return instance_in(member.name) == host.instance.id

    seated = {peer.id for peer in cluster.peers}
    servers = [member for member in cluster.members.values() if member.alive or member.id in seated]
    possible = [member for member in servers if member.address in host.instance.addresses or is_named_after_it(member)]
    certain = [member for member in possible if member.address not in shared or is_named_after_it(member)]
    host.server = max(certain, key=lambda member: member.alive, default=None)
    host.ambiguous = bool(possible) and not certain
