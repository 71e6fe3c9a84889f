"""The next step of nomad-roll."""

import pytest

from tests.unit.builders import kept, steps
from tests.unit.builders.nomad import client, group, instance_of, roll, server, unjoined

OLD = client("old", jobs=["web"], old=True)


@pytest.fixture
def grown():
    """The state once the group of OLD has been told to grow."""
    return roll(group("clients", OLD)).state


@pytest.fixture
def chosen(grown):
    """The state once OLD is the one to leave, and has been told to drain."""
    clients = group("clients", client("old", jobs=["web"], old=True, eligible=False), client("new"))
    return roll(clients, state=roll(clients, state=grown).state, running={"web": (1, 1)}).state


def test_the_order_is_followers_then_the_leader_then_clients():
    servers = group("servers", server("s1", leader=True, old=True), server("s2", old=True), server("s3"))
    made = roll(group("clients", OLD), servers, mode="plan")
    assert steps(made) == ["replace-server s2", "replace-server s1", "replace-client old"]


def test_a_group_grows_before_any_host_leaves():
    (action,) = roll(group("clients", OLD)).actions
    assert action.action == "resize-group"
    assert action.data == {"desired": 2, "maximum": 2}


def test_a_replacement_is_waited_for_until_the_time_is_up(grown):
    clients = group("clients", OLD, unjoined("new"))
    waiting = roll(clients, state=grown)
    assert steps(waiting) == []
    assert "failure" not in waiting.state
    assert roll(clients, state=waiting.state, after=900).state["failure"] == f"{instance_of('new')} never joined"


def test_old_clients_are_closed_to_new_work_once_the_replacements_have_joined(grown):
    assert steps(roll(group("clients", OLD, client("new")), state=grown)) == ["make-ineligible old"]


@pytest.mark.parametrize(
    ("jobs", "running", "expected"),
    [
        pytest.param(["web"], 1, [], id="it still has work"),
        pytest.param([], 0, [], id="its work does not run elsewhere yet"),
        pytest.param([], 1, [f"terminate-instance {instance_of('old')}"], id="its work has moved"),
    ],
)
def test_a_client_is_terminated_only_after_its_work_has_moved(chosen, jobs, running, expected):
    clients = group("clients", client("old", jobs=jobs, old=True, draining=True), client("new"))
    assert steps(roll(clients, state=chosen, running={"web": (running, 1)})) == expected


@pytest.mark.parametrize(("status", "expected"), [("ready", []), ("down", ["purge-node old"])])
def test_a_terminated_client_is_purged_once_nomad_calls_it_down(chosen, status, expected):
    state = roll(group("clients", client("old", old=True, draining=True), client("new")), state=chosen).state
    assert steps(roll(group("clients", client("new")), gone=[client("old", status=status)], state=state)) == expected


def test_a_batch_of_clients_is_drained_together():
    old = [client(name, jobs=["web"], old=True, eligible=False) for name in ("c1", "c2", "c3")]
    state = roll(group("clients", *old)).state
    clients = group("clients", *old, *map(client, ("n1", "n2", "n3")))
    state = roll(clients, state=state, settings={"batch": 2}).state
    assert steps(roll(clients, state=state)) == ["drain-node c1", "drain-node c2"]


def test_an_exempt_host_is_not_replaced():
    made = roll(group("clients", client("old", old=True, exempt=True)))
    assert steps(made) == []
    assert kept(made) == {"old": "exempt by fleetmend=ignore"}


@pytest.mark.parametrize(
    ("clients", "status"),
    [
        pytest.param(group("clients", OLD, busy="an instance refresh is InProgress"), "waiting", id="a busy group"),
        pytest.param(group("clients", unjoined("stranger", old=True)), "refused", id="another cluster's group"),
    ],
)
def test_a_roll_does_not_start(clients, status):
    made = roll(clients)
    assert made.status == status
    assert steps(made) == []
