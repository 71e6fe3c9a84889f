"""Real Consul, Nomad, etcd, Salt and Kubernetes processes on loopback, and what acts on them."""
