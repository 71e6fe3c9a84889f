"""nomad-servers: removes dead servers from Nomad's gossip and raft."""
