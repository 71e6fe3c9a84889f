"""The doctor's findings that a healthy real cluster does not show."""

from types import SimpleNamespace

import pytest

from fleetmend.fixes.vault.doctor import examine
from fleetmend.systems.vault import REMOVE_PEER, STEP_DOWN
from fleetmend.systems.vault.autopilot import SETTINGS, STATE
from fleetmend.systems.vault.probe import HA_STATUS

LOOKUP, RIGHTS = "auth/token/lookup-self", "sys/capabilities-self"


def findings(fake, answers=None, needs=("removal",)):
    rights = {REMOVE_PEER: ["update"], STEP_DOWN: ["update", "sudo"]}
    fake.front.answers |= {LOOKUP: {"data": {"ttl": 0}}, RIGHTS: {"data": rights}} | (answers or {})
    found = {}

    def check(_subject, name, probe):
        found[name] = probe()
        return found[name].status != "failed"

    examine(SimpleNamespace(context=fake.context(), check=check), needs)
    return found


def troubles(found):
    return {name: one.status for name, one in found.items() if one.status != "ok" and name != "TLS"}


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({}, {}),
        (
            {SETTINGS: {"data": {"cleanup_dead_servers": True, "last_contact_threshold": "10s"}}},
            {"autopilot": "warning"},
        ),
        ({SETTINGS: {"data": {"last_contact_threshold": "2s"}}}, {"autopilot": "warning"}),
        ({STATE: (404, {})}, {STATE: "failed"}),
        ({HA_STATUS: (403, {})}, {HA_STATUS: "failed"}),
        ({RIGHTS: {"data": {REMOVE_PEER: ["deny"]}}}, {REMOVE_PEER: "failed"}),
        ({RIGHTS: {"data": {REMOVE_PEER: ["root"]}}}, {}),
        ({RIGHTS: (403, {}), LOOKUP: (403, {})}, {REMOVE_PEER: "warning", "login": "warning"}),
    ],
)
def test_findings(fake, answers, expected):
    assert troubles(findings(fake, answers)) == expected


def test_a_voter_out_of_reach_is_a_warning(fake):
    fake.nodes["c"].close()
    assert troubles(findings(fake)) == {"each voter's own address": "warning"}


def test_other_storage_ends_the_checks(fake):
    fake.seal["storage_type"] = "file"
    assert list(findings(fake)) == ["storage"]


def test_only_the_rights_that_are_needed_are_asked_for(fake):
    assert findings(fake, needs=["leaving"]).keys() & {REMOVE_PEER, STEP_DOWN} == {STEP_DOWN}


def test_no_right_is_used(fake):
    findings(fake, needs=["removal", "leaving"])
    assert {call.path for call in fake.front.calls if call.method != "GET"} == {RIGHTS}
