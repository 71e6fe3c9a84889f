"""The `FLEETMEND_*` variables. A command or an invocation reads them here, once, and hands the result on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from fleetmend.core.errors import UsageError
from fleetmend.core.model import Mode


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Where fleetmend runs. What it works on is in the `Config`. An empty text means that a variable is not set.

    A value that can be wrong is checked where it is used, so that it does not stand in the way of a pause.
    """

    config: str = ""
    """The config's path, or a reference to it."""
    salt: Literal["off", "local", "tagged"] = "off"
    """Where the Salt master is, if the config does not say."""
    named_systems: frozenset[str] = frozenset()
    """Those whose own fix the command names."""
    table: str = ""
    state_file: Path | None = None
    state_home: Path | None = None
    """The store is the DynamoDB `table`, or else the SQLite `state_file`, or else a file under `state_home`."""
    stack: str = ""
    function: str = ""
    """The Lambda function that this process is."""
    mode_text: str = ""
    topic: str = ""
    webhook: str = field(default="", repr=False)
    state_machine: str = ""
    queue: str = ""
    hook_name: str = "fleetmend-drain"
    join_hook_name: str = "fleetmend-join"
    hook_groups: str = "*"
    parameter_cache_text: str = ""
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For the tools' own variables, such as CONSUL_HTTP_ADDR."""

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Self:
        return cls(
            config=environ.get("FLEETMEND_CONFIG", "").strip(),
            salt=_salt(environ.get("FLEETMEND_SALT", "false")),
            table=environ.get("FLEETMEND_TABLE", ""),
            state_file=_path(environ.get("FLEETMEND_STATE")),
            state_home=_path(environ.get("XDG_STATE_HOME")),
            stack=environ.get("FLEETMEND_STACK", ""),
            function=environ.get("AWS_LAMBDA_FUNCTION_NAME", ""),
            mode_text=environ.get("FLEETMEND_MODE", ""),
            topic=environ.get("FLEETMEND_TOPIC", ""),
            webhook=environ.get("FLEETMEND_WEBHOOK", ""),
            state_machine=environ.get("FLEETMEND_MACHINE", ""),
            queue=environ.get("FLEETMEND_QUEUE", ""),
            hook_name=environ.get("FLEETMEND_HOOK") or cls.hook_name,
            join_hook_name=environ.get("FLEETMEND_JOIN_HOOK") or cls.join_hook_name,
            hook_groups=environ.get("FLEETMEND_GROUPS") or cls.hook_groups,
            parameter_cache_text=environ.get("FLEETMEND_PARAMETER_CACHE", ""),
            environ=dict(environ),
        )

    @property
    def mode(self) -> Mode:
        """The stack's mode."""
        match self.mode_text.strip().lower():
            case "" | "plan":
                return "plan"
            case "apply":
                return "apply"
        raise UsageError("FLEETMEND_MODE: expected plan or apply")

    @property
    def parameter_cache(self) -> int:
        """Seconds for which a function keeps what it has read from Parameter Store."""
        text = self.parameter_cache_text.strip() or "0"
        if not text.isdecimal():
            raise UsageError("FLEETMEND_PARAMETER_CACHE: expected a number of seconds")
        return int(text)

    def with_salt_here(self) -> Self:
        """Takes this host for the Salt master, unless the variable says where that is."""
        return self if "FLEETMEND_SALT" in self.environ else replace(self, salt="local")


def _salt(text: str) -> Literal["off", "local", "tagged"]:
    if text == "false":
        return "off"
    return "local" if text == "local" else "tagged"


def _path(text: str | None) -> Path | None:
    return Path(text) if text else None
