"""The mode in which a function takes a step.

An event arrives with the stack's `Mode`, but the config may give its fix another, and reading the config can fail or
have to wait its turn. So a run's mode is settled in up to three stages:

1. `first_step` gives the run a provisional mode, and marks it `awaits_its_mode`.
2. Once the config is read, `with_its_mode` sets the fix's own mode and clears the mark.
3. If the config cannot be read, `may_be_in_apply_mode` decides whether a hook stays held or is released.
"""

import time
from contextlib import suppress

from fleetmend.app.modes import KnownModes, left_out_unless_named, mode_of, modes_of, news_of
from fleetmend.app.notifications import Notifier
from fleetmend.app.without_aws import sentence_about
from fleetmend.aws.driver import Step
from fleetmend.core.context import Context
from fleetmend.core.errors import StoreError
from fleetmend.core.model import Mode, Request
from fleetmend.core.settings import Settings
from fleetmend.core.spec import Spec
from fleetmend.fixes.registry import BUILT_IN

_RUNNER = "stack"


def first_step(request: Request, settings: Settings, *, states_its_mode: bool = False) -> Step:
    """Until the config has been read, a hook or a Spot warning is treated as in apply mode: held, and tried again."""
    if states_its_mode or not settings.config:
        return Step.first(request)
    step = Step.first(request).model_copy(update={"awaits_its_mode": True})
    return in_mode(step, "apply") if _is_about_a_moving_host(request) else step


def in_mode(step: Step, mode: Mode) -> Step:
    return step.model_copy(update={"request": step.request.model_copy(update={"mode": mode})})


def with_its_mode(step: Step, fix: str, context: Context) -> tuple[Step, str]:
    """The step in the fix's mode, and why the fix does not run at all, if it does not.

    A run keeps its first mode if a person began it, or if AWS is taking or launching its host. Any other run follows
    the mode of the moment, so it stops changing things when that is no longer apply.
    """
    request, config = step.request, context.config
    if step.unnamed and (left_out := left_out_unless_named(fix, config, request.mode)):
        return step, sentence_about(left_out)
    if not step.awaits_its_mode and (request.trigger == "person" or _is_about_a_moving_host(request)):
        return step, ""
    mode = mode_of(fix, config, default=request.mode if request.trigger == "person" else context.settings.mode)
    step = in_mode(step, "apply" if mode == "apply" else "plan").model_copy(update={"awaits_its_mode": False})
    is_named = request.trigger == "person"  # They have invoked its function.
    return step, f"{fix} is turned off in the config" if mode == "off" and not is_named else ""


def _is_about_a_moving_host(request: Request) -> bool:
    return request.hook is not None or request.notice == "spot"


def may_be_in_apply_mode(fix: str, without_config: Context) -> bool:
    """For a config that cannot be read. The stack's mode may be newer than the last sweep, so either counts."""
    try:
        return "apply" in (without_config.settings.mode, KnownModes(without_config.store, _RUNNER).read().get(fix))
    except StoreError:
        return True


def announce_changes(spec: Spec, context: Context, notifier: Notifier) -> None:
    """Whichever function sweeps first speaks for all. A plugin's may have another default, so it speaks for itself."""
    config = context.config
    specs = [spec] if spec.is_plugin else [one for one in BUILT_IN if one.is_configured(config)]
    modes = modes_of(specs, config, context.settings.mode)
    with suppress(StoreError):  # The pass meets the same error, and reports it.
        known = KnownModes(context.store, _RUNNER)
        if earlier := known.note(modes, by="the stack", now=time.time(), keep=config.retention):
            notifier.tell(*news_of(earlier, modes))
