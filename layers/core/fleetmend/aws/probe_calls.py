"""What `doctor --deep` asks of a function directly: `{"probe": {"id": ..., "ask": ...}}`."""

import time
from typing import Literal

from fleetmend.app.context import context_without_config, load_context
from fleetmend.app.doctor import CheckRow, failure, row
from fleetmend.app.notifications import Delivery, Notifier
from fleetmend.aws import probe
from fleetmend.aws.checkup import examined, start_machine
from fleetmend.core.checks import Finding
from fleetmend.core.errors import FleetmendError
from fleetmend.core.model import Json
from fleetmend.core.settings import Settings
from fleetmend.core.spec import Spec
from fleetmend.core.values import Strict, validated
from fleetmend.systems.aws import refusal_behind, trouble_behind

Ask = Literal["note", "start-machine", "examine", "notify"]


class _Question(Strict):
    id: probe.ProbeId
    ask: Ask


class _Call(Strict):
    probe: _Question


def answer_probe(spec: Spec, event: Json, settings: Settings) -> Json:
    """The answer has `checks`, and the `execution` if one was started. The mode and the pause play no part."""
    question = validated(_Call, event, "event").probe
    match question.ask:
        case "note":
            return {"checks": [_note(spec, settings, question.id)]}
        case "start-machine":
            return _start_machine(spec, settings)
        case "examine":
            return {"checks": examined(spec, settings, with_machine=False)}
        case "notify":
            return {"checks": _notify(spec, settings, question.id)}


def _note(spec: Spec, settings: Settings, probe_id: str) -> CheckRow:
    began = time.monotonic()
    try:
        probe.note(probe_id, probe.Arrival(rule="", fix=spec.name, queued=None), settings)
    except FleetmendError as error:
        return row("table", f"from {spec.name}", failure(error))
    return row("table", f"from {spec.name}", Finding("ok"), seconds=time.monotonic() - began)


def _start_machine(spec: Spec, settings: Settings) -> Json:
    try:
        return {"checks": [], "execution": start_machine(context_without_config(settings))}
    except FleetmendError as error:
        return {"checks": [row("state machine", f"from {spec.name}", failure(error, subject="Step Functions"))]}


def _notify(spec: Spec, settings: Settings, probe_id: str) -> list[CheckRow]:
    try:
        webhook = load_context(settings).config.notify.webhook
    except FleetmendError:  # The doctor's own checks report that, and the stack's channels need no config.
        webhook = None
    text = f"This is the test {probe_id} of a deep doctor. It has changed no cluster, and you need not do anything."
    notifier = Notifier(spec.name, settings, on_failure=lambda _: None, webhook=webhook)
    notifier.tell("test notification", text)
    return [_delivered(delivery) for delivery in notifier.deliveries]


def _delivered(delivery: Delivery) -> CheckRow:
    if (error := delivery.failure) is None:
        return row("test notification", delivery.channel, Finding("ok"), seconds=delivery.seconds)
    finding = failure(error, subject=delivery.channel)
    if not refusal_behind(error) and not trouble_behind(error) and delivery.channel == "webhook":
        finding = finding._replace(remedy="check the webhook's URL, and that the functions' subnets can reach it")
    return row("test notification", delivery.channel, finding)
