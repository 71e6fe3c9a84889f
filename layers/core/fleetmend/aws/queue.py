"""A clean-up's SQS batch. Messages that differ only in their instance become one pass.

Lambda delivers at most ten messages at once, so the function first fetches what else waits in its queue. Lambda deletes
the finished ones of those that it delivered, and the function the finished ones of those that it fetched. SQS hides
both kinds for longer than a function lives, so after a crash all that are not deleted come back.
"""

import re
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
FAILED_SWEEP_DELIVERIES = 3
"""So often a sweep is tried, if it fails and waits for nothing."""
MOST_MESSAGES = 1000
FETCH_SECONDS = 5
"""The bounds of one invocation's fetching. What is left goes to the next."""
_PER_CALL = 10
"""SQS takes or gives no more."""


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
    delivered, telemetry = _messages(event), Telemetry(settings.stack)
    fetched = _fetch(settings.queue, already=len(delivered)) if settings.queue else []
    messages = [*delivered, *fetched]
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
    crashing = [message for message, request in requests.items() if _never_ends(request, message)]
    if crashing and settings.queue:
        telemetry.failure("a sweep was dropped", "it has ended the function each time; look for timeouts in the log")
        _delete(settings.queue, crashing)  # Before the pass, which may end this invocation too.
        requests = {message: request for message, request in requests.items() if message not in crashing}
    undeleted = set(fetched)
    for request, group in _merged(requests):
        delays |= _delays_after(request, run, group)
        if finished := [message for message in group if message in undeleted and not delays.get(message)]:
            _delete(settings.queue, finished)  # Before the next pass, which may end the function.
            undeleted.difference_update(finished)

    returning = {message: delays[message] for message in messages if delays.get(message)}
    if settings.queue:
        _redeliver(settings.queue, returning)
        _delete(settings.queue, [message for message in undeleted if message not in returning])
    stuck = [message for message, delay in returning.items() if delay < PLANNED_WAIT and message.sent]
    telemetry.count(WaitSeconds=max((time.time() - message.sent for message in stuck), default=0))
    return {"batchItemFailures": [{"itemIdentifier": message.id} for message in delivered if message in returning]}


def _is_a_sweep(request: Request) -> bool:
    return not request.instance_ids


def _never_ends(request: Request, message: Message) -> bool:
    """A pass that had ended in any way would have let this sweep go by now."""
    return _is_a_sweep(request) and message.deliveries > SWEEP_DELIVERIES + FAILED_SWEEP_DELIVERIES


def _merged(requests: Mapping[Message, Request]) -> list[tuple[Request, list[Message]]]:
    """One request for each group of messages, with all their instances.

    A sweep does not join those that name some. It comes last, since it may use up the function's time or memory.
    """
    groups: dict[tuple[Request, bool], list[Message]] = defaultdict(list)
    for message, request in requests.items():
        groups[request.model_copy(update={"instance_ids": ()}), bool(request.instance_ids)].append(message)
    merged = []
    for (common, _), group in groups.items():
        instances = {instance for message in group for instance in requests[message].instance_ids}
        merged.append((common.model_copy(update={"instance_ids": tuple(sorted(instances))}), group))
    return sorted(merged, key=lambda one: _is_a_sweep(one[0]))


def _delays_after(request: Request, run: Callable[[Request], Report], group: Sequence[Message]) -> dict[Message, int]:
    """Runs the pass, and returns the seconds after which each of its messages is to come back. 0 means never."""
    try:
        report = run(request)
        status, retry_after = report.status, report.retry_after
    except FleetmendError:  # The run has logged it.
        status, retry_after = "failed", 0
    delay = retry_after or (FAILURE_DELAY if status == "failed" else 0)
    if not _is_a_sweep(request):
        return dict.fromkeys(group, delay)
    # A sweep that cannot go on must not become a dead letter: the schedule brings the next one.
    if status == "refused":
        return {}
    most = SWEEP_DELIVERIES if retry_after else FAILED_SWEEP_DELIVERIES
    return {message: delay for message in group if message.deliveries < most}


def _messages(event: Json) -> list[Message]:
    if not isinstance(event["Records"], list) or not event["Records"]:
        raise UsageError("event: Records: expected a list of SQS messages")
    return [_message(record, f"event: Records[{number}]") for number, record in enumerate(event["Records"])]


def _message(record: Json, what: str) -> Message:
    for key in ("messageId", "receiptHandle", "body"):
        if not isinstance(record, dict) or not isinstance(record.get(key), str):
            raise UsageError(f"{what}.{key}: expected a string")
    attributes = {} if record.get("attributes") is None else record["attributes"]
    if not isinstance(attributes, dict):
        raise UsageError(f"{what}.attributes: expected an object")

    def number(name: str) -> int:
        """0 if the message does not say."""
        text = "0" if attributes.get(name) is None else str(attributes[name])
        if not re.fullmatch(r"[0-9]{1,15}", text):
            raise UsageError(f"{what}.attributes.{name}: expected a whole number")
        return int(text)

    sent, received = number("SentTimestamp") / 1000, number("ApproximateFirstReceiveTimestamp") / 1000
    return Message(
        id=record["messageId"],
        receipt=record["receiptHandle"],
        body=record["body"],
        deliveries=number("ApproximateReceiveCount"),
        sent=sent,
        queued=max(received - sent, 0) if sent and received else None,
    )


def _fetch(queue: str, *, already: int) -> list[Message]:
    """What else waits in the queue. Without it the pass still runs, so a call gets little time and no second try."""
    aws, end = Aws(), time.monotonic() + FETCH_SECONDS
    fetched: list[Message] = []
    try:
        aws.client("sqs", connect_timeout=1, read_timeout=3, retries={"total_max_attempts": 1})
        while (count := already + len(fetched)) < MOST_MESSAGES and time.monotonic() < end:
            # A call that does not wait asks only some of SQS's servers. That is enough until a storm shows.
            if not (more := _receive(aws, queue, wait=1 if count >= _PER_CALL else 0)):
                break
            fetched += more
    except RemoteError as error:
        logger.warning("the rest of the queue is left to later invocations", reason=str(error))
    return fetched


def _receive(aws: Aws, queue: str, *, wait: int) -> list[Message]:
    answer = aws.call(
        "sqs",
        "receive_message",
        QueueUrl=queue,
        MaxNumberOfMessages=_PER_CALL,
        WaitTimeSeconds=wait,
        MessageSystemAttributeNames=["All"],
    )
    return [_message(_as_a_record(found), "a fetched message") for found in answer.get("Messages", ())]


def _as_a_record(found: Json) -> Json:
    """SQS starts each key with a capital, and Lambda does not."""
    return {key[0].lower() + key[1:]: value for key, value in found.items()}


def _delete(queue: str, messages: Sequence[Message]) -> None:
    """One that stays comes back, and its pass finds nothing left to do."""
    aws = Aws()
    for chunk in chunks(messages, _PER_CALL):
        entries = [{"Id": str(number), "ReceiptHandle": message.receipt} for number, message in enumerate(chunk)]
        try:
            aws.call("sqs", "delete_message_batch", QueueUrl=queue, Entries=entries)
        except RemoteError as error:
            logger.warning("finished messages will be delivered again", reason=str(error))
            return


def _redeliver(queue: str, delays: Mapping[Message, int]) -> None:
    """Ask for each message again after its delay."""
    aws = Aws()
    for chunk in chunks(list(delays.items()), _PER_CALL):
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
