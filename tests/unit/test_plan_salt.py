"""The next step of salt-wake."""

import pytest

from tests.unit.builders import steps
from tests.unit.builders.salt import answered, plan, silent, unpinged

DEADLINE = 300
OPT_INS = {"delete_keys": True, "restart_minions": True}


def test_minions_are_pinged_in_batches():
    made = plan(*map(unpinged, "abc"), batch=2)
    assert [action.data["ids"] for action in made.actions] == [["a", "b"], ["c"]]


def test_nothing_is_pinged_while_a_rotation_is_due():
    made = plan(unpinged("web"), rotating=True)
    assert steps(made) == []
    assert made.status == "waiting"


@pytest.mark.parametrize("after", [10, DEADLINE], ids=["before the deadline", "once more at the deadline"])
def test_only_the_silent_are_pinged_again(after):
    assert steps(plan(answered("web"), silent("db", "running"), round=2, after=after, **OPT_INS)) == ["ping db"]


def test_the_end_sorts_every_minion_and_changes_nothing_by_default():
    minions = answered("a"), answered("b", round=2), silent("c", "terminated"), silent("d", "running"), silent("e")
    made = plan(*minions, after=DEADLINE)
    assert steps(made) == []
    assert made.groups == {
        "answered_at_once": ["a"],
        "woke_after_retry": ["b"],
        "host_terminated": ["c"],
        "running_but_silent": ["d"],
        "silent_otherwise": ["e"],
    }


@pytest.mark.parametrize(
    ("minion", "expected"),
    [
        pytest.param(silent("db", "terminated"), ["delete-key db"], id="terminated"),
        pytest.param(silent("db", "running"), ["restart-minion db"], id="running"),
        pytest.param(silent("db", "running", exempt=True), [], id="exempt"),
        pytest.param(silent("db", "stopped"), [], id="stopped"),
        pytest.param(silent("db"), [], id="unknown"),
    ],
)
def test_what_the_opt_ins_do_about_a_silent_minion(minion, expected):
    assert steps(plan(minion, after=DEADLINE, **OPT_INS)) == expected


@pytest.mark.parametrize("state", ["terminated", "running"])
@pytest.mark.parametrize(
    ("missed", "pinged", "after"),
    [
        pytest.param(9, DEADLINE - 1, DEADLINE, id="the last was before the deadline"),
        pytest.param(2, DEADLINE, DEADLINE, id="too few"),
        pytest.param(9, DEADLINE, DEADLINE + 3600, id="the last was long ago"),
    ],
)
def test_past_the_deadline_the_opt_ins_wait_for_enough_pings(state, missed, pinged, after):
    made = plan(silent("db", state, missed=missed), pinged=pinged, after=after, **OPT_INS)
    assert steps(made) == []
    assert made.state["round"] == 2


def test_with_no_deadline_one_missed_ping_is_enough():
    assert steps(plan(silent("db", "terminated", missed=1), deadline=0, **OPT_INS)) == ["delete-key db"]
