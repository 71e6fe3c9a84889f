"""The truth about one cluster: how its hosts come and go, where names lead, and how a new node gets a seat."""

from itertools import count

from lab.simulation.peers.raft import Host, Node, Raft, Seat
from lab.simulation.peers.setup import BY_ADDRESS, BY_OWN_NAME, ETCD, VAULT
from lab.simulation.story import Story

PROMOTED_AFTER = 16
TICKS = 4
"""A long wait has this many, which is enough for a node to start, join and get its vote."""


class World:
    """It starts at rest. `slots` has the newest node for each of the cluster's places."""

    def __init__(self, setup, random, tally):
        self.setup = setup
        self.random = random
        self.tally = tally
        self.story = Story()
        self.raft = Raft(self.story, random)
        self.hosts = []
        self.names = {}
        self.dns_is_out = False
        self.on_change = lambda host: None
        self._numbers = count(1)
        self._seated = []
        self.slots = [self._new_node(self.launch(), slot) for slot in range(setup.size)]
        for node in self.slots:
            node.process = "running"
            node.has_data = True
            self._point_name_at(node)
            self._seat(node, voter=True)
        self.elapse(1000)

    def resolve(self, name):
        """The address, or None."""
        if name[0].isdigit():
            return name
        host = self.names.get(name)
        return host.address if host and (host.state == "running" or self.setup.names_linger) else None

    def holder_of(self, address):
        return next((host for host in self.hosts if host.address == address and host.state != "terminated"), None)

    def launch(self, address=None):
        number = next(self._numbers)
        address = address or f"10.0.{number // 250}.{number % 250 + 1}"
        self.hosts.append(host := Host(id=f"i-{number:017x}", address=address, since=self.story.now))
        self.story.tell(f"{host} is launched at {address}")
        self.on_change(host)
        return host

    def replace(self, slot, *, same_address=False, old_disk=False, starts_in=20):
        """The old disk is of use only under the old name or address."""
        old = self.slots[slot]
        is_free = not self.holder_of(old.host.address)
        node = self._new_node(self.launch(old.host.address if same_address and is_free else None), slot)
        if old_disk and old.has_data and node.known_as == old.known_as:
            node.id, node.name, node.has_data = old.id, old.name, True
            self.story.tell(f"{node.host} gets the disk of {old.host}")
        node.starts_at = self.story.now + starts_in
        self.slots[slot] = node
        self._point_name_at(node)
        if node.has_data and (seat := self.raft.seat(node.id)):
            self._take_over(seat, node)
        return node

    def _new_node(self, host, slot):
        setup = self.setup
        labels = {"random": f"{self.random.getrandbits(48):012x}", "an instance id": f"node-{host.id}"}
        name = labels.get(setup.label, f"node-{slot}")
        known_as = {BY_ADDRESS: host.address, BY_OWN_NAME: f"{host!r}.test"}.get(setup.naming, f"node-{slot}.test")
        node = Node(host=host, id=name if setup.system == VAULT else self._member_id(), name=name, known_as=known_as)
        self.raft.nodes.append(node)
        return node

    def _member_id(self):
        return f"{self.random.getrandbits(64):x}"

    def _point_name_at(self, node):
        if self.setup.naming != BY_ADDRESS:
            self.names[node.known_as] = node.host

    def set_state(self, host, state):
        host.state = state
        self.story.tell(f"{host} is {state}")
        if state == "terminated":
            host.ended = self.story.now
        for node in [node for node in self.raft.nodes if node.host is host]:
            node.process = "off"
            node.starts_at = self.story.now + 10 if state == "running" else None
            if state == "terminated":
                self.raft.nodes.remove(node)
        self.on_change(host)

    def wipe(self, node):
        self.story.tell(f"an operator wipes {node.host}")
        node.has_data = False
        node.process = "off"
        node.starts_at = self.story.now
        node.id = node.id if self.setup.system == VAULT else self._member_id()

    def elapse(self, seconds):
        for _ in range(TICKS):
            self.story.now += seconds / TICKS
            self.raft.tick()
            for node in self.raft.nodes:
                if node.host.state == "running" and not node.host.cut_off:
                    self._advance(node)

    def _advance(self, node):
        now = self.story.now
        seat = self.raft.seat(node.id)
        if node.starts_at is not None and now >= node.starts_at:
            if self.setup.system == ETCD and not node.has_data:
                self._join_etcd(node, seat)
                return
            node.starts_at = None
            node.process = "sealed" if self.setup.system == VAULT and self.random.random() < 0.4 else "running"
            self.story.tell(f"the node on {node.host} starts, {node.process}")
        elif node.process != "running" or not self.raft.leader:
            return
        elif not node.has_data:
            self._join_vault(node, seat)
        elif seat is None:
            node.process = "removed" if self.setup.system == VAULT else "off"
        elif not seat.voter and now >= seat.since + PROMOTED_AFTER:
            seat.voter = True
            self.story.tell(f"{seat} gets a vote")

    def _join_vault(self, node, seat):
        """A known id keeps its seat, at the new address. Raft refuses two ids at one address."""
        if any(other.known_as == node.known_as and other is not seat for other in self.raft.seats):
            return
        node.has_data = True
        if seat:
            self._take_over(seat, node)
        else:
            self._seat(node, voter=False)

    def _join_etcd(self, node, seat):
        """Its host asks for the add, and starts the member some time after."""
        raft = self.raft
        if not raft.leader:
            return
        if seat:
            node.process, node.has_data, node.starts_at = "running", True, None
            seat.started = True
            seat.since = self.story.now
            self.story.tell(f"the member on {node.host} starts")
        elif all(other.up and other.voter and other.known_as != node.known_as for other in raft.seats):
            self._seat(node, voter=not self.setup.learners).started = False
            node.starts_at = self.story.now + self.random.choice((5, 60, 2000))
        else:
            self.tally["an add is refused"] += 1

    def _seat(self, node, *, voter):
        now = self.story.now
        seat = Seat(id=node.id, name=node.name, known_as=node.known_as, node=node, voter=voter, since=now)
        seat.earlier = [other for other in self._seated if (other.id, other.known_as) == (node.id, node.known_as)]
        self._seated.append(node)
        self.raft.seats.append(seat)
        self.story.tell(f"{seat} is added at {seat.known_as}")
        return seat

    def _take_over(self, seat, node):
        self.tally[f"a seat is taken over {'at its' if seat.known_as == node.known_as else 'from a new'} address"] += 1
        self.story.tell(f"{node.host} takes over {seat}")
        seat.earlier.append(seat.node)
        self._seated.append(node)
        seat.node = node
        seat.known_as = node.known_as
