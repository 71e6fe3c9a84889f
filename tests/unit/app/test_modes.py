"""A mode and a window for each fix, as the command meets them. Nomad's API is in memory."""

import shlex
import time

import pytest

from fleetmend.app.commands import commands_in
from tests.unit.builders.nomad_api import Cluster
from tests.unit.builders.windows import closed_at, open_at

CLIENTS = "nomad-clients"


@pytest.fixture(autouse=True)
def nomad(cli, monkeypatch):
    """One registration has outlived its allocation."""
    cli.config = {"nomad": [{"address": "nomad"}], "accounts": []}
    made = Cluster(monkeypatch)
    made.client("client")
    made.allocation("ended", "client", "complete")
    made.registration("web-1", "ended", "client")
    return made


def left_out(ran):
    return [one["fix"] for one in ran.report.get("left_out", ())]


@pytest.mark.parametrize(("mode", "remaining"), [("apply", []), ("plan", ["web-1"]), ("off", ["web-1"])])
def test_an_apply_that_names_no_fix_acts_only_in_apply_mode(cli, nomad, mode, remaining):
    ran = cli("apply", fixes={CLIENTS: {"mode": mode}})
    assert list(nomad.registrations) == remaining
    assert left_out(ran) == ([CLIENTS] if remaining else [])


@pytest.mark.parametrize(("mode", "planned"), [("apply", {"web-1"}), ("plan", {"web-1"}), ("off", set())])
def test_a_plan_that_names_no_fix_leaves_out_only_what_is_off(cli, mode, planned):
    assert cli("plan", fixes={CLIENTS: {"mode": mode}}).targets("planned") == planned


@pytest.mark.parametrize("mode", ["plan", "off"])
def test_the_command_that_is_printed_for_a_fix_that_was_left_out_runs_it(cli, nomad, mode):
    cli.config["fixes"] = {CLIENTS: {"mode": mode}}
    (command,) = commands_in(cli("apply").report["left_out"][0]["remedy"])
    cli(*shlex.split(command)[1:])
    assert nomad.registrations == {}


def test_with_every_fix_left_out_it_says_how_to_run_them(cli):
    ran = cli("apply", fixes={CLIENTS: {"mode": "plan"}, "nomad-servers": {"mode": "off"}})
    assert ran.code == 2
    assert "fleetmend apply nomad-servers" in ran.report["error"]


@pytest.mark.parametrize(("typed", "mode"), [("off", "off"), ("'off'", "off"), ("Off", "off"), ("plan", "plan")])
def test_a_mode_as_people_type_it(cli, tmp_path, typed, mode):
    (tmp_path / "typed.yaml").write_text(f"nomad: [{{address: nomad}}]\nfixes:\n  {CLIENTS}: {{mode: {typed}}}\n")
    assert cli("status", "--config", tmp_path / "typed.yaml").report["modes"][CLIENTS] == mode


@pytest.mark.parametrize("mode", [True, None, "aply", 0, ""])
def test_any_other_mode_is_an_error_and_nothing_runs(cli, nomad, mode):
    ran = cli("apply", fixes={CLIENTS: {"mode": mode}})
    assert f"fixes.{CLIENTS}.mode" in ran.report["error"]
    assert list(nomad.registrations) == ["web-1"]


@pytest.mark.parametrize("name", ["host-drain", "nomad-drain"])
def test_a_mode_holds_for_both_names_of_a_workflow(cli, name):
    modes = cli("status", fixes={name: {"mode": "off"}}).report["modes"]
    assert modes["host-drain"] == modes["nomad-drain"] == "off"


def test_two_names_of_a_workflow_cannot_have_two_modes(cli):
    ran = cli("plan", fixes={"host-drain": {"mode": "apply"}, "nomad-drain": {"mode": "plan"}})
    assert "host-drain and nomad-drain are one fix" in ran.report["error"]


def test_inside_its_window_a_fix_acts(cli, nomad):
    cli("apply", CLIENTS, fixes={CLIENTS: {"window": open_at(time.time())}})
    assert nomad.registrations == {}


def test_outside_its_window_a_person_is_refused_and_told_the_way_round_it(cli, nomad):
    cli.config["fixes"] = {CLIENTS: {"window": closed_at(time.time())}}
    refused = cli("apply", CLIENTS)
    assert refused.code == 3
    assert "--outside-window" in refused.message
    assert list(nomad.registrations) == ["web-1"]

    assert cli("apply", CLIENTS, "--outside-window").code == 0
    assert nomad.registrations == {}


def test_a_plan_outside_the_window_shows_its_targets_and_the_opening(cli):
    ran = cli("plan", CLIENTS, fixes={CLIENTS: {"window": closed_at(time.time())}})
    assert ran.targets("planned") == {"web-1"}
    assert "opens at" in ran.message


def test_with_nothing_to_do_a_closed_window_refuses_nothing(cli, nomad):
    nomad.registrations.clear()
    assert cli("apply", CLIENTS, fixes={CLIENTS: {"window": closed_at(time.time())}}).code == 0


def test_the_status_shows_a_window(cli):
    assert "Sat 02:00-04:00" in cli.text("status", fixes={CLIENTS: {"window": "Sat 02:00-04:00"}}).out
