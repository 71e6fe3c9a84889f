"""What befalls a fleet, and what its operators do. Each does nothing if it finds nothing to act on."""

from lab.simulation.fleet.calls import DRAIN, ROLL
from lab.simulation.fleet.scheduler import OPERATOR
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
}
LARGEST = 5
NEW_FOR = 60


class Events:
    """A test may name what an event acts on. Otherwise chance picks it."""

    def __init__(self, world, stack, ownership):
        self.world = world
        self.stack = stack
        self.ownership = ownership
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
        return host.leaving or bool(node and not node.eligible) or self.story.now < host.launched + NEW_FOR

    def _host(self, among=None):
        """Half of the time, one that a workflow is likely to have in hand."""
        hosts = [host for host in among or self.world.hosts.values() if host.state == "running"]
        hosts = (self._is_focused() and [host for host in hosts if host.group == self.focus]) or hosts
        return (self.random.random() < 0.5 and self._pick(filter(self._is_in_play, hosts))) or self._pick(hosts)

    def _node(self):
        return self.scheduler.nodes.get(self._host(self.scheduler.nodes))

    def _is_focused(self):
        return self.focus is not None and self.random.random() < 0.8

    def _group(self):
        if self._is_focused():
            return self.world.groups[self.focus]
        return self.world.groups[self.random.choice((SERVERS, SERVERS, CLIENTS, CLIENTS, CLIENTS, WORKERS, STRANGERS))]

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
        least = {SERVERS: 1 if self.world.setup.hooked else 3, CLIENTS: 1}.get(group.name, 0)
        self.resize(group, min(group.desired, max(least, group.desired - self.random.choice((1, 1, 2)))))

    def scale_out(self):
        group = self._group()
        if group.desired < (LARGEST if group.name in (SERVERS, CLIENTS) else 2):
            self.resize(group, group.desired + self.random.choice((1, 1, 2)))

    def spot_warning(self):
        if (host := self._host()) and host.spot_ends is None and (host.group != SERVERS or self.random.random() < 0.3):
            self.world.warn(host)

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
                self.scale_in(self.world.groups[SERVERS])

    def heal(self):
        for raft in self.world.rafts:
            for server in (server for server in raft.servers.values() if server.hangs):
                server.hangs = False
                self.story.tell(f"{raft.system} goes on again on {server.host}")
        for host in self.world.hosts.values():
            if host.cut_off:
                host.cut_off = False
                self.story.tell(f"{host} is in reach again")
        for job in self.scheduler.jobs:
            job.placeable = True
        for group in self.world.groups.values():
            group.launches = True

    def outage(self, system=None, seconds=None):
        system = system or self.random.choice(("Nomad", "Nomad", "Consul", "ec2", "autoscaling"))
        seconds = seconds or self.random.choice((3, 20, 90, 400))
        self.world.outages[system] = self.story.now + seconds
        self.story.tell(f"{system} is out for {seconds} s")

    def no_capacity(self):
        (group := self._group()).launches = False
        self.story.tell(f"{group.name} cannot launch")

    def job_cannot_be_placed(self):
        (job := self._pick(self.scheduler.jobs)).placeable = False
        self.story.tell(f"{job.name} cannot be placed")

    def new_image(self, group=None, *, bad=None):
        group = group or self._group()
        bad = self.random.random() < 0.2 if bad is None else bad
        group.version += 1
        group.bad_versions |= {group.version} if bad else set()
        self.story.tell(f"{group.name} launches version {group.version}{', which is bad' if bad else ''}")

    def roll(self):
        names = self.random.choice(([SERVERS], [CLIENTS], [CLIENTS], [CLIENTS, WORKERS], [SERVERS, CLIENTS]))
        names = [self.focus] if self._is_focused() else names
        if self.ownership.rolling and self.random.random() < 0.8:
            if (ROLL, "") not in self.stack.given_up:
                return
            names = self.last_roll
        elif not self.ownership.rolling:
            self.last_roll = names
            for name in names:
                self.new_image(self.world.groups[name])
        if self.random.random() < 0.5:
            self.stack.command(ROLL, groups=names)
        else:
            self.story.tell(f"an operator starts a roll of {names} in the console")
            self.stack.deliver(ROLL, {"mode": "apply", "group": names})

    def drain_by_hand(self):
        """It is soon over, so a cancel must be on its way already if it is to meet one."""
        if (host := self._host()) and (host.group != SERVERS or self.random.random() < 0.3):
            run = self.stack.command(DRAIN, host.id, instance_ids=[host.id])
            if self.random.random() < 0.5:
                self.stack.command(DRAIN, host.id, after=self.random.choice((1, 6, 15)), cancel=run)

    def cancel(self, work=None):
        if work := work or self._pick(self.stack.running.values()):
            self.stack.command(work.fix, work.subject, cancel=work.run)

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
        """The ledger notes which hosts are Nomad's servers and clients. A drain goes by that while Nomad is silent."""
        self.stack.command("ledger", cluster="default")

    def mend_everything(self):
        self.heal()
        self.resume()
        self.world.outages.clear()
        for group in self.world.groups.values():
            if group.version in group.bad_versions:
                self.new_image(group, bad=False)
        self.resize(self.world.groups[SERVERS], max(self.world.groups[SERVERS].desired, 3))
