"""A clean-up's SQS batch. Messages that differ only in their instance become one pass."""

import os
import time
from collections import defaultdict
from collections.abc import Callable

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

from fleetmend.aws import events
from fleetmend.aws.telemetry import count, logger
from fleetmend.core.errors import FleetmendError, RemoteError, UsageError
from fleetmend.core.model import PLANNED_WAIT, Json, Report, Request
from fleetmend.core.values import chunks
from fleetmend.systems.aws import Aws

FAILURE_DELAY = 30
SWEEP_DELIVERIES = 25
"""A busy fleet always has something to wait for. After this many deliveries, the next sweep goes on with it."""


def handle(fix: str, event: Json, lambda_context: LambdaContext, run: Callable[[Request], Report]) -> Json:
    """Unfinished messages are delivered again."""
    records = _records(event)
    groups: dict[Request, list[tuple[SQSRecord, Request]]] = defaultdict(list)
    again: dict[str, tuple[int, str]] = {}
    for message in records:
        try:
            request = events.request_for(fix, events.loads(message.body), events.stack_mode())
        except UsageError as error:
            logger.error("message rejected", message_id=message.message_id, reason=str(error))
            count(Failures=1)
            again[message.message_id] = (FAILURE_DELAY, str(error))
        else:
            placeholder = ("",) if request.instance_ids else ()
            groups[request.model_copy(update={"instance_ids": placeholder})].append((message, request))
    for kind, group in groups.items():
        instances = tuple(sorted({instance for _, request in group for instance in request.instance_ids}))
        worn = not instances and min(_deliveries(message) for message, _ in group) >= SWEEP_DELIVERIES
        if unfinished := _attempt(kind.model_copy(update={"instance_ids": instances}), run, worn):
            again |= {message.message_id: unfinished for message, _ in group}
    returning = [(message, again[message.message_id][0]) for message in records if message.message_id in again]
    _redeliver(returning)
    sent = [
        int(m.raw_event.get("attributes", {}).get("SentTimestamp", 0)) for m, delay in returning if delay < PLANNED_WAIT
    ]
    count(WaitSeconds=max((time.time() - when / 1000 for when in sent if when), default=0))

    def settle(record: SQSRecord) -> None:
        if record.message_id in again:
            raise FleetmendError(again[record.message_id][1])

    processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
    return dict(process_partial_response(event, settle, processor, lambda_context))


def _attempt(request: Request, run: Callable[[Request], Report], worn: bool) -> tuple[int, str] | None:
    try:
        report = run(request)
    except FleetmendError as error:
        return FAILURE_DELAY, str(error)
    delay = report.retry_after or (FAILURE_DELAY if report.status == "failed" else 0)
    # A sweep that cannot go on is not worth keeping: the schedule brings the next one.
    if not delay or (not request.instance_ids and report.status == "refused") or (worn and report.status == "waiting"):
        return None
    return delay, report.why


def _deliveries(message: SQSRecord) -> int:
    return int((message.raw_event.get("attributes") or {}).get("ApproximateReceiveCount", 0))


def _records(event: Json) -> list[SQSRecord]:
    if not isinstance(event["Records"], list) or not event["Records"]:
        raise UsageError("event: Records: expected a list of SQS messages")
    for number, raw in enumerate(event["Records"]):
        for key in ("messageId", "receiptHandle", "body"):
            if not isinstance(raw, dict) or not isinstance(raw.get(key), str):
                raise UsageError(f"event: Records[{number}].{key}: expected a string")
    return [SQSRecord(raw) for raw in event["Records"]]


def _redeliver(messages: list[tuple[SQSRecord, int]]) -> None:
    """Ask for each message again after its delay, which grows by a second with each delivery."""
    if not (queue := os.environ.get("FLEETMEND_QUEUE")):
        return
    aws = Aws()
    for chunk in chunks(messages, 10):
        entries = [
            {
                "Id": str(number),
                "ReceiptHandle": message.receipt_handle,
                "VisibilityTimeout": max(delay, _deliveries(message)),
            }
            for number, (message, delay) in enumerate(chunk)
        ]
        try:
            aws.call("sqs", "change_message_visibility_batch", QueueUrl=queue, Entries=entries)
        except RemoteError as error:
            logger.warning("the messages return after the queue's own timeout", reason=str(error))
            return
