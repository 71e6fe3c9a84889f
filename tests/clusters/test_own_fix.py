"""The sample plugin, installed beside the wheel outside the checkout, as docs/extending.md says."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from lab import ROOT
from lab.aws.built import copy_of_source, run
from lab.aws.events import about
from lab.aws.plugin_stack import FOLDER, Zone
from tests.command import Ran

pytestmark = pytest.mark.no_cluster

UV = [sys.executable, "-m", "uv"]
HANDLER = """
import json, sys, types, app
context = types.SimpleNamespace(aws_request_id="1", get_remaining_time_in_millis=lambda: 180_000)
print(json.dumps(app.handler(json.loads(sys.argv[1]), context)))
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    source = copy_of_source(home)
    shutil.move(source / FOLDER, home / "own-fix")
    run(*UV, "build", "--wheel", "--out-dir", home, source, cwd=home)
    shutil.rmtree(source)
    run(*UV, "venv", "--python", sys.executable, "env", cwd=home)
    run(*UV, "pip", "install", "--python", "env/bin/python", *home.glob("*.whl"), "./own-fix", cwd=home)
    return home


@pytest.fixture
def zone(lab):
    return Zone(lab)


@pytest.fixture
def variables(zone, tmp_path):
    config = f"plugins:\n  stale-dns: {{zone: {zone.id}}}\nfixes:\n  stale-dns: {{limits: {{count: 1}}}}\n"
    (tmp_path / "config.yaml").write_text(config)
    return {"FLEETMEND_CONFIG": str(tmp_path / "config.yaml"), "FLEETMEND_STATE": str(tmp_path / "state.db")}


@pytest.fixture
def fleetmend(home, variables):
    def command(*arguments):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
        program = [home / "env/bin/fleetmend", *arguments, "--json"]
        done = subprocess.run(program, cwd=home, env=environment, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        return Ran(done.returncode, done.stdout, done.stderr)

    return command


def hosts_of(actions):
    return {action["host"] for action in actions}


def test_it_plans_waits_out_a_pause_applies_and_is_on_record(lab, zone, fleetmend):
    alive, dead = zone.add(lab.launch()), zone.add(lab.launch())
    dead.terminate()

    assert hosts_of(fleetmend("plan").actions("planned")) == {dead.id}
    assert fleetmend("pause", "a network change").code == 0
    assert fleetmend("apply", "stale-dns").code == 3
    assert zone.hosts() == {alive.id, dead.id}

    fleetmend("resume")
    applied = fleetmend("apply")
    assert applied.code == 0
    assert zone.hosts() == {alive.id}

    rows = fleetmend("history", "--fix", "stale-dns", "--host", dead.id).report["history"]
    assert [row["outcome"] for row in rows] == ["planned", "refused", "done"]
    assert rows[-1]["run"] == applied.report["run"]
    assert rows[-1]["why"] == f"{dead.id} is terminated, and nothing holds its address"


def test_its_weak_evidence_is_under_its_own_cap(lab, zone, fleetmend):
    alive, *dead = (zone.add(lab.launch()) for _ in range(3))
    for host in dead:
        host.terminate()

    refused = fleetmend("apply", "stale-dns")
    assert refused.code == 3
    assert len(zone.hosts()) == 3
    assert [approval["run"] for approval in fleetmend("status").report["approvals"]] == [refused.report["run"]]

    assert fleetmend("apply", "--approve", refused.report["run"]).code == 0
    assert zone.hosts() == {alive.id}


def test_its_handler_answers_an_event_in_the_stacks_mode(lab, zone, home, variables, fleetmend):
    def invoke(mode):
        program = [home / "env/bin/python", "-c", HANDLER, json.dumps(about(dead))]
        out = run(*program, cwd=home / "own-fix", FLEETMEND_MODE=mode, PYTHONPATH="", **variables)
        return json.loads(out.splitlines()[-1])

    dead = zone.add(lab.launch())
    dead.terminate()
    invoke("plan")
    assert zone.hosts() == {dead.id}
    report = invoke("apply")
    assert zone.hosts() == set()
    (row,) = fleetmend("history", report["run"]).report["history"]
    assert row["by"] == "an event (a host changed state)"


def test_the_package_has_under_80_lines():
    files = [*(ROOT / FOLDER).glob("*.py"), ROOT / FOLDER / "pyproject.toml"]
    assert sum(len(path.read_text().splitlines()) for path in files) < 80
