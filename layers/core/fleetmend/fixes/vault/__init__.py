"""vault-peers and Vault's part in a drain, a roll and a join. The rules are in `shared/peers`."""
