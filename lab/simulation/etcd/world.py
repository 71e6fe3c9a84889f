"""An etcd cluster on EC2: hosts, their files, what each process has loaded, and who is connected to whom."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations, count
from typing import NamedTuple

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from lab.simulation.etcd.pki import Leaf, files


@dataclass
class Process:
    """One run of etcd. It keeps the CA file that it started with, and reads its certificate for each connection."""

    id: str
    trusts: tuple
    ready_at: float
    stale: bool = False


class BegunStep(NamedTuple):
    """A change that a host has begun."""

    epoch: int
    old: dict
    new: dict
    """The files to install."""
    process: Process | None
    """The one that the step is to restart."""


@dataclass
class RollDirectory:
    """What one roll keeps on one host."""

    staged: dict | None = None
    steps: dict = field(default_factory=dict)
    """Each `BegunStep`, by its marker."""
    finished: set = field(default_factory=set)
    restored: set = field(default_factory=set)
    closed: bool = False


@dataclass(eq=False)
class Host:
    """The machine of a member or of the dependant."""

    id: str
    slot: int
    files: dict
    source: dict
    """Puppet's directory."""
    process: Process | None = None
    terminated: bool = False
    online: bool = True
    disk_full: bool = False
    broken: bool = False
    """Its next start fails."""
    exempt_since: int | None = None
    """By `World.ticks`."""
    stopped_by_us: bool = False
    ours: dict = field(default_factory=dict)
    """For each file that a roll wrote last: that roll, and what the file held before it."""
    rolls: dict = field(default_factory=lambda: defaultdict(RollDirectory))


class World:
    """It also answers for EC2."""

    def __init__(self, size, now):
        self.now = now
        self.ticks = count(1)
        """Puts events in order, also within one second."""
        self._ids = count(1)
        self.hosts = {}
        self.voters = []
        self.links = set()
        """The pairs of members that are connected."""
        self.leader = None
        self.boot_time = 3
        self.meddled = 0
        """The tick at which somebody else last changed a file or a process."""
        self.dependant = Host("i-000000000000000dd", slot=0, files={}, source={})
        self.dependant_trusts = None
        """The roll that restarted it last, and the CAs that it then loaded."""
        self.hosts[self.dependant.id] = self.dependant
        for slot in range(size):
            self.launch(slot, files(Leaf("old", slot)), files(Leaf("old", slot)))
        self.elapse(self.boot_time)

    def launch(self, slot, live, source):
        host = Host(f"i-{next(self._ids):017x}", slot=slot, files=dict(live), source=dict(source))
        self.hosts[host.id] = host
        self.voters.append(host)
        self.start(host)
        return host

    @property
    def members(self):
        return [host for host in self.voters if not host.terminated]

    def stop(self, host):
        host.process = None
        self.links = {link for link in self.links if host not in link}

    def start(self, host):
        self.stop(host)
        if not host.broken and host.files["cert"] == host.files["key"]:
            host.process = Process(f"process-{next(self._ids)}", host.files["ca"], self.now + self.boot_time)
        host.broken = False
        self.elapse(0)

    def terminate(self, host):
        host.terminated = True
        host.stopped_by_us = False
        self.stop(host)
        self.meddle()

    def write(self, host, changes):
        for part, content in changes.items():
            if host.files[part] != content:
                host.files[part] = content
                host.ours.pop(part, None)
                if part == "ca" and host.process:
                    host.process.stale = True

    def meddle(self):
        self.meddled = next(self.ticks)
        self.elapse(0)

    def listens(self, host):
        return bool(host.process) and host.process.ready_at <= self.now and host.files["cert"] == host.files["key"]

    def admits(self, host, leaf):
        return leaf.allowed and not leaf.expired and leaf.issuer in host.process.trusts

    def elapse(self, seconds):
        """A connection is checked only as it opens."""
        self.now += seconds
        for one, other in combinations(filter(self.listens, self.voters), 2):
            if self.admits(one, other.files["cert"]) and self.admits(other, one.files["cert"]):
                self.links.add(frozenset((one, other)))
        healthy = list(filter(self.healthy, self.voters))
        if self.leader not in healthy:
            self.leader = next(iter(healthy), None)
        for host in healthy:
            host.stopped_by_us = False

    def healthy(self, host):
        running = host.process and host.process.ready_at <= self.now
        links = [link for link in self.links if host in link]
        return bool(running) and 1 + len(links) > len(self.voters) // 2

    def own(self, ids):
        return [self._instance(self.hosts[name]) for name in ids]

    def select(self, ids, tags):
        found = [self.hosts[name] for name in ids] if ids else self.members
        if not found or any(host.terminated for host in found):
            raise RemoteError("this account has no such instance")
        return list(map(self._instance, found))

    def _instance(self, host):
        tags = {} if host.exempt_since is None else {"fleetmend": "ignore"}
        return Instance(host.id, "terminated" if host.terminated else "running", "10.0.0.1", tags=tags)
