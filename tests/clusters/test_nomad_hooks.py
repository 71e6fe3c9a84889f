"""The lifecycle hooks that nomad-drain answers without changing Nomad."""

import pytest

from fleetmend.core.errors import UsageError
from lab.fleet import Fleet
from lab.stack import Stack


@pytest.fixture(scope="module")
def shared_fleet(lab):
    return Fleet(lab, clients=0)


@pytest.fixture
def fleet(shared_fleet):
    yield shared_fleet
    shared_fleet.scaling.completed.clear()
    shared_fleet.servers.held.clear()
    shared_fleet.servers.desired = len(shared_fleet.servers.hosts)


@pytest.mark.parametrize("case", ["plan mode", "paused", "Nomad is down", "bad config", "unknown host", "another hook"])
def test_a_scale_in_is_never_held_up_and_no_other_hook_is_completed(fleet, lab, cli, case):
    settings = {"Nomad is down": fleet.settings() | {"address": "127.0.0.1:1"}, "bad config": {"adress": "x"}}
    stack = Stack(
        lab, {"nomad": [settings.get(case, fleet.settings())]}, Mode="plan" if case == "plan mode" else "apply"
    )
    host = lab.launch() if case == "unknown host" else fleet.servers.hosts[0]
    event = fleet.servers.scale_in(host, "backup" if case == "another hook" else "fleetmend-drain", "WarmPool")
    if case == "paused":
        cli.env = {"FLEETMEND_TABLE": stack.table}
        cli("pause", "freeze")
    try:
        stack.invoke("nomad-drain", event)
    except Exception as error:
        assert (case, isinstance(error, UsageError)) in (("Nomad is down", False), ("bad config", True))
    assert fleet.scaling.completed == ([] if case == "another hook" else [(host, "CONTINUE")])
    assert (len(fleet.nomad.peers()), stack.executions()) == (3, [])
