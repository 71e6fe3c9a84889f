"""The `fleetmend` command."""
