"""How nomad-roll backs out: what it puts back, and what it leaves to others."""

from functools import partial

import pytest

from fleetmend.core.model import new_run
from fleetmend.core.state import Pause
from fleetmend.fixes.lifecycle.roll import fix
from tests.unit.builders.roll import NEW, World


@pytest.fixture
def world(monkeypatch):
    return partial(World, monkeypatch)


@pytest.mark.parametrize("passes", range(1, 24))
def test_a_cancel_after_any_pass_works_in_a_pause_and_leaves_all_as_it_was(world, passes):
    made = world(servers=3, clients=2)
    for _ in range(passes):
        made.one_pass()
        made.tick(5)
    Pause(made.store).set("freeze", "today")
    assert made.cancel().status == "done"
    assert made.phase == "cancelled"
    assert [group.size for group in made.groups.values()] == [(3, 3), (2, 2)]
    assert made.closed == []
    assert [host.seated for host in made.groups["servers"].in_service] == [True] * 3
    assert sum(len(host.allocations) for host in made.clients) == 2


@pytest.mark.parametrize(("phase", "replaced"), [("growing", 0), ("shrinking", 2)])
def test_a_cancel_while_the_group_changes_its_size_puts_that_back(world, phase, replaced):
    made = world(clients=2)
    old = made.clients
    made.reach(phase)
    Pause(made.store).set("freeze", "today")
    assert made.cancel().warnings == []
    assert made.phase == "cancelled"
    assert sum(host.state == "terminated" for host in old) == replaced
    assert made.groups["clients"].size == (2, 2)
    assert made.closed == []


def test_a_cancel_ends_a_roll_that_waits_to_start(world):
    made = world(clients=1)
    made.groups["clients"].refresh = "InProgress"
    made.reach("starting")
    assert "changed nothing" in made.cancel().message


def test_a_cancel_frees_the_way_for_the_next_roll(world):
    made = world(servers=1, clients=1)
    made.one_pass(groups=["clients"])
    made.cancel()
    assert made.apply(groups=["servers"], run=new_run(made.now)).message == "replaced 1 instance"


def test_a_second_cancel_repeats_how_it_ended(world):
    made = world(clients=1)
    made.take("resize-group")
    assert made.cancel().message == made.cancel().message


def test_replaced_hosts_stay_replaced_and_the_surplus_is_drained_first(world):
    made = world(clients=2)
    made.take("terminate-instance")
    assert "replaced 1 instance" in made.cancel().message
    assert made.terminated == ["c1", "c4"]
    assert made.targets("drain-node") == ["c1", "c4"]


def test_a_client_that_was_ineligible_stays_so_and_its_drain_is_ended(world):
    made = world(clients=1)
    made["c1"].eligible, made.drains_work = False, False
    made.take("drain-node")
    made.cancel()
    assert made.closed == ["c1"]
    assert not made["c1"].draining


@pytest.mark.parametrize("after", ["make-ineligible", "drain-node"])
def test_somebody_elses_drain_goes_on(world, after):
    made = world(clients=2)
    made.drains_work = False
    made.take(after)
    made["c1"].drain("a Spot warning")
    result = made.cancel()
    assert made["c1"].draining
    assert made.closed == ["c1"]
    assert result.warnings == ["c1 stays ineligible: somebody else has drained it since"]


def test_a_drain_that_begins_between_the_plan_and_the_step_goes_on(world, monkeypatch):
    made, take = world(clients=1), fix.HostRoll.take
    made.take("make-ineligible")
    monkeypatch.setattr(fix.HostRoll, "take", lambda *given: made["c1"].drain("a scale-in") or take(*given))
    made.one_pass(cancel=made.run)
    assert made["c1"].draining


def test_a_roll_that_fails_leaves_a_client_that_is_being_scaled_in(world):
    made = world(clients=2)
    made.places_work = False
    made.take("drain-node")
    made.scale_in(made["c2"])
    assert made.apply(pace=100).status == "failed"
    assert made.closed == ["c2"]


def test_an_exempt_host_is_not_shed(world):
    made = world(clients=2)
    made.take("resize-group")
    made["c4"].exempt = True
    assert "clients stays larger by 1" in made.cancel().message
    assert made.terminated == ["c3"]
    assert made.groups["clients"].size == (3, 3)


def test_nothing_is_shed_once_somebody_else_has_set_the_size(world):
    made = world(clients=1)
    made.take("resize-group")
    made.apply(until=lambda: made.phase == "draining", cancel=made.run)
    made.resize("clients", 3)
    made.cancel()
    assert made.terminated == []
    assert made.closed == []


@pytest.mark.parametrize(
    "client", [{"status": "down"}, {"advertises": "elsewhere"}], ids=["it is down", "it has another address"]
)
def test_a_new_host_that_may_run_work_is_not_shed_as_one_that_never_joined(world, client):
    made = world(clients=1)
    made.take("resize-group")
    vars(made["c2"]).update(client)
    made["c2"].run(status="lost")
    assert "its work may still run" in made.cancel(pace=600).message
    assert made.terminated == []


def test_a_new_host_that_died_empty_is_shed(world):
    made = world(clients=1)
    made.take("resize-group")
    made["c2"].status = "down"
    made.cancel()
    assert made.terminated == ["c2"]


def test_a_new_host_that_ec2_is_late_to_list_is_shed(world):
    made = world(clients=1)
    made.take("resize-group")
    own, began = made.own, made.now
    made.own = lambda ids: [found for found in own(ids) if found.address != "c2" or made.now > began + 30]
    made.cancel()
    assert made.terminated == ["c2"]


def test_a_new_server_is_not_shed_at_the_quorums_cost(world):
    made = world(servers=3)
    made.take("resize-group")
    made["s2"].status = made["s3"].status = "unhealthy"
    assert "servers stays larger by 1" in made.cancel(pace=300).message
    assert made["s4"].seated


def test_a_server_that_has_left_raft_is_finished(world):
    made = world(servers=3)
    made.take("retire-server")
    assert "replaced 1 instance" in made.cancel().message
    assert made.terminated == ["s2"]


def test_a_server_that_has_left_raft_is_finished_without_shrinking_somebody_elses_size(world):
    made = world(servers=3)
    made.take("retire-server")
    made.resize("servers", 5)
    made.cancel()
    assert made.terminated == ["s2"]
    assert made.groups["servers"].desired == 5


def test_a_server_that_has_left_raft_and_is_exempted_is_named(world):
    made = world(servers=3)
    made.take("retire-server")
    made["s2"].exempt = True
    assert "terminate-instance" not in [action.action for action in made.one_pass(cancel=made.run).actions]
    warning = made.cancel().warnings[0]
    assert "has left raft and still runs" in warning
    assert "keep its Nomad agent stopped for at least a minute" in warning
    assert "s2" not in made.terminated


def test_a_server_that_still_has_its_seat_counts_again(world):
    made = world(servers=3)
    made.crash("before", "peer")
    assert made.counted_as_dead("nomad") == {"s2"}
    made.cancel()
    assert made.counted_as_dead("nomad") == set()
    assert made.terminated == ["s4"]


def test_apply_names_the_cancel_for_a_deleted_group_and_that_ends_the_roll(world):
    made = world(clients=2)
    made.take("drain-node")
    for host in made.groups.pop("clients").hosts:
        made.kill(host)
    refusal = made.one_pass()
    assert refusal.status == "refused"
    assert refusal.message.endswith(f"fleetmend cancel {made.run}")
    assert "clients no longer exists" in made.cancel().message
    assert made.phase == "cancelled"


def test_a_cancel_goes_on_without_a_host_that_is_gone(world):
    made = world(clients=2)
    made.take("drain-node")
    made.kill(made["c1"])
    made["c1"].listed = False
    made.launch(made.groups["clients"], NEW)
    made.cancel()
    assert made.groups["clients"].size == (2, 2)


def test_without_nomad_a_cancel_terminates_nothing_and_says_what_it_left(world):
    made = world(clients=1)
    made.take("make-ineligible")
    made.nomad_answers = False
    result = made.cancel(pace=300)
    assert made.phase == "cancelled"
    assert made.terminated == []
    assert "node c1 may still be ineligible or draining; check it in Nomad" in result.warnings


def test_a_cancel_that_needs_nothing_of_nomad_does_not_wait_for_it(world):
    made = world(clients=1)
    made.groups["clients"].launches = False
    made.take("resize-group")
    made.nomad_answers, began = False, made.now
    made.cancel(pace=1)
    assert made.groups["clients"].size == (1, 1)
    assert made.now - began < 10


def test_without_aws_a_cancel_still_opens_its_clients(world):
    made = world(clients=1)
    made.take("make-ineligible")
    made.aws_answers = False
    made.cancel(pace=300)
    assert made.closed == []
