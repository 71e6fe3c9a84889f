"""Consul's part in a drain, a roll or a join."""

from collections.abc import Collection, Mapping, Sequence

from fleetmend.core.config import ConsulCluster
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Outcome
from fleetmend.core.steps import Step
from fleetmend.fixes.shared.participant import Exit, Membership, Participant, View
from fleetmend.fixes.shared.raft import Departures, Raft, probe, released_in, seats_of
from fleetmend.fixes.shared.seats import exit_with_seat
from fleetmend.systems.consul import Consul
from fleetmend.systems.consul.agents import Agents


class ConsulView(View):
    """A look at a datacenter."""

    def __init__(self, raft: Raft, instances: Mapping[str, Instance], min_voters: int | None = None) -> None:
        self.raft = raft
        self.min_voters = min_voters
        self._instances = instances

    def membership(self, instance: str) -> Membership | None:
        seat = self.raft.seat_at(self._instances[instance].addresses) if instance in self._instances else None
        return Membership(name=seat.address, is_server=True, seat=seat, unready=seat.objection) if seat else None

    def exit_of(self, instance: str, *, avoid: Collection[str] = (), unable: Collection[str] = ()) -> Exit | None:
        found = self.membership(instance)
        return exit_with_seat(instance, self.raft, found.seat) if found and found.seat else None


class ConsulParticipant(Participant):
    """One Consul datacenter."""

    system = "consul"
    step_types = ()

    def __init__(self, config: ConsulCluster, context: Context) -> None:
        self.config = config
        self.consul = Consul(config, context.references)
        self._agents = Agents(self.consul)
        self.departures = Departures(context.store, context.clock, "consul", config.name)

    def look(self, instances: Sequence[Instance], *, leaving: Collection[str], shared: Collection[str]) -> ConsulView:
        consul = self.consul
        by_id = {instance.id: instance for instance in instances}
        if not consul.leader():
            raise RemoteError(f"consul {consul.config.name}: the cluster has no leader")
        servers = consul.servers()
        if not servers:
            raise RemoteError(f"consul {consul.config.name}: it names a leader, but no raft peer")
        if all(servers.isdisjoint(instance.addresses) for instance in instances):
            return ConsulView(Raft("consul", consul.config.name, ()), by_id)
        peers = consul.peers()
        silent = probe(peers, lambda address: self._agents.at(address).leader())
        seats = seats_of(consul.members(), peers, released=released_in(self.departures.read()), silent=silent)
        return ConsulView(Raft("consul", consul.config.name, seats), by_id, self.config.min_voters)

    def take(self, step: Step) -> Outcome:
        raise AssertionError(step)


def build(context: Context) -> list[ConsulParticipant]:
    return [ConsulParticipant(config, context) for config in context.config.consul]
