"""A function notes a probe, and takes it for nothing else."""

import json
import time
from unittest import mock

import pytest

from fleetmend.aws import probe, runtime
from fleetmend.cli.main import LocalContext
from fleetmend.core.errors import UsageError
from fleetmend.core.settings import Settings
from fleetmend.fixes.registry import BUILT_IN
from fleetmend.store.sqlite import SqliteStore
from lab.aws.events import sample

ID = "0123456789abcdef"


def event(**detail):
    return {"source": probe.SOURCE, "detail-type": probe.DETAIL_TYPE, "detail": {"id": ID, "rule": "sweep"} | detail}


def batch(*events, **attributes):
    return {
        "Records": [
            {"messageId": str(number), "receiptHandle": "1", "body": json.dumps(body), "attributes": attributes}
            for number, body in enumerate(events)
        ]
    }


@pytest.fixture
def passes(monkeypatch):
    monkeypatch.setattr(runtime, "run_pass", run_pass := mock.Mock(side_effect=UsageError("no cluster")))
    return run_pass


@pytest.fixture
def call(tmp_path, passes):
    def call(event, fix="consul-hosts", state=tmp_path / "state.db"):
        settings = Settings(state_file=state, mode_text="apply")
        return runtime.handler_for(fix, settings=settings)(event, LocalContext())

    return call


@pytest.fixture
def store(tmp_path):
    return SqliteStore(tmp_path / "state.db")


@pytest.mark.parametrize("fix", [spec.name for spec in BUILT_IN])
def test_a_probe_is_noted_and_starts_no_pass(call, passes, store, fix, capsys):
    call(event(), fix)
    assert probe.arrivals(store, ID) == [{"rule": "sweep", "fix": fix, "queued": None}]
    assert passes.call_count == 0
    assert '"_aws"' not in capsys.readouterr().out


def test_a_queued_probe_has_its_wait_from_the_clock_of_sqs_alone(call, passes, store):
    answer = call(batch(event(), SentTimestamp="1000", ApproximateFirstReceiveTimestamp="1250"))
    assert answer == {"batchItemFailures": []}
    assert probe.arrivals(store, ID)[0]["queued"] == 0.25
    assert passes.call_count == 0


def test_a_probe_does_not_return_to_its_queue_with_an_event_that_fails(call):
    answer = call(batch(event(), sample("ec2-terminated")))
    assert answer == {"batchItemFailures": [{"itemIdentifier": "1"}]}


@pytest.mark.parametrize("detail", [{"id": "../lease"}, {"rule": "x" * 65}, {"mode": "apply"}, {"id": None}])
def test_a_malformed_probe_is_dropped_without_a_failure(call, store, detail, capsys):
    assert call(event(**detail)) == {"noted": False}
    assert call(batch(event(**detail))) == {"batchItemFailures": []}
    assert list(store.scan("probe")) == []
    assert '"_aws"' not in capsys.readouterr().out


def test_a_probe_that_cannot_be_noted_is_not_tried_again(call, tmp_path):
    assert call(event(), state=tmp_path) == {"noted": False}
    assert call(batch(event()), state=tmp_path) == {"batchItemFailures": []}


def test_a_note_expires(call, monkeypatch):
    monkeypatch.setattr(probe, "store_for", lambda *_: store)
    store, before = mock.Mock(), time.time()
    call(event())
    assert before + probe.KEPT_FOR <= store.put.call_args.args[3] <= time.time() + probe.KEPT_FOR


def test_the_notes_of_another_probe_are_not_read(call, store):
    call(event(id="f" * 16))
    call(event(id="0" * 16))
    assert probe.arrivals(store, ID) == []
