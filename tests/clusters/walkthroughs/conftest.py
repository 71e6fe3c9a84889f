import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from lab import ROOT
from lab.aws.built import copy_of_source
from lab.programs import program
from tests.clusters.walkthroughs.page import INSTALL, Page


@contextmanager
def _reachable_directory():
    """pytest's own are closed to the user that the lab's agents run as."""
    with tempfile.TemporaryDirectory(prefix="fm-", dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def installed():
    """The environment that the pages' first block makes. It keeps the caller's variables, which may name an index."""
    with _reachable_directory() as directory:
        commands = INSTALL.replace("VENV", str(directory / "venv"))
        # That user may not reach the tests' own Python either, so this takes the one that the lab has for Salt.
        env = os.environ | {"PATH": f"{program('salt').parent}:{os.environ['PATH']}", "PIP_QUIET": "1"}
        subprocess.run(["bash", "-ec", commands], cwd=copy_of_source(directory), env=env, umask=0o022, check=True)
        yield directory / "venv"


@pytest.fixture
def walkthrough(installed):
    """Opens a page by its name."""

    @contextmanager
    def opened(name, substitutions, **options):
        markdown = (ROOT / f"docs/walkthroughs/{name}.md").read_text()
        with (
            _reachable_directory() as scratch,
            Page(markdown, substitutions, scratch=scratch, venv=installed, **options) as page,
        ):
            yield page

    return opened
