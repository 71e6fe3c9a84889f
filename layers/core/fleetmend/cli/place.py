"""Where a command works: in a stack, or here."""

import getpass
import os
import shlex
import socket
from functools import cached_property

from fleetmend.app.commands import region_of
from fleetmend.cli.stack import Stack
from fleetmend.core.settings import Settings
from fleetmend.core.state import Store
from fleetmend.store import state_path, store_for
from fleetmend.systems.aws import Aws
from fleetmend.systems.references import local_path


def flags_of(*, stack: str | None, config: str | None, state_file: str | None = None, region: str | None = None) -> str:
    """What a command that is printed needs in order to come here too."""
    given = {"--config": config, "--stack": stack, "--state-file": state_file, "--region": region}
    return " ".join(f"{flag} {shlex.quote(value)}" for flag, value in given.items() if value)


class Place:
    """It never reads the config: a broken one must not stand in the way of a pause, the status or the record."""

    def __init__(self, *, stack: str | None, flags: str, settings: Settings) -> None:
        self.stack_name = stack
        self.flags = flags
        self.settings = settings

    @cached_property
    def stack(self) -> Stack | None:
        return Stack(self.stack_name) if self.stack_name else None

    @cached_property
    def store(self) -> Store:
        return self.stack.store if self.stack else store_for(self.settings, Aws().client)

    @property
    def flags_elsewhere(self) -> str:
        """For a command that is read in a log or a chat, and run in another directory with other variables."""
        config = self.settings.config
        if config and (path := local_path(config)):
            config = str(path.absolute())
        state_file = None if self.settings.table else str(state_path(self.settings).absolute())
        return flags_of(stack=None, config=config, state_file=state_file, region=region_of(self.settings))

    def caller(self) -> str:
        """Who runs the command, for the record."""
        arn = self.stack.caller() if self.stack else ""
        name = arn or _login()
        return name.encode(errors="replace").decode()[:300]


def _login() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = f"uid {os.getuid()}"
    behind_sudo = os.environ.get("SUDO_USER", user)
    return f"{user}@{socket.gethostname()}" + (f" (sudo by {behind_sudo})" if behind_sudo != user else "")
