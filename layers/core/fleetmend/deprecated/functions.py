"""The released parts of a function that each read the environment themselves."""

import os
from collections.abc import Callable
from functools import partial

from fleetmend.app.notifications import Notifier
from fleetmend.aws.checkup import answer_doctor
from fleetmend.aws.driver import Step
from fleetmend.aws.events import console_model
from fleetmend.aws.queue import handle_batch
from fleetmend.aws.telemetry import Telemetry
from fleetmend.core.model import Json, Mode, Report, Request
from fleetmend.core.public import PublicReport
from fleetmend.core.settings import Settings
from fleetmend.fixes.registry import BUILT_IN, options_of, spec_of

Console = console_model(tuple(options_of(BUILT_IN)))


def _settings() -> Settings:
    return Settings.read(os.environ)


def stack_mode() -> Mode:
    return _settings().mode


def checkup(fix: str, event: Json) -> Json:
    return answer_doctor(spec_of(fix), event, _settings())


def waiting(step: Step, delay: int) -> Json:
    return step.waiting(delay, _settings().function)


def handle(fix: str, event: Json, lambda_context: object, run: Callable[[Request], Report]) -> Json:
    return handle_batch(fix, event, _settings(), run)


def count(fix: str = "", **values: float) -> None:
    Telemetry(_settings().stack).count(fix, **values)


def record(report: Report) -> None:
    Telemetry(_settings().stack).record(report)


def notify(fix: str, report: PublicReport, *, ended: bool, swept: bool, passes: bool) -> None:
    settings = _settings()
    on_failure = partial(Telemetry(settings.stack).failure, "a notification was not sent")
    Notifier(fix, settings, on_failure).notify(report, ended=ended, swept=swept, had_earlier_passes=passes)
