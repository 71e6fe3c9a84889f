"""How a roll treats zones, AZRebalance, `roll.surge` and warm pools."""

from functools import partial

import pytest

from fleetmend.core.errors import RemoteError
from tests.unit.builders.roll import OLD, World
from tests.unit.builders.roll_consul import OLD_BUILD

SUSPEND = "suspend_processes"
RESUME = "resume_processes"
EVEN = {"a": 1, "b": 1, "c": 1}


@pytest.fixture
def world(monkeypatch):
    return partial(World, monkeypatch, zones="abc")


def refusing(operation, code):
    def refuse(called):
        if called == operation:
            raise RemoteError(code, code=code)

    return refuse


# ---- AZRebalance


def test_it_is_suspended_first_and_resumed_last_as_the_plan_says(world):
    made = world(clients=3)
    planned = made.plan()
    made.apply()
    assert [planned[0], planned[-1]] == ["suspend-rebalancing clients", "resume-rebalancing clients"]
    assert [" ".join(made.taken[0]), " ".join(made.taken[-1])] == [planned[0], planned[-1]]
    assert made.groups["clients"].rebalances


@pytest.mark.parametrize("ending", ["a cancel", "a back-out", "an outage"])
def test_it_is_resumed_at_every_ending(world, ending):
    made = world(clients=3)
    made.groups["clients"].joins = ending != "a back-out"
    made.take("resize-group")
    assert not made.groups["clients"].rebalances
    made.nomad_answers = ending != "an outage"
    made.cancel() if ending == "a cancel" else made.apply(pace=300)
    assert made.phase == ("cancelled" if ending == "a cancel" else "failed")
    assert made.groups["clients"].rebalances


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("call", [SUSPEND, RESUME])
def test_it_is_resumed_after_a_crash(world, when, call):
    made = world(clients=1)
    made.crash(when, call)
    assert made.apply().warnings == []
    assert made.groups["clients"].rebalances


def test_somebody_elses_suspension_stays(world):
    made = world(clients=1)
    made.groups["clients"].rebalances = False
    assert made.apply().status == "done"
    assert not made.groups["clients"].rebalances


def test_it_is_not_suspended_again_once_somebody_has_resumed_it(world):
    made = world(clients=2)
    made.take("resize-group")
    made.groups["clients"].rebalances = True
    made.apply()
    assert made.targets("suspend-rebalancing") == ["clients"]


RESUMED = "somebody else resumed AZRebalance for clients during the roll, and that stands; AWS may terminate hosts"


def resumed_in_mid_roll(made):
    """The result of the first pass that can tell it from a suspension that AWS shows late."""
    made.take("resize-group")
    made.groups["clients"].rebalances = True
    made.tick(30)
    return made.one_pass()


def test_somebody_elses_resume_is_warned_of_at_once(world):
    (warning,) = resumed_in_mid_roll(world(clients=3)).warnings
    assert warning.startswith(RESUMED)


def test_the_last_report_has_that_warning_too(world):
    made = world(clients=3)
    resumed_in_mid_roll(made)
    (warning,) = made.apply().warnings
    assert warning.startswith(RESUMED)


@pytest.mark.parametrize("ending", ["apply", "cancel"])
def test_a_suspension_that_follows_somebody_elses_resume_stays(world, ending):
    made = world(clients=3)
    resumed_in_mid_roll(made)
    made.groups["clients"].rebalances = False
    getattr(made, ending)()
    assert not made.groups["clients"].rebalances


def test_a_resume_stands_though_a_crash_hid_the_rolls_suspension(world):
    made = world(clients=3)
    made.crash("after", SUSPEND)
    resumed_in_mid_roll(made)
    assert made.apply().warnings[0].startswith(RESUMED)
    assert made.targets("suspend-rebalancing") == []


def test_a_suspension_that_aws_shows_late_is_still_the_rolls_own(world):
    made = world(clients=3)
    made.take("suspend-rebalancing")
    for shows_it in (False, True, False):
        made.groups["clients"].rebalances = not shows_it
        made.tick(9)
        made.one_pass()
    made.groups["clients"].rebalances = False
    assert made.apply().warnings == []
    assert made.groups["clients"].rebalances


def test_the_rolls_own_resume_is_not_taken_for_somebody_elses_after_a_crash(world):
    made = world(clients=3)
    made.crash("after", RESUME)
    assert made.apply().warnings == []


def test_a_caller_without_the_right_goes_on_with_a_warning(world):
    made = world(clients=1)
    made.before_call = refusing(SUSPEND, "AccessDenied")
    result = made.apply()
    assert result.message == "replaced 1 instance"
    assert "autoscaling:SuspendProcesses" in result.warnings[0]


@pytest.mark.parametrize("code", ["AccessDenied", "Throttling"])
def test_a_resume_that_cannot_be_made_gives_the_command(world, code):
    made = world(clients=1)
    made.before_call = refusing(RESUME, code)
    result = made.apply()
    assert result.status == "done"
    assert result.warnings[0].endswith(
        "aws autoscaling resume-processes --auto-scaling-group-name clients --scaling-processes AZRebalance"
    )


# ---- Balance


def test_the_old_host_in_the_replacements_zone_goes(world):
    made = world(servers=3)
    made.groups["servers"].zones = "cba"
    made.take("terminate-instance")
    assert made.terminated == ["s3"]


@pytest.mark.parametrize("nomad_leader", ["s1", "s2", "s3"])
@pytest.mark.parametrize("consul_leader", ["s1", "s2", "s3"])
@pytest.mark.parametrize("elected", ["s4", "s5", "s6"])
def test_servers_end_balanced_wherever_the_leaders_are_and_whoever_is_elected(
    world, nomad_leader, consul_leader, elected
):
    made = world(servers=3, consul=OLD_BUILD)
    made.leader = made[nomad_leader]
    made.consul.lead(consul_leader)
    made.consul.favourite = elected
    assert made.apply().message == "replaced 3 instances"
    assert made.groups["servers"].spread == EVEN
    assert made.groups["servers"].size == (3, 3)
    assert made.consul.leaders == [elected]
    both_new_leaders_in_one_zone = {("s1", "s2", "s6"), ("s1", "s3", "s6"), ("s2", "s3", "s5"), ("s3", "s2", "s5")}
    hands_over_again = ["s4"] if (nomad_leader, consul_leader, elected) in both_new_leaders_in_one_zone else []
    assert made.targets("transfer-leadership") == [nomad_leader, *hands_over_again]


def test_a_zone_without_capacity_costs_one_more_host_and_a_warning(world, monkeypatch):
    made, launch = world(servers=3), World.launch

    def never_in_c(made, group, version):
        launch(made, group, version)
        group.hosts[-1].zone = group.hosts[-1].zone.replace("c", "b")

    monkeypatch.setattr(World, "launch", never_in_c)
    assert "the zones of servers are uneven" in made.apply().warnings[0]
    assert len(made.terminated) == 4


def test_a_cancel_sheds_a_leader_rather_than_leave_it_to_azrebalance(world):
    made = world(servers=3)
    made.apply(until=lambda: "s5" in made.hosts)
    made.leader = made["s4"]
    assert made.cancel().warnings == []
    assert made.groups["servers"].spread == EVEN


def test_a_cancel_with_nothing_to_shed_says_what_guards_the_uneven_zones(world):
    made = world(servers=3)
    made.take("terminate-instance")
    assert "only the terminate hook guards" in made.cancel().warnings[0]


def test_a_host_that_was_to_even_out_the_zones_and_never_joins_is_shed(world):
    made = world(servers=3)
    made.leader = made["s3"]
    made.apply(until=lambda: "s3" in made.terminated)
    made.groups["servers"].joins = False
    result = made.apply(pace=300)
    assert result.status == "done"
    assert "never joined" in result.warnings[0]
    assert made.targets("terminate-instance")[3:] == ["s7"]


def test_a_cancel_sheds_from_the_fullest_zone(world):
    made = world(clients=3)
    made.take("terminate-instance")
    made.cancel()
    assert made.groups["clients"].spread == EVEN


def test_the_surplus_of_the_fullest_zone_is_shed_before_the_newest(world):
    made = world(clients=3)
    made.take("terminate-instance")
    made["c4"].zone, made["c6"].zone = made["c6"].zone, made["c4"].zone
    made.cancel()
    assert made.groups["clients"].spread == EVEN


# ---- roll.surge


@pytest.mark.parametrize(("surge", "largest"), [(None, 12), (1, 7), (2, 8), (100, 12)])
def test_surge_bounds_the_extra_clients(world, surge, largest):
    made, sizes = world(clients=6, surge=surge, batch=3), []
    result = made.apply(until=lambda: sizes.append(made.groups["clients"].desired))
    assert result.message == "replaced 6 instances"
    assert max(sizes) == largest
    assert made.groups["clients"].spread == {"a": 2, "b": 2, "c": 2}


def test_under_a_surge_no_work_moves_to_an_old_client(world):
    made = world(clients=3, surge=1)
    made.take("drain-node")
    assert made.closed == ["c1", "c2", "c3"]


def test_the_plans_batches_are_no_larger_than_the_surge(world):
    made = world(clients=2, surge=1, batch=2, zones="a")
    evidence = [action.evidence for action in made.one_pass(mode="plan").actions]
    assert evidence == ["batch 1; clients grows by 1 first", "batch 2; clients grows by 1 first"]


def test_a_nomad_clusters_own_settings_win_key_by_key(world):
    made = world(clients=4, surge=3, batch=3)
    made.configure("nomad", roll={"batch": 2})
    made.take("drain-node")
    assert made.groups["clients"].desired == 7
    assert len(made.targets("drain-node")) == 2


# ---- Warm pools


def test_a_warmed_instance_is_no_member_and_holds_nothing_up(world):
    made = world(clients=2, zones="a")
    group = made.groups["clients"]
    made.launch(group, OLD)
    vars(made["c3"]).update(lifecycle="Warmed:Stopped", listed=False)
    made.take("terminate-instance")
    vars(made["c1"]).update(state="shutting-down", lifecycle="Terminating:Wait")
    group.activity = "Terminating EC2 instance"
    made.apply(until=lambda: "c2" in made.terminated)
    assert made.targets("terminate-instance") == ["c1", "c2"]
