"""Repairs what routine infrastructure events leave broken.

The names in `__all__` are the public API, with which another package adds a fix. Each is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fleetmend import moved

if TYPE_CHECKING:
    from fleetmend.aws.cold_start import handler_for
    from fleetmend.core.checks import Check, Examiner, Finding
    from fleetmend.core.context import Context
    from fleetmend.core.errors import FleetmendError, RemoteError, UsageError
    from fleetmend.core.events import Envelope, Event
    from fleetmend.core.hosts import Instance, Provider, instance_in
    from fleetmend.core.model import DONE, Action, Fix, Outcome, Plan, Quorum, Request, Skip
    from fleetmend.core.options import Option
    from fleetmend.core.spec import Spec
    from fleetmend.core.testimony import Testimony, Verdict, alive, gone, unheard, unknown, weigh
    from fleetmend.core.values import Duration, Name, Strict
    from fleetmend.fixes.shared.host_spec import HOST_EVENTS, INSTANCE_OPTION

__all__ = [
    "DONE",
    "HOST_EVENTS",
    "INSTANCE_OPTION",
    "Action",
    "Check",
    "Context",
    "Duration",
    "Envelope",
    "Event",
    "Examiner",
    "Finding",
    "Fix",
    "FleetmendError",
    "Instance",
    "Name",
    "Option",
    "Outcome",
    "Plan",
    "Provider",
    "Quorum",
    "RemoteError",
    "Request",
    "Skip",
    "Spec",
    "Strict",
    "Testimony",
    "UsageError",
    "Verdict",
    "alive",
    "gone",
    "handler_for",
    "instance_in",
    "unheard",
    "unknown",
    "weigh",
]

_MODULES = {
    "aws.cold_start": ("handler_for",),
    "core.checks": ("Check", "Examiner", "Finding"),
    "core.context": ("Context",),
    "core.errors": ("FleetmendError", "RemoteError", "UsageError"),
    "core.events": ("Envelope", "Event"),
    "core.hosts": ("Instance", "Provider", "instance_in"),
    "core.model": ("DONE", "Action", "Fix", "Outcome", "Plan", "Quorum", "Request", "Skip"),
    "core.options": ("Option",),
    "core.spec": ("Spec",),
    "core.testimony": ("Testimony", "Verdict", "alive", "gone", "unheard", "unknown", "weigh"),
    "core.values": ("Duration", "Name", "Strict"),
    "fixes.shared.host_spec": ("HOST_EVENTS", "INSTANCE_OPTION"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"fleetmend.{module}"), name)
        raise AttributeError(f"module 'fleetmend' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


moved.install()
