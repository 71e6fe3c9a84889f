"""status, cancel and history as a person meets them, with a toy workflow and a state file."""

import getpass
import inspect
import re
import shlex
import socket
import time
from types import SimpleNamespace

import pytest
from rich.console import Console

from fleetmend.app.commands import commands_in
from fleetmend.app.context import load_context
from fleetmend.app.runner import run_pass
from fleetmend.cli import render
from fleetmend.cli.main import main
from fleetmend.cli.passes import until_ended
from fleetmend.core.errors import UsageError
from fleetmend.core.model import Request, new_run
from fleetmend.core.settings import Settings
from fleetmend.core.state import Cell, Pause, pack
from fleetmend.core.version import VERSION
from fleetmend.store.sqlite import SqliteStore
from tests import toy

ME = f"{getpass.getuser()}@{socket.gethostname()}"
UNKNOWN_RUN = "20260131T120000Z-0a1b2c3d"


@pytest.fixture(autouse=True)
def store(cli, monkeypatch):
    toy.install(lambda *patch: monkeypatch.setattr(*patch, raising=False))
    cli.config, waited = toy.CONFIG, []
    clock = SimpleNamespace(monotonic=lambda: sum(waited), sleep=waited.append)
    monkeypatch.setattr(inspect.getmodule(until_ended), "time", clock)
    monkeypatch.setattr(getpass, "getuser", lambda: ME.partition("@")[0])
    monkeypatch.delenv("SUDO_USER", raising=False)
    return SqliteStore(cli.state)


@pytest.fixture
def run(cli):
    """Work that has lit one lamp, and waits at the gate."""
    return cli(*toy.APPLY, "--timeout", "3s").report["run"]


def context(cli):
    return load_context(Settings(state_file=cli.state, config=str(cli.directory / "config.yaml")))


def one_pass(cli, names, run, **request):
    return run_pass(context(cli), names, Request(mode="apply", **request), run, time.time() + 100)


def everything(store):
    return store._run("SELECT * FROM items")[0]


def who(cli, *arguments):
    rows = cli("history", *arguments).report["history"]
    return [(row["outcome"], row["by"]) for row in rows if not row["action"]]


def test_a_cancel_with_another_config_abandons_nothing(cli, run):
    refused = cli("cancel", run, nomad=[{"name": "other", "address": "nomad"}])
    assert refused.code == 2
    assert f"fleetmend cancel {run} --cluster prod" in refused.err
    assert len(cli("status").report["running"]) == 1


def test_the_work_of_a_cluster_that_is_gone_is_cancelled_by_its_name(cli, run):
    ended = cli("cancel", run, "--cluster", "prod", nomad=[{"name": "other", "address": "nomad"}])
    assert "nothing was put back" in ended.message
    assert cli("status").report["running"] == []


def test_the_status_of_a_new_installation(cli):
    answer = cli("status").report
    assert answer["version"] == VERSION
    assert answer["paused"] is False
    assert answer["modes"]["nomad-roll"] == "manual"
    assert "salt-wake" not in answer["modes"]
    assert answer["running"] == answer["approvals"] == answer["sweeps"] == answer["problems"] == []


def test_the_status_shows_how_work_stands(cli, run):
    (work,) = cli("status").report["running"]
    expected = {"run": run, "fix": "nomad-roll", "cluster": "prod", "phase": "lighting", "step": 2, "steps": 3}
    expected |= {"started_by": ME, "waiting_for": "the gate is closed", "cancel": f"fleetmend cancel {run}"}
    assert {key: work[key] for key in expected} == expected
    assert work["since"] < work["until"]


def test_the_status_changes_nothing(cli, run, store):
    before = everything(store)
    cli("status")
    assert everything(store) == before


def test_the_status_fits_80_columns_and_breaks_no_command(cli, run, store):
    cli("pause", "the network team is moving the racks of the second room, " * 3)
    Cell(store, "message", "nomad-roll/prod/").write(f"a long reason, {'and more, ' * 4}so run fleetmend cancel {run}")
    text = cli.text("status").out
    assert max(map(len, text.splitlines())) <= 80
    assert commands_in(text) == ["fleetmend resume", f"fleetmend cancel {run}", f"fleetmend cancel {run}"]
    assert "nomad-roll on prod: phase lighting, step 2 of 3" in text


def test_the_status_prints_no_control_code_from_the_store(cli):
    cli("pause", "\x1b[2J[bold]wiped")
    assert r"\x1b[2J[bold]wiped" in cli.text("status").out


def test_the_status_says_who_paused_and_why(cli):
    cli("pause", "freeze")
    answer = cli("status").report
    assert answer["paused"] is True
    assert answer["pause"]["by"] == ME
    assert answer["pause"]["reason"] == "freeze"


def test_the_status_reads_a_pause_of_the_first_release(cli, store):
    Cell(store, "control", "pause").write({"reason": "freeze", "since": "2026-01-31T12:00:00Z"})
    assert "Paused since 2026-01-31T12:00:00Z: freeze" in cli.text("status").out


def test_a_broken_config_hides_no_work(cli, run):
    ran = cli("status", nomad=[{"adress": "x"}])
    assert ran.code == 0
    assert [work["run"] for work in ran.report["running"]] == [run]
    assert "did you mean 'address'" in ran.report["problems"][0]


@pytest.mark.parametrize(
    "record",
    ["work/nomad-roll/aaa/", "message/nomad-roll/prod/", "cancel/nomad-roll/prod/", "sweep/x", "approval/x"],
)
@pytest.mark.parametrize("damage", [b"not compressed", pack([7])], ids=["bytes", "shape"])
def test_a_damaged_record_is_named_and_hides_no_other(cli, run, store, record, damage):
    space, _, key = record.partition("/")
    store.put(space, key, damage)
    answer = cli("status").report
    assert [work["run"] for work in answer["running"]] == [run]
    assert record in answer["problems"][0]
    assert record in cli.text("status").out


def test_a_damaged_pause_counts_as_one_and_can_be_ended(cli, store):
    store.put("control", "pause", b"not compressed")
    assert cli("status").report["paused"] is True
    assert cli("resume").report["paused"] is False


def test_apply_shows_its_progress_and_names_the_cancel_command_once(cli):
    ran = cli.text(*toy.APPLY, "--timeout", "5s")
    assert re.search(r"prod: phase lighting, step 2 of 3: the gate is closed \(until 20\S+Z\)", ran.err)
    assert len(commands_in(ran.err)) == 1


def test_a_timeout_says_how_to_go_on_or_cancel(cli):
    ran = cli(*toy.APPLY, "--timeout", "3s")
    assert ran.code == 1
    assert "The work is unfinished" in ran.message
    assert "run the same command again" in ran.message
    assert commands_in(ran.message) == [f"fleetmend cancel {ran.report['run']}"]


def test_ctrl_c_says_how_to_go_on_or_cancel(cli, monkeypatch, capsys):
    def interrupt(seconds):
        raise KeyboardInterrupt

    cli("status")
    monkeypatch.setenv("FLEETMEND_STATE", str(cli.state))
    monkeypatch.setenv("FLEETMEND_CONFIG", str(cli.directory / "config.yaml"))
    monkeypatch.setattr(inspect.getmodule(until_ended).time, "sleep", interrupt)
    assert main(list(toy.APPLY)) == 130
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert "The work is unfinished" in last_line
    assert commands_in(last_line) == [cli("status").report["running"][0]["cancel"]]


@pytest.mark.parametrize("command", [("status",), ("doctor",), ("plan", "nomad-roll"), (*toy.APPLY, "--timeout", "0")])
def test_a_printed_cancel_command_works_as_printed(cli, run, store, command):
    config = (cli.directory / "config.yaml").rename(cli.directory / "our config.yaml")
    cli.config = None
    printed = [found for found in commands_in(cli.text(*command, "--config", config).out) if run in found]
    assert cli(*shlex.split(printed[-1])[1:]).code == 0
    assert toy.lamps(store).read() == []


def test_a_plan_mentions_the_pause_and_unfinished_work_and_still_succeeds(cli, run):
    cli("pause", "freeze")
    ran = cli("plan", "nomad-roll")
    assert ran.code == 0
    assert ran.report["paused"] is True
    assert [work["run"] for work in ran.report["running"]] == [run]
    assert "Paused since" in cli.text("plan", "nomad-roll").out


def test_the_doctor_mentions_the_pause_and_unfinished_work(cli, run):
    cli("pause", "freeze")
    warnings = {c["check"]: c["detail"] for c in cli("doctor").report["checks"] if c["status"] == "warning"}
    assert "freeze" in warnings["store"]
    assert "step 2 of 3" in warnings["unfinished work"]


@pytest.mark.parametrize("paused", [False, True])
def test_a_cancel_puts_back_and_frees_the_way(cli, run, store, paused):
    if paused:
        cli("pause", "freeze")
    ran = cli("cancel", run)
    assert ran.code == 0
    assert ran.message == f"Cancelled by {ME}. Every lamp is off."
    assert toy.lamps(store).read() == []
    assert cli("status").report["running"] == []


def test_to_cancel_twice_is_no_error(cli, run):
    cli("cancel", run)
    assert cli("cancel", run).code == 0


def test_other_work_with_a_damaged_record_does_not_stop_a_cancel(cli, run, store):
    store.put("work", "nomad-roll/aaa/", b"not compressed")
    assert cli("cancel", run).code == 0


def test_a_cancel_that_is_called_once_more_leaves_newer_work_alone(cli, run):
    cancel = cli("cancel", run).report["run"]
    newer = cli(*toy.APPLY, "--timeout", "3s").report["run"]
    report = one_pass(cli, ["nomad-roll"], cancel, cancel=run)
    assert report.status == "done"
    assert [work["run"] for work in cli("status").report["running"]] == [newer]


@pytest.mark.parametrize(
    ("given", "cause"), [("yesterday", "expected a run id"), ("", "expected a run id"), (UNKNOWN_RUN, "not on record")]
)
def test_a_cancel_of_no_run_names_the_cause(cli, run, store, given, cause):
    ran = cli.text("cancel", given)
    assert ran.code == 2
    assert cause in ran.err
    assert toy.lamps(store).read() == ["red"]


def test_a_cancel_of_an_unknown_run_names_the_work_under_way(cli, run):
    assert f"Under way: {run} (nomad-roll)" in cli.text("cancel", UNKNOWN_RUN).err


def test_a_clean_up_cannot_be_cancelled(cli):
    ran = cli.text("cancel", cli("apply", "nomad-clients").report["run"])
    assert ran.code == 2
    assert "it ran nomad-clients, and only a workflow can be cancelled" in ran.err


def test_finished_work_cannot_be_cancelled(cli, store):
    toy.gate(store).write("open")
    ran = cli.text("cancel", cli(*toy.APPLY).report["run"])
    assert ran.code == 2
    assert "it has ended, in the phase done" in ran.err


def test_another_fixs_function_names_the_right_one(cli, run):
    with pytest.raises(UsageError, match="send this to the function fleetmend-nomad-roll"):
        one_pass(cli, ["nomad-drain"], new_run(time.time()), cancel=run)


def test_the_history_says_who_did_what_once_each_and_in_order(cli, run):
    cli("pause", "freeze")
    cli("resume")
    cli("resume")
    one_pass(cli, [], cancel := new_run(time.time()), cancel=run, by="the console")
    one_pass(cli, [], cancel, cancel=run, by="the console")
    assert who(cli) == [("started", ME), ("paused", ME), ("resumed", ME), ("cancelled", "the console")]


def test_the_history_of_a_run_shows_who_cancelled_it(cli, run):
    cli("cancel", run)
    assert who(cli, run) == [("started", ME), ("cancelled", ME)]


def test_each_action_says_by_whom(cli, run):
    assert [row["by"] for row in cli("history").report["history"] if row["action"] == "switch"] == [ME]
    assert ME[:8] in cli.text("history").out


def test_the_history_keeps_its_ids_whole_on_a_narrow_terminal(cli, run):
    out = Console(width=80, record=True)
    render.history(cli("history").report, out)
    lines = out.export_text().splitlines()
    assert lines[0].endswith(f"{run}  nomad-roll on prod")
    assert lines[1] == f"  started by {ME}: lamps"
    assert cli("history", "--fix", "host-roll").report["history"] == cli("history").report["history"]


def test_a_pause_has_a_history_of_its_own(cli):
    cli("pause", "freeze")
    (row,) = cli("history").report["history"]
    assert row["why"] == "freeze"
    assert cli("history", row["run"]).report["history"] == [row]
    assert cli("history", "--fix", "nomad-roll").report["history"] == []


def test_a_plan_starts_nothing_in_the_history(cli):
    cli("plan", "nomad-roll")
    assert who(cli) == []


def test_a_user_with_no_name_can_pause(cli, store, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: {}["nobody"])
    cli("pause", "freeze")
    assert Pause(store).current().by.startswith("uid ")


def test_a_request_that_a_pause_refuses_does_not_begin_by_itself_later(cli):
    cli("pause", "freeze")
    refused = cli(*toy.APPLY)
    assert refused.code == 3
    assert refused.report["retry_after"] == 0


def test_the_released_progress_callable_logs_only_each_new_reason_to_wait(capsys):
    with render.progress() as progress:
        for message in ("looking", "waiting: for a leader", "waiting: for a leader"):
            progress(message=message)
    assert capsys.readouterr().err == "waiting: for a leader\n"
