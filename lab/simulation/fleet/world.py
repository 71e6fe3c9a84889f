"""The truth about one fleet, and the events that AWS sends about it."""

import json
from functools import cache

from fleetmend.core.values import stamp
from lab.aws.events import sample
from lab.simulation.fleet.groups import Group, Hook, Scaling
from lab.simulation.fleet.hosts import Story
from lab.simulation.fleet.raft import Raft
from lab.simulation.fleet.scheduler import Scheduler
from lab.simulation.fleet.setup import HOOK, STACK

SERVERS = "nomad-servers"
CLIENTS = "nomad-clients"
WORKERS = "nomad-workers"
STRANGERS = "batch-clients"
"""A group outside the stack's `NomadGroups`, whose hook has our hook's name."""
SPOT_NOTICE = 120
SPOT_DEADLINE = 90
TICK = 5


@cache
def _sample(name):
    return json.dumps(sample(name))


class World:
    """It starts at rest: every host has joined, and every job runs."""

    def __init__(self, setup, random):
        self.setup = setup
        self.random = random
        self.story = Story()
        self.hosts = {}
        self.outages = {}
        self.on_event = lambda event, hold: None
        self.on_lapse = lambda hold: None
        self.nomad = Raft("Nomad", self.story, random, cleans_up=setup.autopilot_cleans_up)
        self.consul = Raft("Consul", self.story, random, cleans_up=setup.autopilot_cleans_up)
        self.rafts = [self.nomad, self.consul] if setup.servers_run_consul else [self.nomad]
        self.scheduler = Scheduler(self.story, random, old=setup.old_nomad)
        self.scaling = Scaling(self)
        self.groups = self.scaling.groups
        for name, size in {SERVERS: setup.servers, CLIENTS: setup.clients, WORKERS: 1, STRANGERS: 1}.items():
            pooled = setup.warm_pool and name in (SERVERS, CLIENTS)
            self.groups[name] = Group(name=name, desired=size, maximum=size, hooks=self._hooks(name), warm_pool=pooled)
        self.elapse(50)
        for raft in self.rafts:
            raft.rebuild()
        self.elapse(70)

    def _hooks(self, group):
        if group == STRANGERS:
            return [Hook(HOOK, "", ours=False)]
        if group == WORKERS and self.setup.second_hook:
            return [Hook(HOOK, "another-stack", ours=False)]
        hooks = [Hook(HOOK, self.random.choice((STACK, "")), ours=True)] if self.setup.hooked else []
        return [*hooks, Hook("save-logs", "", ours=False)] if self.setup.second_hook else hooks

    def is_out(self, system):
        return self.story.now < self.outages.get(system, 0)

    def start(self, host):
        host.state = "running"
        host.let_go = None
        host.deadlines = {}
        host.starts_again = None
        host.launched = self.story.now
        if host.version not in self.groups[host.group].bad_versions:
            host.boots_at = self.story.now + self.random.choice((12, 20, 40))
        self._send("ec2-running", {"instance-id": host.id})

    def stop(self, host, state):
        if host.state != "terminated":
            self._goes_down(host, f"{host} is {state}")
            host.state = state
            host.booted = False
            host.boots_at = None
            host.spot_ends = None
            host.cut_off = False
        if node := self.scheduler.nodes.get(host):
            node.allocations = [a for a in node.allocations if a.job.outlives_disconnects and state == "stopped"]

    def cut_off(self, host):
        self._goes_down(host, f"{host} is cut off")
        host.cut_off = True

    def _goes_down(self, host, line):
        moment = self.story.tell(line)
        for server in (raft.servers[host] for raft in self.rafts if host in raft.servers):
            server.goes_down(self.story.now, moment)
        if host.up:
            host.down_at = self.story.now

    def warn(self, host):
        host.spot_ends = self.story.now + SPOT_NOTICE
        host.deadlines["spot"] = self.story.now + SPOT_DEADLINE
        self.story.tell(f"{host} gets a Spot warning")
        self._send("spot-warning", {"instance-id": host.id})

    def announce_hold(self, hold):
        if hold.hook.ours:
            hold.host.deadlines["hook"] = self.story.now + self.setup.drain_deadline
        detail = {
            "EC2InstanceId": hold.host.id,
            "AutoScalingGroupName": hold.host.group,
            "LifecycleHookName": hold.hook.name,
            "LifecycleActionToken": hold.token,
            "Destination": hold.host.destination,
        }
        metadata = {"NotificationMetadata": hold.hook.metadata} if hold.hook.metadata else {}
        self._send("autoscaling-lifecycle", detail | metadata, hold)

    def announce_return(self, host):
        self._send("autoscaling-returned", {"EC2InstanceId": host.id, "AutoScalingGroupName": host.group})

    def _send(self, name, detail, hold=None):
        event = json.loads(_sample(name))
        self.on_event(event | {"time": stamp(self.story.now), "detail": event["detail"] | detail}, hold)

    def elapse(self, seconds):
        until = self.story.now + seconds
        while self.story.now < until:
            self.story.now = min(self.story.now + TICK, until)
            self._tick()

    def _tick(self):
        for group in self.groups.values():
            for host in group.hosts:
                self._advance(host)
        self.scaling.tick()
        for raft in self.rafts:
            raft.tick()
        if self.nomad.leader:
            self.scheduler.tick()

    def _advance(self, host):
        now = self.story.now
        if host.spot_ends is not None and now >= host.spot_ends:
            stops = host.in_service and self.random.random() < 0.6
            self.stop(host, "stopped" if stops else "terminated")
            host.starts_again = now + self.random.choice((20, 200)) if stops else None
        elif host.starts_again is not None and now >= host.starts_again and host.in_service and host.state == "stopped":
            self.story.tell(f"{host} starts again")
            self.start(host)
        elif host.boots_at is not None and now >= host.boots_at and not host.cut_off:
            host.booted = True
            host.boots_at = None
            if host.group == SERVERS:
                for raft in self.rafts:
                    raft.join(host)
            if host.group != SERVERS or self.setup.servers_run_work:
                self.scheduler.register(host)
            self.story.tell(f"the agents of {host} start")
