"""etcd-members: frees the raft seat of a terminated host."""

from fleetmend.core.context import Context
from fleetmend.core.model import Request
from fleetmend.fixes.shared.peers.fix import PeerFix
from fleetmend.systems.etcd.seats import EtcdSeats


class EtcdMembers(PeerFix):
    """The clean-up of one etcd cluster."""

    name = "etcd-members"
    action = "remove-member"


def build(context: Context, request: Request) -> list[EtcdMembers]:
    return [EtcdMembers(EtcdSeats(config, context), context, request) for config in context.config.etcd]
