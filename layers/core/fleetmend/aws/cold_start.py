"""What a function calls first. Nothing is imported before the garbage collector has been told to wait."""

import gc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fleetmend.core.spec import Spec


def spare_the_collector() -> None:
    """Imports and sweeps make many objects and few cycles. By default, it would walk them all again and again."""
    gc.set_threshold(50_000)


def handler_for(fix: "str | Spec") -> Callable[[Any, Any], dict[str, Any]]:
    """The Lambda handler of a fix, given by its name or its spec."""
    spare_the_collector()
    from fleetmend.aws import runtime

    return runtime.handler_for(fix)
