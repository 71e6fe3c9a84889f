"""Consul's steps, when the world changes after the plan or a call goes wrong."""

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import DONE
from fleetmend.fixes.consul.leaving import RESTARTS_WITHIN
from fleetmend.fixes.consul.presence import REASON
from fleetmend.fixes.consul.steps import StartMaintenance
from fleetmend.fixes.shared.raft import released_in
from tests.unit.builders.consul_api import ADDRESS, HOST, OTHER_HOST, Datacenter, client, other_servers, server

DENIED = RemoteError("HTTP 403 Permission denied", status=403)
TIMED_OUT = RemoteError("timed out", code="unreachable")
TRANSFER = "operator/raft/transfer-leader"


@pytest.fixture
def with_a_client(monkeypatch):
    return Datacenter(monkeypatch, client(), *other_servers())


@pytest.fixture
def with_a_follower(monkeypatch):
    return Datacenter(monkeypatch, server(), *other_servers())


@pytest.fixture
def with_a_leader(monkeypatch):
    return Datacenter(monkeypatch, server(seat="leader"), *other_servers(leading=False))


def counted_as_dead(consul):
    return released_in(consul.departures.read())


@pytest.mark.parametrize("maintenance", [None, "it has a check"], ids=["by its id", "by its checks"])
def test_an_agent_that_is_another_node_is_not_changed(with_a_client, maintenance):
    consul = with_a_client
    consul.nodes["s2"].maintenance = maintenance
    consul.proxied[ADDRESS] = consul.nodes["s2"]
    outcome = consul.take(consul.services().withdraw)
    assert outcome.state == "kept"
    assert "is not its agent" in outcome.detail
    assert consul.writes == []


@pytest.mark.parametrize(("networks", "state"), [([], "kept"), (["172.17.0.0/16"], "done")])
def test_a_members_name_alone_does_not_get_it_the_token(monkeypatch, networks, state):
    elsewhere = client(f"web-{HOST}", address="172.17.0.2")
    consul = Datacenter(monkeypatch, elsewhere, *other_servers(), zombies={"agent_networks": networks})
    assert consul.take(consul.services().withdraw).state == state
    assert any(address == elsewhere.address for _, _, address in consul.calls) == bool(networks)


def test_a_maintenance_that_the_catalog_does_not_show_is_not_done(with_a_client):
    consul = with_a_client
    consul.instead["agent/maintenance"] = lambda: None
    outcome = consul.take(consul.services().withdraw)
    assert outcome.state == "kept"
    assert "the catalog does not show it" in outcome.detail


def taken_and_then(consul, *, answers=True, error=None):
    """The agent takes the next order for a maintenance."""

    def take():
        del consul.instead["agent/maintenance"]
        consul.nodes["web"].maintenance, consul.nodes["web"].answers = REASON, answers
        if error:
            raise error

    consul.instead["agent/maintenance"] = take


LOST = RemoteError("timed out", code="unreachable")


@pytest.mark.parametrize("error", [None, LOST], ids=["answered", "its answer is lost"])
def test_a_maintenance_that_the_catalog_does_not_show_is_taken_back(with_a_client, error):
    consul = with_a_client
    consul.instead["health/node/web"] = list
    taken_and_then(consul, error=error)
    assert "could not be put in maintenance" in consul.take(consul.services().withdraw).detail
    assert consul.nodes["web"].maintenance is None


def test_a_maintenance_whose_answer_is_lost_is_done_if_the_catalog_shows_it(with_a_client):
    taken_and_then(with_a_client, error=LOST)
    assert with_a_client.take(with_a_client.services().withdraw) == DONE


def test_a_maintenance_that_cannot_be_taken_back_is_said_to_be_possible(with_a_client):
    consul = with_a_client
    consul.instead["health/node/web"] = list
    taken_and_then(consul, answers=False, error=LOST)
    outcome = consul.take(consul.services().withdraw)
    assert "may be in maintenance" in outcome.detail
    assert "`consul maint -disable`" in outcome.detail


def test_a_maintenance_that_has_become_an_operators_is_not_ended(with_a_client):
    consul = with_a_client
    consul.nodes["web"].maintenance = REASON
    restore = consul.services().restore
    consul.nodes["web"].maintenance = "a new disk"
    assert consul.take(restore) == DONE
    assert consul.writes == []


def test_a_maintenance_that_cannot_be_ended_comes_with_the_command(with_a_client):
    consul = with_a_client
    consul.nodes["web"].maintenance = REASON
    consul.nodes["web"].answers = False
    outcome = consul.take(consul.services().restore)
    assert outcome.state == "kept"
    assert "`consul maint -disable`" in outcome.detail


def test_a_check_that_its_agent_has_deleted_is_offered_again(with_a_client):
    consul = with_a_client
    consul.cannot(StartMaintenance)
    withdraw = consul.services().withdraw
    assert consul.take(withdraw) == DONE
    consul.nodes["web"].catalog_checks.clear()
    assert consul.services().withdraw == withdraw


def test_no_check_is_put_on_a_node_that_has_taken_the_name(with_a_client):
    consul = with_a_client
    consul.cannot(StartMaintenance)
    withdraw = consul.services().withdraw
    consul.nodes["web"].address = "10.0.0.9"
    assert consul.take(withdraw).state == "done"
    assert consul.writes == []


def test_a_check_that_is_denied_says_that_the_host_is_still_served(with_a_client):
    consul = with_a_client
    consul.cannot(StartMaintenance)
    consul.instead["txn"] = lambda: {"Errors": [{"OpIndex": 0, "What": "Permission denied"}]}
    outcome = consul.take(consul.services().withdraw)
    assert outcome.state == "kept"
    assert "will send requests to web" in outcome.detail


def test_a_leader_hands_over_once_and_then_leaves_as_a_follower(with_a_leader):
    consul = with_a_leader
    transfer = consul.exit().steps[0]
    assert consul.take(transfer) == DONE
    assert consul.take(transfer) == DONE
    leave = consul.exit().steps[0]
    assert consul.take(leave) == DONE
    assert consul.take(leave) == DONE
    assert consul.writes == [TRANSFER, "agent/leave"]
    assert consul.exit() is None


@pytest.mark.parametrize(
    ("answer", "detail"),
    [
        (RemoteError("HTTP 404", status=404), "needs Consul 1.15"),
        (DENIED, "give the token operator:write"),
        (RemoteError("HTTP 500 leadership transfer timeout", status=500), "transfer timeout"),
        (lambda: {"Success": True}, "the leader stayed"),
    ],
    ids=["too old", "denied", "it fails", "no effect"],
)
def test_a_leadership_that_does_not_move_is_not_asked_for_again(with_a_leader, answer, detail):
    consul = with_a_leader
    consul.instead[TRANSFER] = answer
    outcome = consul.take(consul.exit().steps[0])
    assert outcome.state == "kept"
    assert detail in outcome.detail


@pytest.mark.parametrize("change", ["another falls silent", "another is let go", "it becomes the leader"])
def test_the_last_look_keeps_a_server(with_a_follower, change):
    consul = with_a_follower
    leave = consul.exit().steps[0]
    if change == "another falls silent":
        consul.nodes["s3"].answers = False
    elif change == "another is let go":
        consul.departures.count_as_dead("id-s3")
    else:
        consul.nodes["s1"].seat = "leader"
        consul.nodes["s2"].seat = "voter"
    assert consul.take(leave).state == "waiting"
    assert consul.writes == []
    assert "id-s1" not in counted_as_dead(consul)


def test_one_of_two_voters_is_not_told_to_leave(monkeypatch):
    consul = Datacenter(monkeypatch, server(), *other_servers(1))
    assert consul.take(consul.exit().steps[0]).state == "waiting"
    assert consul.writes == []


@pytest.mark.parametrize(
    ("seconds", "is_terminated", "state"),
    [(1, False, "waiting"), (1, True, "done"), (RESTARTS_WITHIN, False, "done")],
    ids=["it may restart", "its host is terminated", "it has stayed out"],
)
def test_four_voters_become_two_only_once_the_first_cannot_return(with_a_follower, seconds, is_terminated, state):
    consul = with_a_follower
    consul.departures.note_leave("id-s4", OTHER_HOST)
    consul.now += seconds
    consul.terminated = {OTHER_HOST} if is_terminated else set()
    assert consul.take(consul.exit().steps[0]).state == state


def test_a_leave_is_not_sent_to_another_server(with_a_follower):
    consul = with_a_follower
    consul.proxied[ADDRESS] = consul.nodes["s3"]
    assert consul.take(consul.exit().steps[0]).state == "kept"
    assert consul.writes == []


def test_the_server_at_the_configured_address_is_not_told_to_leave(monkeypatch):
    consul = Datacenter(monkeypatch, server(), *other_servers(), address=f"http://{ADDRESS}:8500")
    outcome = consul.take(consul.exit().steps[0])
    assert outcome.state == "kept"
    assert "nothing would answer at `address`" in outcome.detail


def test_a_leave_that_gets_no_answer_counts_as_a_dead_seat(with_a_follower):
    consul = with_a_follower
    consul.instead["agent/leave"] = TIMED_OUT
    assert consul.take(consul.exit().steps[0]).state == "kept"
    assert counted_as_dead(consul) == {"id-s1"}


def test_a_leave_whose_answer_alone_is_lost_is_done(with_a_follower):
    consul = with_a_follower

    def leave_and_hang_up():
        consul.nodes["s1"].status = "left"
        consul.nodes["s1"].seat = ""
        raise TIMED_OUT

    consul.instead["agent/leave"] = leave_and_hang_up
    assert consul.take(consul.exit().steps[0]) == DONE


def test_a_leave_is_not_done_while_raft_has_the_seat(with_a_follower):
    consul = with_a_follower
    consul.instead["agent/leave"] = lambda: None
    assert consul.take(consul.exit().steps[0]).state == "waiting"


@pytest.mark.parametrize("was_released", [False, True])
def test_a_leave_that_is_denied_leaves_the_count_as_it_was(with_a_follower, was_released):
    consul = with_a_follower
    if was_released:
        consul.departures.count_as_dead("id-s1")
    consul.instead["agent/leave"] = DENIED
    outcome = consul.take(consul.exit().steps[0])
    assert "give the token agent:write" in outcome.detail
    assert ("id-s1" in counted_as_dead(consul)) == was_released


def test_a_server_that_is_back_counts_as_dead_and_is_not_told_to_leave_again(with_a_follower):
    consul = with_a_follower
    consul.take(consul.exit().steps[0])
    consul.nodes["s1"].status = "alive"
    assert consul.look().membership(HOST).seat.released
    assert consul.take(consul.exit().steps[0]).state == "kept"
    assert consul.writes == ["agent/leave"]
