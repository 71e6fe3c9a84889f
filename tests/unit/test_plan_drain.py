"""The next step of nomad-drain."""

import pytest

from fleetmend.core.guards import quorum_objection
from tests.unit.builders import NOW, kept, steps
from tests.unit.builders.nomad import client, drain, server, unjoined

BUSY, ALL_RUN, ONE_SHORT = client("c1", jobs=["web"]), {"web": (2, 2)}, {"web": (1, 2)}
LEADER, FOLLOWERS = server("s1", leader=True), [server("s2"), server("s3")]


@pytest.fixture
def drained():
    """The state once BUSY has been told to drain."""
    return drain(BUSY, running=ALL_RUN).state | {"drained": True}


@pytest.mark.parametrize(("notice", "seconds"), [("leaving", 900), ("spot", 90)])
def test_a_client_is_drained_with_the_deadline_of_its_notice(notice, seconds):
    made = drain(BUSY, notice=notice, noticed=NOW)
    assert steps(made) == ["drain-node c1"]
    assert made.actions[0].data["seconds"] == seconds


def test_a_client_is_held_while_it_drains(drained):
    assert drain(client("c1", jobs=["web"], draining=True), state=drained, running=ALL_RUN).status == "waiting"


def test_an_empty_client_is_held_until_its_jobs_run_elsewhere(drained):
    assert drain(client("c1", eligible=False), state=drained, running=ONE_SHORT).status == "waiting"
    assert drain(client("c1", eligible=False), state=drained, running=ALL_RUN).status == "done"


def test_at_the_deadline_a_client_goes_with_a_warning(drained):
    made = drain(client("c1", eligible=False), state=drained, running=ONE_SHORT, after=900)
    assert made.status == "done"
    assert made.warnings == ["the deadline passed before default/web ran elsewhere"]


@pytest.mark.parametrize(("host", "why"), [(client("c1", exempt=True), "exempt"), (unjoined("c1"), "does not know")])
def test_an_exempt_or_unknown_host_is_left_alone(host, why):
    made = drain(host)
    assert steps(made) == []
    (reason,) = kept(made).values()
    assert why in reason


@pytest.mark.parametrize(("was_eligible", "expected"), [(True, ["make-eligible c1"]), (False, [])])
def test_a_host_that_returns_is_as_eligible_as_it_was(was_eligible, expected):
    state = drain(client("c1", eligible=was_eligible)).state
    assert steps(drain(client("c1", eligible=False), state=state, notice="back")) == expected


def next_for_server(*servers):
    return drain(*servers, state=drain(*servers).state)


def test_a_leader_hands_over_and_a_follower_retires():
    assert steps(next_for_server(LEADER, *FOLLOWERS)) == ["transfer-leadership s1"]
    assert steps(next_for_server(*FOLLOWERS, LEADER)) == ["retire-server s2"]


def test_the_quorum_guard_holds_a_server_whose_peer_is_down():
    made = next_for_server(server("s2"), LEADER, server("s3", healthy=False))
    assert "no majority" in quorum_objection(made.quorum, made.actions[0])


def test_without_a_leader_a_server_is_held():
    made = drain(*FOLLOWERS)
    assert made.status == "refused"
    assert made.retry_after > 0
