"""What a function calls first. It imports the rest while the garbage collector is off."""

import gc
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fleetmend.core.spec import Spec


def handler_for(fix: "str | Spec") -> Callable[[Any, Any], dict[str, Any]]:
    """The Lambda handler of a fix, given by its name or its spec."""
    is_cold = gc.isenabled() and "fleetmend.aws.runtime" not in sys.modules
    if is_cold:
        gc.disable()
    try:
        from fleetmend.aws import runtime

        return runtime.handler_for(fix)
    finally:
        if is_cold:
            gc.freeze()  # Modules stay for good, so no later collection need walk them either.
            gc.enable()
