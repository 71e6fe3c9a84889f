"""What etcd-restart plans from one look. Whole rolls are in test_etcd_rolls.py and test_etcd_cancel.py."""

from dataclasses import replace

import pytest

from fleetmend.core.model import DONE
from fleetmend.fixes.etcd.seen import DependantUnit
from tests.unit.builders.etcd import files, member, members, named, plan

LEADER_LAST = ("b", "c", "a")
RESTARTS = [f"restart-member {name}" for name in LEADER_LAST]
INSTALLS = [f"install-certificate {name}" for name in LEADER_LAST]
BOTH = files(trusts=("old", "new"))
NEW_CA_ALONE = files(trusts=("new",))
NEW = files("new")
API = {"dependants": [DependantUnit("d", "api")]}

STEPS = {
    "nothing has changed": (members(), {}, []),
    "a renewal": (members(wanted=files(serial=2)), API, INSTALLS),
    "a CA file that is newer than the process": (members(stale=True), {}, RESTARTS),
    "a new CA": (members(wanted=NEW), {}, RESTARTS + INSTALLS + RESTARTS),
    "a new CA and a dependant": (
        members(wanted=NEW),
        API,
        [*RESTARTS, *INSTALLS, "restart-dependant api on d", *RESTARTS],
    ),
    "a new CA that is trusted already": (members(live=BOTH, wanted=NEW), {}, INSTALLS + RESTARTS),
    "restart is always": (members(), {"restart": "always"}, RESTARTS),
    "a member has lost the old CA early, and its process trusts both": (
        [member("b", NEW_CA_ALONE, NEW, stale=True), member("a", BOTH, NEW), member("c", BOTH, NEW)],
        {},
        [*INSTALLS, "restart-member c", "restart-member a", "restart-member b"],
    ),
    "a lock-out, with the opt-in": (
        members(live=NEW, stale=True, handshake="refused", peers_on_live="refused"),
        {"coordinated_restart": True},
        ["restart-all default"],
    ),
    "a cluster of one, with the opt-in": (members(["a"], stale=True), {"allow_downtime": True}, ["restart-member a"]),
}
REFUSALS = {
    "a member is down": ([*members(stale=True)[:2], member("c", healthy=False)], "c is not healthy"),
    "a voter is not among the hosts": (members(stale=True)[:2], "not match the 2 configured hosts"),
    "the CA is not the certificate's": (members(wanted=files("new", trusts=("third",))), "does not verify"),
    "a lock-out": (members(live=NEW, stale=True, handshake="refused", peers_on_live="refused"), "coordinated_restart"),
    "a cluster of one": (members(["a"], stale=True), "allow_downtime"),
    "the new CA alone is in place, and the old certificates in use": (
        members(live=NEW_CA_ALONE, wanted=NEW, stale=True, peers_on_wanted=""),
        "Put a bundle of the old and the new CA",
    ),
    "one member has the new CA alone in place": (
        [member("a", NEW_CA_ALONE, NEW, stale=True), *members(wanted=NEW, peers_on_wanted="")[1:]],
        "the CA file of a does not cover",
    ),
    "a CA file has lost the old CA for a third": (
        [member("b", files(trusts=("third",)), NEW), member("a", wanted=NEW), member("c", wanted=NEW)],
        "after a restart, b would not trust",
    ),
    "the peers refuse the last member's renewal": (
        [*members(wanted=files(serial=2))[1:], member("a", wanted=files(serial=2), peers_on_wanted="refused")],
        "refuses the new certificate of a",
    ),
    "the peers have not answered about a renewal": (
        members(wanted=files(serial=2), peers_on_wanted=""),
        "has not accepted the new certificate of b",
    ),
    "the peers refuse the certificate of the member that is to restart": (
        [member("b", stale=True, peers_on_live="refused"), member("a"), member("c")],
        "a has not accepted its certificate",
    ),
    "the member that is to restart refuses a peer": (
        [member("b", stale=True), member("a", peers_on_live="refused"), member("c")],
        "it refuses the certificate of a",
    ),
}


@pytest.mark.parametrize("scenario", STEPS)
def test_the_steps_of_a_roll(scenario):
    seen, settings, expected = STEPS[scenario]
    decision = plan(*seen, **settings)
    assert decision.status != "refused", decision.message
    assert named(decision.remaining) == expected


@pytest.mark.parametrize("scenario", REFUSALS)
def test_what_could_cost_the_quorum_is_refused(scenario):
    seen, why = REFUSALS[scenario]
    decision = plan(*seen)
    assert decision.status == "refused"
    assert why in decision.message
    assert decision.state is None


def restarting_b():
    seen = members(stale=True)
    return plan(*seen, state=plan(*seen).state)


def b_after_its_restart(state, **changes):
    b = replace(member("b"), process="another", finished={state.pending.step.marker})
    return [replace(b, **changes), member("a", stale=True), member("c", stale=True)]


def test_a_restart_is_guarded_as_a_voter_that_returns():
    (step,) = restarting_b().steps
    assert step.action().voter == "b"
    assert step.action().returns
    assert step.if_healthy == ("a", "c")


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        pytest.param({"process": "process-b"}, "b has not started again", id="the same process"),
        pytest.param({"process": ""}, "b has not started again", id="no process"),
        pytest.param({"healthy": False}, "b is not healthy", id="unhealthy"),
        pytest.param({"status": member("b").status | {"raftIndex": 9}}, "b has not caught up", id="behind"),
    ],
)
def test_the_next_member_waits_for_the_last(changes, why):
    state = restarting_b().state
    decision = plan(*b_after_its_restart(state, **changes), state=state, after=5)
    assert named(decision.steps) == []
    assert decision.message == why


def test_a_member_that_runs_and_stays_unhealthy_ends_the_roll_at_the_deadline():
    state = restarting_b().state
    state = state.changed(pending=state.pending.answered(DONE))
    seen, phases = b_after_its_restart(state, healthy=False), []
    for after in (5, 65, 124, 125):
        state = plan(*seen, state=state, after=after).state
        phases.append(state.phase)
    assert phases == ["trusting", "trusting", "trusting", "failed"]
    assert state.failure == "b is not healthy"


def test_the_next_member_follows_once_the_last_is_back():
    state = restarting_b().state
    seen = b_after_its_restart(state)
    decision = plan(*seen, state=plan(*seen, state=state, after=5).state, after=10)
    assert named(decision.steps) == ["restart-member c"]
    assert decision.state.step == 2
    assert decision.state.steps == 3


def test_with_no_leader_a_restart_waits_under_a_deadline():
    seen = [replace(one, status=one.status | {"leader": "0"}) for one in members(stale=True)]
    decision = plan(*seen, state=plan(*seen).state)
    assert named(decision.steps) == []
    assert decision.message == "the cluster has no leader"
    assert decision.state.wait
