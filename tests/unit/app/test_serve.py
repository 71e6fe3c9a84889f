"""`fleetmend serve` inside the test's process, with Nomad's API in memory and a toy workflow.

The tests call its sweep and its watch themselves, so none depends on a schedule.
"""

import gc
import json
import logging
import os
import shlex
import shutil
import socket
import sqlite3
import sys
import tempfile
import threading
import time
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
from prometheus_client import generate_latest

from fleetmend.app import notifications
from fleetmend.app.commands import commands_in
from fleetmend.app.news import CLAIM
from fleetmend.app.presence import carried_on, follow, stop_following
from fleetmend.app.unfinished import all_work
from fleetmend.cli.place import Place
from fleetmend.cli.serve import server as server_module
from fleetmend.cli.serve.listener import Listener
from fleetmend.cli.serve.log import LineFormatter
from fleetmend.cli.serve.own_store import OwnStore, StoreChanged
from fleetmend.cli.serve.server import Server
from fleetmend.cli.serve.tasks import Tasks
from fleetmend.core.errors import RemoteError, StoreError, UsageError
from fleetmend.core.journal import Journal
from fleetmend.core.model import Hook
from fleetmend.core.settings import Settings
from fleetmend.core.state import unpack
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.nomad.clients.fix import NomadClients
from fleetmend.store.sqlite import SqliteStore
from fleetmend.systems.aws import Aws
from fleetmend.systems.nomad import Nomad
from lab.aws.webhook import Slack
from lab.process import until
from tests import toy
from tests.serving import ask, total
from tests.unit.builders.nomad_api import Cluster
from tests.unit.builders.windows import closed_at

CONFIG = {"nomad": [{"address": "nomad"}], "accounts": []}
CLIENTS = "nomad-clients"


class Served:
    """A server that has begun, and has no loop."""

    def __init__(self, cli, *fixes, mode="apply"):
        self.config = cli.directory / "served.yaml"
        self.config.write_text(json.dumps(cli.config))
        place = Place(stack=None, flags="", settings=Settings(config=str(self.config), state_file=cli.state))
        self.server = Server(place, fixes, mode=mode, every=300)
        self.server.check()
        self.server.begin("127.0.0.1:9464")

    def sweep(self, times=1):
        for _ in range(times):
            self.server.sweep()
            assert self.server.tasks.wait(60)

    def set_mode(self, fix, mode):
        self.config.write_text(json.dumps(json.loads(self.config.read_text()) | {"fixes": {fix: {"mode": mode}}}))

    def watch(self):
        self.server.watch()
        assert self.server.tasks.wait(60)

    @property
    def metrics(self):
        return generate_latest(self.server.metrics.registry).decode()

    def metric(self, name, **labels):
        return total(self.metrics, f"fleetmend_{name}", **labels)


@pytest.fixture
def serve(cli, monkeypatch, caplog):
    rest, started = Tasks.rest, []
    monkeypatch.setattr(Tasks, "rest", lambda tasks, name, seconds: rest(tasks, name, 0.01))
    caplog.set_level(logging.INFO, "fleetmend")
    gc.freeze()  # As the command does.

    def start(*fixes, **options):
        started.append(Served(cli, *fixes, **options))
        caplog.clear()
        return started[-1]

    yield start
    for served in started:
        served.server.stop()
    gc.unfreeze()


@pytest.fixture
def nomad(cli, monkeypatch):
    cli.config = dict(CONFIG)
    made = Cluster(monkeypatch)
    made.client("client")
    made.allocation("ended", "client", "complete")
    made.leave = lambda name: made.registration(name, "ended", "client")
    return made


@pytest.fixture
def slack(cli, nomad, monkeypatch):
    made = Slack()
    monkeypatch.setenv("SLACK_URL", made.url)
    cli.config["notify"] = {"webhook": "env:SLACK_URL"}
    yield made
    made.close()


@pytest.fixture
def store(cli):
    return SqliteStore(cli.state)


@pytest.fixture
def left(cli, nomad, monkeypatch):
    """The run of a command that has lit one lamp and given up."""
    toy.install(partial(monkeypatch.setattr, raising=False))
    return cli(*toy.APPLY, "--timeout", "0.5s").report["run"]


def test_a_sweep_acts_and_says_so_in_one_line(serve, nomad, caplog):
    nomad.leave("web-1")
    served = serve(CLIENTS)
    served.sweep(3)
    assert nomad.registrations == {}
    (line,) = caplog.messages
    assert line.startswith("nomad-clients on default: done: remove-registration web-1: its allocation ended is")
    assert served.metric("actions_total", fix=CLIENTS, cluster="default", outcome="done") == 1
    assert served.metric("passes_total", status="done") == 3


@pytest.mark.parametrize(
    ("default", "own", "remaining"), [("plan", "apply", []), ("apply", "plan", ["web-1"]), ("apply", "off", ["web-1"])]
)
def test_a_fixs_own_mode_wins_and_needs_no_restart(serve, nomad, cli, default, own, remaining):
    nomad.leave("web-1")
    served = serve(mode=default)
    served.set_mode(CLIENTS, own)
    served.sweep()
    served.watch()
    assert list(nomad.registrations) == remaining
    assert cli("status").report["modes"][CLIENTS] == own
    assert served.metric("fix_mode", fix=CLIENTS, mode=own) == 1


def test_a_fix_that_is_off_cannot_be_served_by_name(serve, nomad, cli):
    cli.config["fixes"] = {CLIENTS: {"mode": "off"}}
    with pytest.raises(UsageError, match="is turned off"):
        serve(CLIENTS)


def test_a_restart_in_another_mode_is_told_once(serve, slack):
    serve(CLIENTS, mode="apply").server.stop()
    served = serve(CLIENTS, mode="plan")
    served.sweep(2)
    served.server.stop()
    assert len([post for post in slack.posts if f"From apply to plan: {CLIENTS}" in post["text"]]) == 1


def test_outside_its_window_a_sweep_changes_nothing_and_is_no_refusal(serve, nomad, cli):
    nomad.leave("web-1")
    cli.config["fixes"] = {CLIENTS: {"window": closed_at(time.time())}}
    served = serve(CLIENTS)
    served.sweep()
    assert list(nomad.registrations) == ["web-1"]
    assert served.metric("passes_total") == served.metric("passes_total", status="done") == 1


@pytest.mark.parametrize(("mode", "lit"), [("apply", 3), ("plan", 1), ("off", 1)])
def test_only_a_fix_in_apply_mode_has_its_work_carried_on(serve, cli, left, store, mode, lit):
    toy.gate(store).write("open")
    cli.config["fixes"] = {"host-roll": {"mode": mode}}
    serve(mode="plan" if mode == "apply" else "apply").watch()
    assert len(toy.lamps(store).read()) == lit


def test_plan_mode_changes_nothing_and_says_each_finding_once(serve, nomad, caplog, store):
    nomad.leave("web-1")
    served = serve(CLIENTS, mode="plan")
    served.sweep(3)
    assert list(nomad.registrations) == ["web-1"]
    assert len(caplog.messages) == 1
    assert served.metric("planned_actions") == 1
    assert len(list(store.scan("passes"))) == 1


@pytest.fixture
def capped(cli, nomad):
    """`old` can go only on weak evidence, of which none is allowed."""
    cli.config |= {"limits": {"count": 0, "share": 0}, "grace": 0}
    nomad.now = time.time() - 60
    nomad.client("old")
    nomad.lose("old")
    nomad.client("new", nomad.nodes["old"]["Address"], Name="old")
    return nomad


def test_a_standing_refusal_keeps_its_run_which_can_be_approved(serve, capped, cli, store, caplog):
    serve(CLIENTS).sweep(2)
    serve(CLIENTS).sweep()
    (head,) = Journal(store).since("")
    (approval,) = cli("status").report["approvals"]
    assert approval["run"] == head["run"]
    (approve,) = commands_in(caplog.text)
    assert cli.text(*shlex.split(approve)[1:]).code == 0
    assert "old" not in capped.nodes


def test_an_approval_does_not_cover_what_later_sweeps_have_found(serve, capped, cli):
    served = serve(CLIENTS)
    served.sweep()
    (approval,) = cli("status").report["approvals"]
    capped.client("later")
    capped.lose("later")
    capped.client("newer", capped.nodes["later"]["Address"], Name="later")
    served.sweep()
    assert cli("status").report["approvals"][0]["targets"] == 2
    assert cli("apply", "--approve", approval["run"]).targets() == {"old"}


def test_a_standing_finding_is_recorded_again_each_day(serve, nomad, store, later):
    nomad.leave("web-1")
    served = serve(CLIENTS, mode="plan")
    served.sweep()
    later(86400)
    served.sweep()
    assert len(Journal(store).since("")) == 2


def test_its_passes_are_the_schedules(serve, nomad, store):
    nomad.leave("web-1")
    serve(CLIENTS).sweep()
    (head,) = Journal(store).since("")
    assert head["request"]["trigger"] == "schedule"


def test_an_outage_is_said_once_and_so_is_its_end(serve, nomad, caplog, slack):
    served = serve(CLIENTS)
    nomad.errors["get status/leader"] = 500
    served.sweep(3)
    assert served.server.objection_to_health() == ""
    nomad.errors.clear()
    served.sweep(2)
    assert [record.levelname for record in caplog.records] == ["ERROR", "INFO"]
    assert caplog.messages[1] == "nomad-clients on default: no longer fails"
    served.server.stop()
    assert slack.subjects == ["fleetmend nomad-clients: failed"]


def test_a_cluster_that_hangs_holds_up_no_other(serve, nomad, cli, monkeypatch):
    over, leader, asked = threading.Event(), Nomad.leader, []

    def hanging(api):
        if api.config.name == "default":
            return leader(api)
        asked.append(api.config.name)
        over.wait(60)
        raise RemoteError("timed out")

    monkeypatch.setattr(Nomad, "leader", hanging)
    cli.config["nomad"] = [{"name": "slow", "address": "slow"}, *CONFIG["nomad"]]
    served = serve(CLIENTS)
    try:
        for name in ("web-1", "web-2"):
            nomad.leave(name)
            until(lambda: served.server.sweep() or not nomad.registrations, f"{name} to go", 30)
        assert asked == ["slow"]
    finally:
        over.set()


def test_a_workflow_that_waits_holds_up_no_sweep(serve, nomad, left):
    served = serve()
    served.server.watch()
    nomad.leave("web-1")
    until(lambda: served.server.sweep() or not nomad.registrations, "the registration to go", 30)
    assert served.metric("unfinished_work") == 1


def test_nothing_runs_on_a_config_that_cannot_be_read(serve, nomad, caplog, slack):
    served = serve(CLIENTS)
    nomad.leave("web-1")
    good = served.config.read_text()
    served.config.write_text("nomad: [")
    served.sweep(3)
    assert list(nomad.registrations) == ["web-1"]
    assert served.metric("config_ok") == 0
    assert len(caplog.messages) == 1
    served.config.write_text(good)
    served.sweep()
    assert nomad.registrations == {}
    assert served.metric("config_ok") == 1
    served.server.stop()
    assert slack.subjects == ["fleetmend nomad-clients: failed", "fleetmend nomad-clients: done"]


def test_it_outlasts_a_locked_store(serve, nomad, cli, monkeypatch):
    served = serve(CLIENTS)
    nomad.leave("web-1")
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **options: connect(path, **options | {"timeout": 0}))
    other = connect(cli.state, isolation_level=None)
    other.execute("BEGIN EXCLUSIVE")
    served.sweep()
    served.watch()
    assert list(nomad.registrations) == ["web-1"]
    assert served.metric("store_ok") == 0
    other.close()
    monkeypatch.setattr(sqlite3, "connect", connect)
    served.sweep()
    served.watch()
    assert nomad.registrations == {}
    assert served.metric("store_ok") == 1


def test_a_pause_stops_it_until_the_resume(serve, nomad, cli):
    served = serve(CLIENTS)
    nomad.leave("web-1")
    cli("pause", "maintenance")
    served.sweep()
    served.watch()
    assert list(nomad.registrations) == ["web-1"]
    assert served.metric("paused") == 1
    cli("resume")
    served.sweep()
    assert nomad.registrations == {}


@pytest.mark.parametrize("how", ["deleted", "made anew", "an older copy", "overwritten with an older copy", "emptied"])
def test_nothing_runs_on_another_state_file(serve, nomad, cli, slack, caplog, how):
    served = serve(CLIENTS)
    older = shutil.copy(cli.state, cli.directory / "older.db")
    cli("pause", "maintenance")
    served.watch()
    nomad.leave("web-1")
    if how == "an older copy":
        older.replace(cli.state)
    elif how == "overwritten with an older copy":
        shutil.copyfile(older, cli.state)
    elif how == "emptied":
        cli.state.write_bytes(b"")
    else:
        cli.state.unlink()
    if how == "made anew":
        SqliteStore(cli.state)
    served.watch()
    until(lambda: slack.posts, "the news, before any sweep", 30)
    served.sweep(2)
    served.server.stop()
    assert list(nomad.registrations) == ["web-1"]
    assert served.metric("store_ok") == 0
    assert "has been deleted or replaced" in caplog.text
    assert "resumed" not in caplog.messages
    (text,) = slack.texts
    assert "has been deleted or replaced" in text
    assert cli.state.exists() == (how != "deleted")


def test_an_older_copy_that_lands_just_after_the_check_is_not_adopted(cli):
    own = OwnStore(Settings(state_file=cli.state))
    own.adopt()
    older = shutil.copy(cli.state, cli.directory / "older.db")
    own.count_up(own.open())
    checked = own.open()
    shutil.copyfile(older, cli.state)
    with pytest.raises(StoreChanged):
        own.count_up(checked)
    with pytest.raises(StoreChanged):
        own.open()


def test_a_store_that_takes_no_writes_is_news_once(serve, nomad, slack, monkeypatch):
    served = serve(CLIENTS)
    nomad.leave("web-1")
    for write in ("put", "swap"):
        monkeypatch.setattr(SqliteStore, write, Mock(side_effect=StoreError("the disk is full")))
    served.sweep(3)
    served.server.stop()
    assert list(nomad.registrations) == ["web-1"]
    (text,) = slack.texts
    assert "No fix can run: the disk is full" in text


def test_it_goes_on_once_the_state_file_is_back(serve, nomad, cli):
    served = serve(CLIENTS)
    nomad.leave("web-1")
    away = cli.state.rename(cli.directory / "away.db")
    served.watch()
    away.rename(cli.state)
    served.watch()
    served.sweep()
    assert nomad.registrations == {}
    assert served.metric("store_ok") == 1


def test_a_cluster_that_leaves_the_config_leaves_the_metrics(serve, nomad, cli):
    cli.config["nomad"] = [{"name": "old", "address": "old"}, *CONFIG["nomad"]]
    served = serve(CLIENTS, mode="plan")
    served.sweep()
    assert 'cluster="old"' in served.metrics
    served.config.write_text(json.dumps(CONFIG))
    served.sweep()
    assert 'cluster="old"' not in served.metrics


def test_it_carries_on_what_a_command_left(serve, left, store, cli):
    toy.gate(store).write("open")
    serve().watch()
    assert toy.lamps(store).read() == list(toy.LAMPS)
    assert cli("status").report["running"] == []


def test_later_work_under_the_same_key_waits_for_no_sweep(serve, left, store, cli):
    served = serve()
    toy.gate(store).write("open")
    served.watch()
    toy.lamps(store).write([])
    toy.gate(store).write("closed")
    cli(*toy.APPLY, "--timeout", "0.5s")
    assert toy.lamps(store).read() == ["red"]
    toy.gate(store).write("open")
    served.watch()
    assert toy.lamps(store).read() == list(toy.LAMPS)


def test_without_aws_it_claims_no_work_that_needs_aws(serve, nomad, store, monkeypatch):
    monkeypatch.setattr(Aws, "is_set_up", False)
    serve().watch()
    assert carried_on(store, time.time()) == {CLIENTS, "nomad-servers"}


def test_in_plan_mode_it_carries_nothing_on(serve, left, store):
    toy.gate(store).write("open")
    serve(mode="plan").watch()
    assert toy.lamps(store).read() == ["red"]


def test_it_carries_on_only_the_fixes_that_were_named(serve, left, store):
    toy.gate(store).write("open")
    serve(CLIENTS).watch()
    assert toy.lamps(store).read() == ["red"]


def test_it_finishes_a_cancel(serve, left, store, cli):
    assert cli("cancel", left, "--timeout", "0.5s").code == 1
    serve().watch()
    ((_, work),) = all_work(store)
    assert work.state.phase == "cancelled"
    assert toy.lamps(store).read() == []


def test_work_that_ends_just_before_it_is_taken_up_is_not_begun_again(serve, left, store, cli, monkeypatch):
    served = serve()
    as_it_was = list(all_work(store))
    cli("cancel", left)
    monkeypatch.setattr(server_module, "all_work", lambda *_: as_it_was)
    served.watch()
    assert served.metric("passes_total") == 1
    assert toy.lamps(store).read() == []


def test_the_cancel_command_in_its_log_works_beside_it(serve, left, store, cli, caplog):
    served = serve()
    served.server.watch()
    (cancel,) = until(lambda: commands_in(caplog.text), "the cancel command", 30)
    cli.state, cli.config = cli.directory / "another.db", None
    assert cli.text(*shlex.split(cancel)[1:]).code == 0
    assert served.server.tasks.wait(60)
    assert toy.lamps(store).read() == []


def test_it_leaves_work_to_the_command_that_follows_it(serve, left, store):
    toy.gate(store).write("open")
    served = serve()
    follow(store, left, until=time.time() + 600)
    served.watch()
    assert toy.lamps(store).read() == ["red"]
    stop_following(store, left)
    served.watch()
    assert toy.lamps(store).read() == list(toy.LAMPS)


def test_a_command_follows_its_work_for_as_long_as_it_runs(left, store, cli, monkeypatch):
    look, followers = toy.Toy.look, []
    monkeypatch.setattr(toy.Toy, "look", lambda *given: followers.extend(store.scan("following")) or look(*given))
    run = cli(*toy.APPLY, "--timeout", "0.5s").report["run"]
    assert [name for name, _ in followers] == [run]
    assert list(store.scan("following")) == []


@pytest.mark.parametrize(
    ("fields", "needs_it"),
    [
        ({}, False),
        ({"hook": Hook(group="g", name="n", token="t")}, True),
        ({"spot_warning": 1}, True),
        ({"phase": "returning"}, True),
    ],
)
def test_only_a_drain_that_a_person_asked_for_can_do_without_its_event(fields, needs_it):
    assert DrainState(since=0, deadline=1, **fields).needs_its_event is needs_it


def test_work_that_needs_its_event_is_not_taken_up(serve, left, store, monkeypatch):
    monkeypatch.setattr(toy.State, "needs_its_event", True)
    toy.gate(store).write("open")
    serve().watch()
    assert toy.lamps(store).read() == ["red"]


def test_a_stop_lets_the_step_end_and_begins_no_other(serve, nomad, store, monkeypatch):
    served, apply = serve(CLIENTS), NomadClients.apply
    monkeypatch.setattr(NomadClients, "batch", 1)
    monkeypatch.setattr(NomadClients, "apply", lambda *given: served.server.tasks.stopping.set() or apply(*given))
    nomad.leave("web-1")
    nomad.leave("web-2")
    served.sweep()
    assert list(nomad.registrations) == ["web-2"]
    assert list(store.scan("lease")) == []


def test_the_status_shows_it_until_it_stops(serve, nomad, cli):
    served = serve(CLIENTS)
    served.watch()
    served.sweep()
    status = cli("status").report
    assert status["serving"][0]["pid"] == os.getpid()
    assert status["modes"][CLIENTS] == "apply"
    assert status["modes"]["nomad-servers"] == "manual"
    assert status["sweeps"][0]["by"].startswith("serve")
    assert "It sweeps every 300 s, by default in apply mode." in cli.text("status").out
    served.server.stop()
    assert cli("status").report["serving"] == []
    assert cli("status").report["problems"] == []


def test_the_status_tells_of_one_that_has_vanished(serve, nomad, cli, later):
    serve(CLIENTS).watch()
    later(120)
    status = cli("status").report
    assert status["serving"] == []
    assert "no sign of life" in status["problems"][0]


def test_it_is_healthy_only_while_its_loop_goes_round(serve, nomad, monkeypatch):
    server = serve().server
    clock = SimpleNamespace(time=time.time, monotonic=lambda: time.monotonic() + 120)
    monkeypatch.setattr(server_module, "time", clock)
    assert "the loop has stood still" in server.objection_to_health()
    threading.Thread(target=server.run).start()
    until(lambda: server.objection_to_health() == "", "the loop to go round", 30)


def test_a_stuck_pass_is_unhealthy_and_a_resting_one_is_not(serve, nomad, monkeypatch):
    server, release = serve().server, threading.Event()
    monkeypatch.undo()
    monkeypatch.setattr(server_module, "TASK_STUCK", 0)
    server.tasks.start("task", lambda: release.wait() and server.tasks.rest("task", 600))
    assert "a pass has been stuck" in server.objection_to_health()
    release.set()
    until(lambda: server.objection_to_health() == "", "the task to rest", 30)


def test_an_unsent_notification_is_sent_with_the_next_sweep(serve, nomad, slack, caplog, store):
    served = serve(CLIENTS)
    nomad.errors["get status/leader"] = slack.status = 500
    served.sweep()
    until(lambda: served.metric("notification_failures_total") and not any(news(store)), "the failure", 30)
    slack.status = 200
    served.sweep(2)
    served.server.stop()
    assert len(slack.posts) == 2
    assert "a notification was not sent: the webhook: HTTP 500" in caplog.messages
    assert "hunter2" not in caplog.text + served.metrics


def test_news_whose_sender_died_is_sent_by_the_next_serve_and_only_once(serve, nomad, slack, later):
    def sweep_and_stop():
        served = serve(CLIENTS)
        served.sweep()
        served.server.stop()

    nomad.errors["get status/leader"] = 500
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(notifications, "_post", Mock(side_effect=RuntimeError("it gets no further")))
        sweep_and_stop()
    later(CLAIM + 1)
    sweep_and_stop()
    assert len(slack.posts) == 1
    later(CLAIM + 1)
    sweep_and_stop()
    assert len(slack.posts) == 1


def news(store):
    return [unpack(raw) for _, raw in store.scan("told")]


def test_a_webhook_that_hangs_holds_up_no_sweep(serve, nomad, slack):
    served = serve(CLIENTS)
    slack.answering.clear()
    for name in ("web-1", "web-2", "web-3"):
        nomad.leave(name)
        served.sweep()
    assert nomad.registrations == {}
    assert served.metric("notification_failures_total") == 0
    slack.answering.set()
    until(lambda: len(slack.posts) == 3, "the notifications", 30)


def test_nothing_grows_over_1000_sweeps(serve, nomad, cli, slack, monkeypatch, tmp_path):
    """One cluster has a finding in each sweep, and the other is down."""
    cli.config["nomad"] = [*CONFIG["nomad"], {"name": "down", "address": "down"}]
    monkeypatch.setattr(tempfile, "tempdir", str(temporary := tmp_path / "temporary"))
    temporary.mkdir()
    nomad.leave("web-1")
    served, process = serve(CLIENTS, mode="plan"), psutil.Process()

    def after(sweeps):
        for _ in range(sweeps):
            served.sweep()
            served.watch()
            nomad.calls.clear()
        time.sleep(0.2)  # For the last threads to end.
        gc.collect()
        counts = {"threads": threading.active_count(), "descriptors": process.num_fds()}
        return counts | {"allocations": sys.getallocatedblocks(), "file": cli.state.stat().st_size}

    early, late = after(50), after(1000)
    assert served.metric("passes_total", cluster="default", status="done") == 1050
    assert served.metric("passes_total", cluster="down", status="failed") == 1050
    assert late["allocations"] - early["allocations"] < 500  # One object kept from each sweep would be 1,000.
    assert late["threads"] <= early["threads"]
    assert late["descriptors"] <= early["descriptors"]
    assert late["file"] == early["file"]
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_the_listener_answers_health_and_metrics(serve, nomad, host):
    objections = ["", "stuck"]
    with Listener((host, 0), health=lambda: objections.pop(0), registry=serve().server.metrics.registry) as listener:
        assert ask(listener.address, "/healthz").status_code == 200
        assert ask(listener.address, "/healthz").status_code == 503
        assert total(ask(listener.address, "/metrics").text, "fleetmend_info", mode="apply") == 1
        assert ask(listener.address, "/pause").status_code == 404
        for method in ("POST", "PUT", "DELETE", "PATCH"):
            assert ask(listener.address, "/healthz", method).status_code == 501


def test_a_port_in_use_is_named(cli, nomad):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ran = cli.text("serve", "--listen", address)
    gc.unfreeze()
    assert ran.code == 2
    assert f"cannot listen on {address}: Address already in use" in ran.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--every", "0"], "above 0"),
        (["--every", "often"], "expected a duration"),
        (["--mode", "yes"], "invalid choice"),
        (["--listen", ":9464"], "expected HOST:PORT"),
        (["--listen", "::1:9464"], "expected HOST:PORT"),
        (["--listen", "127.0.0.1:70000"], "expected HOST:PORT"),
        (["--stack", "prod"], "serve takes no --stack"),
        (["nomad-client"], "unknown fix"),
        (["ledger"], "has no sweep"),
        (["consul-zombies"], "has no cluster"),
        (["--config", "missing.yaml"], "cannot read missing.yaml"),
    ],
)
def test_it_does_not_start_on_bad_input(cli, nomad, arguments, cause):
    ran = cli.text("serve", *arguments)
    assert ran.code == 2
    assert cause in ran.err


def test_it_does_not_start_with_no_cluster(cli):
    ran = cli.text("serve")
    assert ran.code == 2
    assert "no cluster is configured" in ran.err


def test_text_from_a_cluster_cannot_forge_a_line():
    record = logging.makeLogRecord({"msg": "web\nforged \x1b[2J", "levelname": "INFO", "created": 0})
    assert LineFormatter(as_json=False).format(record) == r"1970-01-01T00:00:00Z info web\nforged \x1b[2J"
    assert json.loads(LineFormatter(as_json=True).format(record))["message"] == record.msg
