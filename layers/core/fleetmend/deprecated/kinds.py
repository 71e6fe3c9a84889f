"""The released table of fixes, which the specs replace."""

from typing import Any, NamedTuple

from fleetmend.core.model import Request
from fleetmend.core.spec import Spec
from fleetmend.fixes.registry import BUILT_IN, spec_of


class Kind(NamedTuple):
    """What the table said of one fix. `options` are fields of a request."""

    systems: tuple[str, ...]
    options: tuple[str, ...]
    sweeps: bool = True
    workflow: bool = False


def _kind(spec: Spec) -> Kind:
    fields = [*(option.key for option in spec.options), *(name for event in spec.events for name in event.fields)]
    return Kind(spec.systems, tuple(dict.fromkeys(fields)), sweeps=spec.sweeps, workflow=spec.workflow)


FIXES = {spec.name: _kind(spec) for spec in BUILT_IN}


def sweeps_for(request: Request) -> list[str]:
    return [spec.name for spec in BUILT_IN if spec.sweeps_for(request)]


def module(name: str) -> Any:
    return spec_of(name).load()
