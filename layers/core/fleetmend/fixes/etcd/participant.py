"""etcd's part in a drain, a roll or a join."""

from dataclasses import replace

from fleetmend.core.config import EtcdCluster
from fleetmend.core.context import Context
from fleetmend.fixes.etcd.members.fix import EtcdMembers
from fleetmend.fixes.etcd.restarting import restarting_members
from fleetmend.fixes.shared.peers.participant import PeerParticipant
from fleetmend.systems.etcd.seats import EtcdSeats
from fleetmend.systems.peers import Reading

RESTARTING = "is being restarted by etcd-restart"


class SeatsBesideRestarts(EtcdSeats):
    """A member whose restart has been sent may look healthy, and be down a moment later. Nobody counts on it."""

    def __init__(self, config: EtcdCluster, context: Context) -> None:
        super().__init__(config, context)
        self._context = context

    def read(self) -> Reading:
        reading = super().read()
        restarting = restarting_members(self._context.store, self.config.name, now=self._context.clock())
        peers = [replace(peer, doubt=RESTARTING) if peer.id in restarting else peer for peer in reading.peers]
        return replace(reading, peers=peers)


def build(context: Context) -> list[PeerParticipant]:
    clusters = [SeatsBesideRestarts(config, context) for config in context.config.etcd]
    return [PeerParticipant(seats, EtcdMembers, context) for seats in clusters]
