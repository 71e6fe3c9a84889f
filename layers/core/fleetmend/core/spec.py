"""How a fix declares itself. The command's flags, the console event, event routing and doctor follow from this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from pydantic import BaseModel

from fleetmend.core.checks import Check
from fleetmend.core.config import Config
from fleetmend.core.events import Event
from fleetmend.core.model import Request
from fleetmend.core.options import Option
from fleetmend.core.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Spec:
    """All that shared code knows of a fix. Every function loads every spec, so a spec imports no client library."""

    name: str
    module: str
    """Its `build(context, request)` returns the fix for each cluster. A workflow's module also has its `State`."""
    systems: tuple[str, ...] = ()
    """Keys of the config. It runs only if one of them has a cluster."""
    config: type[BaseModel] | None = None
    """A plugin's own section, under `plugins` in the config. It runs only if that is there."""
    workflow: bool = False
    """It takes many passes and keeps state. Otherwise it is a clean-up."""
    stored_as: str = ""
    """The fix under whose name its work is stored, where two names ask for the same work. By default its own."""
    sweeps: bool = True
    """It runs on the schedule, and in a `plan` or `apply` that names no fix."""
    binds_hosts: bool = False
    """It keeps a ledger of its nodes' instances, which launch events fill too. Its module may have
    `build_for_reading`, for a caller that may not read the token that changes raft."""
    options: tuple[Option, ...] = ()
    events: tuple[Event, ...] = ()
    checks: tuple[Check, ...] = ()
    undo: str = ""
    """A module whose `build_undo(context, passes)` returns the fix that restores what those passes removed."""
    cannot_undo: Mapping[str, str] = field(default_factory=dict)
    """By action: what `fleetmend undo` says instead."""
    when_named: Callable[[Settings], Settings] | None = None
    """Adjusts the settings of a command that names this fix."""
    needs_aws: Callable[[Config], bool] = lambda config: False
    """Whether it can do nothing without AWS. Where none is set up, it is then left out, and to name it is an error."""

    @property
    def is_plugin(self) -> bool:
        """The package's own fixes have their settings in the config's general keys."""
        return self.config is not None

    @property
    def stored_name(self) -> str:
        return self.stored_as or self.name

    def load(self) -> Any:
        """The fix's module. It is imported on demand, so that a function loads only its own."""
        return import_module(self.module)

    def is_configured(self, config: Config) -> bool:
        has_its_section = not self.is_plugin or self.name in config.plugins
        has_a_cluster = not self.systems or any(getattr(config, system) for system in self.systems)
        return has_its_section and has_a_cluster

    def cluster_names(self, config: Config) -> list[str]:
        return sorted({cluster.name for system in self.systems for cluster in getattr(config, system)})

    def not_taken(self, request: Request) -> list[str]:
        """The options that the request has, and this fix has no use for."""
        from_events = {name for event in self.events for name in event.fields}
        return sorted(request.options() - {option.key for option in self.options} - from_events)

    def sweeps_for(self, request: Request) -> bool:
        """Whether it is among the fixes of a request that names none."""
        return self.sweeps and not self.not_taken(request)
