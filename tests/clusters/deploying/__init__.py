"""From `fleetmend init` to a stack on the emulator, with the real SAM CLI and the real OpenTofu."""
