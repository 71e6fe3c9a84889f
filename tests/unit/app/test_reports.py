"""What a run and the history look like to somebody who has not read the docs."""

import shlex

import pytest
from rich.console import Console

from fleetmend.app.rows import Row, row_lines
from fleetmend.cli import render
from fleetmend.core.model import Action, Report, Result, Skip
from tests.unit.builders.nomad_api import Cluster

RUN = "20260131T120000Z-0a1b2c3d"
HOSTS = ("i-0123456789abcdef0", "i-0fedcba9876543210")


@pytest.fixture
def nomad(cli, monkeypatch):
    made = Cluster(monkeypatch)
    made.client("client")
    for number in range(3):
        made.allocation(allocation := f"{number}a1b2c3d-0000-1111-2222-333344445555", "client", "complete")
        made.registration(f"_nomad-task-{allocation}-web", allocation, "client")
    cli.config = {"nomad": [{"address": "nomad"}], "accounts": []}
    return made


def shown(*results, mode="apply", flags=""):
    out, report = Console(width=80, record=True), Report(RUN, mode, list(results)).public()
    render.report(report, out, flags)
    render.ending(report, out, flags, apply_command="fleetmend apply")
    return out.export_text().splitlines()


def test_like_reasons_are_given_once_and_each_target_keeps_its_own_part():
    rows = [
        Row("done", "purge", "web-1", f"down; EC2 says that {HOSTS[0]} is terminated"),
        Row("done", "purge", "db", "another reason"),
        Row("done", "purge", "web-2", f"down; EC2 says that {HOSTS[1]} is terminated"),
    ]
    assert list(row_lines(rows, 80)) == [
        f"  done: purge web-1 ({HOSTS[0]})",
        f"  done: purge web-2 ({HOSTS[1]})",
        "    Why, for both: down; EC2 says that ... is terminated",
        "  done: purge db",
        "    Why: another reason",
    ]


def test_an_id_that_is_part_of_its_target_is_not_repeated():
    rows = [Row("done", "purge", f"web-{host}", f"{host} is terminated") for host in HOSTS]
    assert next(row_lines(rows, 80)) == f"  done: purge web-{HOSTS[0]}"


def test_the_steps_of_a_workflow_keep_their_order():
    rows = [Row("planned", "restart", target, why) for target, why in (("a", "old"), ("b", "new"), ("c", "old"))]
    assert [line[-1] for line in row_lines(rows, 80, keep_order=True) if "planned" in line] == ["a", "b", "c"]


def test_a_command_inside_a_reason_gets_no_gap():
    rows = [Row("left alone", "", name, f"so run `consul services deregister -id={name}` there") for name in "12"]
    assert "..." not in "".join(row_lines(rows, 80))


def test_a_seat_that_stays_has_its_command_once_and_on_its_own_line():
    command = "etcdctl member remove 8e9e05c52164694d"
    reason = f"it does not answer. If it is gone for good, run: {command}"
    warning = f"etcd-1 keeps its seat, although {HOSTS[0]} is terminated: {reason}"
    result = Result("etcd-members", "prod", skipped=[Skip("etcd-1", reason)], warnings=[warning])
    assert [line.strip() for line in shown(result) if "etcdctl" in line] == [command]


def test_a_failed_action_gives_its_cause_once():
    action = Action("purge", "web-1", "down", outcome="failed", detail="HTTP 500")
    lines = shown(Result("nomad-clients", "prod", [action]).end("failed", "purge web-1: HTTP 500"))
    assert "\n".join(lines).count("HTTP 500") == 1


def test_work_that_belongs_to_no_cluster_names_none():
    assert shown(Result("host-drain", "all"))[0] == "host-drain: done (nothing to do)"


@pytest.mark.parametrize(
    ("result", "last"),
    [
        (Result("nomad-clients", "prod"), "There is nothing to apply."),
        (Result("nomad-clients", "prod", [Action("purge", "web-1", "down")]), "fleetmend apply"),
        (Result("nomad-clients", "prod").end("failed", "HTTP 500"), "fleetmend doctor nomad-clients --stack prod"),
        (Result("nomad-clients", "prod").end("refused", "no leader"), "then plan again."),
        (
            Result("nomad-clients", "prod").end(
                "refused", f"Review the list, then run: fleetmend apply --approve {RUN}"
            ),
            f"  fleetmend apply --approve {RUN} --stack prod",
        ),
    ],
)
def test_a_plan_ends_with_what_to_do_next(result, last):
    assert shown(result, mode="plan", flags="--stack prod")[-1].endswith(last)


def test_a_removal_that_can_be_restored_says_how():
    result = Result("consul-zombies", "prod", [Action("remove-service", "web-1", "gone", outcome="done")])
    assert shown(result)[-1] == f"  fleetmend undo {RUN}"


def test_the_last_line_of_a_plan_carries_it_out_as_it_was_asked(cli, nomad):
    state = cli.directory / "plan"
    last = cli.text("--state-file", state, "plan", "nomad-clients", "--cluster", "default").out.splitlines()[-1]
    assert last == f"  fleetmend --state-file {state} apply nomad-clients --cluster default"
    assert len(cli(*shlex.split(last)[1:]).targets()) == 3


@pytest.mark.parametrize(("columns", "width"), [("", 80), ("80", 80), ("120", 120)], ids=["a pipe", "80", "120"])
@pytest.mark.parametrize("command", [("plan", "nomad-clients"), ("apply", "nomad-clients"), ("history",)])
def test_every_line_fits_and_every_id_is_whole(cli, nomad, command, columns, width):
    ids = list(nomad.registrations)
    cli("plan", "nomad-clients")
    cli.env["COLUMNS"] = columns
    text = cli.text(*command).out
    assert max(map(len, text.splitlines())) <= width
    assert [one for one in ids if one not in text] == []
    assert text.count("Why") == 1


@pytest.mark.parametrize("limit", ["-1", "9" * 20])
def test_an_impossible_limit_is_bad_usage(cli, limit):
    ran = cli.text("history", "--limit", limit)
    assert ran.code == 2
    assert ran.err == "fleetmend: --limit: expected a number of rows up to 1000000, or 0 for all\n"


def test_a_region_must_look_like_one(cli):
    assert "expected an AWS region" in cli.text("status", "--region", "Frankfurt").err


def test_the_history_gives_each_reason_of_a_refusal_its_own_line():
    row = {"time": "noon", "run": RUN, "fix": "consul-zombies", "cluster": "prod", "action": "", "target": ""}
    out = Console(width=80, record=True)
    render.history({"history": [row | {"outcome": "refused", "why": "paused | a second"}], "more": False}, out)
    assert out.export_text().splitlines()[1:] == ["  refused: paused", "    a second"]
