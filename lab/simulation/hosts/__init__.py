"""Hosts of Consul and Nomad that come and go, with the clean-ups at work."""
