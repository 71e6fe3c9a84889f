"""`fleetmend doctor`."""
