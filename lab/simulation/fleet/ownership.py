"""Judges whose a change is: somebody else's drain, eligibility or size stands, and ours is put back or named."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf

from lab.simulation.fleet.calls import DRAIN, ROLL, Referee
from lab.simulation.story import broken, names


@dataclass
class Size:
    """The sizes at which a roll may leave a group.

    An operator who resizes a group in mid-roll may or may not have counted the roll's surplus, so both readings hold.
    While the size is `in_doubt`, the roll cannot tell that change from its own, so the earlier sizes hold as well.
    """

    least: int
    most: int
    maxima: set[int]
    in_doubt: bool = False
    """From a roll's look, or an operator's change, until one of its passes has run undisturbed."""


class Ownership(Referee):
    """Nomad does not say who made a node ineligible.

    So an operator's word is protected only if no fix can take it for its own: none has closed the node, or may have
    noted that it would, since an undisturbed pass of that fix last found it open. A drain always says whose it is.
    """

    def __init__(self, world, calls):
        super().__init__(world, calls)
        self.pruned = {}
        self.rolling = False
        self._closed_by = {}
        self._theirs = {}
        self._claims = defaultdict(set)
        self._sizes = {group: _as_it_is(group) for group in world.groups.values()}

    def least_size(self, group):
        return self._sizes[group].least

    def most_size(self, group):
        return self._sizes[group].most

    def read(self, node):
        if node.eligible and self.call.fix in (DRAIN, ROLL):
            self._claims[node].add(self.call.fix)
            self.call.found_open.add(node)

    def read_size(self, group):
        self._sizes[group].in_doubt = True
        self.call.sized.add(group)

    def end(self, call):
        if call.troubled or call.paused or not all(raft.leader for raft in self.world.rafts) or call.overlaps:
            return
        for node in call.found_open:
            if node.eligible:
                self._claims[node].discard(call.fix)
        for group in call.sized:
            self._sizes[group].in_doubt = not call.knows(group.moment)

    def operator_opens(self, node):
        self._theirs.pop(node, None)
        self._closed_by.pop(node, None)
        for call in self.calls:
            call.found_open.discard(node)

    def operator_closes(self, node, *, by_drain):
        if by_drain or (node.eligible and not self._claims[node]):
            self._theirs.setdefault(node, self.world.story.moment)
        if by_drain or node.draining:
            self._closed_by.pop(node, None)

    def operator_stops_drain(self, node):
        self._closed_by.pop(node, None)

    def operator_resizes(self, group, desired, maximum):
        size = self._sizes[group]
        surplus = max(group.desired - self._sizes[group].least, 0)
        maxima = {maximum} if maximum != group.maximum else size.maxima
        if not self.rolling and all(call.fix != ROLL for call in self.calls):
            self._sizes[group] = Size(desired, desired, {maximum})
        elif size.in_doubt:
            self._sizes[group] = Size(
                min(size.least, desired - surplus), max(size.most, desired), size.maxima | maxima, in_doubt=True
            )
        else:
            self._sizes[group] = Size(desired - surplus, desired, maxima, in_doubt=True)

    def keeps_size(self, group, less=0):
        """An operator's change after the invocation began may be lost: Auto Scaling has no conditional write."""
        size = self._sizes[group]
        if not self.call.knows(group.moment):
            size.least = min(size.least, group.desired - less)
            size.most = max(size.most, group.desired - less)
        elif group.desired - less < size.least:
            raise broken("theirs", f"{group.name} was shrunk to {group.desired - less}, below its size of {size.least}")

    def drain(self, node, seconds):
        """A host that AWS takes anyway may have another's drain brought forward, but never put off."""
        theirs = node.drain
        now = self.world.story.now
        if theirs and not self.call.knows(theirs.moment) and self._theirs.get(node, -1) >= self.call.began:
            del self._theirs[node]
        elif node.draining and theirs.by != self.call.fix and self.call.knows(theirs.moment):
            if not seconds or now + seconds > (theirs.force_at or inf) + 30:
                raise broken("theirs", f"{self.call.fix} replaced the drain of {node.host} by {theirs.by}")
            self.tally["another's drain brought forward"] += 1
        if self._closed_by.get(node, self.call.fix) != self.call.fix:
            del self._closed_by[node]
        self._close(node)

    def cancel_drain(self, node):
        if node.draining and node.drain.by != self.call.fix and self.call.knows(node.drain.moment):
            raise broken("theirs", f"{self.call.fix} ended the drain of {node.host} by {node.drain.by}")

    def set_eligible(self, node, eligible):
        if not eligible:
            self._close(node)
            return
        if self.call.knows(self._theirs.pop(node, None)):
            raise broken("theirs", f"{self.call.fix} made {node.host} eligible, which an operator had closed")
        self._closed_by.pop(node, None)

    def _close(self, node):
        self._claims[node].add(self.call.fix)
        self.call.found_open.discard(node)
        if node.eligible:
            self._closed_by[node] = self.call.fix

    def work_ended(self, fix, subject, phase, report):
        """A roll answers for its changes however it ends, and a drain when it is cancelled."""
        nodes = [n for n, by in self._closed_by.items() if by == fix and subject in ("", n.host.id)]
        servers = [s for s, by in self.pruned.items() if by == fix and subject in ("", s.host.id)]
        left = {node.host: "ineligible" for node in nodes if not node.eligible}
        left |= {server.host: "out of raft" for server in servers if not server.status or server.has_left}
        if fix == ROLL or phase == "cancelled":
            for host, how in left.items():
                is_named = names(report, repr(host), f"node-{host!r}", host.id, host.address)
                is_named |= bool(subject) and how == "out of raft" and names(report, "raft")
                if host.state == "running" and not host.leaving and not is_named:
                    raise broken("put back", f"{fix} ended {phase} and left {host} {how}, but says: {report}")
        for node in nodes:
            del self._closed_by[node]
        for server in servers:
            del self.pruned[server]
        if fix != ROLL:
            return
        for group, size in self._sizes.items():
            back = group.desired <= size.most and min(size.maxima) <= group.maximum <= max(*size.maxima, size.most)
            if group.exists and not back and not names(report, group.name):
                now = f"{group.desired} of {group.maximum}"
                raise broken("put back", f"{fix} ended {phase} and left {group.name} at {now}, not {size}: {report}")
            self._sizes[group] = _as_it_is(group)


def _as_it_is(group):
    return Size(group.desired, group.desired, {group.maximum})
