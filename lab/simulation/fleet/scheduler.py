"""Nomad's clients and their work: placing, draining, and losing sight of a client."""

from dataclasses import dataclass, field

from lab.simulation.fleet.hosts import Host

HEARTBEAT_GRACE = 20
DISCONNECTED_FOR = 400
ROOM = 4
"""Service allocations that fit on one client."""


@dataclass(eq=False)
class Job:
    """`count` is None for a system job."""

    name: str
    count: int | None
    starts_in: float
    stops_in: float
    outlives_disconnects: bool = False
    placeable: bool = True


@dataclass(eq=False)
class Allocation:
    """One that has not ended."""

    job: Job
    placed: int
    runs_at: float
    ends_at: float | None = None
    """Set once it is told to stop."""


@dataclass
class Drain:
    """A node's last drain. `by` is a fix's name, or `OPERATOR`."""

    by: str
    moment: int
    started: float
    updated: float
    force_at: float | None
    meta: dict | None
    status: str = "draining"


@dataclass(eq=False)
class Node:
    """A Nomad client."""

    host: Host
    status: str = "ready"
    status_at: float = 0
    eligible: bool = True
    drain: Drain | None = None
    allocations: list[Allocation] = field(default_factory=list)
    meta_ignores: int | None = None
    """The moment from which it has had the meta `fleetmend=ignore`."""

    @property
    def id(self):
        return f"node-{self.host!r}"

    @property
    def draining(self):
        return self.drain is not None and self.drain.status == "draining"


class Scheduler:
    """It moves only while Nomad has a leader."""

    def __init__(self, story, random, *, old):
        self.story = story
        self.old = old
        self.nodes = {}
        self.jobs = [
            Job("web", 3, starts_in=random.choice((2, 10)), stops_in=random.choice((1, 8))),
            Job("db", 1, starts_in=random.choice((5, 50)), stops_in=random.choice((5, 45)), outlives_disconnects=True),
            Job("logs", None, starts_in=2, stops_in=random.choice((1, 25))),
        ]

    def register(self, host):
        self.nodes.setdefault(host, Node(host))

    def status_of(self, node, allocation):
        if node.status == "disconnected":
            return "unknown"
        return "running" if self.story.now >= allocation.runs_at else "pending"

    def allocations_of(self, job):
        return [(node, found) for node in self.nodes.values() for found in node.allocations if found.job is job]

    def start_drain(self, node, *, by, seconds, meta):
        """A drain that is only updated keeps its start, and its meta unless it is given another."""
        now = self.story.now
        moment = self.story.tell(f"{by} drains {node.host}, forcing after {seconds or 'no'} s")
        started, meta = (node.drain.started, meta or node.drain.meta) if node.draining else (now, meta)
        node.drain = Drain(by, moment, started, now, now + seconds if seconds else None, meta)
        node.eligible = False

    def cancel_drain(self, node, *, by, meta=None):
        if node.draining:
            node.drain.status = "canceled"
            node.drain.updated = self.story.now
            node.drain.meta = meta or node.drain.meta
            self.story.tell(f"{by} cancels the drain of {node.host}")

    def set_eligible(self, node, eligible, *, by):
        node.eligible = eligible
        self.story.tell(f"{by} makes {node.host} {'eligible' if eligible else 'ineligible'}")

    def tick(self):
        for node in list(self.nodes.values()):
            self._watch(node)
            if node.host.up:
                node.allocations = [a for a in node.allocations if a.ends_at is None or a.ends_at > self.story.now]
            if node.draining:
                self._drain(node)
        for job in self.jobs:
            self._place(job)

    def _watch(self, node):
        status = node.status
        silent_for = self.story.now - node.host.down_at
        if node.host.up:
            status = "ready"
        elif silent_for >= HEARTBEAT_GRACE:
            awaited = silent_for < DISCONNECTED_FOR and any(a.job.outlives_disconnects for a in node.allocations)
            status = "disconnected" if awaited else "down"
        if status != node.status:
            node.status = status
            node.status_at = self.story.now
            self.story.tell(f"the client {node.host} is {status}")
        if status == "down":
            node.allocations = []
        if status == "down" and node.host.state == "terminated" and silent_for > 2 * DISCONNECTED_FOR:
            del self.nodes[node.host]

    def _drain(self, node):
        """Each job moves one allocation at a time. System tasks are told to stop as the drain ends."""
        forced = node.drain.force_at is not None and self.story.now >= node.drain.force_at
        services = [allocation for allocation in node.allocations if allocation.job.count]
        for allocation in services:
            if forced or len(self._staying(allocation.job, "running", "unknown")) >= allocation.job.count:
                self._stop(allocation)
        if all(a.ends_at for a in services) if self.old or forced else not services:
            for allocation in node.allocations:
                self._stop(allocation)
            node.drain.status = "complete"
            node.drain.updated = self.story.now
            self.story.tell(f"the drain of {node.host} is complete")

    def _stop(self, allocation):
        allocation.ends_at = allocation.ends_at or self.story.now + allocation.job.stops_in

    def _staying(self, job, *statuses):
        return [a for node, a in self.allocations_of(job) if not a.ends_at and self.status_of(node, a) in statuses]

    def _place(self, job):
        def load(node):
            return sum(bool(allocation.job.count) for allocation in node.allocations)

        open_ = [node for node in self.nodes.values() if node.status == "ready" and node.eligible]
        if job.count is None:
            chosen = [node for node in open_ if all(allocation.job is not job for allocation in node.allocations)]
        else:
            lacking = job.count - len(self._staying(job, "pending", "running", "unknown")) if job.placeable else 0
            chosen = sorted((node for node in open_ if load(node) < ROOM), key=load)[:lacking] if lacking > 0 else []
        for node in chosen:
            moment = self.story.tell(f"{job.name} is placed on {node.host}")
            node.allocations.append(Allocation(job, moment, self.story.now + job.starts_in))
