"""A roll of Nomad going forward, and what makes it wait or back out. test_plan_roll_cancel.py has the cancels."""

from functools import partial

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Outcome, new_run
from fleetmend.core.state import Pause
from fleetmend.fixes.lifecycle.roll import fix
from tests.unit.builders import kept
from tests.unit.builders.roll import NEW, World

RESIZE, TERMINATE = "update_auto_scaling_group", "terminate_instance_in_auto_scaling_group"


@pytest.fixture
def world(monkeypatch):
    return partial(World, monkeypatch)


def setting(**values):
    return lambda made: vars(made).update(values)


def of_box(name, **values):
    return lambda made: vars(made[name]).update(values)


def of_group(name, **values):
    return lambda made: vars(made.groups[name]).update(values)


def scenarios(table):
    return [pytest.param(*row, id=name) for name, row in table.items()]


# ---- When all goes well


def test_the_order_is_followers_then_the_leader_then_clients(world):
    made = world(servers=3, clients=1)
    planned = made.plan()
    made.apply()
    assert planned == ["replace-server s2", "replace-server s3", "replace-server s1", "replace-client c1"]
    assert made.targets("terminate-instance") == ["s2", "s3", "s1", "c1"]
    assert made.targets("transfer-leadership") == ["s1"]
    assert made.result.message == "replaced 4 instances"


def test_a_client_is_replaced_in_these_steps(world):
    made = world(clients=1)
    assert made.apply().status == "done"
    assert made.taken == [
        ("resize-group", "clients"),
        ("make-ineligible", "c1"),
        ("drain-node", "c1"),
        ("terminate-instance", "c1"),
        ("purge-node", "c1"),
        ("resize-group", "clients"),
    ]
    assert made.groups["clients"].size == (1, 1)


def test_all_old_clients_are_closed_and_a_batch_is_drained_together(world):
    made = world(clients=3, batch=2)
    made.take("drain-node")
    assert made.closed == ["c1", "c2", "c3"]
    assert made.targets("drain-node") == ["c1", "c2"]


def test_steps_count_hosts_and_the_plan_shows_what_is_left(world):
    made = world(clients=3)
    made.take("purge-node")
    assert made.result.work["step"] == 2
    assert made.result.work["steps"] == 3
    assert made.plan() == ["replace-client c2", "replace-client c3", "resize-group clients"]


def test_an_approval_of_a_plan_runs_as_a_plain_apply(world):
    made, reviewed = world(clients=2), new_run(0)
    made.one_pass(mode="plan", run=reviewed)
    assert made.apply(approve=reviewed, groups=()).message == "replaced 2 instances"


def test_the_rolls_own_termination_does_not_count_as_a_busy_group(world):
    made = world(clients=2)
    made.take("terminate-instance")
    vars(made["c1"]).update(state="shutting-down", lifecycle="Terminating:Wait")
    made.groups["clients"].activity = "Terminating EC2 instance"
    made.apply(until=lambda: "c2" in made.terminated)
    assert made.targets("terminate-instance") == ["c1", "c2"]


def test_the_roll_goes_on_and_leaves_a_claimant_to_the_sweep(world, monkeypatch):
    monkeypatch.setattr("fleetmend.fixes.nomad.clients.fix.purge", lambda *_: Outcome("kept", "it holds a claim"))
    made = world(clients=2)
    assert made.apply().message == "replaced 2 instances"
    assert made["c1"].listed


# ---- Starting


def share_an_address(made):
    made.by_address = lambda addresses: [Instance("i-0000ffff", "running", "s1")]


@pytest.mark.parametrize(
    ("trouble", "status", "words"),
    scenarios(
        {
            "a busy group": (of_group("clients", refresh="InProgress"), "waiting", "instance refresh"),
            "another cluster's group": (of_box("c1", listed=False), "refused", "is the group right"),
            "no leader": (setting(leader=None), "refused", "nomad default: the cluster has no leader"),
            "a token that hides work": (setting(sees_every_namespace=False), "refused", "read-job"),
            "a shared address": (share_an_address, "refused", "another instance has the address"),
            "an unreachable Nomad": (setting(nomad_answers=False), "failed", "connection refused"),
        }
    ),
)
def test_a_roll_does_not_start(world, trouble, status, words):
    made = world(servers=1, clients=1)
    trouble(made)
    result = made.one_pass()
    assert result.status == status
    assert words in result.message
    assert made.taken == []


def test_a_group_that_stays_busy_ends_the_roll(world):
    made = world(clients=1)
    made.groups["clients"].refresh = "InProgress"
    assert made.apply(pace=600).status == "failed"
    assert made.taken == []


def test_an_exempt_host_is_not_replaced(world):
    made = world(clients=1)
    made["c1"].exempt = True
    assert kept(made.apply()) == {"c1": "exempt by fleetmend=ignore"}
    assert made.taken == []


def test_a_roll_of_other_groups_is_refused_with_the_way_out(world):
    made = world(servers=1, clients=1)
    made.one_pass(groups=["clients"])
    second = made.one_pass(groups=["servers"], run=new_run(made.now))
    assert second.status == "refused"
    assert "a roll of clients is unfinished" in second.message
    assert second.message.endswith(f"fleetmend cancel {made.run}")


# ---- A client goes only when it is empty


def disconnect(made):
    made["c1"].status, made["c1"].allocations[0]["ClientStatus"] = "disconnected", "unknown"
    made["c2"].run()


def lose(made):
    made["c1"].status, made["c1"].allocations[0]["ClientStatus"] = "down", "lost"
    made["c2"].run()


def keep_a_system_task_stopping(made):
    made.tick(1)
    made["c1"].run("logs", desired="stop")


@pytest.mark.parametrize(
    ("trouble", "words"),
    scenarios(
        {
            "its drain does not end": (setting(drains_work=False), "c1 did not drain"),
            "its work runs nowhere else": (setting(places_work=False), "work cannot be placed"),
            "it is disconnected": (disconnect, "c1 is disconnected"),
            "it is down": (lose, "is down or cannot be identified"),
            "Nomad has forgotten it": (lambda made: [lose(made), of_box("c1", listed=False)(made)], "cannot be identi"),
            "a system task is still stopping": (keep_a_system_task_stopping, "yet to move"),
            "the token no longer sees all work": (setting(sees_every_namespace=False), "read-job"),
            "somebody ends its drain": (lambda made: made["c1"].end_drain("canceled", True), "somebody else ended"),
        }
    ),
)
def test_a_client_is_not_terminated_and_the_roll_backs_out(world, trouble, words):
    made = world(clients=1)
    made.take("drain-node")
    trouble(made)
    result = made.apply(pace=200)
    assert "c1" not in made.terminated
    assert result.status == "failed"
    assert words in result.message


def test_a_disconnected_client_is_replaced_once_it_is_back(world):
    made = world(clients=1)
    made.take("drain-node")
    disconnect(made)
    made.apply(until=lambda: "disconnected" in made.result.message)
    made["c1"].status = "ready"
    assert made.apply().message == "replaced 1 instance"


def test_a_drain_that_makes_progress_outlasts_its_limit(world):
    made = world(clients=1, drain_timeout=100)
    made.drains_work = False
    for _ in range(5):
        made["c1"].run()
    made.take("drain-node")
    while len(made["c1"].allocations) > 1:
        made.tick(60)
        made["c1"].allocations.pop()
        made.one_pass()
    assert made.phase == "draining"


def test_a_job_that_flaps_does_not_keep_a_drain_alive(world):
    made = world(clients=1, drain_timeout=100, place_timeout=100)
    made.drains_work = False
    made.take("drain-node")
    (allocation,) = made["c1"].allocations
    for status in ("pending", "running") * 3:
        allocation["ClientStatus"] = status
        made.one_pass()
        made.tick(30)
    assert made.targets("make-eligible") == ["c1"]


@pytest.mark.parametrize(
    "change",
    scenarios(
        {
            "it is exempted": [of_box("c1", exempt=True)],
            "it is given work": [lambda made: made["c1"].run("logs")],
            "it is made eligible": [of_box("c1", eligible=True)],
            "it is detached": [of_box("c1", lifecycle="Detaching")],
            "the group is resized": [lambda made: made.resize("clients", 1)],
        }
    ),
)
def test_the_last_look_spares_a_host(world, monkeypatch, change):
    made, take = world(clients=1), fix.HostRoll.take
    made.take("drain-node")
    made.tick(1)
    monkeypatch.setattr(fix.HostRoll, "take", lambda *given: change(made) or take(*given))
    (action,) = made.one_pass().actions
    assert action.action == "terminate-instance"
    assert action.outcome == "kept"
    assert made.terminated == []


def test_a_host_that_is_exempted_in_its_drain_is_put_back(world):
    made = world(clients=2)
    made.drains_work = False
    made.take("drain-node")
    made["c1"].exempt, made.drains_work = True, True
    made.one_pass()
    assert not made["c1"].draining
    assert made.apply().message == "replaced 1 instance"
    assert made.closed == []
    assert made.groups["clients"].size == (2, 2)


# ---- Replacements


def test_a_bad_image_is_given_up_although_the_group_keeps_replacing_it(world):
    made = world(clients=1)
    group = made.groups["clients"]
    group.joins = False
    made.take("resize-group")
    group.activity, began = "Launching a new EC2 instance", made.now
    while made.phase == "growing" and made.now < began + 2000:
        made.kill(group.hosts[-1])
        made.launch(group, NEW)
        made.tick(100)
        made.one_pass()
    assert made.phase == "restoring"
    assert "never joined" in made.apply().message
    assert group.in_service == [made["c1"]]
    assert group.size == (1, 1)


def test_a_replacement_that_is_ineligible_has_not_joined(world):
    made = world(clients=1)
    made.take("resize-group")
    made["c2"].eligible = False
    assert "has no client that is ready and eligible" in made.apply(pace=300).message
    assert made.terminated == ["c2"]


def test_an_ineligible_host_that_is_neither_old_nor_a_replacement_holds_nothing_up(world):
    made = world(clients=2)
    vars(made["c2"]).update(version=NEW, eligible=False)
    assert made.apply().message == "replaced 1 instance"


def test_a_size_that_was_never_launched_is_withdrawn(world):
    made = world(clients=2)
    made.groups["clients"].launches = False
    assert "never joined" in made.apply(pace=300).message
    assert made.groups["clients"].size == (2, 2)


@pytest.mark.parametrize("group", ["servers", "clients"])
def test_a_replacement_from_a_warm_pool_is_waited_for(world, group):
    made = world(**{group: 3})
    vars(made.groups[group]).update(warm_pool=3, joins=False)
    assert "never joined" in made.apply(pace=300).message
    assert made.groups[group].in_service == made.groups[group].hosts[:3]
    assert made.targets("retire-server") + made.targets("make-ineligible") == []


@pytest.mark.parametrize("group", ["servers", "clients"])
def test_a_replacement_from_a_warm_pool_is_replaced_in_its_turn(world, group):
    made = world(**{group: 3})
    made.groups[group].warm_pool = 2
    assert made.apply().message == "replaced 5 instances"
    assert [host.version for host in made.groups[group].in_service] == [NEW] * 3


def test_a_group_that_only_launches_old_hosts_stops_the_roll(world):
    made = world(clients=1)
    made.groups["clients"].warm_pool = 1000
    assert "keeps launching old hosts" in made.apply().message


def test_the_target_is_pinned_when_the_roll_begins(world):
    made = world(servers=3)
    made.take("terminate-instance")
    made.groups["servers"].version = NEW + 1
    result = made.apply()
    assert made.terminated == ["s1", "s2", "s3"]
    assert "changed during the roll" in result.warnings[0]


def test_an_old_host_stays_when_its_replacement_dies(world):
    made = world(clients=1)
    made.take("drain-node")
    made["c2"].status = "down"
    made["c1"].allocations, made.wanted = [], 0
    made.apply(pace=300)
    assert "c1" not in made.terminated


def test_no_host_is_terminated_during_an_instance_refresh(world):
    made = world(clients=1)
    made.take("drain-node")
    made.groups["clients"].refresh = "InProgress"
    assert "stays larger" in made.apply(pace=600).message
    assert made.terminated == []


# ---- Quorums


def test_no_voter_is_retired_while_autopilot_is_silent(world):
    made = world(servers=3)
    made.reach("draining")
    made.autopilot_answers = False
    assert made.apply(pace=300).status == "failed"
    assert made.targets("retire-server") == []


def test_a_server_stays_while_too_many_others_are_unhealthy(world):
    made = world(servers=3)
    made.reach("draining")
    made["s3"].status = made["s1"].status = "unhealthy"
    assert "2 of 4 voters are healthy" in made.apply(pace=300).message
    assert made.terminated == []


# ---- Other people's changes, and crashes


def test_exemptions_and_a_new_size_stand_when_an_interrupted_roll_is_resumed(world):
    made = world(clients=2)
    made.take("make-ineligible")
    made.resize("clients", 6)
    for host in made.clients:
        host.exempt = True
    planned, made.taken = made.plan(), []
    result = made.apply(run=new_run(made.now))
    assert planned == ["make-eligible c1", "make-eligible c2"]
    assert [" ".join(step) for step in made.taken] == planned
    assert made.groups["clients"].size == (6, 6)
    assert "somebody else changed the size" in result.warnings[0]


def test_the_plan_shows_the_surplus_that_exemptions_have_made_needless(world):
    made = world(clients=1)
    made.take("resize-group")
    made["c1"].exempt = True
    assert made.plan() == ["terminate-instance c2", "resize-group clients"]
    made.apply()
    assert made.terminated == ["c2"]


@pytest.mark.parametrize("size", [2, 3, 7])
def test_a_roll_ends_at_the_size_that_somebody_else_has_set(world, size):
    made = world(clients=2)
    made.take("drain-node")
    for host in made.groups["clients"].hosts[size:]:
        made.kill(host)
    made.resize("clients", size)
    assert made.apply().status == "done"
    assert made.groups["clients"].desired == size
    assert [host.version for host in made.groups["clients"].in_service] == [NEW] * size


def test_a_maximum_that_somebody_else_has_set_stands(world):
    made = world(clients=1)
    made.take("resize-group")
    made.groups["clients"].maximum = 9
    made.apply()
    assert made.groups["clients"].size == (1, 9)


def test_a_minimum_that_somebody_else_has_raised_stands(world):
    made = world(clients=1)
    made.take("resize-group")
    made.groups["clients"].minimum = 2
    made.apply()
    assert made.groups["clients"].desired == 2


def test_a_server_that_takes_a_retired_name_after_the_plan_is_not_pruned(world, monkeypatch):
    made, take = world(servers=3), fix.HostRoll.take
    namesakes = []

    def after_it_joins(roll, steps):
        if steps[0].name == "prune-server" and not namesakes:
            namesakes.append(made[steps[0].target])
            namesakes[0].listed, namesakes[0].state, namesakes[0].status = True, "running", "ready"
        return take(roll, steps)

    monkeypatch.setattr(fix.HostRoll, "take", after_it_joins)
    made.apply(until=lambda: namesakes)
    assert namesakes[0].listed
    assert made.result.actions[-1].detail == "a live server has this name"


def test_a_resize_is_not_made_over_somebody_elses(world, monkeypatch):
    made, take = world(clients=1), fix.HostRoll.take
    made.groups["clients"].launches = False
    monkeypatch.setattr(fix.HostRoll, "take", lambda *given: made.resize("clients", 5) or take(*given))
    made.one_pass()
    assert made.groups["clients"].size == (5, 5)


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("call", [RESIZE, TERMINATE, "eligibility", "drain", "peer", "force-leave", "purge"])
def test_a_crash_changes_nothing_in_how_a_roll_ends(world, when, call):
    made = world(servers=3, clients=2)
    made.crash(when, call)
    assert made.apply().message == "replaced 5 instances"
    assert [group.size for group in made.groups.values()] == [(3, 3), (2, 2)]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("call", [RESIZE, TERMINATE])
def test_a_size_that_is_set_between_a_crash_and_the_next_pass_stands(world, when, call):
    made = world(clients=2)
    made.crash(when, call)
    made.resize("clients", 7)
    made.apply()
    assert made.groups["clients"].desired == 7


def test_a_host_that_its_group_replaces_after_a_crash_is_not_booked_as_the_rolls_termination(world):
    made = world(clients=1)
    made.crash("before", TERMINATE)
    made.kill(made["c1"])
    made.launch(made.groups["clients"], NEW)
    made.apply()
    assert made.groups["clients"].size == (1, 1)


def test_the_rolls_maximum_is_put_back_when_only_the_desired_size_is_set_after_a_crash(world):
    made = world(clients=2)
    made.groups["clients"].launches = False
    made.crash("after", RESIZE)
    made.resize("clients", 2)
    made.groups["clients"].launches = True
    made.apply()
    assert made.groups["clients"].size == (2, 2)


def test_a_group_that_is_late_to_show_a_resize_is_not_taken_for_somebody_elses(world):
    made = world(clients=1)
    made.take("resize-group")
    made.groups["clients"].desired = 1
    made.one_pass()
    made.groups["clients"].desired = 2
    assert made.apply().warnings == []
    assert made.groups["clients"].size == (1, 1)


# ---- Outages, pauses and limits


@pytest.mark.parametrize("phase", ["growing", "draining", "cleaning"])
@pytest.mark.parametrize("outage", [{"nomad_answers": False}, {"aws_answers": False}, {"leader": None}], ids=str)
def test_an_outage_is_waited_out(world, phase, outage):
    made = world(clients=1, drain_timeout=100, place_timeout=100)
    made.reach(phase)
    before, steps, began = {name: getattr(made, name) for name in outage}, len(made.taken), made.now
    vars(made).update(outage)
    assert made.apply(until=lambda: made.now > began + 600, pace=100).status == "waiting"
    assert made.taken[steps:] == []
    vars(made).update(before)
    assert made.apply().message == "replaced 1 instance"


def test_an_outage_does_not_use_up_another_waits_time(world):
    made = world(clients=1, drain_timeout=100)
    made.drains_work = False
    made.apply(until=lambda: "yet to move" in made.result.message)
    made.nomad_answers = False
    made.one_pass()
    made.tick(600)
    made.nomad_answers = True
    assert "yet to move" in made.one_pass().message
    assert made.phase == "draining"


@pytest.mark.parametrize("outage", [{"nomad_answers": False}, {"aws_answers": False}, {"leader": None}], ids=str)
def test_an_outage_that_lasts_ends_the_roll_which_says_what_it_left(world, outage):
    made = world(clients=1)
    made.take("make-ineligible")
    vars(made).update(outage)
    result = made.apply(pace=300)
    assert result.status == "failed"
    assert "clients stays larger by 1" in result.message
    assert made.terminated == []


def test_a_long_pause_does_not_use_up_a_waits_time(world):
    made = world(clients=1)
    made.groups["clients"].joins = False
    made.apply(until=lambda: "to join" in made.result.message)
    Pause(made.store).set("freeze", "today")
    made.tick(86400)
    assert made.one_pass().status == "refused"
    Pause(made.store).clear()
    assert "to join" in made.one_pass().message


def test_a_client_that_nomad_never_calls_down_is_left_to_the_sweep(world):
    made = world(clients=1)
    made.notices_deaths = False
    result = made.apply(pace=300)
    assert result.status == "done"
    assert "the sweeps remove what is left" in result.warnings[0]
    assert made.result.actions == []


def test_a_client_is_not_purged_until_ec2_calls_it_terminated(world):
    made = world(clients=1)
    made.take("terminate-instance")
    vars(made["c1"]).update(state="shutting-down", lifecycle="Terminating")
    made.apply(pace=300)
    assert made["c1"].listed


def test_a_step_that_keeps_failing_stops_the_roll(world, monkeypatch):
    def refuse(operation):
        if operation == RESIZE:
            raise RemoteError("ScalingActivityInProgress")

    monkeypatch.setattr("fleetmend.fixes.lifecycle.roll.decisions.MOST_ATTEMPTS", 5)
    made = world(clients=1)
    made.before_call = refuse
    assert "resize-group clients had no effect" in made.apply().message
