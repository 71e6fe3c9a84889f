"""The fixes for Consul."""
