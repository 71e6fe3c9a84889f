"""Keeps the import paths of earlier releases working. Nothing in the package itself uses them."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "aws.checkup": ["deprecated.functions"],
    "aws.driver": ["deprecated.functions"],
    "aws.events": ["deprecated.functions"],
    "aws.hooks": ["deprecated.hooks"],
    "aws.notify": ["app.news", "app.notifications", "deprecated.functions"],
    "aws.queue": ["deprecated.functions"],
    "aws.telemetry": ["deprecated.functions"],
    "cli.render": ["cli.doctor.page"],
    "core.config_source": ["core.yaml_text"],
    "core.pods": ["core.listing", "deprecated.pods"],
    "fixes": ["deprecated.kinds"],
    "fixes.consul_hosts": ["fixes.consul.hosts.fix"],
    "fixes.consul_zombies": ["fixes.consul.zombies.fix", "deprecated.zombies"],
    "fixes.context": ["deprecated.context"],
    "fixes.doctor": ["app.doctor"],
    "fixes.etcd_checks": ["fixes.etcd.checks", "fixes.etcd.order"],
    "fixes.etcd_restart": ["deprecated.etcd"],
    "fixes.etcd_roll": ["deprecated.etcd"],
    "fixes.hosts": ["fixes.shared.host_fix"],
    "fixes.ledger": ["fixes.ledger.fix"],
    "fixes.nomad_clients": ["fixes.nomad.clients.fix"],
    "fixes.nomad_drain": ["deprecated.drain"],
    "fixes.nomad_leaving": ["fixes.nomad.region", "fixes.nomad.jobs", "fixes.nomad.leaving", "deprecated.leaving"],
    "fixes.nomad_roll": ["deprecated.roll"],
    "fixes.nomad_roll_steps": ["deprecated.roll"],
    "fixes.nomad_servers": ["fixes.nomad.servers.fix"],
    "fixes.salt_hosts": ["fixes.salt.hosts"],
    "fixes.salt_wake": ["fixes.salt.conclusion", "fixes.salt.plan", "deprecated.salt"],
    "fixes.undo": ["fixes.consul.zombies.undo", "deprecated.undo"],
    "fixes.workloads": ["deprecated.zombies"],
    "systems.catalog": ["systems.consul.catalog", "fixes.consul.zombies.entries"],
    "systems.deregister": ["fixes.consul.zombies.deregister"],
    "systems.gossip": ["fixes.shared.dead_members"],
    "systems.http": ["systems.calls"],
    "systems.kubernetes": ["deprecated.pods"],
    "systems.ssm": ["core.remote", "systems.remote.ssm"],
}
"""Each released module, and the modules that have its names now. A later one wins where two have the same name."""


def _names_of(released: str) -> dict[str, object]:
    names: dict[str, object] = {}
    for path in MOVED[released.removeprefix("fleetmend.")]:
        names |= vars(import_module(f"fleetmend.{path}"))
    return {name: value for name, value in names.items() if not name.startswith("__")}


def superseded_in(module: str) -> Callable[[str], object]:
    """A `__getattr__` for a module that is still in its place, and has lost some of its names."""

    def find(name: str) -> object:
        names = {} if name.startswith("_") else _names_of(module)
        if name not in names:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return names[name]

    return find


class _Importer(MetaPathFinder, Loader):
    """Python asks it last, so only for a module that has no file."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith("fleetmend.") and name.removeprefix("fleetmend.") in MOVED:
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_names_of(module.__name__))


def install() -> None:
    sys.meta_path.append(_Importer())
