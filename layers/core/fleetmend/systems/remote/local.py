"""Runs a script on this host, just as SSM would on another."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from fleetmend.core.errors import RemoteError
from fleetmend.core.remote import DELIVERY, PATIENCE, HostScript, script_failed


class Local:
    """A `Transport` for a command that runs on the host in question. It takes every instance to be this one."""

    def __init__(self, script: HostScript) -> None:
        self._script = script

    def unreachable(self, hosts: Sequence[str]) -> dict[str, str]:
        return {}

    def run(self, instance: str, parameters: Mapping[str, object]) -> str:
        text = self._script.text({"Deadline": int(time.time()) + DELIVERY, **parameters})
        # The script keeps its markers under /var/lib unless it is told otherwise, and that takes root.
        env = {"FLEETMEND_HOME": str(Path.home() / ".cache/fleetmend"), **os.environ}
        try:
            done = subprocess.run(["sh"], input=text, env=env, capture_output=True, text=True, timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            raise RemoteError(f"the {self._script.name} script did not finish in {PATIENCE} s") from None
        if done.returncode:
            raise script_failed("this host", done.stderr)
        return done.stdout
