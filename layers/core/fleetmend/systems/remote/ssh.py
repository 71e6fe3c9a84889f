"""Runs a script on a host through the system's `ssh`, just as SSM would."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from fleetmend.core.config import SshHosts
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.remote import DELIVERY, PATIENCE, HostScript, ScriptExited, script_failed
from fleetmend.systems.calls import each

_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "NoHostAuthenticationForLocalhost=no",
    "ConnectTimeout=8",
    "RequestTTY=no",
    "RemoteCommand=none",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "ControlMaster=no",  # It uses a shared connection that is open, and leaves none behind.
)
"""These win over the user's config, which decides all else: the user, the key, the port, a jump host."""
_BEGIN = "fleetmend-script-begins"
"""The shell prints this first. What comes before is a login script's chatter, and without it nothing has run."""
_HOME = '[ "$(id -u)" = 0 ] || : "${FLEETMEND_HOME:=$HOME/.local/state/fleetmend}"'
"""A script keeps its markers under /var/lib unless it is told otherwise, and that takes root."""
_ADDRESS = 'FLEETMEND_ADDRESS=$(echo "$1" | cut -d" " -f3)'
"""The address at which the host was reached. It comes as an argument, since sudo drops the variable that holds it."""
_SHELL = 'sh -s "$SSH_CONNECTION"'
_SSH_FAILED = 255


class Ssh:
    """The `Transport` for hosts outside EC2. A host is a name as `ssh` takes it."""

    def __init__(self, script: HostScript, settings: SshHosts) -> None:
        self._script = script
        self._settings = settings
        self._clock_errors: dict[str, float] = {}
        """How far each host's clock is ahead of ours, at the least. A script holds its deadline against that clock."""

    def unreachable(self, hosts: Sequence[str]) -> dict[str, str]:
        def reason(host: str) -> str:
            try:
                self._read_clock(host)
            except RemoteError as error:
                return str(error)
            return ""

        return {host: why for host, why in zip(hosts, each(reason, hosts), strict=True) if why}

    def run(self, instance: str, parameters: Mapping[str, object]) -> str:
        if instance not in self._clock_errors:
            self._read_clock(instance)
        deadline = int(time.time() + self._clock_errors[instance]) + DELIVERY
        given = {name: value for name, value in parameters.items() if value != ""}
        return self._shell(instance, f"{_HOME}\n{_ADDRESS}\n{self._script.text({'Deadline': deadline, **given})}")

    def _read_clock(self, host: str) -> None:
        answer = self._shell(host, "date +%s").strip()
        if not answer.isdecimal():
            raise RemoteError(f"{host} did not say what time it is")
        self._clock_errors[host] = int(answer) - time.time()

    def _shell(self, host: str, script: str) -> str:
        # A shell reads to the closing brace before it runs a line, so a script that arrives in part does nothing.
        done = self._ssh(host, f"{{\necho {_BEGIN}\n{script}\n}} </dev/null\n")
        _, began, output = done.stdout.partition(f"{_BEGIN}\n")
        if done.returncode == _SSH_FAILED or done.returncode < 0:
            raise RemoteError(f"ssh to {host} failed: {_last_words(done.stderr)}")
        if not began:
            shell = "sudo" if self._settings.sudo else "a shell"
            raise RemoteError(f"ssh reached {host}, but {shell} did not run there: {_last_words(done.stderr)}")
        if done.returncode:
            raise ScriptExited(str(script_failed(host, done.stderr)), exit_status=done.returncode)
        return output

    def _ssh(self, host: str, text: str) -> subprocess.CompletedProcess[str]:
        config = ["-F", os.path.expanduser(self._settings.config_file)] if self._settings.config_file else []
        options = [f"-o{option}" for option in _OPTIONS]
        command = ["ssh", *config, *options, "--", host, f"sudo -n {_SHELL}" if self._settings.sudo else _SHELL]
        try:
            # A jump host does not get the options. With no terminal and no askpass, it cannot prompt either.
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
                start_new_session=True,
                encoding="utf-8",
                errors="replace",
            )
        except FileNotFoundError:
            raise UsageError("the config has `ssh` hosts, and no ssh client is installed here") from None
        with process:
            try:
                output, errors = process.communicate(text, timeout=PATIENCE)
            except BaseException as error:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # A proxy command goes with it.
                if isinstance(error, subprocess.TimeoutExpired):
                    raise RemoteError(f"{host} did not finish in {PATIENCE} s", code="unfinished") from None
                raise
        return subprocess.CompletedProcess(command, process.returncode, output, errors)


def _last_words(errors: str) -> str:
    """ssh often gives the cause in one line and the result in the next."""
    lines = [line.strip() for line in errors.splitlines() if line.strip()]
    return " ".join(lines[-2:])[:400] or "it gave no reason"
