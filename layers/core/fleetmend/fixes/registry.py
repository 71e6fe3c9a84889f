"""Finds the specs: those of this package's folders, and those that other packages add."""

import re
import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pkgutil import iter_modules

from pydantic import BaseModel

from fleetmend import fixes
from fleetmend.core.checks import Check
from fleetmend.core.config import Config
from fleetmend.core.errors import UsageError, explain
from fleetmend.core.events import Event
from fleetmend.core.model import Request
from fleetmend.core.options import Option
from fleetmend.core.spec import Spec
from fleetmend.core.values import nearest

_IN_ORDER = (
    "consul.hosts",
    "consul.zombies",
    "nomad.clients",
    "nomad.servers",
    "lifecycle.drain",
    "lifecycle.roll",
    "lifecycle.join",
    "etcd",
    "salt",
    "etcd.members",
    "ledger",
)
"""In the order in which a sweep runs them. Any other system's folder that has a spec comes after them."""
_SYSTEMS_FOLDERS = [found.name for found in iter_modules(fixes.__path__) if found.ispkg and found.name not in _IN_ORDER]
FOLDERS = (*_IN_ORDER, *(name for name in _SYSTEMS_FOLDERS if find_spec(f"fleetmend.fixes.{name}.spec")))
_MODULES = [import_module(f"fleetmend.fixes.{folder}.spec") for folder in FOLDERS]
BUILT_IN: tuple[Spec, ...] = tuple(
    spec for module in _MODULES for spec in (module.SPEC, *getattr(module, "OTHER_NAMES", ()))
)

ENTRY_POINTS = "fleetmend.fixes"
_TAKEN_OPTIONS = {
    "command",
    "config",
    "doctor",
    "fixes",
    "help",
    "json",
    "stack",
    "region",
    "status",
    "step",
    "timeout",
}
_TAKEN_OPTIONS |= {"detail", "function", "source", "state_file", "typed"}
"""Words that the command line or a function's event uses for something else."""


@dataclass
class Plugins:
    """The fixes of other packages, by name."""

    specs: dict[str, Spec] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """Why each of the others cannot be used. That must not stand in the way of a pause, or of another fix."""

    def add(self, spec: Spec) -> None:
        if self.specs.get(spec.name) == spec:
            return
        if objection := _objection(spec, [*BUILT_IN, *self.specs.values()]):
            raise UsageError(objection)
        self.specs[spec.name] = spec


def register(spec: Spec) -> None:
    """Add a fix that has no entry point, as in a function that is not built from a package."""
    if find(spec.name) != spec:
        installed().add(spec)


@cache
def installed() -> Plugins:
    """Imports the module of each entry point."""
    found = Plugins()
    for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: (entry.name, entry.value)):
        try:
            with redirect_stdout(sys.stderr):
                spec = entry.load()
            if not isinstance(spec, Spec) or spec.name != entry.name:
                raise UsageError(f"expected a fleetmend.Spec with the name {entry.name!r}")
            found.add(spec)
        except (Exception, SystemExit) as error:
            found.broken[entry.name] = f"the plugin {entry.name} ({entry.value}) cannot be used: {explain(error)}"
    # Of two packages with one name, neither may act on a config section that was meant for the other.
    found.specs = {name: spec for name, spec in found.specs.items() if name not in found.broken}
    return found


def all_specs() -> list[Spec]:
    return [*BUILT_IN, *installed().specs.values()]


def all_names() -> list[str]:
    """It imports no plugin."""
    return [*(spec.name for spec in BUILT_IN), *_entry_point_names()]


@cache
def _entry_point_names() -> list[str]:
    return [entry.name for entry in entry_points(group=ENTRY_POINTS)]


def find(name: str) -> Spec | None:
    for spec in BUILT_IN:
        if spec.name == name:
            return spec
    return installed().specs.get(name)


def spec_of(name: str) -> Spec:
    if spec := find(name):
        return spec
    if problem := installed().broken.get(name):
        raise UsageError(problem)
    raise UsageError(f"unknown fix {name[:40]!r}; {nearest(name[:40], [spec.name for spec in all_specs()])}")


def stored_name_of(name: str) -> str:
    """The same for two names of one workflow. A name that is no longer known stands for itself."""
    return next((spec.stored_name for spec in BUILT_IN if spec.name == name), name)


def is_workflow(name: str) -> bool:
    spec = find(name)
    return spec is not None and spec.workflow


def options_of(specs: Collection[Spec]) -> list[Option]:
    """Each option once, though several fixes may take it."""
    return list({option.name: option for spec in specs for option in spec.options}.values())


def _objection(plugin: Spec, others: Collection[Spec]) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", plugin.name) or len(plugin.name) > 40:
        return "its name must be up to 40 small letters, digits and hyphens, such as stale-dns"
    if plugin.name in ("undo", *(spec.name for spec in others)):
        return f"the name {plugin.name} is taken"
    if not (isinstance(plugin.config, type) and issubclass(plugin.config, BaseModel)):
        return "its spec needs `config`, the model of its section in the config"
    plugin.config.model_json_schema()  # Raises for a model that cannot be built.
    if plugin.workflow or plugin.undo or plugin.when_named:
        return "`workflow`, `undo` and `when_named` are not for plugins"
    for name, kind in (("options", Option), ("events", Event), ("checks", Check)):
        given = getattr(plugin, name)
        if not isinstance(given, tuple | list) or not all(isinstance(item, kind) for item in given):
            return f"its `{name}` must be a tuple of fleetmend.{kind.__name__}"
    if unknown := [system for system in plugin.systems if system not in Config.model_fields]:
        return f"its system {unknown[0]!r} is no key of the config"
    return _objection_to_options(plugin, options_of(others))


def _objection_to_options(plugin: Spec, known: Collection[Option]) -> str:
    """All fixes share one command line. A plugin may take another fix's option, but not define its name anew."""
    if not all(isinstance(option.help, str) and isinstance(option.metavar, str | None) for option in plugin.options):
        return "the `help` and `metavar` of an option are texts"
    taken = {*_TAKEN_OPTIONS, *Request.model_fields, *(option.name for option in known)}
    for option in (option for option in plugin.options if option not in known):
        if option.name in taken or option.field or not re.fullmatch(r"[a-z][a-z0-9_]*", option.name):
            return f"its option {option.name!r} needs a name of small letters and _ that is not taken, and no `field`"
        taken.add(option.name)
    # A fix that ignored such a field would act on everything where it was asked about one thing.
    keys = {option.key for option in plugin.options}
    if stray := [name for event in plugin.events for name in event.fields if name not in keys]:
        return f"its events give {stray[0]}, so it needs that option too"
    return ""
