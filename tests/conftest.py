import gc
import json
import os
import time
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import settings

from fleetmend.cli.main import main
from lab import iam
from lab.world import Lab, clean_environment

PACE = 0.2
"""The share of each wait between passes that the tests really wait."""

gc.set_threshold(50_000)  # With moto loaded, each full collection walks millions of objects.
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
        opened.pace = PACE
        yield opened


@pytest.fixture(autouse=True)
def _hurried_and_within_the_roles(monkeypatch):
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda seconds: time.sleep(seconds * PACE))
    monkeypatch.setattr("fleetmend.cli.passes.time", clock)
    yield
    denied, iam.DENIED[:] = list(iam.DENIED), []
    assert denied == []


@pytest.fixture
def unhurried(lab, monkeypatch):
    """For a burst, whose events must arrive while the first one's execution waits."""
    monkeypatch.setattr(lab, "pace", 1)


def pytest_collection_modifyitems(config, items):
    """What no test has used can be known only at the end of a whole run."""
    last = [item for item in items if item.name == "test_no_granted_action_is_unused"]
    whole = config.args_source != config.ArgsSource.ARGS and not config.option.keyword and not config.option.deselect
    items[:] = [item for item in items if item not in last] + (last if whole else [])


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
