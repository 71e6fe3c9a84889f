"""samplecfg/Dockerfile without a builder: its first stage runs in a directory, and its second is only read."""

import json
import os
import shlex
import shutil
import subprocess

from lab import ROOT
from lab.programs import program

PREFIX = "/opt/fleetmend"


def stages():
    """Each stage's instructions, as pairs of a keyword and the rest."""
    found = []
    for line in (ROOT / "samplecfg/Dockerfile").read_text().splitlines():
        if line.startswith("FROM "):
            found.append([])
        if line and not line.startswith("#"):
            found[-1].append(tuple(line.split(" ", 1)))
    return found


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


def _send_context(context):
    everything, *exceptions, caches = (ROOT / ".dockerignore").read_text().splitlines()[1:]
    assert (everything, caches) == ("*", "**/__pycache__"), "This reads only a list of exceptions"
    for exception in exceptions:
        path = exception.removeprefix("!")
        _copy(ROOT / path, context / path)


class Image:
    def __init__(self, directory):
        self.prefix = directory / "installed"
        """Stands for /opt/fleetmend."""
        build, self._final = stages()
        _send_context(directory / "context")
        self._build(build, directory / "context", directory / "work")

    def _build(self, instructions, context, work):
        python = program("sam").with_name("python")  # Of the same version as the base image's.
        for keyword, rest in instructions:
            match keyword:
                case "FROM":
                    version = rest.removeprefix("python:").partition("-")[0]
                    assert python.with_name(f"python{version}").exists(), f"The lab has no Python {version}"
                case "WORKDIR":
                    work.mkdir()
                case "COPY":
                    *sources, target = rest.split()
                    for source in sources:
                        _copy(context / source, work / target / (source if target.endswith("/") else ""))
                case "RUN":
                    env = os.environ | {"PATH": f"{python.parent}:{os.environ['PATH']}"}
                    command = rest.replace(PREFIX, str(self.prefix))
                    subprocess.run(command, shell=True, cwd=work, env=env, umask=0o022, check=True)
                case _:
                    raise AssertionError(f"The test cannot run {keyword}")
        shutil.rmtree(work)  # The second stage has only what was installed.

    def said(self, keyword):
        return [rest for found, rest in self._final if found == keyword]

    @property
    def env(self):
        return dict(shlex.split(rest)[0].split("=", 1) for rest in self.said("ENV"))

    @property
    def command(self):
        return json.loads(*self.said("ENTRYPOINT")) + json.loads(*self.said("CMD"))
