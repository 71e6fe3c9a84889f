"""What salt-wake makes of its witnesses over whole wake-ups: EC2, earlier answers, and the other masters."""

import copy
from unittest.mock import Mock

import pytest

from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Request
from fleetmend.fixes.salt.answers import LastAnswers
from lab.simulation.minions.world import LAG, World

DEADLINE = 300
GRACE = 600
OPT_INS = {"delete_keys": True, "restart_minions": True}
ON_PREMISES, HELD_BY_NOTHING = "192.168.0.7", "10.0.99.9"
NAMES = ["web", "web-{id}", "{ip}"]


def config(*entries, **settings):
    return Config(salt=[{"rate": 1e9} | OPT_INS | entry | settings for entry in entries or [{}]])


def ending(reports, master=None):
    """The result in which a master's first wake-up ended."""
    results = (result for report in reports for result in report.results if result.groups)
    return next(result for result in results if not master or result.cluster.endswith(master.machine.id))


def reasons(result):
    return {skip.target: skip.reason for skip in result.skipped}


def known(name="web", masters=1):
    """A world in which this minion has answered, beside one that vouches for EC2's listing."""
    world = World(masters)
    world.add("steady")
    minion = world.add(name)
    world.wake(config())
    return world, minion


def silent_for_long(world, minion, **settings):
    """Two wake-ups, with more than the grace time between them. Returns the second."""
    minion.master = None
    world.wake(config(**settings))
    world.now += GRACE
    return world.wake(config(**settings))


# ---- A key that has moved


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("misses", [1, 7])
def test_a_moved_key_that_misses_pings_stays(name, misses):
    world, minion = known(name)
    world.move(minion)
    minion.misses = misses
    result = ending(world.wake(config()))
    assert world.deleted == []
    assert result.groups["woke_after_retry"] == [minion.name]


@pytest.mark.parametrize("name", NAMES)
def test_a_dead_key_goes_on_proof_after_the_deadlines_last_ping(name):
    world, minion = known(name)
    world.terminate(minion.machine)
    began = world.now
    (action,) = ending(world.wake(config())).actions
    assert world.deleted == [(world.masters[0].machine.id, minion.name)]
    assert not action.weak
    assert max(end for _, names, end in world.pings if minion.name in names) >= began + DEADLINE


def test_without_delete_keys_a_dead_host_is_not_worth_the_wait():
    world, minion = known()
    world.terminate(minion.machine)
    world.pings.clear()
    result = ending(world.wake(config(delete_keys=False)))
    assert result.groups["host_terminated"] == ["web"]
    assert len(world.pings) == 1


@pytest.mark.parametrize(
    ("pings", "delay", "misses"),
    [
        pytest.param(1, DEADLINE, 2, id="the deadline passes with one ping sent"),
        pytest.param(4, DEADLINE - 40, 4, id="the deadline passes before the last ping"),
        pytest.param(9, 3600, 9, id="the last ping is long ago"),
    ],
)
def test_a_wake_up_that_was_held_up_pings_again_before_it_deletes(pings, delay, misses):
    world, minion = known()
    world.move(minion)
    minion.misses, delays = misses, [delay]
    world.pings.clear()

    def hold_up(report):
        if len(world.pings) == pings and delays:
            world.now += delays.pop()

    world.wake(config(), hold_up)
    assert delays == []
    assert world.deleted == []


def test_a_new_key_does_not_inherit_the_missed_pings_of_its_name():
    world = World()
    world.add("steady")
    old = world.add("web-{id}")
    world.terminate(old.machine)

    def replace(report):
        if len(world.minions) == 2:
            world.add(old.name)

    world.wake(config(deadline=0), replace)
    assert world.deleted == []


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("ec2", ["", "fails", "lags", "wrong account"])
@pytest.mark.parametrize("noticed", ["before the answer", "only later"])
@pytest.mark.parametrize(
    "new_host", ["new address", "same address", "on premises", "unheld", "stale grain", "no grain"]
)
def test_a_key_that_has_answered_since_the_termination_stays(name, ec2, noticed, new_host):
    world, minion = known(name)
    old = minion.machine
    world.terminate(old)
    if noticed == "before the answer":
        world.wake(config(delete_keys=False))
    world.move(minion, {"same address": old.address, "on premises": ON_PREMISES}.get(new_host))
    minion.grain = {"unheld": [HELD_BY_NOTHING], "stale grain": [old.address], "no grain": []}.get(new_host)
    if new_host in (
        "stale grain",
        "no grain",
    ):  # Nothing tells these from the old host while EC2 shows that as running.
        world.now += LAG
    world.ec2.fault = ec2
    world.wake(config({"instances": world.masters[0].machine.id, "name": f"default.{world.masters[0].machine.id}"}))
    world.ec2.fault = ""
    world.now += LAG

    silent_for_long(world, minion)
    assert world.deleted == []


def test_a_key_that_moved_while_the_instance_in_its_name_still_ran_stays():
    world, minion = known("web-{id}")
    old, minion.machine = minion.machine, world.launch(ON_PREMISES)
    world.wake(config())
    world.terminate(old)
    silent_for_long(world, minion)
    assert world.deleted == []


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("same_address", [False, True])
def test_a_moved_key_goes_once_its_new_host_is_terminated(name, same_address):
    world, minion = known(name)
    world.move(minion, minion.machine.address if same_address else None)
    world.wake(config())
    world.terminate(minion.machine)
    (action,) = ending(world.wake(config())).actions
    assert action.host == minion.machine.id
    assert action.outcome == "done"


def test_a_key_with_no_address_goes_by_the_id_in_its_name():
    world, minion = known("web-{id}")
    minion.grain = []
    world.wake(config())
    world.terminate(minion.machine)
    world.wake(config())
    assert [name for _, name in world.deleted] == [minion.name]


def test_an_answer_is_not_put_down_to_an_instance_that_took_the_address_later():
    world, minion = known()
    world.move(minion)
    world.wake(config(), lambda report: setattr(world.ec2, "fault", "wrong account"))
    world.ec2.fault = ""
    address = minion.machine.address
    world.move(minion, ON_PREMISES)
    minion.master = None
    world.launch(address)
    world.wake(config())
    assert world.restarted == []


def test_an_answer_from_an_address_with_two_holders_is_put_down_to_neither():
    world = World()
    world.add("steady")
    in_another_network = world.launch()
    minion = world.add("web", world.launch(in_another_network.address))
    world.wake(config())
    minion.master = None
    world.wake(config())
    assert world.restarted == []


def test_a_key_whose_last_answer_ec2_could_not_place_goes_only_with_an_approval():
    world, minion = known()
    listed = {"instances": world.masters[0].machine.id}
    world.ec2.fault = "fails"
    world.wake(config(listed))
    world.ec2.fault = ""
    world.terminate(minion.machine)

    last = silent_for_long(world, minion, **listed)[-1]
    assert world.deleted == []
    assert last.status == "refused"
    assert f"--approve {last.run}" in last.why

    world.wake(config(listed), approve=last.run)
    assert [name for _, name in world.deleted] == ["web"]


@pytest.mark.parametrize(("before", "fault"), [("", "wrong account"), ("part by address", "part by address")])
def test_a_key_that_may_be_on_the_new_holder_of_its_address_stays_when_ec2_leaves_that_out(before, fault):
    world, minion = known()
    listed = config({"instances": world.masters[0].machine.id, "name": f"default.{world.masters[0].machine.id}"})
    world.move(minion, minion.machine.address)
    minion.master, world.ec2.fault = None, before
    world.wake(listed)
    world.ec2.fault = fault
    world.wake(listed)
    assert world.deleted == []


def test_a_key_stays_if_its_address_is_taken_after_its_silence_was_seen():
    world, minion = known()
    minion.machine.state = "stopped"
    world.wake(config())
    world.move(minion, minion.machine.address)
    minion.master = None
    world.wake(config())
    assert world.deleted == []


@pytest.mark.parametrize("address", [None, ON_PREMISES])
def test_an_answer_with_no_address_does_not_send_a_moved_key_back_to_the_host_in_its_name(address):
    world, minion = known("web-{id}")
    old, minion.machine = minion.machine, world.launch(address)
    world.wake(config())
    minion.grain = []
    world.wake(config())
    world.terminate(old)
    silent_for_long(world, minion)
    assert world.deleted == []


def test_an_answer_with_no_address_goes_by_the_address_of_the_one_before():
    world, minion = known()
    minion.grain = []
    world.wake(config())
    world.terminate(minion.machine)
    world.wake(config())
    assert [name for _, name in world.deleted] == ["web"]


def test_a_dead_key_goes_once_the_new_holder_of_its_address_answers_with_another_key():
    world, minion = known()
    world.terminate(minion.machine)
    world.now += 1
    world.add("successor", world.launch(minion.machine.address)).misses = 1
    world.wake(config())
    assert [name for _, name in world.deleted] == ["web"]


def test_an_exempt_hosts_key_stays_after_ec2_has_dropped_its_tags():
    world, minion = known()
    minion.machine.tags["fleetmend"] = "ignore"
    world.wake(config())
    world.terminate(minion.machine)
    assert "exempt" in reasons(ending(world.wake(config())))["web"]
    assert world.deleted == []


@pytest.mark.parametrize("ever_answered", [True, False])
def test_a_master_whose_pings_reach_nobody_is_not_believed(ever_answered):
    world = World()
    world.add("steady-{id}")
    moved = world.add("web-{id}")
    if ever_answered:
        world.wake(config())
    world.move(moved)
    world.masters[0].fault = "deaf"
    result = ending(world.wake(config()))
    assert world.deleted == []
    assert world.restarted == []
    assert "no minion has answered" in result.warnings[0]


# ---- What a later pass reports


def test_a_refusal_by_the_cap_is_still_reported_by_a_later_pass():
    world, minion = known()
    minion.master = None
    settings = Config(salt=[{"rate": 1e9} | OPT_INS], limits={"count": 0, "share": "0%"})
    run = world.wake(settings)[-1].run
    later = world.one_pass(settings, Request(mode="apply"), run)
    assert later.status == "refused"
    assert f"--approve {run}" in later.why


def test_a_restart_that_failed_is_not_reported_as_done():
    world, minion = known()
    minion.master = None
    world.restart = Mock(side_effect=RemoteError("AccessDenied"))
    world.wake(config())
    assert "a restart failed lately: AccessDenied" in reasons(ending(world.wake(config())))["web"]


# ---- Several masters


def entries(world, layout):
    ids = [master.machine.id for master in world.masters]
    return {
        "by tags": [{}],
        "listed": [{"instances": ids}],
        "separate entries": [{"name": f"salt.{instance}", "instances": instance} for instance in ids],
    }[layout]


LAYOUTS = ["by tags", "listed", "separate entries"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("connected_to", [0, 1])
@pytest.mark.parametrize("event", [False, True], ids=["a sweep", "an event of the idle master"])
@pytest.mark.parametrize("misses", [0, 2])
def test_a_minion_on_the_other_master_is_not_restarted_even_in_the_first_run(layout, connected_to, event, misses):
    world = World(masters=2)
    idle = world.masters[1 - connected_to]
    minion, crashed = world.add("web-{id}", master=world.masters[connected_to]), world.add("db-{id}")
    minion.misses, crashed.master = misses, None
    request = {"trigger": "event", "instance_ids": [idle.machine.id]} if event else {}

    result = ending(world.wake(config(*entries(world, layout)), **request), idle)
    assert world.restarted == [crashed.machine.id]
    assert result.groups["answered_elsewhere"] == [minion.name]


def test_a_moved_key_that_is_on_the_other_master_stays():
    world, minion = known("web-{id}", masters=2)
    world.move(minion)
    minion.master = world.masters[1]
    world.wake(config(), trigger="event", instance_ids=[world.masters[0].machine.id])
    assert world.deleted == []


@pytest.mark.parametrize("retired", [False, True])
def test_an_answer_that_only_the_other_masters_wake_up_heard_counts(retired):
    world, minion = known("web-{id}", masters=2)
    wake_the_first(world, config())
    world.move(minion, ON_PREMISES)
    minion.master = world.masters[1]
    world.wake(config(), trigger="event", instance_ids=[world.masters[1].machine.id])
    if retired:
        world.terminate(world.masters[1].machine)
    silent_for_long(world, minion)
    assert world.deleted == []


@pytest.mark.parametrize("left_out_before", [False, True])
def test_an_answer_through_a_master_that_is_retired_before_its_own_first_wake_up_counts(left_out_before):
    world = World(masters=2)
    world.add("steady")
    minion = world.add("web-{id}")
    wake_the_first(world, config())
    if left_out_before:  # Its records are then taken over, as those of an earlier name, before they have the answer.
        world.ec2.fault = "part by tag"
        wake_the_first(world, config())
        world.ec2.fault = ""
    world.move(minion, ON_PREMISES)
    first, second = world.masters
    minion.master = second

    def retire_once_it_has_answered(report):
        if (minion, minion.machine) in world.answered:
            world.terminate(second.machine)
            minion.master = None

    world.wake(config(), retire_once_it_has_answered, trigger="event", instance_ids=[first.machine.id])
    silent_for_long(world, minion)
    assert world.deleted == []


def test_a_dead_key_also_goes_from_the_master_that_it_never_answered():
    world, minion = known(masters=2)
    world.terminate(minion.machine)
    world.wake(config())
    assert sorted(world.deleted) == [(master.machine.id, "web") for master in world.masters]


def test_a_dead_key_goes_from_a_master_whose_wake_up_comes_after_the_other_has_deleted_it():
    world = World(masters=2)
    world.add("steady")
    minion = world.add("web")
    wake_the_first(world, config())
    world.terminate(minion.machine)
    wake_the_first(world, config())
    world.wake(config())
    assert world.deleted == [(master.machine.id, "web") for master in world.masters]


def test_another_key_under_the_same_name_does_not_keep_a_dead_one():
    world = World(masters=2)
    first, second = world.masters
    world.add("steady")
    dead = world.add("web", accepted_by=[first])
    world.add("web", master=second, accepted_by=[second])
    world.wake(config())
    world.terminate(dead.machine)
    world.wake(config())
    assert world.deleted == [(first.machine.id, "web")]


@pytest.mark.parametrize(("name", "master"), [("web", 0), ("{ip}", 1)], ids=["another name", "another master"])
def test_a_host_whose_minion_answers_with_another_key_is_not_restarted(name, master):
    world = World(masters=2)
    stale = world.add("{ip}", accepted_by=world.masters[:1])
    stale.master = None
    world.add(name, stale.machine, world.masters[master], accepted_by=[world.masters[master]])
    world.wake(config(), trigger="event", instance_ids=[world.masters[0].machine.id])
    assert world.restarted == []


def with_a_dead_and_a_crashed_minion(layout="by tags", masters=2):
    world = World(masters)
    dead, crashed = world.add("dead"), world.add("crashed")
    world.add("steady")
    settings = config(*entries(world, layout))
    world.wake(settings)
    world.terminate(dead.machine)
    crashed.master = None
    return world, settings


def wake_the_first(world, settings, between=lambda report: None):
    return world.wake(settings, between, trigger="event", instance_ids=[world.masters[0].machine.id])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fault", ["offline", "down", "hangs", "refuses pings"])
def test_a_master_that_cannot_be_asked_keeps_every_silent_minion_and_is_named(layout, fault):
    world, settings = with_a_dead_and_a_crashed_minion(layout)
    other = world.masters[1]
    other.fault = fault
    result = ending(wake_the_first(world, settings))
    assert world.deleted == []
    assert world.restarted == []
    assert other.machine.id in reasons(result)["dead"]
    assert other.machine.id in reasons(result)["crashed"]
    assert other.machine.id in result.warnings[0]


def test_a_master_that_hears_nobody_keeps_its_minions_while_another_hears_some():
    world, minion = known(masters=2)
    minion.master = world.masters[1]
    world.wake(config())
    world.masters[1].fault = "deaf"
    world.wake(config())
    assert world.restarted == []


def test_a_master_that_is_down_is_not_believed_about_its_keys():
    world, settings = with_a_dead_and_a_crashed_minion()
    world.masters[1].fault, world.masters[1].keys = "down", {}
    wake_the_first(world, settings)
    assert world.deleted == []


def test_the_report_of_a_later_pass_still_names_the_master_that_could_not_be_asked():
    world, settings = with_a_dead_and_a_crashed_minion()
    world.masters[1].fault = "offline"
    run = world.wake(settings)[-1].run
    later = world.one_pass(settings, Request(mode="apply"), run).results[0]
    assert later.groups == {}
    assert world.masters[1].machine.id in later.warnings[0]


def test_a_master_that_has_only_just_accepted_a_key_pings_it_more_than_once():
    world = World(masters=2)
    world.add("steady")
    minion = world.add("web-{id}", accepted_by=world.masters[:1])
    minion.master = None
    rehearsal = copy.deepcopy(world)
    wake_the_first(rehearsal, config(restart_minions=False))

    def fail_over_in_the_last_round(report):
        if len(world.pings) == len(rehearsal.pings) and not minion.master:
            world.masters[1].keys[minion.name] = minion.key
            minion.master, minion.misses = world.masters[1], 1

    wake_the_first(world, config(), fail_over_in_the_last_round)
    assert minion.misses == 0
    assert world.restarted == []


def test_an_entry_whose_masters_cannot_be_looked_up_keeps_every_silent_minion():
    world, _ = with_a_dead_and_a_crashed_minion(masters=1)
    result = ending(wake_the_first(world, config({}, {"name": "other", "tags": {"role": "lost"}})))
    assert world.deleted == []
    assert "other" in result.warnings[0]


def test_a_master_that_ec2_leaves_out_keeps_every_silent_minion_for_an_hour():
    world, settings = with_a_dead_and_a_crashed_minion()
    world.machines.remove(world.masters[1].machine)
    wake_the_first(world, settings)
    assert world.deleted == []

    world.now += 3600
    wake_the_first(world, settings)
    assert [name for _, name in world.deleted] == ["dead"]


@pytest.mark.parametrize("how", ["terminated", "untagged"])
def test_a_master_that_is_retired_keeps_nothing(how):
    world, settings = with_a_dead_and_a_crashed_minion()
    retired = world.masters[1].machine
    if how == "terminated":
        world.terminate(retired)
    else:
        retired.tags.clear()
    wake_the_first(world, settings)
    assert [name for _, name in world.deleted] == ["dead"]


def test_many_masters_that_hang_do_not_make_a_pass_outlive_its_lease():
    world, settings = with_a_dead_and_a_crashed_minion(masters=12)
    for master in world.masters[1:]:
        master.fault = "hangs"
    warnings = ending(wake_the_first(world, settings)).warnings
    assert sum("could not be asked" in warning for warning in warnings) == 11


# ---- Bad key files


@pytest.mark.parametrize("mode", ["plan", "apply"])
def test_a_bad_key_file_is_named_and_the_rest_goes_on(mode):
    world, _ = known()
    world.masters[0].empty_files.add("web")
    reports = world.wake(config(), mode=mode)
    assert [action.target for action in reports[0].results[0].actions] == ["steady"]
    assert reports[-1].status == "done"
    assert "it is empty" in reasons(reports[-1].results[0])["web"]


def test_a_bad_key_file_on_the_other_master_keeps_only_that_minion():
    world, settings = with_a_dead_and_a_crashed_minion()
    world.masters[1].empty_files.add("crashed")
    wake_the_first(world, settings)
    assert world.restarted == []
    assert [name for _, name in world.deleted] == ["dead"]


def test_a_minions_answers_outlast_a_bad_key_file():
    world, minion = known("web-{id}")
    old, minion.machine = minion.machine, world.launch()
    world.wake(config())
    world.masters[0].empty_files.add(minion.name)
    world.now += 2 * 86400
    world.wake(config())
    world.masters[0].empty_files.clear()
    world.terminate(old)
    silent_for_long(world, minion)
    assert world.deleted == []


# ---- Size


def test_the_answers_of_deleted_keys_are_forgotten():
    world, minion = known()
    world.delete(world.masters[0], minion.name)
    world.now += 2 * 86400
    world.wake(config())
    answers = LastAnswers(world.store, f"default.{world.masters[0].machine.id}").read()
    assert [key.split()[0] for key in answers] == ["steady"]
