"""Judges each write of the product against the truth.

An invocation answers for all that was so when it began. Of what changes later, it answers for what the cluster would
have shown when it turned from its plan to a removal, since that is what the last look is for.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from fleetmend.fixes.shared.peers.nodes import SETTLED_AFTER
from lab.simulation.peers.setup import VAULT
from lab.simulation.peers.vault_api import HEALTHY_FOR
from lab.simulation.story import broken, names


@dataclass(kw_only=True)
class Call:
    """One invocation."""

    began: float
    approved: set[str]
    """The names of the seats that a person has reviewed for it."""
    holders: dict
    """The node that had each seat when it began."""
    up: set = field(default_factory=set)
    """The nodes that were up when it began, or when it last turned to a removal."""
    shown: list = field(default_factory=list)
    """What EC2 has told it about instances."""
    has_read: bool = False
    troubled: bool = False
    crashed: bool = False


class Judge:
    """What fleetmend knows is what an undisturbed invocation was told. What it may know is what any was."""

    def __init__(self, world):
        self.world = world
        self.raft = world.raft
        self.tally = world.tally
        self.calls = []
        self._seen_alive = set()
        self._bound = set()
        self._known_ended = set()
        self._known_exempt = set()
        self._ever_shown_ended = set()
        self._doubles = defaultdict(set)
        """For each dead seat, the hosts that could have been taken for its holder."""

    @property
    def call(self):
        return self.calls[-1]

    def begin(self, approved):
        holders = {seat: seat.node for seat in self.raft.seats}
        self.calls.append(Call(began=self.world.story.now, approved=approved, holders=holders))
        self.turns_to_a_removal()

    def turns_to_a_removal(self):
        self.call.up = {seat.node for seat in self.raft.seats if seat.up}

    def is_asked(self):
        """Just before the cluster answers a call."""
        self.call.has_read = True
        self.call.troubled |= not self.raft.leader or self.world.dns_is_out
        for seat in self.raft.seats:
            if double := self._double_of(seat):
                self._doubles[seat].add(double)

    def _double_of(self, seat):
        """A Vault node does not say its id, so whatever listens at a dead peer's address may be that peer.

        So may any host there while the peer is still called healthy, unless a probe or a binding shows otherwise.
        """
        if seat.node.exists or self.world.setup.system != VAULT:
            return None
        host = self.world.holder_of(self.world.resolve(seat.known_as))
        node = next((node for node in self.raft.nodes if node.host is host), None)
        shows_what_it_is = node and node.answers and (node.up or not node.has_data)
        listens = node and node.listens and self.world.setup.in_reach and not shows_what_it_is
        is_checked = seat.voter and seat.node in self._seen_alive
        return host if listens or (self.world.story.now < seat.contact + HEALTHY_FOR and not is_checked) else None

    def shown(self, instances):
        self.call.shown += instances
        self._ever_shown_ended |= {instance.id for instance in instances if instance.state == "terminated"}

    def end(self):
        call = self.calls.pop()
        if call.troubled or not call.has_read:
            return
        seen = [seat for seat in self.raft.seats if seat.up and seat.node in call.up]
        self._seen_alive |= {seat.node for seat in seen}
        self._bound |= {seat.node for seat in seen if not seat.earlier or _has_settled(seat, call)}
        for instance in call.shown:
            host = next((node.host for node in self._bound if node.host.id == instance.id), None)
            if host is None or (host.ended and call.began < host.ended + HEALTHY_FOR):
                continue  # A sweep notes nothing about the end of a host whose node is still called healthy.
            if instance.state == "terminated":
                self._known_ended.add(host.id)
            if instance.ignored:
                self._known_exempt.add(host.id)

    def remove(self, seat):
        self._refuse_loss(seat)
        self._refuse_life(seat)
        if not self.world.setup.removes:
            raise broken("report", f"{seat} was removed, although the config says only to report")
        if any(host.id in self._ever_shown_ended for host in self._doubles[seat]):
            self.tally["accepted: removed on the termination of its double"] += 1
            return
        if seat.node.host.id in self._known_exempt and not self._doubles[seat]:
            raise broken("exempt", f"{seat} is exempt, and was removed")
        is_proven = any(node.host.id in self._ever_shown_ended for node in (seat.node, *seat.earlier))
        if not is_proven and seat.name not in self.call.approved:
            raise broken("approval", f"{seat} was removed with neither proof nor an approval")
        self.tally[f"removed {'on proof' if is_proven else 'by approval'}"] += 1

    def _refuse_loss(self, seat):
        staying = [voter for voter in self.raft.voters if voter is not seat]
        healthy = [voter for voter in staying if voter.up or voter.node in self.call.up]
        if seat.voter and len(healthy) <= len(staying) // 2:
            raise broken("quorum", f"the removal of {seat} leaves {len(healthy)} healthy of {len(staying)} voters")

    def _refuse_life(self, seat):
        node = seat.node
        if not seat.started:
            raise broken("unstarted", f"{seat} was removed before its member had started")
        if not node.exists:
            return
        if self.call.holders.get(seat) is not node and node not in self.call.up:
            self.tally["accepted: taken over during the invocation"] += 1
        elif self._has_left_no_trace(seat):
            self.tally["accepted: taken over unseen, under a name that leads nowhere"] += 1
        else:
            raise broken("alive", f"{seat} was removed, and its host is {node.host.state}, its node {node.process}")

    def _has_left_no_trace(self, seat):
        """A replacement took it over, and then went down with its DNS name, before any invocation saw it alive."""
        return bool(seat.earlier) and seat.node not in self._seen_alive and not self.world.resolve(seat.known_as)

    def can_be_asked(self):
        """No command goes to an exempt host, so etcd needs a voter on another."""
        return self.world.setup.system == VAULT or any(v.up and not v.node.host.tagged for v in self.raft.voters)

    def _is_proven_dead(self, seat):
        return seat.started and seat.node.host.id in self._known_ended and not seat.node.host.tagged

    def refuse_proven_leftovers(self):
        for seat in filter(self._is_proven_dead, self.raft.seats):
            if self.world.setup.removes and not self._is_contested(seat):
                raise broken("ends", f"{seat} is proven dead, and stays")

    def _is_contested(self, seat):
        """Its name or address may have gone to its new holder, unless the host there shows that it is another node."""
        if self._doubles[seat]:
            return True
        address = self.world.resolve(seat.known_as)
        for host in filter(None, map(self.world.holder_of, {address, seat.node.host.address})):
            node = next((node for node in self.raft.nodes if node.host is host), None)
            if not (node and host.address == address and self._shows_that_it_is_another(node)):
                return True
        return address not in (None, seat.node.host.address) and not self.world.holder_of(address)

    def _shows_that_it_is_another(self, node):
        if self.world.setup.system == VAULT:
            return self.world.setup.in_reach and node.answers and not node.has_data
        return not node.host.tagged

    def refuse_silence(self, result):
        """A dead seat that stays is in the sweep's report."""
        report = " ".join([*(skip.target for skip in result.skipped), *(action.target for action in result.actions)])
        for seat in self.raft.seats:
            if not seat.node.exists and seat.started and not self._double_of(seat) and not names(report, seat.name):
                raise broken("ends", f"{seat} is dead, and the sweep does not name it: {result.message}")
            self.tally["a dead seat is only reported"] += not seat.node.exists


def _has_settled(seat, call):
    """A seat that was taken over is bound to its new host once it votes, and that host is no longer new."""
    return seat.voter and call.began >= seat.node.host.since + SETTLED_AFTER
