"""A raft without gossip: its hosts, the nodes on them, and the seats that it has on its list."""

from dataclasses import dataclass, field

ELECTION = 3


@dataclass(eq=False, kw_only=True)
class Host:
    """An instance, as it truly is."""

    id: str
    address: str
    since: float
    state: str = "running"
    ended: float | None = None
    tagged: bool = False
    cut_off: bool = False
    """From the other nodes and from the caller."""

    def __repr__(self):
        return f"host-{int(self.id[2:], 16)}"


@dataclass(eq=False, kw_only=True)
class Node:
    """A server's process and its disk."""

    host: Host
    id: str
    name: str
    known_as: str
    """The address or the DNS name that it gives raft."""
    process: str = "off"
    """`off`, `running`, `frozen`, `sealed`, or `removed` once it has learnt that it has no seat."""
    has_data: bool = False
    starts_at: float | None = None

    @property
    def exists(self):
        return self.host.state != "terminated"

    @property
    def listens(self):
        return self.host.state == "running" and not self.host.cut_off and self.process != "off"

    @property
    def answers(self):
        return self.listens and self.process != "frozen"

    @property
    def up(self):
        return self.answers and self.process == "running" and self.has_data


@dataclass(eq=False, kw_only=True)
class Seat:
    """One row of the cluster's list. `node` has it now, or had it last."""

    id: str
    name: str
    known_as: str
    node: Node
    voter: bool = True
    started: bool = True
    since: float = 0
    contact: float = 0
    """When the leader last heard from it."""
    earlier: list[Node] = field(default_factory=list)
    """The nodes that had this id before."""

    @property
    def up(self):
        return self.started and self.node.up

    def __repr__(self):
        return f"the seat {self.id} of {self.node.host}"


class Raft:
    """`vault_api` and `etcd_script` need no more than this of a cluster."""

    def __init__(self, story, random):
        self.story = story
        self.random = random
        self.seats = []
        self.nodes = []
        self.before_a_removal = lambda seat: None
        self.elected_at = 0
        self._leader = None
        self._led_until = story.now - ELECTION

    @property
    def voters(self):
        return [seat for seat in self.seats if seat.voter]

    @property
    def has_majority(self):
        return sum(voter.up for voter in self.voters) > len(self.voters) // 2

    @property
    def leader(self):
        return self._leader if self._leader in self.seats and self._leader.up and self.has_majority else None

    def seat(self, seat_id):
        return next((seat for seat in self.seats if seat.id == seat_id), None)

    def hand_over(self, successor):
        self._leader = successor
        self.elected_at = self.story.now
        self.story.tell(f"{successor.node.host} leads")

    def remove(self, seat):
        """Nothing guards a live node or the quorum."""
        self.before_a_removal(seat)
        self.seats.remove(seat)
        self.story.tell(f"{seat} is removed")

    def tick(self):
        now = self.story.now
        if not self.leader and self.has_majority and now >= self._led_until + ELECTION:
            self.hand_over(self.random.choice([voter for voter in self.voters if voter.up]))
        if self.leader:
            self._led_until = now
            for seat in self.seats:
                seat.contact = now if seat.up else seat.contact
