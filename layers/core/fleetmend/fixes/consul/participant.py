"""What Consul says about a live host that is about to go: whether it is a server, and how its raft stands."""

from collections.abc import Collection

from fleetmend.core.config import ConsulCluster
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.fixes.shared.raft import Departures, Raft, probe, released_in, seats_of


class ConsulParticipant:
    """Consul's part in a drain or a roll. It only looks, and changes nothing in Consul."""

    def __init__(self, config: ConsulCluster, context: Context) -> None:
        from fleetmend.systems.consul import Consul  # Nomad's functions load it only where Consul is configured.
        from fleetmend.systems.consul.agents import Agents

        self.consul = Consul(config, context.references)
        self._agents = Agents(self.consul)
        self.departures = Departures(context.store, context.clock, "consul", config.name)

    def look(self, addresses: Collection[str]) -> Raft | None:
        """None if Consul has no server at any of these addresses. Raises if it cannot say."""
        consul = self.consul
        if not consul.leader():
            raise RemoteError(f"consul {consul.config.name}: the cluster has no leader")
        servers = consul.servers()
        if not servers:
            raise RemoteError(f"consul {consul.config.name}: it names a leader, but no raft peer")
        if servers.isdisjoint(addresses):
            return None
        peers = consul.peers()
        silent = probe(peers, lambda address: self._agents.at(address).leader())
        seats = seats_of(consul.members(), peers, released=released_in(self.departures.read()), silent=silent)
        return Raft("consul", consul.config.name, seats)
