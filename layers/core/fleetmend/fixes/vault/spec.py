"""How vault-peers is called, and what it needs."""

from fleetmend.fixes.shared.host_spec import peer_spec

SPEC = peer_spec(name="vault-peers", system="vault", module="fleetmend.fixes.vault.fix", action="remove-peer")
