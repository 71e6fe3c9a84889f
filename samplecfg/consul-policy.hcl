# consul acl policy create -name fleetmend -rules @consul-policy.hcl

# Force-leave and raft peers.
operator = "write"

node_prefix "" {
  policy = "write"
}

# Zombies. With "read", consul-hosts still works and consul-zombies only plans.
service_prefix "" {
  policy = "write"
}
