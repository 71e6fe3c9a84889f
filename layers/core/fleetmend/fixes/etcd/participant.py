"""etcd's part in a drain, a roll or a join."""

from fleetmend.core.context import Context
from fleetmend.fixes.etcd.members.fix import EtcdMembers
from fleetmend.fixes.shared.peers.participant import PeerParticipant
from fleetmend.systems.etcd.seats import EtcdSeats


def build(context: Context) -> list[PeerParticipant]:
    return [PeerParticipant(EtcdSeats(config, context), EtcdMembers, context) for config in context.config.etcd]
