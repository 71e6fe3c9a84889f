"""The Lambda handler that every fix shares."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

from fleetmend.aws import events
from fleetmend.aws.driver import MAX_STEPS, Driver, Step, waiting
from fleetmend.aws.hooks import lifecycle
from fleetmend.aws.telemetry import logger, record
from fleetmend.core.errors import FleetmendError, RemoteError, UsageError, explain
from fleetmend.core.model import Json, Mode, Report, Request, Result, new_run
from fleetmend.core.values import chunks, validated
from fleetmend.fixes import FIXES, module
from fleetmend.fixes.context import Context
from fleetmend.systems.aws import Aws

REPLY_BYTES = 200_000
FAILURE_DELAY = 30


class EventFailed(FleetmendError):
    """Lambda counts any returned value as success, so a failed event has to raise."""


def handler_for(fix: str) -> Callable[[Any, LambdaContext], Json]:
    module(fix)  # Loaded while the function starts, and not inside its first invocation.

    def handler(event: Any, lambda_context: LambdaContext) -> Json:
        invocation = _Invocation(fix, lambda_context)
        if isinstance(event, dict) and "Records" in event:
            return invocation.batch(event)
        if isinstance(event, dict) and "step" in event:
            return invocation.step(validated(Step, event["step"], "event: step"), driven="function" in event)
        return invocation.single(events.request_for(fix, event, _mode()))

    return handler


def reply(report: Report) -> Json:
    """The report, with its lists cut until it fits."""
    most = 1000
    while len(json.dumps(answer := report.public(most))) > REPLY_BYTES and most:
        most //= 2
    return answer


def _mode() -> Mode:
    mode = os.environ.get("FLEETMEND_MODE", "").strip().lower() or "plan"
    if mode not in ("plan", "apply"):
        raise UsageError("FLEETMEND_MODE: expected plan or apply")
    return cast(Mode, mode)


def _why(report: Report) -> str:
    return "; ".join(f"{r.cluster}: {r.message}" for r in report.results if r.status == report.status)


class _Invocation:
    def __init__(self, fix: str, lambda_context: LambdaContext) -> None:
        self.fix, self.lambda_context = fix, lambda_context
        self.deadline = time.time() + lambda_context.get_remaining_time_in_millis() / 1000
        logger.append_keys(fix=fix, request_id=lambda_context.aws_request_id)

    @cached_property
    def context(self) -> Context:
        return Context.load(os.environ)

    def run(self, request: Request, run: str = "") -> Report:
        report = self.context.run([self.fix], request, run or new_run(time.time()), self.deadline)
        record(self.fix, report)
        return report

    def single(self, request: Request) -> Json:
        step = Step(run=new_run(time.time()), request=request)
        with lifecycle(request) as hold:
            if hold.objection:
                return Report(step.run, request.mode, [Result(self.fix, "", message=hold.objection)]).public()
            report = self.run(request, step.run)
            if FIXES[self.fix].workflow and (following := step.after(report)):
                driver = Driver(self.context, self.fix, step)
                if driver.claim(report.retry_after):
                    driver.start(following, report.retry_after)
                hold.keep = True
        if report.status == "failed" and request.trigger != "person" and not hold.keep:
            raise EventFailed(_why(report))
        return reply(report)

    def step(self, step: Step, *, driven: bool) -> Json:
        """One more pass of a run. The state machine gets its next state, and any other caller the report."""
        if not driven:
            return reply(self.run(step.request, step.run))
        with lifecycle(step.request) as hold:
            if hold.objection:
                return {"status": "done", "retry_after": 0, "message": hold.objection}
            driver = Driver(self.context, self.fix, step)
            driver.release()
            report = self.run(step.request, step.run)
            if (following := step.after(report)) is None:
                return {"status": report.status, "retry_after": 0, "message": _why(report)[:2000]}
            hold.keep = True
            if driver.claim(report.retry_after):
                if following.count < MAX_STEPS:
                    return waiting(following, report.retry_after)
                driver.start(following, report.retry_after)
        return {"status": "waiting", "retry_after": 0, "message": "another execution goes on with this"}

    def batch(self, event: Json) -> Json:
        """Messages that differ only in their instance become one pass. Unfinished ones are delivered again."""
        records = _records(event)
        groups: dict[Request, list[tuple[SQSRecord, Request]]] = defaultdict(list)
        unfinished: dict[str, tuple[int, Exception]] = {}
        for message in records:
            try:
                request = events.request_for(self.fix, events.loads(message.body), _mode())
            except UsageError as error:
                logger.error("message rejected", message_id=message.message_id, reason=str(error))
                unfinished[message.message_id] = (FAILURE_DELAY, error)
            else:
                placeholder = ("",) if request.instance_ids else ()
                groups[request.model_copy(update={"instance_ids": placeholder})].append((message, request))
        for kind, group in groups.items():
            instances = tuple(sorted({instance for _, request in group for instance in request.instance_ids}))
            if again := self._unfinished(kind.model_copy(update={"instance_ids": instances})):
                unfinished |= {message.message_id: again for message, _ in group}
        _redeliver([(m, unfinished[m.message_id][0]) for m in records if m.message_id in unfinished])

        def settle(record: SQSRecord) -> None:
            if record.message_id in unfinished:
                raise unfinished[record.message_id][1]

        processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
        return dict(process_partial_response(event, settle, processor, self.lambda_context))

    def _unfinished(self, request: Request) -> tuple[int, Exception] | None:
        try:
            report = self.run(request)
        except FleetmendError as error:
            logger.error("pass failed", reason=explain(error))
            record(self.fix, None)
            return FAILURE_DELAY, error
        delay = report.retry_after or (FAILURE_DELAY if report.status == "failed" else 0)
        # A sweep that cannot go on is not worth keeping: the schedule brings the next one.
        if not delay or (not request.instance_ids and report.status == "refused"):
            return None
        return delay, EventFailed(_why(report))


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
                "VisibilityTimeout": max(delay, int(message.attributes.approximate_receive_count)),
            }
            for number, (message, delay) in enumerate(chunk)
        ]
        try:
            aws.call("sqs", "change_message_visibility_batch", QueueUrl=queue, Entries=entries)
        except RemoteError as error:
            logger.warning("the messages return after the queue's own timeout", reason=str(error))
            return
