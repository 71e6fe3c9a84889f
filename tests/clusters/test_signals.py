"""The command as a real process, ended by a signal in the middle of a step."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from fleetmend.store.sqlite import SqliteStore
from lab import ROOT
from tests import toy

pytestmark = pytest.mark.no_cluster


@contextmanager
def stuck_in_a_step(cli, *before):
    toy.gate(SqliteStore(cli.state)).write("stuck")
    (cli.directory / "config.yaml").write_text(json.dumps(toy.CONFIG))
    own = {"FLEETMEND_STATE": str(cli.state), "FLEETMEND_CONFIG": str(cli.directory / "config.yaml")}
    own["PYTHONPATH"] = str(ROOT / "layers/core")
    command = [*before, sys.executable, "-m", "tests.toy", *toy.APPLY]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | own, text=True, **streams) as process:
        try:
            assert process.stdout.readline() == "stuck\n"
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_releases_the_lease_and_closes_the_record(cli, number):
    # `env` undoes a `nohup` that the tests themselves may run under.
    with stuck_in_a_step(cli, "env", "--default-signal") as process:
        store = SqliteStore(cli.state)
        assert [name for name, _ in store.scan("lease")] == ["nomad/prod"]
        process.send_signal(number)
        _, said = process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert list(store.scan("lease")) == []
    started, step, ending = cli("history").report["history"]
    assert f"To cancel it: fleetmend cancel {started['run']}" in said
    assert step["outcome"] == "unknown"
    assert ending["why"].startswith("a signal ended the command")


def test_under_nohup_a_hangup_is_ignored(cli):
    with stuck_in_a_step(cli, "nohup") as process:
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=60) == 128 + signal.SIGTERM
