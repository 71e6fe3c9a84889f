# consul acl policy create -name fleetmend -rules @consul-policy.hcl

# Force-leave, raft peers, and handing over the leadership.
operator = "write"

# A server that is about to go is told to leave raft. Without this it goes with its seat, if the quorum can bear that.
# It also lets the token stop or reconfigure any agent, so narrow the prefix if your servers' names share one.
agent_prefix "" {
  policy = "write"
}

# Dead hosts, and the maintenance of a host that is about to go.
node_prefix "" {
  policy = "write"
}

# Zombies. With "read", consul-hosts still works and consul-zombies only plans.
service_prefix "" {
  policy = "write"
}
