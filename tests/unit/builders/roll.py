"""Groups, EC2, Nomad and Consul in memory, for a roll to run against: `World(monkeypatch, clients=2).apply()`.

Only the answers of AWS and the clusters are made up. Everything happens at once, unless a test says otherwise.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace

from fleetmend.app.runner import run_pass
from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Request, new_run
from fleetmend.core.state import Cell
from fleetmend.fixes.shared.raft import Departures, released_in
from fleetmend.systems.nomad import Nomad
from lab.simulation.context import context_over
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW
from tests.unit.builders.roll_consul import RolledDatacenter

OLD = 1
NEW = 2


class Crash(BaseException):
    """The process dies."""


@dataclass(eq=False)
class FakeHost:
    """An instance, with its Nomad agent. Its name is also its address, and its id in Nomad."""

    name: str
    id: str
    version: int
    is_server: bool
    lifecycle: str = "InService"
    state: str = "running"
    exempt: bool = False
    listed: bool = True
    """Nomad has it as a client, or as a member."""
    seated: bool = True
    status: str = "ready"
    eligible: bool = True
    draining: bool = False
    last_drain: dict | None = None
    allocations: list = field(default_factory=list)
    advertises: str = ""
    other_addresses: tuple = ()
    zone: str = "a"

    def run(self, job="web", status="running", desired="run"):
        statuses = {"ClientStatus": status, "DesiredStatus": desired, "DeploymentStatus": None}
        self.allocations.append({"Namespace": "default", "JobID": job, "NodeID": self.name} | statuses)

    def drain(self, label=""):
        started = f"{(self.last_drain or {}).get('StartedAt', '')}+"
        self.draining = True
        self.eligible = False
        self.last_drain = {"StartedAt": started, "Status": "draining", "Meta": {"message": label}}

    def end_drain(self, status, eligible=False):
        if self.draining:
            self.last_drain = self.last_drain | {"Status": status}
        self.draining = False
        self.eligible = self.eligible or eligible

    def node(self):
        return {
            "ID": self.name,
            "Name": self.name,
            "Address": self.advertises or self.name,
            "Status": self.status,
            "StatusUpdatedAt": 0,
            "Drain": self.draining,
            "LastDrain": self.last_drain,
            "SchedulingEligibility": "eligible" if self.eligible else "ineligible",
            "Attributes": {"nomad.version": "1.11.0", "unique.platform.aws.instance-id": self.id},
        }


@dataclass
class FakeGroup:
    """An Auto Scaling group."""

    name: str
    desired: int
    maximum: int
    servers: bool = False
    minimum: int = 0
    version: int = NEW
    hosts: list = field(default_factory=list)
    warm_pool: int = 0
    """How many more of its launches are on the old template."""
    launches: bool = True
    joins: bool = True
    joins_consul: bool = True
    holds_launches: bool = False
    """A launch hook keeps each new host pending."""
    zones: str = "a"
    """One letter each. A launch goes to the first of the emptiest."""
    rebalances: bool = True
    refresh: str = ""
    activity: str = ""

    @property
    def in_service(self):
        return [
            host for host in self.hosts if host.lifecycle in ("InService", "Pending:Wait") and host.state == "running"
        ]

    @property
    def spread(self):
        counts = Counter(host.zone for host in self.in_service)
        return {zone: counts[zone] for zone in self.zones}

    @property
    def size(self):
        return self.desired, self.maximum


class World:
    """Clients are c1, c2, ... and each runs one allocation of `web`. Servers are s1, s2, ..., and s1 leads.

    `consul` is its build, if there is one.
    """

    def __init__(self, monkeypatch, *, clients=0, servers=0, nomad=True, consul=None, zones="a", **settings):
        self.now = NOW
        self.store = MemoryStore()
        self.hosts = {}
        self.groups = {}
        self._numbers = count(1)
        self.name = "lab"
        self.nomad_build = "1.11.0"
        self.run = new_run(NOW)
        self.taken = []
        self.result = None
        self.nomad_answers = self.aws_answers = self.autopilot_answers = self.sees_every_namespace = True
        self.drains_work = self.notices_deaths = self.places_work = True
        self.fix = "nomad-roll" if nomad and not consul else "host-roll"
        self.consul = consul and RolledDatacenter(monkeypatch, consul)
        if consul and not servers:
            self.consul.join("elsewhere", is_server=True)
        self.before_call = lambda operation: None
        self.after_call = self.before_call
        self.wanted = clients
        self.services = {"web"}
        self.stopped_jobs = set()
        for name, size in (("servers", servers), ("clients", clients)):
            if size:
                self.groups[name] = FakeGroup(name, size, size, servers=name == "servers", zones=zones)
                for _ in range(size):
                    self.launch(self.groups[name], OLD)
        self.leader = self["s1"] if servers else self._add("elsewhere", NEW, is_server=True)
        for host in self.clients:
            host.run()
        self.names = tuple(self.groups)
        self.config = Config(
            nomad=[{"address": "nomad"}] if nomad else [],
            consul=[{"address": "http://consul:8500"}] if consul else [],
            roll=settings,
        )
        monkeypatch.setattr(Nomad, "call", lambda _, method, *path, **more: self._nomad(method, path, **more))
        monkeypatch.setattr(Nomad, "leader_known_to", lambda _, address, timeout: self._probe(address))

    def __getitem__(self, name):
        return self.hosts[name]

    # ---- What a test does

    def one_pass(self, mode="apply", run=None, **request):
        request = request if "cancel" in request else {"groups": self.names} | request
        references = SimpleNamespace(secret=lambda *_: "")
        context = context_over(
            self.config, self.store, aws=self, provider=self, clock=lambda: self.now, references=references
        )
        names = [] if "cancel" in request else [self.fix]
        (self.result,) = run_pass(
            context, names, Request(mode=mode, **request), run or self.run, self.now + 180
        ).results
        self.taken += [(a.action, self._name_of(a.target)) for a in self.result.actions if a.outcome == "done"]
        return self.result

    def apply(self, until=lambda: False, pace=20, **request):
        """Passes, `pace` seconds apart, until the run ends or the condition holds."""
        for _ in range(1000):
            if not self.one_pass(**request).retry_after or until():
                return self.result
            self.tick(pace)
        raise AssertionError(f"the roll does not end: {self.result.message}")

    def reach(self, phase):
        self.apply(until=lambda: self.phase == phase)
        assert self.phase == phase

    def take(self, action):
        """Up to the first step of this kind."""
        self.apply(until=lambda: self.targets(action))
        assert self.targets(action)

    def cancel(self, **more):
        return self.apply(cancel=self.run, run=new_run(self.now), **more)

    def plan(self):
        actions = self.one_pass(mode="plan", run=new_run(self.now)).actions
        return [f"{action.action} {self._name_of(action.target)}" for action in actions]

    def crash(self, when, operation):
        """Runs until the process dies just `before` or `after` this call."""

        def die(called):
            if called == operation:
                setattr(self, f"{when}_call", lambda _: None)
                raise Crash

        setattr(self, f"{when}_call", die)
        try:
            self.apply()
        except Crash:
            return
        raise AssertionError(f"the roll never called {operation}")

    def resize(self, name, desired):
        group = self.groups[name]
        group.desired = desired
        group.maximum = max(group.maximum, desired)
        self._fill(group)

    def scale_in(self, host):
        host.lifecycle = "Terminating:Wait"
        self._group_of(host).desired -= 1

    def launch(self, group, version):
        host = self._add(f"{group.name[0]}{len(group.hosts) + 1}", version, is_server=group.servers)
        host.listed = host.seated = group.joins
        host.zone = min(group.zones, key=group.spread.get)
        host.lifecycle = "Pending:Wait" if group.holds_launches else "InService"
        group.hosts.append(host)
        if self.consul and group.joins and group.joins_consul:
            self.consul.join(host.name, is_server=host.is_server)

    def configure(self, system, **settings):
        (cluster,) = getattr(self.config, system)
        changed = type(cluster)(**{"address": cluster.address} | settings)
        self.config = self.config.model_copy(update={system: [changed]})

    def kill(self, host):
        host.state = "terminated"
        if self.notices_deaths:
            host.status = "down"
            host.seated = False
            if self.consul:
                self.consul.kill(host.name)

    def tick(self, seconds):
        self.now += seconds
        for host in self.clients:
            if host.draining and host.status == "ready" and self.drains_work:
                open_clients = [other for other in self.clients if other.eligible and other.status == "ready"]
                for allocation in host.allocations:
                    if open_clients and self.places_work and allocation["JobID"] in self.services:
                        open_clients[-1].run(allocation["JobID"])
                host.allocations = []
                host.end_drain("complete")

    # ---- What a test asks

    @property
    def clients(self):
        return [host for host in self.hosts.values() if not host.is_server and host.listed and host.state == "running"]

    @property
    def phase(self):
        return self.result.work["phase"]

    @property
    def terminated(self):
        return [host.name for host in self.hosts.values() if host.state == "terminated"]

    @property
    def closed(self):
        return [host.name for host in self.clients if not host.eligible]

    @property
    def work(self):
        return Cell(self.store, "work", "nomad-roll/default/")

    def counted_as_dead(self, system):
        return released_in(Departures(self.store, lambda: self.now, system, "default").read())

    def targets(self, action):
        return [target for taken, target in self.taken if taken == action]

    # ---- AWS

    def own(self, ids):
        return [self._instance(host) for host in self.hosts.values() if host.id in ids]

    by_id = own

    def by_address(self, addresses):
        return [
            self._instance(host) for host in self.hosts.values() if host.name in addresses and host.state == "running"
        ]

    def call(self, service, operation, **given):
        if not self.aws_answers:
            raise RemoteError("autoscaling: Rate exceeded", code="Throttling")
        self.before_call(operation)
        answer = getattr(self, f"_{operation}")(given)
        self.after_call(operation)
        return answer

    def _describe_auto_scaling_groups(self, given):
        if not (group := self.groups.get(given["AutoScalingGroupNames"][0])):
            return {"AutoScalingGroups": []}

        def template(version):
            return {"LaunchTemplate": {"LaunchTemplateId": "lt", "Version": str(version)}}

        hosts = [host for host in group.hosts if host.state != "terminated"]
        instances = [
            {"InstanceId": host.id, "LifecycleState": host.lifecycle, "AvailabilityZone": host.zone}
            | template(host.version)
            for host in hosts
        ]
        sizes = {"DesiredCapacity": group.desired, "MaxSize": group.maximum, "MinSize": group.minimum}
        suspended = [] if group.rebalances else [{"ProcessName": "AZRebalance"}]
        zones = {"AvailabilityZones": list(group.zones), "SuspendedProcesses": suspended}
        return {"AutoScalingGroups": [sizes | zones | template(group.version) | {"Instances": instances}]}

    def _suspend_processes(self, given):
        self.groups[given["AutoScalingGroupName"]].rebalances = False

    def _resume_processes(self, given):
        self.groups[given["AutoScalingGroupName"]].rebalances = True

    def _describe_instance_refreshes(self, given):
        return {"InstanceRefreshes": [{"Status": self.groups[given["AutoScalingGroupName"]].refresh}]}

    def _describe_scaling_activities(self, given):
        group = self.groups[given["AutoScalingGroupName"]]
        is_launching = any(host.lifecycle == "Pending:Wait" for host in group.in_service)
        activity = "Launching a new EC2 instance" if is_launching else group.activity
        return {"Activities": [{"StatusCode": "InProgress", "Description": activity}] if activity else []}

    def _update_auto_scaling_group(self, given):
        group = self.groups[given["AutoScalingGroupName"]]
        assert given["DesiredCapacity"] >= len(group.in_service), "the group would choose what to terminate"
        group.desired = given["DesiredCapacity"]
        group.maximum = given["MaxSize"]
        self._fill(group)

    def _terminate_instance_in_auto_scaling_group(self, given):
        host = self[self._name_of(given["InstanceId"])]
        self._group_of(host).desired -= given["ShouldDecrementDesiredCapacity"]
        self.kill(host)
        self._fill(self._group_of(host))

    def _fill(self, group):
        while group.launches and len(group.in_service) < group.desired:
            self.launch(group, OLD if group.warm_pool > 0 else group.version)
            group.warm_pool -= 1

    def _add(self, name, version, is_server):
        self.hosts[name] = FakeHost(name, f"i-{next(self._numbers):08x}", version, is_server)
        return self[name]

    def _instance(self, host):
        tags = {"fleetmend": "ignore"} if host.exempt else {}
        return Instance(
            host.id, host.state, host.name, since=int(host.id[2:], 16), tags=tags, other_addresses=host.other_addresses
        )

    def _group_of(self, host):
        return next(group for group in self.groups.values() if host in group.hosts)

    def _name_of(self, target):
        return next((host.name for host in self.hosts.values() if host.id == target), target)

    # ---- Nomad

    def _nomad(self, method, path, body=None, **query):
        if not self.nomad_answers:
            raise RemoteError("nomad default: connection refused", code="unreachable")
        self.before_call(path[-1])
        answer = self._read(path) if method == "get" else self._write(path, body, query)
        self.after_call(path[-1])
        return answer

    def _read(self, path):
        nodes = {host.name: host for host in self.hosts.values() if host.listed and not host.is_server}
        match path:
            case ("nodes",):
                return [host.node() for host in nodes.values()]
            case ("node", name) if name not in nodes:
                raise RemoteError("node not found", status=404)
            case ("node", name, *allocations):
                return self[name].allocations if allocations else self[name].node()
            case ("allocations",) if not self.sees_every_namespace:
                raise RemoteError("Permission denied", status=403)
            case ("allocations",):
                return []
            case ("job", job):
                kind = "service" if job in self.services else "system"
                return {"Stop": job in self.stopped_jobs, "Type": kind, "TaskGroups": [{"Count": self.wanted}]}
            case ("job", job, "allocations"):
                return [found for host in self.clients for found in host.allocations if found["JobID"] == job]
        return self._read_servers(path)

    def _read_servers(self, path):
        servers = [host for host in self.hosts.values() if host.is_server]
        peers = [
            {"ID": host.name, "Address": f"{host.name}:4647", "Voter": True, "Leader": host is self.leader}
            | {"Healthy": host.status == "ready"}
            for host in servers
            if host.seated
        ]
        members = [
            {"Name": host.name, "Addr": host.name, "Status": "left" if host.status == "down" else "alive"}
            | {"Tags": {"region": "global", "id": host.name, "build": self.nomad_build}}
            for host in servers
            if host.listed
        ]
        return {
            "leader": f"{self.leader.name}:4647" if self.leader else "",
            "members": {"ServerRegion": "global", "Members": members},
            "configuration": {"Servers": peers},
            "health": {"Servers": peers if self.autopilot_answers else []},
        }[path[-1]]

    def _write(self, path, body, query):
        match path:
            case ("node", name, "eligibility"):
                self[name].eligible = False
            case ("node", name, "drain") if body["DrainSpec"]:
                self[name].drain(body["Meta"]["message"])
            case ("node", name, "drain"):
                self[name].end_drain("canceled", eligible=body["MarkEligible"])
            case ("node", name, "purge"):
                self[name].listed = False
            case (*_, "transfer-leadership"):
                self.leader = self[query["id"]]
            case (*_, "peer"):
                self[query["id"]].seated = False
            case ("agent", "force-leave"):
                self[query["node"]].listed = False

    def _probe(self, address):
        return f"{self.leader.name}:4647"
