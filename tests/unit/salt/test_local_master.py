"""A local master is reached by running its script here, with no word to SSM or EC2."""

import base64
import json
import subprocess
import zlib
from unittest.mock import Mock

import pytest

from fleetmend.core.config import SaltMaster
from fleetmend.fixes.salt.masters import Connection, Location
from fleetmend.systems.salt import Master, run_here


@pytest.fixture(autouse=True)
def shell(monkeypatch):
    listing = {"keys": {"web": "0a"}, "rotating": False, "running": True, "version": "3008"}
    text = base64.b64encode(zlib.compress(json.dumps(listing).encode())).decode()
    monkeypatch.setattr(subprocess, "run", Mock(return_value=Mock(returncode=0, stdout=f"{len(text)}\n{text}")))


def test_its_keys_are_listed_without_aws():
    context = Mock()
    connection = Connection(Location(SaltMaster(local=True), cluster="default", instance=""), context)
    assert connection.listing().keys == {"web": "0a"}
    assert context.mock_calls == []


def test_a_program_can_reach_it_through_run_here():
    assert Master(run_here, "/etc/salt").keys().keys == {"web": "0a"}
