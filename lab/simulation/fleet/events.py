"""What befalls a fleet, and what its operators do. Each does nothing if it finds nothing to act on."""

from lab.simulation.fleet.calls import DRAIN, HOST_DRAIN, HOST_ROLL, ROLL
from lab.simulation.fleet.groups import Refresh
from lab.simulation.fleet.hosts import OPERATOR
from lab.simulation.fleet.scaling import POOL
from lab.simulation.fleet.setup import NOMAD
from lab.simulation.fleet.stack import Command
from lab.simulation.fleet.world import CLIENTS, SERVERS, STRANGERS, WORKERS

WEIGHTS = {
    "scale_in": 5,
    "scale_out": 4,
    "spot_warning": 2,
    "host_dies": 1,
    "cut_off": 2,
    "voter_hangs": 2,
    "heal": 4,
    "outage": 2,
    "no_capacity": 0.5,
    "job_cannot_be_placed": 1,
    "new_image": 1,
    "roll": 5,
    "drain_by_hand": 2,
    "cancel": 3,
    "interrupt": 1,
    "pause": 1,
    "resume": 3,
    "exempt": 2,
    "operator_drains": 1.5,
    "operator_cancels_a_drain": 3,
    "operator_sets_eligibility": 2,
    "delete_group": 0.3,
    "record": 2,
    "instance_refresh": 1.5,
    "operator_sets_rebalancing": 1.5,
    "operator_sets_maintenance": 2,
    "consul_restarts": 1,
    "warm_up": 1,
    "bad_launch": 1,
    "zone_fails": 0.5,
}
LARGEST = 5
NEW_FOR = 60


class Events:
    """A test may name what an event acts on. Otherwise chance picks it."""

    def __init__(self, world, stack, judge):
        self.world = world
        self.stack = stack
        self.judge = judge
        self.ownership = judge.ownership
        self.story = world.story
        self.random = world.random
        self.scheduler = world.scheduler
        self.last_roll = [CLIENTS]
        self.focus = None
        """The group, if any, that most events are about."""

    def _pick(self, candidates):
        candidates = list(candidates)
        return self.random.choice(candidates) if candidates else None

    def _is_in_play(self, host):
        node = self.scheduler.nodes.get(host)
        agent = self.world.agents.of.get(host)
        is_closed = bool(node and not node.eligible) or bool(agent and agent.maintenance)
        return host.leaving or is_closed or self.story.now < host.launched + NEW_FOR

    def _host(self, among=None):
        """Half of the time, one that a workflow is likely to have in hand."""
        hosts = [host for host in among or self.world.hosts.values() if host.state == "running"]
        hosts = (self._is_focused() and [host for host in hosts if host.group in self._kin(self.focus)]) or hosts
        return (self.random.random() < 0.5 and self._pick(filter(self._is_in_play, hosts))) or self._pick(hosts)

    def _node(self):
        return self.scheduler.nodes.get(self._host(self.scheduler.nodes))

    def _is_focused(self):
        return self.focus is not None and self.random.random() < 0.8

    def _kin(self, name):
        """`SERVERS` stands for every group of servers."""
        return [group.name for group in self.world.groups.values() if group.server_of] if name == SERVERS else [name]

    def _group(self):
        name = self.random.choice((SERVERS, SERVERS, CLIENTS, CLIENTS, CLIENTS, WORKERS, STRANGERS))
        return self.world.groups[self._pick(self._kin(self.focus if self._is_focused() else name))]

    def _either(self, always, with_nomad):
        return self.random.choice((always, with_nomad)) if NOMAD in self.world.setup.systems else always

    def _size_of_others(self, group):
        """How many servers of its cluster the other zones' groups have."""
        kin = self.world.server_groups(group.server_of[0]) if group.server_of else ()
        return sum(other.desired for other in kin if other is not group)

    def resize(self, group, desired):
        if group.exists and desired != group.desired:
            maximum = max(group.maximum, desired)
            self.ownership.operator_resizes(group, desired, maximum)
            group.desired = desired
            group.maximum = maximum
            group.moment = self.story.tell(f"an operator resizes {group.name} to {desired}, of {maximum} at most")

    def scale_in(self, group=None):
        """It may take more servers than the quorum can spare, if our hook is there to hold them."""
        group = group or self._group()
        least = int(group.name == CLIENTS)
        if group.server_of:
            least = max((1 if self.world.setup.hooked else 3) - self._size_of_others(group), 0)
        self.resize(group, min(group.desired, max(least, group.desired - self.random.choice((1, 1, 2)))))

    def scale_out(self, group=None):
        group = group or self._group()
        if group.desired + self._size_of_others(group) < (2 if group.name in (WORKERS, STRANGERS) else LARGEST):
            self.resize(group, group.desired + self.random.choice((1, 1, 2)))

    def spot_warning(self):
        if (host := self._host()) and host.spot_ends is None and self._is_chosen(host):
            self.world.warn(host)

    def _is_chosen(self, host):
        return not self.world.is_server(host) or self.random.random() < 0.3

    def host_dies(self):
        if host := self._host():
            self.world.stop(host, "terminated")

    def cut_off(self):
        if host := self._host():
            self.world.cut_off(host)

    def voter_hangs(self):
        """Often just as the servers scale in, when only a probe can tell."""
        raft = self.random.choice(self.world.rafts)
        if voter := self._pick(voter for voter in raft.voters if voter.up and voter is not raft.leader):
            voter.goes_down(self.story.now, self.story.tell(f"{raft.system} hangs on {voter.host}"))
            voter.hangs = True
            if self.random.random() < 0.6:
                self.scale_in(self._pick(self.world.server_groups(raft.system)))

    def heal(self):
        for raft in self.world.rafts:
            for server in (server for server in raft.servers.values() if server.hangs):
                server.hangs = False
                self.story.tell(f"{raft.system} goes on again on {server.host}")
        for host, server in self.world.consul.servers.items():
            if server.exited and host.up and not host.leaving and self.random.random() < 0.3:
                self.consul_restarts(host)
        for host in self.world.hosts.values():
            if host.cut_off:
                host.cut_off = False
                self.story.tell(f"{host} is in reach again")
        for job in self.scheduler.jobs:
            job.placeable = True
        for group in self.world.groups.values():
            group.launches = True
            group.failed_zone = ""

    def outage(self, system=None, seconds=None):
        system = system or self.random.choice((*self.world.setup.systems * 2, "ec2", "autoscaling"))
        seconds = seconds or self.random.choice((3, 20, 90, 400))
        self.world.outages[system] = self.story.now + seconds
        self.story.tell(f"{system} is out for {seconds} s")

    def no_capacity(self):
        (group := self._group()).launches = False
        self.story.tell(f"{group.name} cannot launch")

    def zone_fails(self):
        """For one group, which loses a host there and ends up uneven."""
        group = self._group()
        if len(group.zones) > 1 and not group.failed_zone and (host := self._pick(group.in_service)):
            group.failed_zone = host.zone
            self.story.tell(f"the zone {host.zone} fails for {group.name}")
            self.world.stop(host, "terminated")

    def job_cannot_be_placed(self):
        (job := self._pick(self.scheduler.jobs)).placeable = False
        self.story.tell(f"{job.name} cannot be placed")

    def new_image(self, group=None, *, bad=None, lacking=None):
        """A bad one starts no agent, or all but that of the system that it is `lacking`."""
        group = group or self._group()
        if bad is None and lacking is None:
            bad = self.random.random() < 0.25 / len(self._kin(SERVERS) if group.server_of else [group])
            lacking = self._pick((None, *self.world.setup.systems)) if bad else None
        group.version += 1
        fault = ""
        if lacking:
            group.lacking[group.version] = lacking
            fault = f", which lacks {lacking}"
        elif bad:
            group.bad_versions.add(group.version)
            fault = ", which is bad"
        self.story.tell(f"{group.name} launches version {group.version}{fault}")

    def bad_launch(self):
        """A group grows on an image that lacks one agent."""
        if (group := self._group()).exists:
            self.new_image(group, lacking=self._pick(self.world.setup.systems))
            self.scale_out(group)

    def instance_refresh(self, group=None, *, launches_first=None):
        if group is None:
            self.new_image(group := self._group())
        if group.exists and not group.refresh:
            launches_first = self.random.random() < 0.6 if launches_first is None else launches_first
            group.refresh = Refresh(left=group.in_service, launches_first=launches_first)
            group.moment = self.story.tell(f"an operator starts an instance refresh of {group.name}")

    def warm_up(self, group=None):
        group = group or self._pick(group for group in self.world.groups.values() if group.warm_pool)
        if group and group.exists and group.launches and len(group.hosts) <= len(group.in_service):
            self.world.scaling.launch(group, POOL)

    def operator_sets_rebalancing(self, group=None):
        if (group := group or self._group()).exists:
            self.judge.capacity.operator_changes(group)
            change = self.world.scaling.resume if group.suspended_by else self.world.scaling.suspend
            change(group, by=OPERATOR)

    def operator_sets_maintenance(self, host=None):
        """One who takes over fleetmend's maintenance ends it first, or the agent would keep the old reason."""
        agents = self.world.agents
        if (agent := agents.of.get(host or self._host(agents.of))) and agent.up:
            was = agent.maintenance
            agents.disable_maintenance(agent, by=OPERATOR)
            if not was or (was.by != OPERATOR and self.random.random() < 0.5):
                agents.enable_maintenance(agent, by=OPERATOR, reason=self.random.choice(("disk swap", "")))

    def consul_restarts(self, host=None):
        if (host := host or self._host(self.world.agents.of)) in self.world.agents.of and host.up:
            self.judge.quorums.operator_restarts(host)
            self.story.tell(f"an operator restarts Consul on {host}")
            self.world.start_consul(host)

    def roll(self):
        names = self.random.choice(([SERVERS], [CLIENTS], [CLIENTS], [CLIENTS, WORKERS], [SERVERS, CLIENTS]))
        names = [kin for name in ([self.focus] if self._is_focused() else names) for kin in self._kin(name)]
        fix = self._either(HOST_ROLL, ROLL)
        if self.ownership.rolling and self.random.random() < 0.8:
            if (ROLL, "") not in self.stack.given_up:
                return
            names = self.last_roll
        elif not self.ownership.rolling:
            self.last_roll = names
            for name in names:
                self.new_image(self.world.groups[name])
        if self.random.random() < 0.5:
            self.stack.command(fix, groups=names)
        else:
            self.story.tell(f"an operator starts a roll of {names} in the console")
            self.stack.deliver(fix, {"mode": "apply", "group": names})

    def drain_by_hand(self):
        """It is soon over, so a cancel must be on its way already if it is to meet one."""
        if (host := self._host()) and self._is_chosen(host):
            fix = self._either(HOST_DRAIN, DRAIN)
            run = self.stack.command(fix, host.id, instance_ids=[host.id])
            if self.random.random() < 0.5:
                self.stack.command(fix, host.id, after=self.random.choice((1, 6, 15)), cancel=run)

    def cancel(self, work=None):
        if work := work or self._pick(self.stack.running.values()):
            self.stack.command(work.began_as, work.subject, cancel=work.run)

    def interrupt(self):
        if command := self._pick(caller for caller in self.stack.callers if isinstance(caller, Command)):
            self.stack.interrupt(command)

    def pause(self):
        if not self.stack.paused:
            self.stack.pause(True)

    def resume(self):
        if self.stack.paused:
            self.stack.pause(False)

    def exempt(self, host=None):
        """By a tag, or by the meta of a client that is in reach. A second time ends the exemption."""
        if not (host := host or self._host()):
            return
        node = self.scheduler.nodes.get(host)
        if host.tagged is not None:
            host.tagged = None
            self.story.tell(f"an operator takes the tag off {host}")
        elif node and host.up and node.meta_ignores is None and self.random.random() < 0.3:
            node.meta_ignores = self.story.tell(f"an operator exempts {host} by its meta")
        else:
            host.tagged = self.story.tell(f"an operator exempts {host} by a tag")

    def operator_drains(self, node=None):
        """One who changes a drain that is under way gives a message. Nomad would else go on showing the first."""
        if (node := node or self._node()) and self.world.nomad.leader:
            meta = {"message": "kernel update"} if node.draining or self.random.random() < 0.5 else None
            self.ownership.operator_closes(node, by_drain=True)
            self.scheduler.start_drain(node, by=OPERATOR, seconds=self.random.choice((0, 60, 3600)), meta=meta)

    def operator_cancels_a_drain(self):
        if (node := self._pick(n for n in self.scheduler.nodes.values() if n.draining)) and self.world.nomad.leader:
            self.ownership.operator_stops_drain(node)
            self.scheduler.cancel_drain(node, by=OPERATOR)
            if self.random.random() < 0.7:
                self.operator_sets_eligibility(node)

    def operator_sets_eligibility(self, node=None):
        if (node := node or self._node()) and not node.draining and self.world.nomad.leader:
            if node.eligible:
                self.ownership.operator_closes(node, by_drain=False)
            else:
                self.ownership.operator_opens(node)
            self.scheduler.set_eligible(node, not node.eligible, by=OPERATOR)

    def delete_group(self, group=None):
        if (group := group or self.world.groups[self.random.choice((WORKERS, WORKERS, CLIENTS))]).exists:
            self.world.scaling.delete(group)

    def record(self):
        """The ledger notes which hosts are a cluster's servers and clients. A drain goes by that while it is silent."""
        self.stack.command("ledger", cluster=self._either("dc1", "default"))

    def repair(self):
        """Hosts that can never join are terminated, and servers that have left but stay are started again."""
        for group in self.world.groups.values():
            for host in group.in_service:
                if host.version in group.lacking or host.version in group.bad_versions:
                    self.world.stop(host, "terminated")
                elif host.up:
                    self._rejoin(host)

    def _rejoin(self, host):
        nomad, consul = self.world.nomad, self.world.consul
        if host in nomad.servers and not nomad.servers[host].status:
            self.story.tell(f"an operator restarts Nomad on {host}")
            nomad.join(host)
        if host in consul.servers and consul.servers[host].exited:
            self.consul_restarts(host)

    def mend_everything(self):
        self.heal()
        self.resume()
        self.world.outages.clear()
        self.repair()
        for group in self.world.groups.values():
            if group.version in group.bad_versions or group.version in group.lacking:
                self.new_image(group, bad=False)
            if group.server_of:
                self.resize(group, max(group.desired, 3 - self._size_of_others(group)))
