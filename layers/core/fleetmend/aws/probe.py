"""The probe of `doctor --deep` as an event. A function notes that one has arrived, and does nothing else with it.

Every function asks `is_probe` about every event, so this module loads nothing that a function lacks anyway.
"""

import time
from itertools import takewhile
from typing import Annotated, TypedDict, TypeGuard

from fleetmend.aws.telemetry import logger
from fleetmend.core.errors import FleetmendError
from fleetmend.core.model import Json
from fleetmend.core.settings import Settings
from fleetmend.core.state import Cell, Store, unpack
from fleetmend.core.values import Matching, Strict, validated
from fleetmend.store import store_for
from fleetmend.systems.aws import Aws

SOURCE = "fleetmend.probe"
DETAIL_TYPE = "fleetmend Probe"
KEPT_FOR = 3600
_SPACE = "probe"

ProbeId = Annotated[str, Matching(r"[0-9a-f]{16}", "16 hexadecimal digits")]


class Probe(Strict):
    """The event's detail."""

    id: ProbeId
    rule: Annotated[str, Matching(r"[A-Za-z0-9_.-]{1,64}", "the name of a rule")]


class Arrival(TypedDict):
    """A function's note. It has no time of day, since no other machine could compare that with its own."""

    rule: str
    """Empty if the function was called directly."""
    fix: str
    queued: float | None
    """Seconds in the function's queue, by the clock of SQS alone."""


def is_probe(event: object) -> TypeGuard[Json]:
    return isinstance(event, dict) and event.get("source") == SOURCE


def receive(fix: str, event: Json, settings: Settings, *, queued: float | None = None) -> Json:
    """It never fails: a probe that was tried again would end as a dead letter."""
    try:
        probe = validated(Probe, event.get("detail"), "probe")
        note(probe.id, Arrival(rule=probe.rule, fix=fix, queued=queued), settings)
    except FleetmendError as error:
        logger.warning("a probe was dropped", reason=str(error))
        return {"noted": False}
    return {"noted": True}


def note(probe_id: str, arrival: Arrival, settings: Settings) -> None:
    aws = Aws()
    if settings.table:  # Real events may be in the same batch, so a table that is out of reach gets little time.
        aws.client("dynamodb", connect_timeout=2, read_timeout=3, retries={"total_max_attempts": 2})
    cell = Cell(store_for(settings, aws.client), _SPACE, f"{probe_id}/{arrival['rule']}/{arrival['fix']}")
    cell.write(arrival, time.time() + KEPT_FOR)


def arrivals(store: Store, probe_id: str) -> list[Arrival]:
    notes = takewhile(lambda item: item[0].startswith(probe_id), store.scan(_SPACE, probe_id))
    return [unpack(raw) for _, raw in notes]
