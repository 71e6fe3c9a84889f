"""Answers a lifecycle hook, outside the engine: neither plan mode nor a pause may hold up a scale-in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fleetmend.aws.telemetry import logger
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Request
from fleetmend.systems.autoscaling import AutoScaling
from fleetmend.systems.aws import Aws


@dataclass
class Hold:
    objection: str = ""
    """Why there is nothing to do for this hook."""
    keep: bool = False
    """Set once something is sure to call again. Until then, any way out completes the hook."""


@contextmanager
def lifecycle(request: Request) -> Iterator[Hold]:
    hook, scaling = request.hook, AutoScaling(Aws())
    if hook is None:
        yield Hold()
        return
    if hook.name != (os.environ.get("FLEETMEND_HOOK") or "fleetmend-drain"):
        yield Hold(f"the hook {hook.name} is not fleetmend's")
        return
    try:
        hold = Hold("" if scaling.heartbeat(hook) else "the hook no longer holds this instance")
    except RemoteError as error:
        logger.warning("no heartbeat", reason=str(error))
        hold = Hold()
    try:
        yield hold
    except Exception:
        scaling.complete(hook)
        raise
    if not hold.keep and not hold.objection:
        scaling.complete(hook)
