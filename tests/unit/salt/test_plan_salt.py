"""The next step of salt-wake."""

from typing import NamedTuple

import pytest

from fleetmend.core.machine import Triggers
from fleetmend.core.work import Wait
from fleetmend.fixes.salt import plan as planner
from fleetmend.fixes.salt.restarts import LastRestart
from fleetmend.fixes.salt.seen import ApprovedRun, SaltSeen
from fleetmend.fixes.salt.state import Changes, Minions, State
from tests.unit.builders import NOW
from tests.unit.builders.salt import FINGERPRINT, answered, observation, plan, silent, steps, under_way, unpinged

DEADLINE = 300
OPT_INS = {"delete_keys": True, "restart_minions": True}
WEB, DEAD, CRASHED = unpinged("web"), silent("dead", "terminated"), silent("crashed", "running")
AT_THE_DEADLINE = {"after": DEADLINE} | OPT_INS
OUTAGE = Wait(what="the master to answer", since=NOW, until=NOW + 120)


class Scenario(NamedTuple):
    """A state and what a pass sees, and then what the plan must make of them."""

    state: State | None
    seen: SaltSeen
    phase: str | None
    steps: tuple[str, ...] = ()
    status: str = "waiting"
    until: float | None = None
    """The deadline of its wait, in seconds after NOW."""


SCENARIOS = {
    "a sweep pings at once": Scenario(None, observation(WEB), "pinging", ("ping web",), until=DEADLINE),
    "an event waits for the burst to end": Scenario(
        None, observation(triggers=Triggers(count=1, last_event=NOW)), "settling", until=5
    ),
    "an event that a fast clock dated waits no longer": Scenario(
        None, observation(triggers=Triggers(count=1, last_event=NOW + 600)), "settling", until=5
    ),
    "the burst has ended": Scenario(
        under_way("settling", due=5), observation(WEB, after=5), "pinging", ("ping web",), until=DEADLINE
    ),
    "a sweep finds the master down": Scenario(None, observation(outage="down"), "failed", status="failed"),
    "a master that has just started does not listen yet": Scenario(
        None, observation(outage="down", by_event=True), "unreachable", until=120
    ),
    "the master goes down between two rounds": Scenario(
        under_way(), observation(outage="down", after=10), "unreachable", until=130
    ),
    "the master stays down": Scenario(
        under_way("unreachable", wait=OUTAGE), observation(outage="down", after=120), "failed", status="failed"
    ),
    "the master is back, and the deadline stands": Scenario(
        under_way("unreachable", wait=OUTAGE), observation(WEB, after=100), "pinging", ("ping web",), until=DEADLINE
    ),
    "the master lists its keys and sends no ping": Scenario(
        under_way(failed_pings=10), observation(WEB), "failed", status="failed"
    ),
    "a rotation is due": Scenario(under_way(), observation(WEB, rotating=True, after=60), "rotating", until=180),
    "a rotation never comes": Scenario(
        under_way("rotating"), observation(WEB, rotating=True, after=180), "pinging", ("ping web",), until=DEADLINE
    ),
    "a round is not due": Scenario(under_way(round=2, due=8), observation(CRASHED), "pinging", until=DEADLINE),
    "nothing is done before the deadline": Scenario(
        under_way(), observation(DEAD, CRASHED, after=DEADLINE - 1, **OPT_INS), "pinging", until=DEADLINE
    ),
    "all have answered": Scenario(under_way(), observation(answered("web")), "done", status="done"),
    "the master has no keys": Scenario(None, observation(), "done", status="done"),
    "restarts come before the deletion's rotation": Scenario(
        under_way(),
        observation(DEAD, CRASHED, **AT_THE_DEADLINE),
        "acting",
        ("restart-minion crashed", "delete-key dead"),
    ),
    "EC2 fails, and the opt-ins need it": Scenario(
        under_way(), observation(silent("db"), problem="no EC2", **AT_THE_DEADLINE), "failed", status="failed"
    ),
    "a new request voids the pings so far": Scenario(
        under_way(),
        observation(WEB, triggers=Triggers(count=2), **AT_THE_DEADLINE),
        "pinging",
        ("ping web",),
        until=2 * DEADLINE,
    ),
    "after a pause the minions get their whole time": Scenario(
        under_way(wait=None), observation(WEB, after=3600), "pinging", ("ping web",), until=3600 + DEADLINE
    ),
    "a wake-up follows the changes": Scenario(
        under_way("acting"), observation(WEB, **AT_THE_DEADLINE), "pinging", ("ping web",), until=2 * DEADLINE
    ),
    "the master kept a key that it was to delete": Scenario(
        under_way("acting", key_survived=True), observation(WEB), "failed", status="failed"
    ),
    "the fifth wake-up changes nothing": Scenario(
        under_way(lap=5), observation(DEAD, **AT_THE_DEADLINE), "failed", status="failed"
    ),
    "a short window allows no second restart for one request": Scenario(
        under_way(lap=2),
        observation(CRASHED, window=60, restarted={"crashed": LastRestart(at=NOW + 1)}, **AT_THE_DEADLINE),
        "done",
        status="done",
    ),
    "an approval covers what it names": Scenario(
        under_way(),
        observation(DEAD, CRASHED, approval=ApprovedRun("reviewed", {f"dead {FINGERPRINT}"}), **AT_THE_DEADLINE),
        "acting",
        ("delete-key dead",),
    ),
    "an approval names nothing that is due": Scenario(
        under_way(), observation(DEAD, approval=ApprovedRun("reviewed", ()), **AT_THE_DEADLINE), "done", status="done"
    ),
    "a cancel comes just before the changes": Scenario(
        under_way(), observation(DEAD, CRASHED, cancelled=True, **AT_THE_DEADLINE), "cancelled", status="done"
    ),
    **{
        f"a cancel comes while {phase}": Scenario(
            under_way(phase), observation(cancelled=True), "cancelled", status="done"
        )
        for phase in ("settling", "unreachable", "rotating", "acting")
    },
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_next_step_of_a_wake_up(name):
    scenario = SCENARIOS[name]
    decision = planner.plan(scenario.state, scenario.seen)
    assert decision.state.phase == scenario.phase
    assert tuple(steps(decision)) == scenario.steps
    assert decision.status == scenario.status
    if scenario.until is not None:
        assert decision.state.wait.until == NOW + scenario.until


def test_the_minions_time_starts_after_a_rotation():
    rotating = planner.plan(under_way(), observation(WEB, rotating=True, after=60)).state
    assert planner.plan(rotating, observation(WEB, after=62)).state.wait.until == NOW + 60 + DEADLINE


def test_a_plan_lists_the_first_round_while_work_is_under_way():
    decision = planner.plan(under_way(round=4, due=60), observation(WEB, preview=True))
    assert [(step.target, step.round) for step in decision.remaining] == [("web", 1)]
    assert decision.state is None


def test_a_cancel_names_the_first_few_of_many_deleted_keys():
    deleted = Minions()
    for number in range(12):
        deleted = deleted.plus(f"m{number}")
    decision = planner.plan(under_way(changes=Changes(deleted=deleted)), observation(cancelled=True))
    assert "'m8', 'm9' and 2 more." in decision.message


def test_minions_are_pinged_in_batches():
    made = plan(*map(unpinged, "abc"), batch=2)
    assert [step.ids for step in made.steps] == [("a", "b"), ("c",)]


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
    assert made.state.wake_up.round == 2


def test_with_no_deadline_one_missed_ping_is_enough():
    assert steps(plan(silent("db", "terminated", missed=1), deadline=0, **OPT_INS)) == ["delete-key db"]
