"""Consul's agents and the services that they keep in its answers: maintenance, anti-entropy and leaving."""

from dataclasses import dataclass, field

from lab.simulation.fleet.hosts import Host
from lab.simulation.fleet.raft import GOSSIP_LAG, Server

SYNCS_WITHIN = 120
"""Seconds within which a live agent deletes the checks that others have registered on its node."""
REAPED_AFTER = 600


@dataclass(frozen=True)
class Mark:
    """A critical check of a whole node. `by` is a workflow's name, or `OPERATOR`."""

    by: str
    moment: int
    text: str


@dataclass(eq=False, kw_only=True)
class Agent:
    """A client, or the agent of a `server`."""

    host: Host
    server: Server | None
    lag: float
    has_services: bool
    client_status: str = "alive"
    maintenance: Mark | None = None
    """The agent has it on disk, so it survives a restart."""
    foreign_checks: dict[str, Mark] = field(default_factory=dict)
    syncs_at: float = 0
    served_since: int = -1
    """The moment at which it last started or lost a critical check."""

    @property
    def name(self):
        return repr(self.host)

    @property
    def id(self):
        return self.server.id if self.server else f"agent-{self.host!r}"

    @property
    def up(self):
        return self.server.up if self.server else self.host.up

    @property
    def status(self):
        """Gossip's word."""
        return self.server.status if self.server else self.client_status

    @property
    def is_served(self):
        """Whether Consul sends requests to its host."""
        return self.has_services and self.status == "alive" and not (self.maintenance or self.foreign_checks)


class Agents:
    """Those of one datacenter."""

    def __init__(self, story, random, tally):
        self.story = story
        self.random = random
        self.tally = tally
        self.of = {}

    def start(self, host, server, *, has_services):
        lag = self.random.uniform(5, GOSSIP_LAG)
        new = Agent(host=host, server=server, lag=lag, has_services=has_services)
        agent = self.of.setdefault(host, new)
        agent.server = server
        agent.client_status = "alive"
        agent.served_since = self.story.moment
        agent.foreign_checks.clear()

    def enable_maintenance(self, agent, *, by, reason):
        """An agent that is in maintenance keeps its first reason."""
        if not agent.maintenance:
            agent.maintenance = Mark(by, self.story.tell(f"{by} puts {agent.host} in maintenance"), reason)

    def disable_maintenance(self, agent, *, by):
        if agent.maintenance:
            agent.maintenance = None
            agent.served_since = self.story.tell(f"{by} ends the maintenance of {agent.host}")

    def register_check(self, agent, check, *, by):
        if not agent.foreign_checks:
            agent.syncs_at = self.story.now + self.random.uniform(0, SYNCS_WITHIN)
        if check["CheckID"] not in agent.foreign_checks:
            moment = self.story.tell(f"{by} registers a critical check on {agent.host}")
            agent.foreign_checks[check["CheckID"]] = Mark(by, moment, check.get("Notes", ""))

    def deregister_check(self, agent, check_id, *, by):
        if agent.foreign_checks.pop(check_id, None):
            agent.served_since = self.story.tell(f"{by} deletes the critical check on {agent.host}")

    def tick(self):
        now = self.story.now
        for host, agent in list(self.of.items()):
            if agent.up:
                agent.client_status = "alive"
            elif agent.client_status == "alive" and now >= host.down_at + agent.lag:
                agent.client_status = "failed"
            if agent.up and now >= agent.syncs_at:
                for check_id in list(agent.foreign_checks):
                    self.deregister_check(agent, check_id, by="anti-entropy")
                    self.tally["anti-entropy deletes our check"] += 1
            is_seated = agent.server and agent.server.seat
            if host.state == "terminated" and now > host.down_at + REAPED_AFTER and not is_seated:
                del self.of[host]
