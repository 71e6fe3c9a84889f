"""Reads what Consul says about live hosts. It changes nothing."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance, instance_in
from fleetmend.core.model import Json
from fleetmend.fixes.consul.hosts.roster import is_same_node
from fleetmend.fixes.consul.presence import Agent, presence_of, runs_a_server
from fleetmend.fixes.consul.view import ConsulView
from fleetmend.fixes.shared.host_fix import NO_LEADER
from fleetmend.fixes.shared.raft import Departures, Raft, released_in, seats_of
from fleetmend.fixes.shared.reach import doubted_voters
from fleetmend.fixes.shared.released_hosts import ReleasedHosts
from fleetmend.systems.calls import THREADS, each
from fleetmend.systems.consul import Consul, addressable
from fleetmend.systems.consul.agents import Agents
from fleetmend.systems.gossip import Member

HIDES_MEMBERS = "the token hides some members, so a host may be among them; it needs to read every node"


class DatacenterReader:
    """Finds out what each instance is in one Consul datacenter."""

    def __init__(self, consul: Consul, context: Context) -> None:
        self.consul = consul
        self._context = context
        self.departures = Departures(context.store, context.clock, "consul", consul.config.name)

    def look(self, instances: Sequence[Instance], *, leaving: Collection[str], shared: Collection[str]) -> ConsulView:
        """Many drains poll this at once. So for clients alone, neither raft nor the store is read."""
        consul = self.consul
        if not consul.leader():
            raise self._cannot_say(NO_LEADER)
        servers = consul.servers()
        if not servers:
            raise self._cannot_say("it names a leader, but no raft peer")
        members = consul.members()
        candidates = _candidates(instances, members.values())
        agents = self._agents({member.name: member for found in candidates.values() for member in found})
        presences = {
            instance.id: presence_of(instance, [agents[member.name] for member in candidates[instance.id]], shared)
            for instance in instances
        }
        may_be_servers = {
            instance.id
            for instance in instances
            if not servers.isdisjoint(instance.addresses) or any(map(runs_a_server, candidates[instance.id]))
        }
        all_are_found = all(found.agent and found.agent.member.alive for found in presences.values())
        if not members or (not all_are_found and consul.hides_members()):
            raise self._cannot_say(HIDES_MEMBERS)

        raft = Raft("consul", consul.config.name, ())
        departing: Collection[str] = ()
        if may_be_servers:
            raft = self.raft(members, probed=not may_be_servers.isdisjoint(leaving))
            departing = self.departures.read()
        by_id = {instance.id: instance for instance in instances}
        view = ConsulView(raft, by_id, consul.config.min_voters, presences=presences, departing=departing)
        view.server_addresses = servers
        return view

    def raft(self, members: Mapping[str, Member], *, probed: bool) -> Raft:
        peers = self.consul.peers()
        if not any(peer.leader for peer in peers):
            raise self._cannot_say("it names a leader, but no raft peer leads")
        silent: Collection[str] = ()
        released: set[str] = set()
        if probed:
            released = ReleasedHosts(self._context).servers_among(peers)
            agents = Agents(self.consul)
            silent = doubted_voters(
                peers,
                ask_for_leader=lambda address: agents.at(address, server=True).leader(),
                read_leader=self.consul.leader,
                read_autopilot=self.consul.autopilot,
            )
        released |= released_in(self.departures.read())
        seats = seats_of(members, peers, released=released, silent=silent)
        return Raft("consul", self.consul.config.name, seats)

    def _agents(self, members: Mapping[str, Member]) -> dict[str, Agent]:
        """A few nodes are read one by one. For a whole group, two lists cost less."""
        if len(members) <= THREADS and all(map(addressable, members)):
            records = list(filter(None, each(self.consul.node, members)))
            entries = [record["node"] for record in records]
            checks = [check for record in records for check in record["checks"]]
        else:
            entries = self.consul.get("catalog/nodes") or []
            checks = self.consul.get("health/state/any", filter='ServiceID == ""') or []
        checks_by_node: dict[str, dict[str, Json]] = defaultdict(dict)
        for check in checks:
            checks_by_node[check["Node"]][check["CheckID"]] = check
        agents = {name: Agent(member=member) for name, member in members.items()}
        for entry in entries:
            member = members.get(entry["Node"])
            if member and is_same_node(entry, member.id, member.address):
                meta = entry.get("Meta") or {}
                agents[member.name] = Agent(member=member, meta=meta, checks=checks_by_node[member.name])
        return agents

    def _cannot_say(self, why: str) -> RemoteError:
        return RemoteError(f"consul {self.consul.config.name}: {why}")


def _candidates(instances: Sequence[Instance], members: Collection[Member]) -> dict[str, list[Member]]:
    """For each instance, the members that have one of its addresses, or its id in their names."""
    by_clue: dict[str, list[Member]] = defaultdict(list)
    for member in members:
        by_clue[member.address].append(member)
        by_clue[instance_in(member.name)].append(member)

    def of(instance: Instance) -> list[Member]:
        found = {member.name: member for clue in (instance.id, *instance.addresses) for member in by_clue[clue]}
        return list(found.values())

    return {instance.id: of(instance) for instance in instances}
