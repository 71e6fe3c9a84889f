"""Which messages return to their queue."""

import json

import pytest

from fleetmend.aws import queue
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.model import Report, Result
from fleetmend.core.settings import Settings
from lab.aws.events import sample

SWEEP = json.dumps(sample("schedule"))


class Sqs:
    """The function's own queue, with the messages that Lambda has not delivered."""

    def __init__(self):
        self.waiting, self.failing = [], set()
        self.waits, self.deleted, self.delays = [], [], {}

    def client(self, service, **settings):
        return self

    def call(self, service, operation, *, QueueUrl, **given):
        assert QueueUrl == "own"
        if operation in self.failing:
            raise RemoteError("SQS is out of reach")
        if operation == "receive_message":
            self.waits.append(given["WaitTimeSeconds"])
            found, self.waiting = self.waiting[:10], self.waiting[10:]
            return {"Messages": [{key[0].upper() + key[1:]: value for key, value in one.items()} for one in found]}
        assert 1 <= len(given["Entries"]) <= 10
        if operation == "delete_message_batch":
            self.deleted += [entry["ReceiptHandle"] for entry in given["Entries"]]
        else:
            self.delays |= {entry["ReceiptHandle"]: entry["VisibilityTimeout"] for entry in given["Entries"]}
        return {}


@pytest.fixture(autouse=True)
def sqs(monkeypatch):
    made = Sqs()
    monkeypatch.setattr(queue, "Aws", lambda: made)
    return made


def record(name, body=SWEEP, deliveries=1):
    attributes = {"ApproximateReceiveCount": str(deliveries)}
    return {"messageId": name, "receiptHandle": name, "body": body, "attributes": attributes}


def deaths(count, deliveries=1):
    ids = [f"i-{number:017x}" for number in range(count)]
    return [record(id_, json.dumps(sample("ec2-terminated", {"i-0123456789abcdef0": id_})), deliveries) for id_ in ids]


def ending(status="done", retry_after=0):
    return lambda request: Report("run", "apply", [Result("consul-hosts", "c", status=status, retry_after=retry_after)])


def raising(error):
    def run(request):
        raise error

    return run


def returning(records, run):
    answer = queue.handle_batch("consul-hosts", {"Records": records}, Settings(queue="own"), run)
    return [failure["itemIdentifier"] for failure in answer["batchItemFailures"]]


def passes(records):
    requests = []
    returning(records, lambda request: requests.append(request) or ending()(request))
    return requests


UNFINISHED = {
    "waiting": (ending("waiting", 10), queue.SWEEP_DELIVERIES),
    "failed": (ending("failed"), queue.FAILED_SWEEP_DELIVERIES),
    "failed in one cluster and waiting in another": (ending("failed", 10), queue.SWEEP_DELIVERIES),
    "unable to start": (raising(UsageError("a broken config")), queue.FAILED_SWEEP_DELIVERIES),
}


@pytest.mark.parametrize(("run", "most"), UNFINISHED.values(), ids=UNFINISHED)
def test_an_unfinished_sweep_is_left_to_the_next_after_its_own_deliveries(run, most):
    assert returning([record("old", deliveries=most), record("new", deliveries=most - 1)], run) == ["new"]


@pytest.mark.parametrize("run", [run for run, _ in UNFINISHED.values()], ids=UNFINISHED)
def test_an_unfinished_event_always_returns(run):
    assert len(returning(deaths(1, deliveries=49), run)) == 1


def test_a_sweep_that_keeps_killing_the_function_goes_before_it_is_a_dead_letter(sqs):
    with pytest.raises(MemoryError):
        returning([record("old", deliveries=30), record("new"), *deaths(1, deliveries=30)], raising(MemoryError()))
    assert sqs.deleted == ["old"]


def test_only_an_unfinished_message_is_asked_for_again(sqs):
    returning([record("finished"), record("rejected", "not JSON")], ending())
    assert list(sqs.delays) == ["rejected"]


@pytest.mark.parametrize(("retry_after", "deliveries", "delay"), [(1, 10, 1), (1, 16, 16), (5, 1, 5), (5, 10, 10)])
def test_the_delay_grows_unless_a_pass_asks_to_go_on_at_once(sqs, retry_after, deliveries, delay):
    returning(deaths(1, deliveries), ending("waiting", retry_after))
    assert list(sqs.delays.values()) == [delay]


def test_an_event_on_a_quiet_queue_waits_for_no_other(sqs):
    passes(deaths(1))
    assert sqs.waits == [0]


@pytest.mark.parametrize("delivered", [1, 10])
def test_a_storm_is_one_pass(sqs, delivered):
    storm = deaths(500)
    sqs.waiting = storm[delivered:]
    assert [len(request.instance_ids) for request in passes(storm[:delivered])] == [500]


def test_a_larger_storm_leaves_its_rest_in_the_queue(sqs):
    storm = deaths(queue.MOST_MESSAGES + 30)
    sqs.waiting = storm[10:]
    passes(storm[:10])
    assert len(sqs.waiting) == 30


def test_fetching_ends_in_time(sqs, monkeypatch):
    monkeypatch.setattr(queue.time, "monotonic", lambda: len(sqs.waits))
    sqs.waiting = deaths(500)
    passes([record("sweep")])
    assert len(sqs.waits) == queue.FETCH_SECONDS


def test_a_fetched_message_is_deleted_only_once_its_pass_has_finished(sqs):
    def only_the_sweep_finishes(request):
        assert sqs.deleted == []
        return ending("waiting", 5)(request) if request.instance_ids else ending()(request)

    sqs.waiting = [record("fetched sweep"), *deaths(12), record("rejected", "not JSON")]
    assert returning([record("delivered sweep")], only_the_sweep_finishes) == [], "Lambda knows only its own messages"
    assert sqs.deleted == ["fetched sweep"]
    assert len(sqs.delays) == 13


def test_fetched_messages_come_back_after_a_crash(sqs):
    sqs.waiting = deaths(20)
    with pytest.raises(MemoryError):
        returning([record("sweep")], raising(MemoryError()))
    assert sqs.deleted == []


def test_a_sweep_that_kills_the_function_keeps_no_event_from_its_pass(sqs):
    passed = []

    def dying_in_a_sweep(request):
        if not request.instance_ids:
            raise MemoryError
        passed.extend(request.instance_ids)
        return ending()(request)

    sqs.waiting = deaths(20)
    with pytest.raises(MemoryError):
        returning([record("sweep")], dying_in_a_sweep)
    assert len(passed) == len(sqs.deleted) == 20


@pytest.mark.parametrize("operation", ["receive_message", "delete_message_batch"])
def test_a_call_to_sqs_that_fails_does_not_fail_the_batch(sqs, operation):
    sqs.waiting, sqs.failing = deaths(2), {operation}
    assert returning([record("sweep")], ending()) == []


@pytest.mark.parametrize("attributes", [None, {}, {"ApproximateReceiveCount": None, "SentTimestamp": None}])
def test_a_record_needs_no_attributes(attributes):
    assert returning([record("1") | {"attributes": attributes}], ending("failed")) == ["1"]


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ("text", "attributes: expected an object"),
        ([], "attributes: expected an object"),
        *(
            ({name: value}, f"attributes.{name}: expected a whole number")
            for name in ("ApproximateReceiveCount", "SentTimestamp")
            for value in ("many", "", "-1", "9" * 400, 1.5, [1], True)
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_odd_attributes_are_named_and_nothing_is_fetched(sqs, attributes, cause):
    with pytest.raises(UsageError, match=rf"^event: Records\[0\]\.{cause}$"):
        returning([record("1") | {"attributes": attributes}], ending())
    assert sqs.waits == []
