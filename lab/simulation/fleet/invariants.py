"""Judges each write of the product against the truth: work, quorum, exemptions and hooks.

It is fair in one way throughout: an invocation answers only for what was so when it began and still is. A tag that is
set, a task that is placed or a voter that dies between its look and its step is not held against it. What fleetmend
itself does meanwhile is: an overlapping invocation's release counts at once. Other allowances are named where they are.
"""

from math import inf

from lab.simulation.fleet.calls import DRAIN, broken
from lab.simulation.fleet.ownership import Ownership
from lab.simulation.fleet.raft import AUTOPILOT_LAG

ROUNDING = 1.5
"""Seconds that an event's time and a drain's deadline may lose by rounding."""
RELEASED_WITHIN = 400
"""Seconds past the drain's deadline within which a host must go, once it may and the faults have stopped."""


class Judge:
    """`call` is the invocation that is writing."""

    def __init__(self, world, tally):
        self.world = world
        self.story = world.story
        self.tally = tally
        self.calls = []
        self.ownership = Ownership(world, self.calls, tally)
        self.drained_by_hand = set()
        self._back_unannounced = set()
        self._let_go_at = {}
        self._unseated = set()
        self._attended = {}
        self._free_since = {}

    @property
    def call(self):
        return self.calls[-1]

    def exempt_since(self, host):
        node = self.world.scheduler.nodes.get(host)
        return min((m for m in (host.tagged, node and node.meta_ignores) if m is not None), default=None)

    def begin(self, call):
        call.exempt = {host for host in self.world.hosts.values() if self.exempt_since(host) is not None}
        call.overlaps = bool(self.calls)
        self.calls.append(call)

    def end(self, call):
        self.ownership.end(call)
        self.calls.pop()
        if call.hold and call.hold.hook.ours:
            self._attended[call.hold] = not call.troubled

    def answer(self, hold):
        if not hold.hook.ours:
            raise broken("foreign hook", f"fleetmend answered {hold.hook} of {hold.host}")

    def release(self, hold):
        """By design, plan mode releases anything, and a pause or an exemption lets a client go with its work."""
        host = hold.host
        self.story.tell(f"fleetmend releases {host}")
        if self.world.setup.mode == "plan":
            return
        left_alone = self.call.paused or host in self.call.exempt or self.exempt_since(host) is not None
        late = self.story.now >= _deadline(host) - ROUNDING
        if not (left_alone or late):
            self._refuse_work(host, f"released {_deadline(host) - self.story.now:.0f} s before its deadline")
        self._let_go(host, "released")
        self.tally[f"released {'with work' if self._work_on(host) else 'empty'}"] += 1

    def terminate(self, host):
        self.story.tell(f"fleetmend terminates {host}")
        self._touch(host, "terminated")
        self._refuse_work(host, "terminated")
        self._let_go(host, "terminated")
        self.ownership.keeps_size(self.world.groups[host.group], less=1)

    def resized(self, group, *, shrinks):
        """A smaller size terminates whichever hosts the group picks, unless the group has changed since the look."""
        self.ownership.keeps_size(group)
        if not shrinks or not self.call.knows(group.moment):
            return
        for host in self.world.scaling.surplus(group):
            self._touch(host, "scaled in")
            self._refuse_work(host, "scaled in")
            self._let_go(host, "scaled in")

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
        held = any(hold.host is node.host and self._attended.get(hold) for hold in self.world.scaling.holds)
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

    def unseat(self, server, *, removes, lasting):
        host = server.host
        raft = self.world.nomad
        if host.state != "running":
            return
        self._touch(host, "taken out of raft")
        if removes and server.seat == "voter" and server.up:
            self._refuse_loss(raft, server, [voter for voter in raft.voters if voter is not server], "taken out")
        if removes:
            self._unseated.add(server)
        if lasting:
            self.ownership.pruned[server] = self.call.fix

    def lapsed(self, hold):
        """Short of its limit, our hook may lapse only if its event was lost or its last invocation met a fault."""
        if hold.hook.ours:
            self.tally["lapsed"] += 1
        busy = any(call.hold is hold for call in self.calls)
        if self._attended.get(hold) and hold.lapses < hold.limit and not busy:
            raise broken("abandoned hook", f"our hook for {hold.host} got no heartbeat, and no answer")

    def started(self, instance, *, announced):
        """A voter that was let go counts again with the event of its return. If that is lost, it takes two hours."""
        self._back_unannounced.discard(instance)
        if not announced and any(hold.host.id == instance for hold in self._attended):
            self._back_unannounced.add(instance)

    def watch_holds(self):
        """Once the faults have stopped. A voter may go if the rest outnumber it and all that went before it.

        That includes a host that was drained by hand: fleetmend has said that it may go, and it still may.
        """
        now = self.story.now
        patience = self.world.setup.drain_deadline + RELEASED_WITHIN
        for hold in filter(self._attended.get, self.world.scaling.holds):
            if not all(self._can_spare(raft, hold.host) for raft in self.world.rafts):
                self._free_since.pop(hold, None)
            elif now > self._free_since.setdefault(hold, now) + patience:
                raise broken("held", f"{hold.host} could have gone {patience} s ago")

    def _can_spare(self, raft, host):
        server = raft.servers.get(host)
        seats = self._seats_to_come(raft, server)
        staying = [seat for seat in seats if seat is not server and seat.up and not self._was_let_go(seat)]
        staying = [seat for seat in staying if seat.host not in self.drained_by_hand]
        staying = [seat for seat in staying if seat.host.id not in self._back_unannounced]
        return bool(raft.leader) and (server is None or len(staying) > len(seats) // 2)

    def _touch(self, host, how):
        if self.call.knows(self.exempt_since(host)):
            raise broken("exempt", f"{host} is exempt, and was {how}")

    def _work_on(self, host):
        """What Nomad calls `lost` is no work: it has been placed again."""
        node = self.world.scheduler.nodes.get(host)
        found = node.allocations if node and host.state == "running" else ()
        return [allocation.job.name for allocation in found if self.call.knows(allocation.placed)]

    def _refuse_work(self, host, how):
        if work := self._work_on(host):
            raise broken("work", f"{host} was {how}, with {', '.join(work)} on it")

    def _let_go(self, host, how):
        """A server that got its seat after the invocation began is not yet known as one.

        Nor is one that had already died: EC2 no longer says its address. It counts as any voter that died does.
        """
        if host.state != "running":
            return
        host.let_go = self.story.moment if host.let_go is None else host.let_go
        for raft in self.world.rafts:
            server = raft.servers.get(host)
            if server and ((server.seat and self.call.knows(server.seat_moment)) or server in self._unseated):
                if server.up and (server.seat == "voter" or (server in self._unseated and server.status == "alive")):
                    self._refuse_loss(raft, server, self._seats_to_come(raft, server), how)
                    self.tally[f"let go with its seat in {raft.system}"] += 1
                self._let_go_at[server] = host.let_go
                self._unseated.discard(server)

    def _was_let_go(self, server):
        return server.host.let_go is not None and self._let_go_at.get(server) == server.host.let_go

    def _seats_to_come(self, raft, leaving):
        """The voters, and those on their way out that the leader will make voters again before they stop."""
        return [
            server
            for server in raft.servers.values()
            if server.seat == "voter"
            or ((server is leaving or self._was_let_go(server)) and (server.returns or server.seat) and server.up)
        ]

    def _refuse_loss(self, raft, leaving, seats, how):
        staying = [seat for seat in seats if seat is not leaving and self._counts(seat)]
        if len(staying) <= len(seats) // 2:
            left = f"{[seat.host for seat in staying]} of {[seat.host for seat in seats]}"
            raise broken("quorum", f"{leaving.host} was {how}, which leaves {raft.system} with {left}")

    def _counts(self, voter):
        """Where no server can be probed, a voter counts for as long as autopilot calls it healthy."""
        unnoticed = not self.world.setup.servers_in_reach and self.call.time < voter.down_at + AUTOPILOT_LAG
        return not self._was_let_go(voter) and (voter.up or not self.call.knows(voter.down_moment) or unnoticed)


def _deadline(host):
    return min(host.deadlines.values(), default=inf)
