"""Auto Scaling groups: launch templates, warm pools, health checks and terminate hooks."""

from dataclasses import dataclass, field
from itertools import count

from lab.simulation.fleet.hosts import Host

PENDING_FOR = 10
UNHEALTHY_AFTER = 70
"""Seconds after which a group replaces a host whose agents never started."""
MAX_HEARTBEATS = 100
STRANGER_ANSWERS_IN = (5, 60, 400)


@dataclass(frozen=True)
class Hook:
    """A group's terminate hook."""

    name: str
    metadata: str
    ours: bool


@dataclass(eq=False)
class Hold:
    """A lifecycle action: one hook that holds one host."""

    hook: Hook
    host: Host
    token: str
    since: float
    lapses: float
    limit: float


@dataclass(eq=False, kw_only=True)
class Group:
    """`version` is the launch template's version that it launches."""

    name: str
    desired: int
    maximum: int
    hooks: list[Hook]
    warm_pool: bool = False
    version: int = 1
    bad_versions: set[int] = field(default_factory=set)
    hosts: list[Host] = field(default_factory=list)
    exists: bool = True
    launches: bool = True
    """False while EC2 has no capacity."""
    moment: int = -1
    """When it last launched or lost a host by itself, or an operator changed it."""

    @property
    def in_service(self):
        return [host for host in self.hosts if host.in_service]

    @property
    def template(self):
        return f"lt-{self.name}"


class Scaling:
    """The groups of one account. It tells `world` of hosts that start and stop, and of holds."""

    def __init__(self, world):
        self.world = world
        self.story = world.story
        self.random = world.random
        self.groups = {}
        self.holds = []
        self._numbers = count(1)

    def launch(self, group):
        """A warm host comes first, however old its template."""
        if host := next((host for host in group.hosts if host.lifecycle == "Warmed:Stopped"), None):
            self.world.start(host)
            self.world.announce_return(host)
        else:
            number = next(self._numbers)
            now = self.story.now
            address = f"10.0.{number // 250}.{number % 250 + 1}"
            host = Host(
                id=f"i-{number:017x}",
                address=address,
                group=group.name,
                version=group.version,
                launched=now,
                boots_at=None,
            )
            group.hosts.append(host)
            self.world.hosts[host.id] = host
            self.world.start(host)
        host.lifecycle = "Pending"
        host.lifecycle_until = self.story.now + PENDING_FOR
        group.moment = self.story.tell(f"{group.name} launches {host}, on version {host.version}")
        return host

    def surplus(self, group):
        """Those that a scale-in takes: the oldest template first."""
        hosts = sorted(group.in_service, key=lambda host: host.version)
        return hosts[: max(len(hosts) - group.desired, 0)]

    def take_away(self, host, destination="EC2"):
        now = self.story.now
        timeout = self.world.setup.heartbeat_timeout
        host.lifecycle = "Terminating:Wait" if destination == "EC2" else "Warmed:Pending:Wait"
        host.destination = destination
        self.story.tell(f"{host} is on its way out, to {destination}")
        for hook in self.groups[host.group].hooks:
            lapses = now + (timeout if hook.ours else self.random.choice(STRANGER_ANSWERS_IN))
            hold = Hold(
                hook, host, f"token-{self.story.moment}-{len(self.holds)}", now, lapses, now + timeout * MAX_HEARTBEATS
            )
            self.holds.append(hold)
            self.world.announce_hold(hold)

    def heartbeat(self, hold):
        hold.lapses = min(self.story.now + self.world.setup.heartbeat_timeout, hold.limit)

    def delete(self, group):
        """By force, which drops the lifecycle actions too."""
        group.exists = False
        group.moment = self.story.tell(f"an operator deletes {group.name}")
        self.holds = [hold for hold in self.holds if hold.host.group != group.name]
        for host in list(group.hosts):
            self._end(group, host)

    def tick(self):
        for hold in [hold for hold in self.holds if self.story.now >= hold.lapses]:
            self.story.tell(
                f"the hook {hold.hook.name} {'lapses' if hold.hook.ours else 'is completed'} for {hold.host}"
            )
            self.world.on_lapse(hold)
            self.holds.remove(hold)
        for group in self.groups.values():
            for host in list(group.hosts):
                self._advance(group, host)
            for host in self.surplus(group):
                self.take_away(host, "WarmPool" if group.warm_pool and host.up else "EC2")
            while group.exists and group.launches and len(group.in_service) < group.desired:
                self.launch(group)

    def _advance(self, group, host):
        now = self.story.now
        (phase, _, stage) = host.lifecycle.rpartition(":")
        broken = host.version in group.bad_versions and now >= host.launched + UNHEALTHY_AFTER
        if host.in_service and (broken or host.state == "terminated"):
            group.moment = self.story.moment
            self.take_away(host)
        elif stage == "Pending" and now >= host.lifecycle_until:
            host.lifecycle = "InService"
        elif stage == "Wait" and all(hold.host is not host for hold in self.holds):
            host.lifecycle = f"{phase}:Proceed"
            host.lifecycle_until = now + self.random.choice((1, 10, 45))
        elif stage == "Proceed" and now >= host.lifecycle_until:
            if host.destination == "WarmPool" and host.state != "terminated":
                host.lifecycle = "Warmed:Stopped"
                self.world.stop(host, "stopped")
            else:
                self._end(group, host)

    def _end(self, group, host):
        host.lifecycle = "Terminated"
        group.hosts.remove(host)
        self.world.stop(host, "terminated")
