import json
import os
import time
from dataclasses import dataclass
from unittest import mock

import pytest
from hypothesis import settings

from fleetmend.cli.main import main
from lab.world import Lab, clean_environment

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _nothing_real():
    offline = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}
    with mock.patch.dict(os.environ, clean_environment() | offline, clear=True):
        yield


@pytest.fixture(scope="module")
def lab():
    """The tests of a module share one lab and its clusters."""
    with Lab() as opened:
        yield opened


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)

    @property
    def message(self):
        return " | ".join(result["message"] for result in self.report["results"])

    def actions(self, outcome="done"):
        return [a for result in self.report["results"] for a in result["actions"] if a["outcome"] == outcome]

    def targets(self, outcome="done"):
        return {action["target"] for action in self.actions(outcome)}

    @property
    def skipped(self):
        return {skip["target"]: skip["reason"] for result in self.report["results"] for skip in result["skipped"]}


class Cli:
    """The `fleetmend` command, with a state file of its own."""

    def __init__(self, directory, capsys):
        self.directory, self._capsys = directory, capsys
        self.state, self.config, self.env = directory / "state.db", None, {}

    def forget(self):
        self.state.unlink(missing_ok=True)

    def text(self, *arguments, **config):
        env = {"FLEETMEND_STATE": str(self.state)} | self.env
        if self.config is not None or config:
            (self.directory / "config.yaml").write_text(json.dumps((self.config or {}) | config))
            env["FLEETMEND_CONFIG"] = str(self.directory / "config.yaml")
        self._capsys.readouterr()
        with mock.patch.dict(os.environ, env):
            try:
                code = main([str(argument) for argument in arguments])
            except SystemExit as stop:
                code = stop.code
        ran = Ran(code, *self._capsys.readouterr())
        print(arguments, code, ran.out[:6000], ran.err[-2000:])
        return ran

    def __call__(self, *arguments, **config):
        return self.text(*arguments, "--json", **config)


@pytest.fixture
def cli(tmp_path, capsys):
    return Cli(tmp_path, capsys)


@pytest.fixture
def later(monkeypatch):
    """Moves the clock of every later run forward."""

    def forward(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return forward
