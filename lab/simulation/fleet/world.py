"""The truth about one fleet, and the events that AWS sends about it."""

import json
from functools import cache

from fleetmend.core.values import stamp
from lab.aws.events import sample
from lab.simulation.fleet.agents import Agents
from lab.simulation.fleet.groups import Group, Hook
from lab.simulation.fleet.peers import PeerRaft
from lab.simulation.fleet.raft import Raft
from lab.simulation.fleet.scaling import Scaling
from lab.simulation.fleet.scheduler import Scheduler
from lab.simulation.fleet.setup import CONSUL, HOOK, JOIN_HOOK, NOMAD, STACK
from lab.simulation.story import Story

SERVERS = "prod-servers"
CONSUL_SERVERS = "prod-consul"
"""Only where the two systems have separate servers."""
CLIENTS = "prod-clients"
WORKERS = "prod-workers"
STRANGERS = "batch-clients"
"""A group outside the stack's `NomadGroups`, whose hooks have our hooks' names."""
ZONES = ("a", "b", "c")
SPOT_NOTICE = 120
SPOT_DEADLINE = 90
TICK = 5


@cache
def _sample(name):
    return json.dumps(sample(name))


class World:
    """It starts at rest: every host has joined, and every job runs."""

    def __init__(self, setup, random, tally):
        self.setup = setup
        self.random = random
        self.tally = tally
        self.story = Story()
        self.hosts = {}
        self.outages = {}
        self.on_event = lambda event, hold: None
        self.on_lapse = lambda hold: None
        self.on_dead_peer = lambda host: None
        self.meanwhile = self.elapse
        """Lets so many seconds pass in the middle of a call."""
        self.before_stop = lambda host: None
        cleans_up = setup.autopilot_cleans_up
        self.nomad = Raft(NOMAD, self.story, random, cleans_up=cleans_up)
        self.consul = Raft(CONSUL, self.story, random, cleans_up=cleans_up, election=15, promotion=24)
        self.consul.hands_over = not setup.old_consul
        self.consul.restarts = setup.consul_restarts
        self.consul.on_restart = self._undo_leave
        self.peers = PeerRaft(setup.peers, self.story, random)
        self.rafts = [raft for raft in (self.nomad, self.consul, self.peers) if raft.system in setup.systems]
        self.scheduler = Scheduler(self.story, random, old=setup.old_nomad)
        self.agents = Agents(self.story, random, tally)
        self.scaling = Scaling(self)
        self.groups = self.scaling.groups
        self._add_groups()
        self.elapse(50)
        for raft in self.rafts:
            raft.rebuild()
        self.elapse(70)
        for group in self.groups.values():
            group.hooks = self._hooks(group.name)

    def _add_groups(self):
        setup = self.setup
        zones = ZONES[: setup.zones]

        def add(name, size, zones, **more):
            self.groups[name] = Group(name=name, desired=size, maximum=size, hooks=[], zones=zones, **more)

        servers = {SERVERS: setup.systems}
        if setup.layout == "separate servers":
            servers = {
                SERVERS: tuple(system for system in setup.systems if system != CONSUL),
                CONSUL_SERVERS: (CONSUL,),
            }
        for name, systems in servers.items():
            client_of = (NOMAD,) if setup.servers_run_work and NOMAD in systems else ()
            client_of += (CONSUL,) if CONSUL in setup.systems and CONSUL not in systems else ()
            roles = {"server_of": systems, "client_of": client_of, "warm_pool": setup.warm_pool}
            if not setup.group_for_each_zone:
                add(name, setup.servers, zones, **roles)
                continue
            for index, zone in enumerate(zones):
                size = len(range(index, setup.servers, len(zones)))
                add(f"{name}-{zone}" if index else name, size, (zone,), **roles)
        add(CLIENTS, setup.clients, zones, client_of=setup.systems_with_clients, warm_pool=setup.warm_pool)
        add(WORKERS, 1, zones, client_of=setup.systems_with_clients)
        add(STRANGERS, 1, zones, client_of=setup.systems_with_clients)

    def _hooks(self, group):
        setup = self.setup
        if group == STRANGERS or (group == WORKERS and setup.second_hook):
            metadata = "" if group == STRANGERS else "another-stack"
            at_launch = [Hook(JOIN_HOOK, metadata, ours=False, at_launch=True)] if setup.launch_hook else []
            return [Hook(HOOK, metadata, ours=False), *at_launch]
        metadata = self.random.choice((STACK, ""))
        hooks = [Hook(HOOK, metadata, ours=True)] if setup.hooked else []
        hooks += [Hook(JOIN_HOOK, metadata, ours=True, at_launch=True)] if setup.launch_hook else []
        return [*hooks, Hook("save-logs", "", ours=False)] if setup.second_hook else hooks

    def raft_of(self, system):
        return {NOMAD: self.nomad, CONSUL: self.consul}.get(system, self.peers)

    def server_groups(self, system):
        return [group for group in self.groups.values() if system in group.server_of]

    def can_reach(self, agent):
        return self.setup.servers_in_reach if agent.server else self.setup.clients_in_reach

    def is_server(self, host):
        return bool(self.groups[host.group].server_of)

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
            self.before_stop(host)
            self._goes_down(host, f"{host} is {state}")
            host.state = state
            host.booted = False
            host.boots_at = None
            host.spot_ends = None
            host.cut_off = False
            if host in self.peers.servers and state == "terminated":
                self.on_dead_peer(host)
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
        if hold.hook.ours and not hold.hook.at_launch:
            hold.host.deadlines["hook"] = self.story.now + self.setup.drain_deadline
        detail = {
            "EC2InstanceId": hold.host.id,
            "AutoScalingGroupName": hold.host.group,
            "LifecycleHookName": hold.hook.name,
            "LifecycleActionToken": hold.token,
            "Origin": hold.origin,
            "Destination": hold.destination,
        }
        metadata = {"NotificationMetadata": hold.hook.metadata} if hold.hook.metadata else {}
        self._send("autoscaling-launching" if hold.hook.at_launch else "autoscaling-lifecycle", detail | metadata, hold)

    def announce_launch(self, host):
        detail = {"EC2InstanceId": host.id, "AutoScalingGroupName": host.group, "Origin": host.origin}
        self._send("autoscaling-returned", detail)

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
        self.agents.tick()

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
            self.story.tell(f"the agents of {host} start")
            group = self.groups[host.group]
            lacking = group.lacking.get(host.version)
            if NOMAD in group.server_of and lacking != NOMAD:
                self.nomad.join(host)
            if NOMAD in group.client_of and lacking != NOMAD:
                self.scheduler.register(host)
            if self.setup.peers in group.server_of and lacking != self.setup.peers:
                self.peers.join(host)
            if CONSUL in self.setup.systems and lacking != CONSUL:
                self.start_consul(host)

    def _undo_leave(self, host):
        self.tally["a restart undoes a leave"] += 1
        self.start_consul(host)

    def start_consul(self, host):
        group = self.groups[host.group]
        server = self.consul.join(host) if CONSUL in group.server_of else None
        self.agents.start(host, server, has_services=not group.server_of or self.setup.servers_run_work)
