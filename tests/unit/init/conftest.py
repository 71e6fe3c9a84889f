import io
import os
import socket
import sys
import tomllib
from pathlib import Path
from unittest import mock

import pytest

from fleetmend.cli.main import main
from fleetmend.core.config_source import read_config
from tests.command import Ran


class Terminal(io.StringIO):
    """Somebody who types these lines, and then Ctrl-D. An exception among them is raised in its turn."""

    def __init__(self, lines):
        super().__init__()
        self.lines = list(lines)

    def isatty(self):
        return True

    def readline(self):
        line = self.lines.pop(0) if self.lines else None
        if isinstance(line, BaseException):
            raise line
        return "" if line is None else f"{line}\n"


class Init:
    """`fleetmend init`, at the top of what looks like a checkout."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments, typing=None, **variables):
        stdin = io.StringIO() if typing is None else Terminal(typing)
        variables |= {"AWS_CONFIG_FILE": variables.get("AWS_CONFIG_FILE", os.devnull), "COLUMNS": "80"}
        with mock.patch.dict(os.environ, variables), mock.patch.object(sys, "stdin", stdin):
            code = main(["init", *arguments])
        return Ran(code, *self._capsys.readouterr())

    def for_a_stack(self, *arguments, **variables):
        return self(*arguments, **{"AWS_REGION": "eu-west-1", "CONSUL_HTTP_ADDR": "consul.example.com"} | variables)

    @property
    def files(self):
        return {str(path): path.read_text() for path in sorted(Path().rglob("*")) if path.is_file()}

    @property
    def config(self):
        return read_config(self.files["config/fleetmend.yaml"], {})

    @property
    def deploy(self):
        return tomllib.loads(self.files["samconfig.toml"])["default"]["deploy"]["parameters"]

    @property
    def parameters(self):
        """For plain values. tests/clusters/deploying has SAM's own reading."""
        pairs = (item.split("=", 1) for item in self.deploy["parameter_overrides"])
        return {name: value.strip('"') for name, value in pairs}


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    (tmp_path / "clone/layers/core/fleetmend").mkdir(parents=True)
    (tmp_path / "clone/template.yaml").touch()
    monkeypatch.chdir(tmp_path / "clone")
    for call in ("socket.connect", "getaddrinfo"):
        monkeypatch.setattr(f"{socket.__name__}.{call}", lambda *_, **__: pytest.fail("init used the network"))
    return Init(capsys)
