"""What a function does for a lifecycle hook before each pass. In apply mode, only the fix itself completes it."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from fleetmend.aws.driver import Step
from fleetmend.aws.telemetry import logger
from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError, StoreError
from fleetmend.core.hook_owner import HOOK_EVENTS, HookOwner
from fleetmend.core.journal import Entry
from fleetmend.core.model import HOOK_LIMIT, Action, Hook, Result
from fleetmend.core.settings import Settings
from fleetmend.core.spec import Spec
from fleetmend.core.state import Cell, Store, digest
from fleetmend.moved import superseded_in
from fleetmend.store import store_for
from fleetmend.systems.autoscaling import AutoScaling
from fleetmend.systems.aws import Aws

if not TYPE_CHECKING:
    __getattr__ = superseded_in(__name__)


def why_not_ours(step: Step, spec: Spec, settings: Settings) -> str:
    """Empty if the step has no hook, or one that this function of this stack answers."""
    hook = step.request.hook
    if hook is None:
        return ""
    objection = HookOwner.of(settings).objection(hook)
    if all(event.detail_type != HOOK_EVENTS[hook.transition] for event in spec.events):
        objection = f"{spec.name} answers no {hook.transition} hook"
    if objection:
        logger.info("a hook is left to its owner", reason=objection)
    return objection


def after_heartbeat(step: Step, fix: str, settings: Settings) -> Step:
    """Keeps our hook alive before anything else can fail. In plan mode, it is completed instead."""
    request = step.request
    if request.mode == "plan":
        release_at_once(step, fix, settings)
    elif request.hook and request.notice != "lapsed" and not still_holds(request.hook):
        return step.model_copy(update={"request": request.model_copy(update={"notice": "lapsed"})})
    return step


def still_holds(hook: Hook) -> bool:
    """Sends a heartbeat. Only Auto Scaling's own word ends a hold, and an error does not."""
    try:
        return AutoScaling(Aws()).heartbeat(hook)
    except RemoteError as error:
        logger.warning("no heartbeat", reason=str(error))
        return True


def take_on(hook: Hook, store: Store) -> None:
    """From now on, no change of mode completes this hook."""
    with suppress(StoreError):  # The pass meets the same error, and reports it.
        _taken_on(store, hook).write(True, time.time() + HOOK_LIMIT)


def _taken_on(store: Store, hook: Hook) -> Cell:
    return Cell(store, "hook", digest(hook.token))


def release_at_once(step: Step, fix: str, settings: Settings) -> None:
    """Completes an event's hook as if there were no stack. It needs neither the config nor the store.

    AWS may send an event twice. If the first came in apply mode, the run that it began answers the hook.
    """
    hook = step.request.hook
    if hook is None or step.request.trigger != "event" or step.request.notice == "lapsed":
        return
    aws, (instance,) = Aws(), step.request.instance_ids
    with suppress(StoreError):
        if _taken_on(store_for(settings, aws.client), hook).read():
            return
    AutoScaling(aws).complete(hook)
    name = "admit-host" if hook.transition == "launch" else "release-host"
    release = Action(name, instance, evidence="its fix is off, or in plan mode", host=instance, outcome="done")
    try:
        store, result = store_for(settings, aws.client), Result(fix, "", actions=[release])
        Entry(store, step.run, step.request, result, now=time.time(), keep=Config().retention).close()
    except StoreError as error:
        logger.error("the release was not recorded", reason=str(error))
