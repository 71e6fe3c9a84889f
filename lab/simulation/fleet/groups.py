"""An Auto Scaling group, with its images and its hooks."""

from collections import Counter
from dataclasses import dataclass, field

from lab.simulation.fleet.hosts import Host


@dataclass(frozen=True)
class Hook:
    """A group's lifecycle hook."""

    name: str
    metadata: str
    ours: bool
    at_launch: bool = False


@dataclass(eq=False)
class Hold:
    """A lifecycle action: one hook that holds one host."""

    hook: Hook
    host: Host
    token: str
    since: float
    lapses: float
    limit: float
    origin: str
    destination: str


@dataclass(eq=False)
class Refresh:
    """An instance refresh. It replaces one host at a time."""

    left: list[Host]
    launches_first: bool


@dataclass(eq=False, kw_only=True)
class Group:
    """`version` is the launch template's version that it launches."""

    name: str
    desired: int
    maximum: int
    hooks: list[Hook]
    zones: tuple[str, ...]
    server_of: tuple[str, ...] = ()
    client_of: tuple[str, ...] = ()
    warm_pool: bool = False
    version: int = 1
    bad_versions: set[int] = field(default_factory=set)
    """On these no agent starts, and the group's health check fails."""
    lacking: dict[int, str] = field(default_factory=dict)
    """For some versions, the one system whose agent never starts. The group takes such a host for healthy."""
    hosts: list[Host] = field(default_factory=list)
    exists: bool = True
    launches: bool = True
    """False while EC2 has no capacity."""
    failed_zone: str = ""
    """It launches into its other zones meanwhile."""
    suspended_by: str = ""
    """Who has suspended AZRebalance."""
    refresh: Refresh | None = None
    replacing: Host | None = None
    """The host that a refresh or AZRebalance takes away, once the one that it has launched for it is in service."""
    moment: int = -1
    """When it last launched or lost a host by itself, or an operator changed it."""

    @property
    def in_service(self):
        return [host for host in self.hosts if host.in_service]

    @property
    def template(self):
        return f"lt-{self.name}"

    @property
    def is_at_rest(self):
        return all(host.lifecycle in ("InService", "Warmed:Stopped") for host in self.hosts)

    def hosts_by_zone(self, hosts):
        counts = Counter(host.zone for host in hosts)
        return {zone: counts[zone] for zone in self.zones}

    def next_to_go(self, hosts):
        """The default termination policy: the oldest template in the fullest zone."""
        counts = self.hosts_by_zone(hosts)
        return min(hosts, key=lambda host: (-counts[host.zone], host.version))

    @property
    def surplus(self):
        """Those that a scale-in takes."""
        staying = [host for host in self.in_service if host is not self.replacing]
        going = []
        while len(staying) > self.desired:
            going.append(self.next_to_go(staying))
            staying.remove(going[-1])
        return going
