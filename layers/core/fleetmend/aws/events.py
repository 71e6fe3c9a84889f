"""Turns what a function receives into a request, as the fix's spec says."""

import json
from functools import cache
from typing import TYPE_CHECKING, Any, TypeGuard

from pydantic import BaseModel, StrictBool, create_model

from fleetmend.core.errors import UsageError
from fleetmend.core.events import Envelope, Event
from fleetmend.core.model import Json, Mode, Request
from fleetmend.core.options import Option, request_fields
from fleetmend.core.spec import Spec
from fleetmend.core.values import Name, RunId, Strict, validated
from fleetmend.fixes.registry import BUILT_IN, options_of, spec_of
from fleetmend.moved import superseded_in

if not TYPE_CHECKING:
    __getattr__ = superseded_in(__name__)

MAX_EVENT_BYTES = 256 * 1024


class _CommonKeys(Strict):
    """What the console event of every fix takes."""

    mode: Mode | None = None
    cluster: Name | None = None
    approve: RunId | None = None
    undo: RunId | None = None
    cancel: RunId | None = None
    outside_window: StrictBool = False
    doctor: None = None
    status: None = None
    """The handler takes these two first. They are here so that a misspelling gets a suggestion."""


@cache
def console_model(options: tuple[Option, ...]) -> type[BaseModel]:
    """The model of a console event that also takes these options."""
    fields: Json = {option.name: option.model_field for option in options}
    return create_model("Console", __base__=_CommonKeys, **fields)


def loads(text: str, what: str = "event") -> Any:
    if len(text) > MAX_EVENT_BYTES:
        raise UsageError(f"{what}: larger than {MAX_EVENT_BYTES // 1024} KiB")
    try:
        return json.loads(text, object_pairs_hook=_no_repeats)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{what}: not valid JSON: {error}") from None


def _no_repeats(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:40]!r} is repeated")
        found[key] = value
    return found


def is_scheduled(event: object) -> TypeGuard[Json]:
    return (
        isinstance(event, dict)
        and event.get("source") in ("aws.events", "aws.scheduler")
        and event.get("detail-type") == "Scheduled Event"
    )


def is_to_keep_awake(event: object) -> bool:
    """The stack's daily call of a function that might else be idle for so long that Lambda takes its network away."""
    rules = event.get("resources") if is_scheduled(event) else None
    return isinstance(rules, list) and any(str(rule).endswith("-keep-awake") for rule in rules)


def request_for(fix: str, event: object, mode: Mode) -> Request:
    if not isinstance(event, dict):
        raise UsageError("event: expected a JSON object; {} runs the sweep")
    if len(json.dumps(event)) > MAX_EVENT_BYTES:
        raise UsageError(f"event: larger than {MAX_EVENT_BYTES // 1024} KiB")
    read = _from_eventbridge if {"detail-type", "detail", "source"} & event.keys() else _from_the_console
    return validated(Request, {"mode": mode, **read(spec_of(fix), event)}, "event")


def _from_the_console(spec: Spec, event: Json) -> Json:
    # The other fixes' options are read too, so that the error can say that this fix does not take them.
    options = tuple(options_of([*BUILT_IN, spec]))
    model = console_model(options)
    # A key that is there but empty was meant to narrow the run.
    if empty := [key for key, value in event.items() if value is None and key in model.model_fields]:
        raise UsageError(f"event: {empty[0]}: has no value")
    validated(model, event, "event")
    fields = {key: value for key, value in event.items() if key in _CommonKeys.model_fields}
    if "cancel" in fields:  # Work that a person began on a stack in plan mode must be as easy to stop.
        fields.setdefault("mode", "apply")
    return {**fields, **request_fields(options, event), "by": "the console"}


def _from_eventbridge(spec: Spec, raw: Json) -> Json:
    arrived = validated(Envelope, raw, "event")
    if is_scheduled(raw):
        return {"trigger": "schedule"}
    for event in spec.events:
        if (event.source, event.detail_type) == (arrived.source, arrived.detail_type):
            return _read(event, arrived)
    raise UsageError(
        f"event: detail-type: {spec.name} does not handle {arrived.detail_type[:80]!r} from {arrived.source[:80]!r}"
    )


def _read(event: Event, arrived: Envelope) -> Json:
    """Only what the spec has declared comes from an event: never the mode, or an approval."""
    values = event.read(arrived)
    if undeclared := sorted(values.keys() - set(event.fields)):
        raise UsageError(f"event: its reader returned {undeclared[0][:40]!r}, which is not among its `fields`")
    own_fields = {key: value for key, value in values.items() if key in Request.model_fields}
    extra = {key: value for key, value in values.items() if key not in own_fields}
    return {**own_fields, "extra": extra, "trigger": "event", "by": f"an event ({event.summary or event.detail_type})"}
