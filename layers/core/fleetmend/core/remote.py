"""The scripts that run on hosts, and the protocol that runs them. Each script is a file in its system's package."""

import base64
import re
import shlex
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Protocol

from fleetmend.core.errors import RemoteError

DELIVERY = 30
"""Seconds after which a command is void. SSM may deliver one much later, so each script checks the time itself."""
PATIENCE = 25
"""Seconds for which a transport waits for a script to end."""


class Transport(Protocol):
    """Runs one script on hosts: through SSM, over SSH, or here.

    It adds the parameter `Deadline`, after which the script refuses to begin.
    """

    def unreachable(self, hosts: Sequence[str]) -> dict[str, str]:
        """Those that it cannot reach, each with a sentence that names it and says why."""

    def run(self, instance: str, parameters: Mapping[str, object]) -> str:
        """The script's output. A `RemoteError` that is no `ScriptExited` does not say whether the script ran."""


class ScriptExited(RemoteError):
    """The script ran on its host, and ended with a status other than 0."""

    def __init__(self, message: str, *, exit_status: int) -> None:
        super().__init__(message, code="script")
        self.exit_status = exit_status


@dataclass(frozen=True)
class HostScript:
    """A POSIX shell script that reads each parameter from a variable: `PeerUrls` from `$peer_urls`."""

    name: str
    """Its SSM document is `STACK-NAME`."""
    package: str
    shell: str
    """The script's file. A line `. ./PATH` in it stands for the text of that file, since a host has none of them."""
    program: str = ""
    """A file in another language, which the script gets from the function `print_program`."""

    def text(self, parameters: Mapping[str, object]) -> str:
        """All that a shell needs to run it: the variables, the program, and the script."""
        lines = [f"{_variable(name)}={shlex.quote(str(value))}" for name, value in parameters.items()]
        if self.program:
            lines += ["print_program() {", "cat <<'END_OF_PROGRAM'", self._read(self.program), "END_OF_PROGRAM", "}"]
        shell = re.sub(r"^\. \./(\S+)$", lambda line: self._read(line[1]) + "\n", self._read(self.shell), flags=re.M)
        return "\n".join([*lines, shell, ""])

    def _read(self, name: str) -> str:
        return files(self.package).joinpath(name).read_text(encoding="utf-8").rstrip("\n")


def _variable(parameter: str) -> str:
    if not re.fullmatch(r"[A-Z][A-Za-z0-9]*", parameter):
        raise ValueError(f"{parameter!r} is not the name of a script's parameter")
    return re.sub(r"\B([A-Z])", r"_\1", parameter).lower()


def script_failed(host: str, errors: str) -> RemoteError:
    """A program's own log may follow the script's last word, which is therefore marked."""
    _, marker, rest = errors.rpartition("fleetmend: ")
    lines = rest.strip().splitlines() or ["failed"]
    reason = lines[0] if marker else lines[-1]
    return RemoteError(f"{host}: {reason[:300]}", code="script")


def inflated(text: str) -> bytes:
    """Scripts compress what they print, because SSM cuts it at 24,000 characters."""
    try:
        return zlib.decompress(base64.b64decode(text), wbits=47)
    except (ValueError, zlib.error):
        raise RemoteError("a script's output was cut short or garbled") from None
