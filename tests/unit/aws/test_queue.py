"""Which messages return to their queue."""

import json
from unittest import mock

import pytest

from fleetmend.aws import queue
from fleetmend.core.model import Report, Result
from fleetmend.core.settings import Settings
from lab.aws.events import sample


@pytest.mark.parametrize(
    ("event", "deliveries", "returns"),
    [
        ("schedule", queue.SWEEP_DELIVERIES - 1, True),
        ("schedule", queue.SWEEP_DELIVERIES, False),
        ("ec2-terminated", queue.SWEEP_DELIVERIES, True),
    ],
)
def test_a_sweep_that_keeps_waiting_is_left_to_the_next_and_an_event_is_not(event, deliveries, returns):
    record = {"messageId": "1", "receiptHandle": "1", "body": json.dumps(sample(event))}
    record["attributes"] = {"ApproximateReceiveCount": str(deliveries)}
    waiting = Report("run", "apply", [Result("consul-hosts", "prod", status="waiting", retry_after=10)])
    answer = queue.handle_batch("consul-hosts", {"Records": [record]}, Settings(), lambda request: waiting)
    assert bool(answer["batchItemFailures"]) == returns


def test_only_an_unfinished_message_is_asked_for_again(monkeypatch):
    aws = mock.Mock()
    monkeypatch.setattr(queue, "Aws", lambda: aws)
    bodies = {"finished": json.dumps(sample("schedule")), "rejected": "not JSON"}
    records = [
        {"messageId": name, "receiptHandle": name, "body": body, "attributes": {"ApproximateReceiveCount": "1"}}
        for name, body in bodies.items()
    ]
    done = Report("run", "apply", [Result("consul-hosts", "prod")])
    queue.handle_batch("consul-hosts", {"Records": records}, Settings(queue="own"), lambda request: done)
    (call,) = aws.call.mock_calls
    assert call.kwargs["QueueUrl"] == "own"
    assert [entry["ReceiptHandle"] for entry in call.kwargs["Entries"]] == ["rejected"]


@pytest.mark.parametrize(("retry_after", "deliveries", "delay"), [(1, 10, 1), (1, 16, 16), (5, 1, 5), (5, 10, 10)])
def test_the_delay_grows_unless_a_pass_asks_to_go_on_at_once(monkeypatch, retry_after, deliveries, delay):
    aws = mock.Mock()
    monkeypatch.setattr(queue, "Aws", lambda: aws)
    record = {"messageId": "1", "receiptHandle": "1", "body": json.dumps(sample("ec2-terminated"))}
    record["attributes"] = {"ApproximateReceiveCount": str(deliveries)}
    waiting = Report("run", "apply", [Result("vault-peers", "prod", status="waiting", retry_after=retry_after)])
    queue.handle_batch("vault-peers", {"Records": [record]}, Settings(queue="own"), lambda request: waiting)
    assert aws.call.call_args.kwargs["Entries"][0]["VisibilityTimeout"] == delay
