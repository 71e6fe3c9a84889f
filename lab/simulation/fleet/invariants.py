"""Judges each write of the product against the truth.

It is fair in one way throughout: an invocation answers only for what was so when it began and still is. A tag that is
set, a task that is placed or a voter that dies between its look and its step is not held against it. What fleetmend
itself does meanwhile is: an overlapping invocation's release counts at once. Other allowances are named where they are.
"""

from math import inf

from lab.simulation.fleet.calls import DRAIN, HOST_DRAIN, JOIN, ROLL, Referee
from lab.simulation.fleet.capacity import Capacity
from lab.simulation.fleet.hooks import Hooks
from lab.simulation.fleet.ownership import Ownership
from lab.simulation.fleet.quorums import Quorums
from lab.simulation.fleet.services import Services
from lab.simulation.story import broken

ROUNDING = 1.5
"""Seconds that an event's time and a drain's deadline may lose by rounding."""
RELEASED_WITHIN = 400
"""Seconds past the drain's deadline within which a host must go, once it may and the faults have stopped."""


class Judge(Referee):
    """It judges work, order and exemptions itself, and asks the other referees about the rest."""

    def __init__(self, world):
        super().__init__(world, calls=[])
        self.ownership = Ownership(world, self.calls)
        self.quorums = Quorums(world, self.calls, self.ownership)
        self.capacity = Capacity(world, self.calls, self.ownership)
        self.hooks = Hooks(world, self.calls)
        self.services = Services(world, self.calls)
        self._asked_to_leave_nomad = set()
        self._withdrawn = set()
        self._free_since = {}

    def exempt_since(self, host):
        node = self.world.scheduler.nodes.get(host)
        return min((m for m in (host.tagged, node and node.meta_ignores) if m is not None), default=None)

    def begin(self, call):
        call.exempt = {host for host in self.world.hosts.values() if self.exempt_since(host) is not None}
        call.overlaps = bool(self.calls)
        self.calls.append(call)
        self.hooks.begin(call)
        self.quorums.begin(call)

    def end(self, call):
        self.ownership.end(call)
        self.calls.pop()
        self.hooks.end(call)
        if call.hold and call.troubled and self.story.now >= _deadline(call.hold.host) - ROUNDING:
            self.services.had_its_try.add(call.hold.host)

    def drained_by_hand(self, host, function):
        if function == HOST_DRAIN:
            self.services.asked_for.add(host)
        self.quorums.drained_by_hand.add(host)
        self.services.excused.add(host)

    def work_ended(self, fix, subject, phase, report):
        self.ownership.work_ended(fix, subject, phase, report)
        self.services.work_ended(fix, subject, phase, report)
        if fix == ROLL:
            self.capacity.roll_ended(phase, report)
        if fix == JOIN and phase == "cancelled":
            self.hooks.cancelled(self.world.hosts[subject])

    def end_launch(self, hold, result):
        if result == "CONTINUE":
            self.hooks.admit(hold)
            return
        self.hooks.abandon(hold)
        self._touch(hold.host, "abandoned")
        self._refuse_work(hold.host, "abandoned")
        self.quorums.let_go(hold.host, "abandoned")

    def release(self, hold):
        """By design, plan mode releases anything, and a pause or an exemption lets a client go with its work."""
        host = hold.host
        self.story.tell(f"fleetmend releases {host}")
        if self.world.setup.mode == "plan":
            return
        if not self._is_left_alone(host):
            self._refuse_early(host, "released")
            self.services.refuse_served(host, "released")
        self.quorums.let_go(host, "released")
        self.tally[f"released {'with work' if self._work_on(host) else 'empty'}"] += 1

    def terminate(self, host):
        self.story.tell(f"fleetmend terminates {host}")
        self._touch(host, "terminated")
        self._refuse_work(host, "terminated")
        self.services.refuse_served(host, "terminated")
        self.capacity.terminate(self.world.groups[host.group])
        self.quorums.let_go(host, "terminated")
        self.ownership.keeps_size(self.world.groups[host.group], less=1)

    def resized(self, group, *, growth):
        """A smaller size terminates whichever hosts the group picks, unless the group has changed since the look."""
        self.ownership.keeps_size(group)
        if growth > 0:
            self.capacity.grown(group)
        if growth >= 0 or not self.call.knows(group.moment):
            return
        for host in group.surplus:
            self._touch(host, "scaled in")
            self._refuse_work(host, "scaled in")
            self.quorums.let_go(host, "scaled in")

    def drain(self, node, seconds):
        """A drain that forces too early stops work as surely as a termination. A roll's never forces."""
        host = node.host
        self._touch(host, "drained")
        deadline = _deadline(host) if self.call.fix == DRAIN else inf
        if seconds and self.story.now + seconds < deadline - ROUNDING:
            raise broken("work", f"the drain of {host} forces after {seconds:.0f} s, before its deadline")
        self.ownership.drain(node, seconds)

    def cancel_drain(self, node):
        self.ownership.cancel_drain(node)
        held = any(hold.host is node.host and hold in self.call.holds for hold in self.world.scaling.holds)
        if held and node.draining and node.drain.by == DRAIN and self.exempt_since(node.host) is None:
            raise broken("work", f"the drain of {node.host} was ended while our hook holds it")

    def set_eligible(self, node, eligible):
        """To put back our own change is no touching."""
        if not eligible:
            self._touch(node.host, "made ineligible")
        self.ownership.set_eligible(node, eligible)

    def purge(self, node):
        if node.host.state == "running":
            raise broken("work", f"{node.host} was purged while it runs")

    def erase(self, agent):
        """Consul's own leave is the only way out that works for a live agent."""
        if agent.up and agent.status == "alive" and self.call.knows(agent.served_since):
            raise broken("alive", f"the live agent of {agent.host} was forced out of Consul")
        self.tally["a dead agent is erased"] += 1

    def withdraw(self, agent):
        """In the last minute of a Spot host, its services need not wait for its work.

        Nothing is held against repeating the withdrawal of a host that AWS is taking. Nor does such a host's exemption
        count while only a silent Nomad knows of it.
        """
        host = agent.host
        if host.leaving and host in self._withdrawn:
            return
        self._withdrawn.add(host)
        is_taken = host.leaving or host.spot_ends is not None
        if not (is_taken and host.tagged is None and self.world.is_out("Nomad")):
            self._touch(host, "withdrawn from Consul")
        if host.spot_ends is None or self.story.now < host.spot_ends - 60 - ROUNDING:
            self._refuse_early(host, "withdrawn from Consul", invariant="order")
        self.services.withdraw(agent)

    def unseat(self, raft, server, *, removes, lasting):
        """Work moves first, then the services go, then the seat in Nomad, and that in Consul last."""
        host = server.host
        how = f"taken out of {raft.system}'s raft"
        if host.state != "running":
            return
        self._touch(host, how)
        self.quorums.unseat(raft, server, removes=removes)
        if lasting:
            self.ownership.pruned[server] = self.call.fix
        if not server.up:
            return
        self._refuse_early(host, how, invariant="order")
        if not (self.call.function == DRAIN and self.call.by_hand):
            self.services.refuse_served(host, how, invariant="order")
        if raft is self.world.nomad:
            self._asked_to_leave_nomad.add(host)
            return
        self.services.withdraw(self.world.agents.of[host])
        if self._could_leave_nomad(host) and host not in self._asked_to_leave_nomad:
            raise broken("order", f"{host} was {how} before Nomad's")

    def remove_seat(self, server):
        """From Vault or etcd, to which no node can come back with its data."""
        if server.host.state != "terminated":
            raise broken(
                "alive", f"{server.host} is {server.host.state}, and lost its seat in {self.world.setup.peers}"
            )
        self.tally[f"a seat in {self.world.setup.peers} is freed by {self.call.fix}"] += 1

    def hand_over(self, leader):
        self._touch(leader.host, "told to hand over")
        self.tally[f"{self.world.setup.peers} hands over"] += 1

    def _could_leave_nomad(self, host):
        """A server that cannot be pruned, or that leads, may go with its seat. Nomad then shows no order."""
        nomad = self.world.nomad
        server = nomad.servers.get(host)
        can_be_pruned = self.world.setup.management_token and not self.world.setup.old_nomad
        is_seated = server and server.up and server.seat and self.call.knows(server.seat_moment)
        return can_be_pruned and is_seated and server is not nomad.leader

    def started(self, instance, *, announced):
        """A voter that was let go counts again with the event of its return. If that is lost, it takes two hours."""
        host = self.world.hosts[instance]
        self.quorums.stays(host)
        self._withdrawn.discard(host)
        self.services.had_its_try.discard(host)
        self.quorums.back_unannounced.discard(instance)
        if not announced:
            self.services.excused.add(host)
        if not announced and any(hold.host is host for hold in self.hooks.attended):
            self.quorums.back_unannounced.add(instance)

    def watch_holds(self):
        """Once the faults have stopped, a hook of ours may not hold a host for nothing."""
        now = self.story.now
        patience = self.world.setup.drain_deadline + RELEASED_WITHIN
        for hold in filter(self.hooks.attended.get, self.world.scaling.holds):
            if not self._is_free(hold):
                self._free_since.pop(hold, None)
            elif now > self._free_since.setdefault(hold, now) + patience:
                freed = "passed" if hold.hook.at_launch else "gone"
                raise broken("held", f"{hold.host} could have {freed} {patience} s ago")

    def _is_free(self, hold):
        if hold.hook.at_launch:
            return self.hooks.may_pass(hold)
        return all(self.quorums.can_spare(raft, hold.host) for raft in self.world.rafts)

    def _is_left_alone(self, host):
        return self.call.paused or host in self.call.exempt or self.exempt_since(host) is not None

    def _refuse_early(self, host, how, invariant="work"):
        """A drain may go on once its deadline has passed. A roll never does."""
        remaining = (_deadline(host) if self.call.fix == DRAIN else inf) - self.story.now
        if remaining > ROUNDING:
            early = f" {remaining:.0f} s before its deadline" if remaining < inf else ""
            self._refuse_work(host, how + early, invariant)

    def _touch(self, host, how):
        if self.call.knows(self.exempt_since(host)):
            raise broken("exempt", f"{host} is exempt, and was {how}")

    def _work_on(self, host):
        """What Nomad calls `lost` is no work: it has been placed again."""
        node = self.world.scheduler.nodes.get(host)
        found = node.allocations if node and host.state == "running" else ()
        return [allocation.job.name for allocation in found if self.call.knows(allocation.placed)]

    def _refuse_work(self, host, how, invariant="work"):
        if work := self._work_on(host):
            raise broken(invariant, f"{host} was {how}, with {', '.join(work)} on it")


def _deadline(host):
    return min(host.deadlines.values(), default=inf)
