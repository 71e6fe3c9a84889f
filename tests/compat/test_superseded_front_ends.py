"""The released table of fixes, `Context` and parts of a function still do what they did."""

import json
import time

import pytest

from fleetmend.aws.checkup import checkup
from fleetmend.aws.driver import Step, waiting
from fleetmend.aws.events import Console, stack_mode
from fleetmend.aws.notify import notify
from fleetmend.aws.queue import handle
from fleetmend.aws.telemetry import count, record
from fleetmend.core.journal import Entry
from fleetmend.core.model import Action, Report, Request, Result, new_run
from fleetmend.fixes import FIXES, Kind, module, sweeps_for, undo
from fleetmend.fixes.context import Context
from fleetmend.systems.aws import Aws

pytestmark = pytest.mark.no_cluster

RUN = "20260131T120000Z-0a1b2c3d"
FAILED = Report(RUN, "apply", [Result("consul-hosts", "prod", status="failed", message="no answer")])


@pytest.fixture
def environ(monkeypatch, tmp_path):
    variables = {"FLEETMEND_STATE": str(tmp_path / "state.db"), "FLEETMEND_STACK": "prod", "FLEETMEND_MODE": "apply"}
    for name, value in (variables | {"AWS_LAMBDA_FUNCTION_NAME": "prod-nomad-roll"}).items():
        monkeypatch.setenv(name, value)
    return variables


def test_the_table_of_fixes():
    assert FIXES["consul-hosts"] == Kind(("consul",), ("instance_ids",))
    assert set(FIXES["nomad-drain"].options) == {"instance_ids", "hook", "notice", "noticed"}
    assert sweeps_for(Request(services=["web"])) == ["consul-zombies"]
    assert module("ledger").build.__name__ == "build"


def test_a_context_loads_itself_and_runs_a_fix(environ):
    context = Context.load(environ | {"CONSUL_HTTP_ADDR": "127.0.0.1:1"})
    assert context.configured("consul-hosts")
    assert not context.configured("salt-wake")
    context.ec2 = "another provider"
    assert context.provider == "another provider"
    (result,) = context.run(["consul-zombies"], Request(), RUN, time.time() + 180).results
    assert result.status == "failed"
    assert context.run_id == RUN


def test_undo_builds_a_fix_for_each_fix_of_the_run(environ):
    context, run = Context.load(environ), new_run(time.time())
    purge = Action("purge-node", "web-1", "it is gone", outcome="done")
    entry = Entry(context.store, run, Request(), Result("nomad-clients", "prod", [purge]), time.time(), 600)
    entry.intend([purge])
    entry.close()
    (fix,) = undo.build(context, Request(undo=run))
    assert fix.plan(fix.observe()).skipped[0].reason == "only its agent can bring it back, by starting again"


def test_the_parts_of_a_function_read_the_environment(environ):
    assert stack_mode() == "apply"
    assert Console(instance_id="i-0123abcd").instance_id == ("i-0123abcd",)
    assert waiting(Step(run=RUN, request=Request()), 5)["function"] == "prod-nomad-roll"
    assert "nothing is configured" in checkup("salt-wake", {"doctor": True})["checks"][0]["detail"]


def test_a_batch_names_its_unfinished_messages(environ):
    event = {"Records": [{"messageId": "1", "receiptHandle": "1", "body": "{}"}]}
    assert handle("consul-hosts", event, None, lambda _: FAILED) == {"batchItemFailures": [{"itemIdentifier": "1"}]}


@pytest.mark.parametrize("send", [lambda: count(Failures=1), lambda: record(FAILED)], ids=["count", "record"])
def test_a_metric_names_the_stack(environ, capsys, send):
    send()
    metric = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert metric["stack"] == "prod"
    assert metric["Failures"] == [1]


def test_a_failure_is_notified(environ, monkeypatch):
    calls = []
    monkeypatch.setenv("FLEETMEND_TOPIC", "topic")
    monkeypatch.setattr(Aws, "call", lambda *_, **arguments: calls.append(arguments) or {})
    notify("consul-hosts", FAILED.public(), ended=True, swept=False, passes=False)
    assert calls[0]["Subject"] == "prod consul-hosts: failed"
