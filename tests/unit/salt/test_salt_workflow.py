"""Whole wake-ups under the engine: crashes, pauses, cancels, a caller's clock, and what `status` shows."""

from itertools import groupby
from unittest.mock import Mock

import pytest

from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Request
from fleetmend.core.values import stamp
from fleetmend.fixes.salt.fix import SaltWake
from lab.simulation.hosts.run import Crash
from lab.simulation.minions.world import LEASE, World

DEADLINE = 300
SETTINGS = {"rate": 1e9, "delete_keys": True, "restart_minions": True}
CONFIG = Config(salt=[SETTINGS])
CAPPED = Config(salt=[SETTINGS], limits={"count": 0, "share": "0%"})
APPLY, EVENT = Request(mode="apply"), Request(mode="apply", trigger="event")


@pytest.fixture
def world():
    """Its minions have all answered once. Since then the host of `dead` was terminated, and `crashed` has crashed."""
    made = World()
    made.add("steady")
    dead, crashed = made.add("dead"), made.add("crashed")
    made.wake(CONFIG)
    made.terminate(dead.machine)
    crashed.master = None
    made.now += 60
    made.pings.clear()
    return made


def begin(world, request=APPLY, config=CONFIG):
    """Takes a new run's first pass, and returns the run."""
    return world.one_pass(config, request, world.new_run()).run


def cancel(world, config=CONFIG):
    (row,) = world.under_way()
    (result,) = world.cancel(config, row).results
    return result


def until_it_has_acted(world):
    run = begin(world)
    while world.under_way()[0]["phase"] != "acting":
        world.now += world.one_pass(CONFIG, APPLY, run).retry_after
    return run


def crash_at_the_deletion(world, monkeypatch):
    run = world.new_run()
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(world, "delete", Mock(side_effect=Crash))
        world.go_on(CONFIG, APPLY, run)
    world.now += LEASE
    return run


def deleted(world):
    return [name for _, name in world.deleted]


# ---- Crashes and failures


def test_a_crash_just_before_a_deletion_does_not_end_the_run(world, monkeypatch):
    run = crash_at_the_deletion(world, monkeypatch)
    assert world.go_on(CONFIG, APPLY, run)[-1].status == "done"
    assert deleted(world) == ["dead"]


def test_a_minion_that_returns_after_such_a_crash_keeps_its_key(world, monkeypatch):
    run = crash_at_the_deletion(world, monkeypatch)
    world.move(world.minions[1])
    world.go_on(CONFIG, APPLY, run)
    assert deleted(world) == []


def test_a_deletion_that_always_fails_ends_the_work(world):
    world.delete = Mock(side_effect=RemoteError("the disk is full"))
    reports = world.wake(CONFIG)
    assert reports[-1].status == "failed"
    assert world.delete.call_count == 4
    assert world.under_way() == []


def test_a_key_that_the_master_does_not_delete_fails_the_run_at_once(world):
    world.delete = Mock()
    assert "did not delete every key" in world.wake(CONFIG)[-1].why
    assert world.delete.call_count == 1


@pytest.mark.parametrize("fault", ["offline", "down", "hangs", "refuses pings"])
def test_the_work_ends_when_its_master_fails_for_good(world, fault):
    run = begin(world)
    world.masters[0].fault = fault
    assert world.go_on(CONFIG, APPLY, run)[-1].status == "failed"
    assert world.under_way() == []


def test_a_wake_up_outlasts_an_outage_of_a_minute_and_a_half(world):
    run, back = begin(world), world.now + 90
    world.masters[0].fault = "down"
    world.go_on(CONFIG, APPLY, run, lambda _: setattr(world.masters[0], "fault", "down" if world.now < back else ""))
    assert deleted(world) == ["dead"]


def test_a_refusal_by_the_cap_ends_the_work_with_no_further_wake_up(world):
    world.delete(world.masters[0], "dead")
    reports = world.wake(CAPPED)
    assert reports[-1].status == "refused"
    assert sum("steady" in names for _, names, _ in world.pings) == 1


# ---- Clocks and pauses


@pytest.mark.parametrize("skew", [-600, 600])
def test_a_callers_clock_neither_puts_a_wake_up_off_nor_skips_it_or_the_next(world, skew):
    for world.caller_skew in (skew, 0):
        world.pings.clear()
        asked = world.now
        world.wake(CONFIG)
        assert world.pings[0][2] - asked < 15


def test_a_request_during_a_wake_up_has_every_minion_pinged_again(world):
    run = begin(world)
    world.caller_skew = -600
    begin(world, EVENT)
    world.pings.clear()
    world.go_on(CONFIG, APPLY, run)
    assert "steady" in world.pings[0][1]


def test_the_answers_before_a_request_do_not_end_its_wake_up():
    world = World()
    world.add("web")
    begin(world)
    world.wake(CONFIG)
    assert [names for _, names, _ in world.pings] == [["web"], ["web"]]


@pytest.mark.parametrize("passes", [0, 1], ids=["between two passes", "seen by a pass"])
def test_a_long_pause_does_not_use_up_the_minions_time(world, passes):
    run = begin(world)
    world.pause()
    for _ in range(passes):
        world.one_pass(CONFIG, APPLY, run)
    world.now += 3600
    world.resume()
    resumed, times = world.now, []
    world.restart = lambda instance: times.append(world.now)
    world.go_on(CONFIG, APPLY, run)
    assert times[0] - resumed >= DEADLINE


# ---- Status


def test_status_follows_the_phases_and_says_changing_only_from_the_first_change(world):
    rows = []
    world.wake(CONFIG, lambda _: rows.extend(world.under_way()), trigger="event")
    shown = [(row["phase"], row["step"], row["steps"], row["changing"]) for row in rows]
    assert [stage for stage, _ in groupby(shown)] == [
        ("settling", 1, 2, False),
        ("pinging", 2, 2, False),
        ("acting", 3, 4, True),
        ("pinging", 4, 4, True),
    ]


def test_status_says_who_is_waited_for_and_until_when(world):
    began = world.now
    world.one_pass(CONFIG, APPLY, begin(world))
    (row,) = world.under_way()
    assert row["waiting_for"] == "2 of 3 minions are silent"
    assert row["until"] == stamp(began + DEADLINE)


# ---- Cancel


def test_a_cancelled_run_ends_refused_and_does_nothing_more(world):
    run = begin(world)
    assert "No minion was restarted, and no key was deleted" in cancel(world).message
    world.pings.clear()
    assert [report.status for report in world.go_on(CONFIG, APPLY, run)] == ["refused"]
    assert world.pings == []


def test_a_request_that_had_no_turn_before_the_cancel_does_not_start_the_work_again(world):
    begin(world)
    world.pause()
    later = begin(world, EVENT)
    cancel(world)
    world.resume()
    assert [report.status for report in world.go_on(CONFIG, EVENT, later)] == ["refused"]


def test_nor_does_a_request_that_was_made_before_the_work_began(world):
    world.pause()
    earlier = begin(world)
    world.resume()
    begin(world)
    cancel(world)
    assert [report.status for report in world.go_on(CONFIG, APPLY, earlier)] == ["refused"]


def test_a_new_request_after_a_cancel_is_carried_out(world):
    begin(world)
    cancel(world)
    world.wake(CONFIG)
    assert deleted(world) == ["dead"]


def test_a_cancelled_approval_does_not_pass_to_the_next_wake_up(world):
    approval = Request(mode="apply", approve=world.wake(CAPPED)[-1].run)
    approving = begin(world, approval, CAPPED)
    cancel(world)
    begin(world, config=CAPPED)
    assert world.go_on(CAPPED, approval, approving)[-1].status == "refused"
    assert world.restarted == []


def test_a_cancel_during_the_last_look_stops_the_restarts_and_deletions(world):
    run = begin(world)
    while not world.pings or world.pings[-1][2] < world.pings[0][2] + DEADLINE - 10:
        world.now += world.one_pass(CONFIG, APPLY, run).retry_after
    world.while_listing = lambda: cancel(world)
    reports = world.go_on(CONFIG, APPLY, run)
    assert [action.action for action in reports[0].results[0].actions] == ["restart-minion", "delete-key"]
    assert reports[-1].results[0].work["phase"] == "cancelled"
    assert world.restarted == []
    assert deleted(world) == []


def test_a_cancel_after_the_restarts_stops_the_deletions_and_says_so(world, monkeypatch):
    take = SaltWake.take

    def cancelled_meanwhile(fix, steps):
        if steps[0].name == "restart-minion":
            cancel(world)
        return take(fix, steps)

    monkeypatch.setattr(SaltWake, "take", cancelled_meanwhile)
    why = world.wake(CONFIG)[-1].why
    assert deleted(world) == []
    assert "These minions were restarted: 'crashed'. 1 planned restart or deletion is not confirmed" in why


@pytest.mark.parametrize("asked_again", [False, True])
def test_a_cancel_says_what_cannot_be_put_back(world, asked_again):
    until_it_has_acted(world)
    if asked_again:
        begin(world, EVENT)
    assert "restarted: 'crashed'. These keys were deleted, and cannot be put back: 'dead'. The" in cancel(world).message


@pytest.mark.parametrize("how", ["hangs", "is terminated", "EC2 fails", "is no longer configured", "paused"])
def test_a_cancel_needs_only_the_store(world, how):
    until_it_has_acted(world)
    world.masters[0].fault = "hangs"
    if how == "is terminated":
        world.terminate(world.masters[0].machine)
    if how == "paused":
        world.pause()
    world.ec2.fault = "fails" if how == "EC2 fails" else ""
    world.ec2, world.ssm = Mock(wraps=world.ec2), Mock(wraps=world.ssm)
    result = cancel(world, Config(salt=[{"name": "other"}]) if how == "is no longer configured" else CONFIG)
    assert result.status == "done"
    assert "'dead'" in result.message
    assert world.ec2.mock_calls + world.ssm.mock_calls == []
    assert world.under_way() == []


def test_no_key_is_deleted_on_an_exempt_master(world):
    world.masters[0].machine.tags["fleetmend"] = "ignore"
    world.wake(Config(salt=[SETTINGS | {"restart_minions": False}]))
    assert not world.deleted


def test_a_minion_whose_host_becomes_exempt_after_the_plan_is_not_restarted(world, monkeypatch):
    take = SaltWake.take

    def tag_first(fix, steps):
        if steps[0].name == "restart-minion":
            for minion in world.minions:
                minion.machine.tags["fleetmend"] = "ignore"
        return take(fix, steps)

    monkeypatch.setattr(SaltWake, "take", tag_first)
    world.wake(CONFIG)
    assert not world.restarted


def test_a_minion_whose_host_ec2_leaves_out_at_the_last_check_is_not_restarted(world, monkeypatch):
    take = SaltWake.take

    def leave_out(fix, steps):
        with monkeypatch.context() as patch:
            patch.setattr(world.ec2, "by_id", lambda ids: [])
            return take(fix, steps)

    monkeypatch.setattr(SaltWake, "take", leave_out)
    world.wake(CONFIG)
    assert not world.restarted


def test_no_key_is_deleted_on_a_master_that_ec2_leaves_out_at_the_last_check(world):
    world.ec2.own = lambda ids: []
    reports = world.wake(CONFIG)
    assert not world.deleted
    assert any("EC2 does not show the master" in action.detail for r in reports for action in r.results[0].actions)
