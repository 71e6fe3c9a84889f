"""What operators do to a fleet, and what they ask of fleetmend."""

from lab.simulation.fleet.calls import DRAIN, HOST_DRAIN, HOST_ROLL, ROLL
from lab.simulation.fleet.choices import Choices
from lab.simulation.fleet.groups import Refresh
from lab.simulation.fleet.hosts import OPERATOR
from lab.simulation.fleet.scaling import POOL
from lab.simulation.fleet.stack import Command
from lab.simulation.fleet.world import CLIENTS, SERVERS, STRANGERS, WORKERS

LARGEST = 5


class Operators(Choices):
    """Each does nothing if it finds nothing to act on."""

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

    def delete_group(self, group=None):
        if (group := group or self.world.groups[self.random.choice((WORKERS, WORKERS, CLIENTS))]).exists:
            self.world.scaling.delete(group)

    def operator_sets_rebalancing(self, group=None):
        if (group := group or self._group()).exists:
            self.judge.capacity.operator_changes(group)
            change = self.world.scaling.resume if group.suspended_by else self.world.scaling.suspend
            change(group, by=OPERATOR)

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

    def record(self):
        """The ledger notes which hosts are a cluster's servers and clients. A drain goes by that while it is silent."""
        self.stack.command("ledger", cluster=self._either("dc1", "default"))
