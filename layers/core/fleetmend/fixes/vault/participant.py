"""Vault's part in a drain, a roll or a join."""

from fleetmend.core.context import Context
from fleetmend.fixes.shared.peers.participant import PeerParticipant
from fleetmend.fixes.vault.fix import VaultPeers
from fleetmend.systems.vault import Vault


def build(context: Context) -> list[PeerParticipant]:
    return [PeerParticipant(Vault(config, context), VaultPeers, context) for config in context.config.vault]
