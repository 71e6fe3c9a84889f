"""The clean-ups for Nomad."""
