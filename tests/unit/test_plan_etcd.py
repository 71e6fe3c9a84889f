"""The steps of etcd-restart."""

import pytest

from tests.unit.builders import steps
from tests.unit.builders.etcd import files, member, members, plan

LEADER_LAST = ("b", "c", "a")
RESTARTS = [f"restart-member {name}" for name in LEADER_LAST]
INSTALLS = [f"install-certificate {name}" for name in LEADER_LAST]


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        pytest.param(members(), [], id="nothing has changed"),
        pytest.param(members(wanted=files(serial=2)), INSTALLS, id="a renewal"),
        pytest.param(members(stale=True), RESTARTS, id="a CA file that is newer than the process"),
        pytest.param(members(wanted=files("new")), RESTARTS + INSTALLS + RESTARTS, id="a new CA"),
    ],
)
def test_the_steps(seen, expected):
    made = plan(*seen)
    assert made.status == "done"
    assert steps(made) == expected


@pytest.mark.parametrize(
    ("seen", "why"),
    [
        ([*members(stale=True)[:2], member("c", healthy=False)], "c is not healthy"),
        (members(stale=True)[:2], "not the 2 configured hosts"),
        (members(wanted=files("new", trusts=("third",))), "does not verify"),
        (members(live=files("new"), stale=True, handshake="refused"), "coordinated_restart"),
        (members(["a"], stale=True), "allow_downtime"),
    ],
)
def test_what_could_cost_the_quorum_is_refused(seen, why):
    made = plan(*seen)
    assert made.status == "refused"
    assert why in made.message
    assert steps(made) == []


def test_one_member_restarts_at_a_time_and_the_next_waits_for_it():
    seen = members(stale=True)
    first = plan(*seen, mode="apply", state=plan(*seen, mode="apply").state)
    assert steps(first) == ["restart-member b"]
    assert first.actions[0].voter == "b"

    first.state["pending"]["sent"] = True
    second = plan(*seen, mode="apply", state=first.state, after=5)
    assert steps(second) == []
    assert second.message == "b has not started again"
