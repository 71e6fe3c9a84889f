"""consul-zombies: removes service instances whose workload is gone."""
