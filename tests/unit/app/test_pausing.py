"""`pause` and `resume` for everything, for one fix and for one cluster. Nomad's API is in memory."""

import shlex

import pytest

from fleetmend.app.commands import commands_in
from fleetmend.store.sqlite import SqliteStore
from tests.unit.builders.nomad_api import Cluster

CLIENTS = "nomad-clients"


@pytest.fixture(autouse=True)
def nomad(cli, monkeypatch):
    """One registration has outlived its allocation."""
    cli.config = {"nomad": [{"name": "default", "address": "nomad"}], "salt": [{"name": "eu", "local": True}]}
    cli.config["accounts"] = []
    made = Cluster(monkeypatch)
    made.client("client")
    made.allocation("ended", "client", "complete")
    made.registration("web-1", "ended", "client")
    return made


def in_force(cli):
    return [(pause["fix"], pause["cluster"]) for pause in cli("status").report["pauses"]]


def said(ran):
    return " ".join(ran.out.split())


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("", "refused"),
        (f"--fix {CLIENTS}", "refused"),
        ("--cluster default", "refused"),
        (f"--fix {CLIENTS} --cluster default", "refused"),
        ("--fix nomad-servers", "done"),
        ("--cluster eu", "done"),
        ("--fix nomad-servers --cluster default", "done"),
    ],
)
def test_a_pause_stops_what_it_names_and_nothing_else(cli, nomad, flags, status):
    cli("pause", "freeze", *flags.split())
    assert cli("apply", CLIENTS).report["status"] == status
    assert bool(nomad.registrations) == (status == "refused")


def test_each_pause_is_ended_by_the_command_that_is_printed_for_it(cli):
    cli("pause", "one")
    cli("pause", "two", "--fix", CLIENTS)
    commands = commands_in(cli.text("pause", "three", "--cluster", "default").out)
    assert len(commands) == 3
    for ended, command in enumerate(commands, 1):
        cli(*shlex.split(command)[1:])
        assert len(in_force(cli)) == 3 - ended


def test_a_plain_resume_leaves_a_narrow_pause_and_says_so(cli):
    cli("pause", "audit", "--fix", CLIENTS)
    text = said(cli.text("resume"))
    assert text.startswith("Nothing was changed")
    assert f"fleetmend resume --fix {CLIENTS}" in text
    assert in_force(cli) == [(CLIENTS, "")]


def test_a_fix_that_is_resumed_during_a_pause_of_everything_is_still_paused(cli):
    cli("pause", "freeze")
    cli("pause", "audit", "--fix", CLIENTS)
    assert cli("resume", "--fix", CLIENTS).report["paused"] is True


def test_either_name_of_a_workflow_resumes_it(cli):
    cli("pause", "audit", "--fix", "host-drain")
    cli("resume", "--fix", "nomad-drain")
    assert in_force(cli) == []


@pytest.mark.parametrize("command", [("pause", "freeze"), ("resume",)])
def test_each_says_where_it_worked_and_that_no_stack_is_affected(cli, command):
    text = said(cli.text(*command))
    assert f"in the local state file {cli.state}" in text
    assert "--stack" in text


def test_a_fixs_name_as_the_reason_pauses_everything_and_says_so(cli):
    text = said(cli.text("pause", "nomad-roll"))
    assert text.startswith("Paused every fix")
    assert "nomad-roll was taken as the reason" in text


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (("--fix", "nomad-client"), "did you mean"),
        (("--fix", ""), "--fix: has no value"),
        (("--cluster", ""), "cluster"),
        (("--cluster", "defualt"), "Known: default and eu"),
        (("--fix", CLIENTS, "--cluster", "eu"), f"no cluster of {CLIENTS} is named eu"),
    ],
)
def test_a_pause_that_would_stop_nothing_is_refused(cli, flags, error):
    ran = cli("pause", "freeze", *flags)
    assert error in ran.report["error"]
    assert in_force(cli) == []


def test_a_broken_config_does_not_stand_in_the_way_of_a_clusters_pause(cli):
    ran = cli("pause", "freeze", "--cluster", "default", nomad="broken")
    assert "could not be checked" in ran.report["message"]
    assert in_force(cli) == [("", "default")]


def test_without_the_config_a_clusters_name_is_checked_against_the_sweeps(cli):
    cli("plan", CLIENTS)
    cli.config = None
    assert cli("pause", "freeze", "--cluster", "defualt").code == 2
    assert cli("pause", "freeze", "--cluster", "default").code == 0


def test_a_damaged_pause_holds_until_it_is_resumed(cli, nomad):
    SqliteStore(cli.state).put("pause", f"{CLIENTS}/", b"not compressed")
    cli("apply", CLIENTS)
    assert list(nomad.registrations) == ["web-1"]
    assert in_force(cli) == [(CLIENTS, "")]

    cli("resume", "--fix", CLIENTS)
    assert cli("apply", CLIENTS).code == 0


def test_the_record_has_what_was_paused(cli):
    cli("pause", "audit", "--fix", CLIENTS, "--cluster", "default")
    (row,) = cli("history").report["history"]
    assert (row["outcome"], row["fix"], row["cluster"]) == ("paused", CLIENTS, "default")


@pytest.mark.parametrize("flags", [(), ("--fix", CLIENTS)])
def test_a_run_that_meets_a_pause_ends_with_the_way_to_resume(cli, flags):
    cli("pause", "freeze", *flags)
    assert cli.text("apply", CLIENTS).out.splitlines()[-1].startswith("  fleetmend status")


def test_the_history_says_that_a_pause_of_a_cluster_is_of_every_fix(cli):
    cli("pause", "freeze", "--cluster", "default")
    assert "every fix on default" in cli.text("history").out
