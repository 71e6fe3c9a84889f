"""nomad-clients: removes what a dead client left in Nomad."""
