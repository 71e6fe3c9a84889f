"""The `fleetmend` command, run inside the test's process."""

import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

from fleetmend.cli.main import main

INTERRUPTED = 130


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

    def __init__(self, directory):
        self.directory = directory
        self.state, self.config, self.env = directory / "state.db", None, {}

    def forget(self):
        self.state.unlink(missing_ok=True)

    def text(self, *arguments, **config):
        env = {"FLEETMEND_STATE": str(self.state)} | self.env
        if self.config is not None or config:
            (self.directory / "config.yaml").write_text(json.dumps((self.config or {}) | config))
            env["FLEETMEND_CONFIG"] = str(self.directory / "config.yaml")
        out, err = io.StringIO(), io.StringIO()
        with mock.patch.dict(os.environ, env), redirect_stdout(out), redirect_stderr(err):
            try:
                code = main([str(argument) for argument in arguments])
            except SystemExit as stop:
                code = stop.code
        if code == INTERRUPTED:  # The command has caught a Ctrl-C that was meant for the tests.
            raise KeyboardInterrupt
        ran = Ran(code, out.getvalue(), err.getvalue())
        print(arguments, code, ran.out[:6000], ran.err[-2000:])
        return ran

    def __call__(self, *arguments, **config):
        return self.text(*arguments, "--json", **config)
