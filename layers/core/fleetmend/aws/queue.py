"""A clean-up's SQS batch. Messages that differ only in their instance become one pass."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleetmend.aws import events, probe
from fleetmend.aws.telemetry import Telemetry, logger
from fleetmend.core.errors import FleetmendError, RemoteError, UsageError
from fleetmend.core.model import PLANNED_WAIT, Json, Report, Request
from fleetmend.core.settings import Settings
from fleetmend.core.values import chunks
from fleetmend.moved import superseded_in
from fleetmend.systems.aws import Aws

if not TYPE_CHECKING:
    __getattr__ = superseded_in(__name__)

FAILURE_DELAY = 30
PROMPT_DELIVERIES = 15
"""So often a message may return after one second. Vault takes about ten to notice a death."""
SWEEP_DELIVERIES = 25
"""A busy fleet always has something to wait for. After this many deliveries, the next sweep goes on with it."""


@dataclass(frozen=True, kw_only=True)
class Message:
    """One SQS message, whose body is an event."""

    id: str
    receipt: str
    body: str
    deliveries: int
    sent: float
    """0 if the message does not say."""
    queued: float | None = None
    """Seconds until its first delivery, by the clock of SQS."""


def handle_batch(fix: str, event: Json, settings: Settings, run: Callable[[Request], Report]) -> Json:
    """The answer names the unfinished messages, which SQS then delivers again."""
    messages, telemetry = _messages(event), Telemetry(settings.stack)
    requests: dict[Message, Request] = {}
    delays: dict[Message, int] = {}
    for message in messages:
        try:
            if probe.is_probe(body := events.loads(message.body)):
                probe.receive(fix, body, settings, queued=message.queued)
                continue
            requests[message] = events.request_for(fix, body, settings.mode)
        except UsageError as error:
            telemetry.failure("message rejected", str(error), message_id=message.id)
            delays[message] = FAILURE_DELAY
    for request, group in _merged(requests):
        if delay := _delay_after(request, run, deliveries=min(message.deliveries for message in group)):
            delays |= dict.fromkeys(group, delay)

    returning = {message: delays[message] for message in messages if message in delays}
    if settings.queue:
        _redeliver(settings.queue, returning)
    stuck = [message for message, delay in returning.items() if delay < PLANNED_WAIT and message.sent]
    telemetry.count(WaitSeconds=max((time.time() - message.sent for message in stuck), default=0))
    return {"batchItemFailures": [{"itemIdentifier": message.id} for message in returning]}


def _merged(requests: Mapping[Message, Request]) -> list[tuple[Request, list[Message]]]:
    """One request for each group of messages, with all their instances. A sweep does not join those that name some."""
    groups: dict[tuple[Request, bool], list[Message]] = defaultdict(list)
    for message, request in requests.items():
        groups[request.model_copy(update={"instance_ids": ()}), bool(request.instance_ids)].append(message)
    merged = []
    for (common, _), group in groups.items():
        instances = {instance for message in group for instance in requests[message].instance_ids}
        merged.append((common.model_copy(update={"instance_ids": tuple(sorted(instances))}), group))
    return merged


def _delay_after(request: Request, run: Callable[[Request], Report], *, deliveries: int) -> int:
    """Runs the pass, and returns the seconds after which its messages are to come back. 0 means never."""
    try:
        report = run(request)
    except FleetmendError:  # The run has logged it.
        return FAILURE_DELAY
    if not request.instance_ids:  # A sweep that cannot go on is not worth keeping: the schedule brings the next one.
        worn_out = report.status == "waiting" and deliveries >= SWEEP_DELIVERIES
        if worn_out or report.status == "refused":
            return 0
    return report.retry_after or (FAILURE_DELAY if report.status == "failed" else 0)


def _messages(event: Json) -> list[Message]:
    if not isinstance(event["Records"], list) or not event["Records"]:
        raise UsageError("event: Records: expected a list of SQS messages")
    return [_message(record, f"event: Records[{number}]") for number, record in enumerate(event["Records"])]


def _message(record: Json, what: str) -> Message:
    for key in ("messageId", "receiptHandle", "body"):
        if not isinstance(record, dict) or not isinstance(record.get(key), str):
            raise UsageError(f"{what}.{key}: expected a string")
    attributes = record.get("attributes") or {}
    sent = int(attributes.get("SentTimestamp") or 0) / 1000
    received = int(attributes.get("ApproximateFirstReceiveTimestamp") or 0) / 1000
    return Message(
        id=record["messageId"],
        receipt=record["receiptHandle"],
        body=record["body"],
        deliveries=int(attributes.get("ApproximateReceiveCount") or 0),
        sent=sent,
        queued=max(received - sent, 0) if sent and received else None,
    )


def _redeliver(queue: str, delays: Mapping[Message, int]) -> None:
    """Ask for each message again after its delay."""
    aws = Aws()
    for chunk in chunks(list(delays.items()), 10):
        try:
            aws.call("sqs", "change_message_visibility_batch", QueueUrl=queue, Entries=_entries(chunk))
        except RemoteError as error:
            logger.warning("the messages return after the queue's own timeout", reason=str(error))
            return


def _entries(delays: Sequence[tuple[Message, int]]) -> list[Json]:
    return [
        {"Id": str(number), "ReceiptHandle": message.receipt, "VisibilityTimeout": _grown(delay, message.deliveries)}
        for number, (message, delay) in enumerate(delays)
    ]


def _grown(delay: int, deliveries: int) -> int:
    """A second more with each delivery, so that they last. A pass that asks to go on at once may do so for a while."""
    return delay if delay == 1 and deliveries <= PROMPT_DELIVERIES else max(delay, deliveries)
