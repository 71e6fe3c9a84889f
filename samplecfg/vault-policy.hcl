# vault policy write fleetmend vault-policy.hcl
# It gives no access to any secret. Write it in the root namespace.

# The seats, and the cluster's opinion of each.
path "sys/storage/raft/configuration" {
  capabilities = ["read"]
}

path "sys/storage/raft/autopilot/state" {
  capabilities = ["read"]
}

# After how long a silence the leader misses a node.
path "sys/storage/raft/autopilot/configuration" {
  capabilities = ["read"]
}

# A fresh sign of life from a voter that does not answer at its own address.
path "sys/ha-status" {
  capabilities = ["read"]
}

# Free a terminated host's seat.
path "sys/storage/raft/remove-peer" {
  capabilities = ["update"]
}

# Hand over before a drain or a roll lets the leader's host go.
path "sys/step-down" {
  capabilities = ["update", "sudo"]
}

# Only for `fleetmend doctor`: the token's rights and its expiry. Vault's `default` policy has these two as well.
path "sys/capabilities-self" {
  capabilities = ["update"]
}

path "auth/token/lookup-self" {
  capabilities = ["read"]
}
