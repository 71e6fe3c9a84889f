"""vault-peers: frees the raft seat of a terminated host."""

from fleetmend.core.context import Context
from fleetmend.core.model import Request
from fleetmend.fixes.shared.peers.fix import PeerFix
from fleetmend.systems.vault import Vault


class VaultPeers(PeerFix):
    """The clean-up of one Vault cluster."""

    name = "vault-peers"
    action = "remove-peer"


def build(context: Context, request: Request) -> list[VaultPeers]:
    return [VaultPeers(Vault(config, context), context, request) for config in context.config.vault]
