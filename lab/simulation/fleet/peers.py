"""Vault's or etcd's servers in a fleet. The real adapters reach them through the wire of `simulation/peers`."""

from types import SimpleNamespace

from lab.simulation.fleet.raft import Raft, Server
from lab.simulation.peers import raft as model
from lab.simulation.peers.setup import ETCD, VAULT

NOTICED_AFTER = {VAULT: 8, ETCD: 0}


class Peer(Server):
    """Its id is hexadecimal, as etcd's must be."""

    @property
    def id(self):
        return f"{int(self.host.id[2:], 16):x}"


class PeerRaft(Raft):
    """No timer frees a seat. If fleetmend does not, an operator does in the end, and wipes a host that returns."""

    def __init__(self, system, story, random):
        super().__init__(system, story, random, cleans_up=False, promotion=16)

    def join(self, host):
        self.servers.setdefault(host, Peer(host, lag=NOTICED_AFTER[self.system]))
        return super().join(host)

    def healthy(self, server):
        return server.up or self.story.now < server.down_at + server.lag

    def takes_another(self):
        """etcd refuses an add while a member is dead, or is still a learner."""
        return self.system == VAULT or all(server.up and server.seat == "voter" for server in self.seated)


class PeersAsSeen:
    """A fleet as the wire needs it: as the world, the raft and the judge of `simulation/peers`."""

    def __init__(self, world, judge):
        self.story = world.story
        self.setup = SimpleNamespace(system=world.setup.peers, in_reach=world.setup.servers_in_reach)
        self.dns_is_out = False
        self.raft = self
        self._world = world
        self._judge = judge
        self._raft = world.peers

    def resolve(self, name):
        return name

    @property
    def nodes(self):
        return [_node(server) for server in self._raft.servers.values() if server.host.state == "running"]

    @property
    def seats(self):
        return [self._seat(server) for server in self._raft.seated]

    @property
    def leader(self):
        return self._raft.leader and self._seat(self._raft.leader)

    @property
    def elected_at(self):
        return self._raft.elected_at

    def seat(self, seat_id):
        return next((self._seat(server) for server in self._raft.seated if server.id == seat_id), None)

    def remove(self, seat):
        server = self._raft.servers[seat.node.host]
        self._judge.remove_seat(server)
        self._raft.force_leave(server, prune=True)

    def hand_over(self, successor):
        self._judge.hand_over(self._raft.leader)
        self._raft.hand_over(self._raft.servers[successor.node.host])

    def _seat(self, server):
        node = _node(server)
        contact = self.story.now if server.up else server.down_at
        voter = server.seat == "voter"
        return model.Seat(id=node.id, name=node.name, known_as=node.known_as, node=node, voter=voter, contact=contact)


def _node(server):
    host = server.host
    process = "off" if not host.booted else "frozen" if server.hangs else "running"
    return model.Node(
        host=host, id=server.id, name=repr(host), known_as=host.address, process=process, has_data=bool(server.seat)
    )
