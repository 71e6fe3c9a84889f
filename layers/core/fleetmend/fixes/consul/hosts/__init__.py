"""consul-hosts: removes what a dead host left in Consul."""
