"""Judges each voter that fleetmend takes out or lets go: by the quorum, by its group's size and by `min_voters`."""

from dataclasses import dataclass, field

from lab.simulation.fleet.calls import DRAIN, JOIN, ROLL, Referee
from lab.simulation.story import broken


@dataclass
class _Roll:
    """How many healthy voters each raft had when a roll began, and the fewest that it has had since."""

    began: float
    found: dict = field(default_factory=dict)
    fewest: dict = field(default_factory=dict)
    has_retired: bool = False

    def floor(self, raft, host):
        """A roll need not make up for voters that were missing before it, and may take back a host that it added."""
        return self.fewest[raft] if host.launched >= self.began else self.found[raft]


class Quorums(Referee):
    """A voter that was let go, or told to leave, counts as dead from then on."""

    def __init__(self, world, calls, ownership):
        super().__init__(world, calls)
        self.ownership = ownership
        self.drained_by_hand = set()
        self.back_unannounced = set()
        self.written_off = set()
        """The raft ids that count as dead while a roll is left unfinished."""
        self._let_go_at = {}
        self._last_release = {}
        """For each raft, the invocation that last let one of its servers go."""
        self._unseated = set()
        self._roll = _Roll(began=0)
        self._retiring = set()
        """The hosts that have passed the floor. Half a retirement is not undone because the floor has moved since."""

    def begin(self, call):
        if call.fix != ROLL:
            return
        if not self.ownership.rolling:
            self._roll = _Roll(began=call.time)
        for raft in self.world.rafts:
            healthy = [voter for voter in raft.voters if voter.up and self._was_known_as_healthy(voter)]
            count = len([voter for voter in healthy if not self._may_count_as_dead(voter.host)])
            self._roll.fewest[raft] = min(count, self._roll.fewest.get(raft, count))
        if not self._roll.has_retired:  # It may still be noting how many there are.
            self._roll.found = dict(self._roll.fewest)

    def unseat(self, raft, server, *, removes):
        if removes and server.seat == "voter" and server.up:
            self._refuse_loss(raft, server, [voter for voter in raft.voters if voter is not server], "taken out")
            if too_few := self._too_few(server.host, "taken out"):
                raise too_few
            self.tally[f"a live voter is taken out of {raft.system}"] += 1
        if removes:
            self._unseated.add(server)

    def let_go(self, host, how):
        """A server that got its seat after the invocation began is not yet known as one.

        Nor is one that had already died: EC2 no longer says its address. It counts as any voter that died does.
        """
        if host.state != "running":
            return
        too_few = self._too_few(host, how)
        host.let_go = self.story.moment if host.let_go is None else host.let_go
        for raft in self.world.rafts:
            server = raft.servers.get(host)
            if server and ((server.seat and self.call.knows(server.seat_moment)) or server in self._unseated):
                if server.up and (server.seat == "voter" or (server in self._unseated and server.status == "alive")):
                    self._refuse_loss(raft, server, self._seats_to_come(raft, server), how)
                    self.tally[f"let go with its seat in {raft.system}"] += 1
                self._let_go_at[server] = host.let_go
                self._last_release[raft] = self.call
                self._unseated.discard(server)
        self._retiring.discard(host)
        if too_few:
            raise too_few

    def stops(self, host):
        """The outcome: if nothing else has befallen a raft since the last release, it outlives those that were let go.

        This also sees the seats that a restart has given back in the meantime.
        """
        for raft, call in self._last_release.items():
            server = raft.servers.get(host)
            if not (server and server.up and self._was_let_go(server) and raft.has_majority):
                continue
            others = [other for other in raft.servers.values() if not self._was_let_go(other)]
            if any(other.down_moment >= call.began for other in others):
                continue
            left = [voter.host for voter in raft.voters if voter.up and voter is not server]
            if len(left) <= len(raft.voters) // 2:
                seats = [voter.host for voter in raft.voters]
                raise broken("quorum", f"{host} was let go, and its end leaves {raft.system} with {left} of {seats}")

    def operator_restarts(self, host):
        if host.let_go is not None:
            self._last_release.pop(self.world.consul, None)

    def has_only_new_voters(self, raft):
        """Whether none is left from before the roll."""
        return all(voter.host.launched >= self._roll.began for voter in raft.voters)

    def stays(self, host):
        self._retiring.discard(host)

    def can_spare(self, raft, host):
        """Whether nothing could speak against its going. Those that go before it count as gone, but keep their seats.

        That includes a host that was drained by hand: fleetmend has said that it may go, and it still may.
        """
        server = raft.servers.get(host)
        seats = self._seats_to_come(raft, server)
        staying = [seat for seat in seats if seat is not server and seat.up and not self._was_let_go(seat)]
        staying = [seat for seat in staying if seat.host not in self.drained_by_hand]
        staying = [seat for seat in staying if seat.host.id not in self.back_unannounced]
        staying = [seat for seat in staying if seat.id not in self.written_off]
        size = sum(group.desired for group in self.world.server_groups(raft.system))
        has_majority = len(staying) > len({*seats, server}) // 2
        fills_the_groups = len([seat for seat in staying if not seat.host.leaving]) >= size
        has_enough = has_majority and fills_the_groups and len(staying) >= (self.world.setup.min_voters or 0)
        return bool(raft.leader) and (server is None or has_enough)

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

    def _too_few(self, host, how):
        """The violation, if any. All its rafts are asked before the first is changed. Spot takes a host anyway."""
        if host in self._retiring or host.spot_ends is not None:
            return None
        floors = {"its group's size": self._size_meant(host), "min_voters": self._min_voters(host)}
        for raft in self.world.rafts:
            server = raft.servers.get(host)
            if server and server.seat == "voter" and server.up and self._was_known_as_healthy(server):
                left = [voter.host for voter in raft.voters if voter is not server and self._counts(voter)]
                for name, floor in floors.items():
                    if len(left) < (min(floor, self._roll.floor(raft, host)) if self.call.fix == ROLL else floor):
                        what = f"{host} was {how}, which leaves {raft.system} with {left}, and {name} is {floor}"
                        return broken("too few", what)
        self._retiring.add(host)
        self._roll.has_retired |= self.call.fix == ROLL
        return None

    def _min_voters(self, host):
        """It holds no surplus of a roll's, even if another voter has been lost since that was added."""
        group = self.world.groups[host.group]
        is_new = self.call.fix == ROLL and host.launched >= self._roll.began
        is_surplus = is_new and group.desired > self.ownership.least_size(group)
        return 0 if is_surplus else self.world.setup.min_voters or 0

    def _may_count_as_dead(self, host):
        return host.leaving or host in self.drained_by_hand or host.id in self.back_unannounced

    def _was_known_as_healthy(self, server):
        is_steady = server.status == "alive" and self.call.knows(server.up_moment)
        return is_steady and self.call.knows(server.seat_moment) and not self._was_let_go(server)

    def _size_meant(self, host):
        """0 where it sets no floor: for `nomad-drain` by hand, an abandoned launch, or a size that just changed."""
        group = self.world.groups[host.group]
        is_as_released = self.call.function == DRAIN and self.call.by_hand
        if is_as_released or self.call.fix == JOIN or not group.exists or not self.call.knows(group.moment):
            return 0
        return min(group.desired, self.ownership.least_size(group))

    def _counts(self, voter):
        is_gone = self._was_let_go(voter) or voter.has_left
        return not is_gone and (voter.up or not self.call.knows(voter.down_moment))
