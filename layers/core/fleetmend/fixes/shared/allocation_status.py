"""What the `ClientStatus` of a Nomad allocation says about its tasks."""

RUNNING = ("pending", "running")
ENDED = ("complete", "failed")
"""An allocation with neither kind of status is out of Nomad's sight, and may still run."""
