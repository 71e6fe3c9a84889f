"""Fixtures for every folder. The lab is imported on first use, because moto takes seconds to load."""

import gc
import inspect
import os
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import settings

from fleetmend.cli.passes import until_ended
from lab.process import clean_environment
from tests.command import Cli

PACE = 0.2
"""The share of each wait between passes that the tests really wait."""

gc.set_threshold(50_000)  # With moto loaded, each full collection walks millions of objects.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_sessionfinish():
    gc.freeze()  # pytest ends with several full collections.


@pytest.fixture(scope="session", autouse=True)
def _nothing_real():
    offline = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}
    with mock.patch.dict(os.environ, clean_environment() | offline, clear=True):
        yield


@contextmanager
def _hurried_lab():
    from lab.aws.shortcuts import hurried_retries, shared_clients
    from lab.world import Lab

    with shared_clients(), hurried_retries(PACE), Lab() as opened:
        opened.pace = PACE
        yield opened


@pytest.fixture(scope="module")
def lab():
    """The tests of a module share this lab and its clusters, so each must leave them as it found them."""
    with _hurried_lab() as opened:
        yield opened


@pytest.fixture
def own_lab():
    """For a test that changes its cluster for good. A module uses this or `lab`, so that one cluster runs at a time."""
    with _hurried_lab() as opened:
        yield opened


@pytest.fixture(autouse=True)
def _within_the_roles(request):
    """Fails a test in which a function made a call that its role does not allow."""
    labs = [request.getfixturevalue(name) for name in ("lab", "own_lab") if name in request.fixturenames]
    yield
    for used in labs:
        denied, used.denied = used.denied, []
        used.cloud.faults.clear()
        assert denied == []


@pytest.fixture(autouse=True)
def _hurried_command(monkeypatch):
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda seconds: time.sleep(seconds * PACE))
    monkeypatch.setattr(inspect.getmodule(until_ended), "time", clock)


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture(params=["sqlite", "dynamodb"])
def upgrade(request, cli):
    """Opens what the release stored, in the lab that the test asks for."""
    from tests.compat.upgrade import Upgrade

    return Upgrade(
        request.param, request.getfixturevalue("own_lab" if "own_lab" in request.fixturenames else "lab"), cli
    )


@pytest.fixture
def later(monkeypatch):
    """Moves the clock of every later run forward."""

    def forward(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return forward
