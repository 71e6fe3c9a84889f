"""The sample engine, with a stand-in for Salt's event bus. tests/clusters runs it in real masters."""

import json
import runpy
import sys
import threading
from queue import Queue
from unittest.mock import Mock

import pytest

from lab import ROOT

ROTATED = {"tag": "key", "data": {"rotate_aes_key": True}}
PATIENCE = 30


@pytest.fixture
def bus(monkeypatch):
    salt = Mock()
    for name in ("salt", "salt.utils", "salt.utils.event"):
        monkeypatch.setitem(sys.modules, name, salt)
    made = salt.utils.event.get_master_event.return_value
    made.iter_events.return_value = []
    return made


@pytest.fixture
def engine(bus):
    """Its globals. No command is run."""
    loaded = runpy.run_path(str(ROOT / "samplecfg/salt/fleetmend_events.py"), {"__opts__": {"sock_dir": ""}})
    found = loaded["start"].__globals__
    found.update(loaded, PAUSES=(0, 0, 0), _run=Mock(return_value=(0, '{"FailedEntryCount": 0}')))
    return found


def announced(engine):
    return [json.loads(call.args[0][-1])[0] for call in engine["_run"].call_args_list]


def test_the_released_arguments_still_announce_the_start(engine, tmp_path):
    (tmp_path / "id").write_text("i-0123456789abcdef0\n")
    engine["start"]("eu-west-1", str(tmp_path / "id"))
    detail = '{"instance-id": "i-0123456789abcdef0"}'
    assert announced(engine) == [{"Source": "fleetmend.salt", "DetailType": "Salt Master Started", "Detail": detail}]


@pytest.mark.parametrize(
    ("event", "rotations"),
    [
        (ROTATED, 1),
        ({"tag": "rotate_cluster_aes_key", "data": {"rotate_cluster_aes_key": True}}, 1),
        ({"tag": "salt/key", "data": {"act": "delete"}}, 0),
        ({"tag": "key", "data": {}}, 0),
    ],
)
def test_which_events_are_rotations(engine, bus, tmp_path, event, rotations):
    bus.iter_events.return_value = [event]
    engine["start"](region="eu-west-1", instance_file=str(tmp_path / "missing"))
    assert [entry["DetailType"] for entry in announced(engine)].count("Salt Key Rotated") == rotations


def test_it_says_what_it_lacks(engine):
    with pytest.raises(ValueError, match="needs `command` or `region`"):
        engine["start"]()


@pytest.mark.parametrize("command", ["fleetmend apply --config '/a b'", ["fleetmend", "apply", "--config", "/a b"]])
def test_a_command_is_run_with_no_shell(engine, command):
    ran = Queue()
    engine["_run"] = lambda words, stderr: ran.put(words) or (0, "")
    engine["start"](command=command)
    assert ran.get(timeout=PATIENCE) == ["fleetmend", "apply", "--config", "/a b"]


def test_a_rotation_during_a_wake_up_starts_a_command_at_once_and_a_burst_one_more_later(engine):
    began, may_end = Queue(), threading.Semaphore(0)
    engine["_run"] = lambda words, stderr: (began.put(words), may_end.acquire()) and (0, "")
    waker = engine["Waker"](["fleetmend"])
    for _ in range(engine["MOST_COMMANDS"]):
        waker.ask()
        began.get(timeout=PATIENCE)
    for _ in range(100):
        waker.ask()
    assert began.empty()
    may_end.release()
    began.get(timeout=PATIENCE)
    assert waker._asked.empty()


@pytest.mark.parametrize(
    ("statuses", "tries"), [([1, 0], 2), ([1, 1, 1, 0], 3), ([-9, 0], 2), ([2, 0], 1), ([3, 0], 1)]
)
def test_only_a_failure_is_tried_again(engine, statuses, tries):
    engine["_run"].side_effect = [(status, "") for status in statuses]
    engine["_try"]("wake the minions", engine["Waker"](["fleetmend"])._wake)
    assert engine["_run"].call_count == tries
