"""Asks Auto Scaling whether a hook still holds its host. A heartbeat is the only way to ask.

An error is no answer, and each question takes it in the way that does less harm.
"""

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Request
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.systems.autoscaling import AutoScaling

EVENT_IS_FRESH_FOR = 15
"""Seconds. Any hook holds its instance for 30 without a heartbeat, and the next pass must come within those too."""


def hook_has_lapsed(context: Context, request: Request) -> bool:
    """Asked before a deadline starts, and before each change. It raises if Auto Scaling does not say.

    `aws.hooks.still_holds` takes an error for a hold, because it decides only whether to try again, and to stop trying
    would abandon a held host. Here a hold is the licence to drain. After a lapse the host may be back from a warm pool
    and at work, so that takes Auto Scaling's own word.
    """
    if request.hook is None or request.noticed is None or context.clock() < request.noticed + EVENT_IS_FRESH_FOR:
        return False
    return not AutoScaling(context.aws).heartbeat(request.hook)


def is_being_taken(context: Context, state: DrainState) -> bool:
    """Asked before a drain is undone. On an error the hook counts as holding, until the drain's limit."""
    if state.phase == "returning":
        return False
    if state.hook is None:
        return state.spot_warning is not None and context.clock() < state.limit
    try:
        return AutoScaling(context.aws).heartbeat(state.hook)
    except RemoteError:
        return context.clock() < state.limit
