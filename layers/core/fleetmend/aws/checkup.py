"""What a function says about itself: `{"doctor": true}` and `{"status": true}`."""

import json
import uuid
from typing import TYPE_CHECKING

from fleetmend.app.context import load_context
from fleetmend.app.doctor import CheckRow, Doctor, failure, row, summary
from fleetmend.app.status import configured_fixes
from fleetmend.aws.driver import ended
from fleetmend.core.checks import Finding
from fleetmend.core.context import Context
from fleetmend.core.errors import FleetmendError, UsageError
from fleetmend.core.model import Json
from fleetmend.core.settings import Settings
from fleetmend.core.spec import Spec
from fleetmend.core.version import VERSION
from fleetmend.moved import superseded_in
from fleetmend.systems.references import local_path

if not TYPE_CHECKING:
    __getattr__ = superseded_in(__name__)


def answer_status(event: Json, settings: Settings) -> Json:
    _expect_only("status", event)
    return {"version": VERSION, "mode": settings.mode, **configured_fixes(settings)}


def answer_doctor(spec: Spec, event: Json, settings: Settings) -> Json:
    """The fix's own checks, and those that only a function has."""
    if "function" in event:  # The state machine, answering `start_machine`.
        return ended("done", "the state machine can call this function")
    _expect_only("doctor", event)
    return dict(summary(examined(spec, settings, with_machine=True)))


def examined(spec: Spec, settings: Settings, *, with_machine: bool) -> list[CheckRow]:
    try:
        context = load_context(settings)
    except FleetmendError as error:
        return [row("config", "readable", _unreadable(error, settings))]
    try:
        doctor = Doctor(context, [spec.name])
    except FleetmendError as error:
        advice = "list a cluster of this system in the config, or deploy the stack with the system turned off"
        return [row("config", "readable", Finding("failed", str(error), advice))]
    doctor.examine()
    if with_machine and spec.workflow and settings.state_machine:
        doctor.check("aws", "state machine", lambda: _try_machine(context))
    if settings.queue:
        doctor.check("aws", "queue", lambda: _read_queue(context))
    if settings.webhook:
        doctor.check("aws", "webhook's secret", lambda: _read_webhook(context))
    return doctor.checks


def _unreadable(error: FleetmendError, settings: Settings) -> Finding:
    if not isinstance(error, UsageError):
        return failure(error)
    if not settings.config:
        advice = "correct the stack's parameter for that, and run: sam deploy"
    elif local_path(settings.config):
        advice = "correct config/fleetmend.yaml in your checkout, and run: sam build && sam deploy"
    else:
        advice = f"correct the config in {settings.config}; it needs no new deployment"
    return Finding("failed", str(error), advice)


def _expect_only(key: str, event: Json) -> None:
    if event[key] is not True or len(event) > 1:
        raise UsageError(f'event: {key}: expected exactly {{"{key}": true}}')


def _try_machine(context: Context) -> str:
    start_machine(context)
    return "an execution can be started"


def start_machine(context: Context) -> str:
    """Returns the ARN of an execution that calls this function once, and asks nothing of it."""
    state = {"retry_after": 0, "doctor": True, "function": context.settings.function}
    started = context.aws.call(
        "stepfunctions",
        "start_execution",
        stateMachineArn=context.settings.state_machine,
        name=f"doctor-{uuid.uuid4()}",
        input=json.dumps(state),
    )
    return str(started["executionArn"])


def _read_queue(context: Context) -> None:
    context.aws.call("sqs", "get_queue_attributes", QueueUrl=context.settings.queue, AttributeNames=["QueueArn"])


def _read_webhook(context: Context) -> None:
    """It returns nothing, because the doctor would show a text, and this one is a secret."""
    context.references.file(context.settings.webhook, "webhook")
