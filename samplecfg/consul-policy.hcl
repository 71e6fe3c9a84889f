# consul acl policy create -name fleetmend -rules @consul-policy.hcl

# Force-leave and raft peers.
operator = "write"

node_prefix "" {
  policy = "write"
}

# The copy that is stored before a host is removed includes its services.
service_prefix "" {
  policy = "read"
}
