"""`fleetmend serve`: the fixes on a schedule, in one process."""
