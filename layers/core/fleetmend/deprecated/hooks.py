"""The released way to answer a lifecycle hook around a block of code. An error never completes the hook."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fleetmend.aws.hooks import still_holds
from fleetmend.core.hook_owner import HookOwner
from fleetmend.core.model import Request
from fleetmend.core.settings import Settings
from fleetmend.systems.autoscaling import AutoScaling
from fleetmend.systems.aws import Aws


@dataclass
class Hold:
    """What the block learns about its hook, and what it decides."""

    objection: str = ""
    """Why there is nothing to do for this hook."""
    keep: bool = False
    """Unless this is set, the block's normal end completes the hook."""


@contextmanager
def lifecycle(request: Request) -> Iterator[Hold]:
    hook, hold = request.hook, Hold()
    if hook:
        hold.objection = HookOwner.of(Settings.read(os.environ)).objection(hook)
        if not hold.objection and not still_holds(hook):
            hold.objection = "the hook no longer holds this instance"
    yield hold
    if hook and not hold.keep and not hold.objection:
        AutoScaling(Aws()).complete(hook)
