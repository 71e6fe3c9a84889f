"""Whole rolls of etcd-restart in memory, each with one fault."""

import itertools
from dataclasses import replace
from unittest.mock import Mock

import pytest

from fleetmend.core.hosts import Instance
from fleetmend.core.model import Request
from fleetmend.fixes.etcd import restart_doctor
from fleetmend.systems.etcd import Admission, Handshake
from lab.simulation.etcd.pki import Leaf, files, material
from tests.unit.builders import etcd_rolls
from tests.unit.builders.etcd_rolls import after_changes, changes, live_files, loaded, operations, passes

rig = etcd_rolls.rig


def steps(result):
    return [(action.action, action.target) for action in result.actions if not action.quiet]


def slow_probe(member):
    return replace(member, healthy=False, status={}, roster=[])


@pytest.mark.parametrize("sent", [0, 1, 3, 5, 8])
def test_plan_lists_the_kinds_of_step_that_apply_takes_from_there(rig, sent):
    cluster = rig(dependant=True)
    if sent:
        after_changes(cluster, sent)
    planned = [action for action, _ in steps(cluster.run(mode="plan"))]
    taken = [action.action for action in cluster.run().actions if action.outcome == "done" and not action.quiet]
    assert planned == taken
    assert loaded(cluster)


def test_an_approval_of_a_plan_is_a_plain_apply_with_its_roll_back(rig):
    cluster, run = rig(), "20270115T080000Z-00000abc"
    before = live_files(cluster)
    cluster.one_pass(run, Request())
    cluster.world.members[2].broken = True
    assert cluster.run(approve=run).status == "failed"
    assert live_files(cluster) == before
    assert all(map(cluster.world.healthy, cluster.world.members))
    assert cluster.run(approve=run).status == "done"
    assert loaded(cluster)


def test_a_full_disk_stops_the_roll_where_it_is_and_the_next_sweep_goes_on(rig):
    cluster = rig()
    after_changes(cluster, 1)
    full, before = cluster.world.members[2], live_files(cluster)
    full.disk_full = True
    result = cluster.run()
    assert result.status == "failed"
    assert "is the disk full?" in result.message
    assert live_files(cluster) == before
    full.disk_full = False
    assert cluster.run(trigger="schedule").status == "done"
    assert loaded(cluster)


@pytest.mark.parametrize("repaired", ["in time", "after the deadline"])
@pytest.mark.parametrize("slot", [1, 2], ids=["the restarting member", "another member"])
def test_a_member_is_terminated_and_replaced(rig, slot, repaired):
    cluster = rig()
    world, dead = cluster.world, cluster.world.members[slot]
    after_changes(cluster, 1)
    world.terminate(dead)
    cluster.run(until=passes(5 if repaired == "in time" else 1000))
    assert len(changes(cluster)) == 1
    assert "restore" not in operations(cluster)
    world.voters.remove(dead)
    world.launch(slot, files(Leaf("old", slot)), dead.source)
    world.elapse(5)
    assert cluster.run(trigger="schedule").status == "done"
    assert loaded(cluster)


@pytest.mark.parametrize(
    ("sent", "parts"),
    [(1, ["ca"]), (3, ["ca"]), (3, ["cert", "key", "ca"]), (4, ["cert", "key"]), (6, ["ca"])],
    ids=str,
)
def test_puppet_writes_its_new_files_on_a_member_that_trusts_both(rig, sent, parts):
    cluster = rig()
    after_changes(cluster, sent)
    first = changes(cluster)[0]
    cluster.rewrite(first, **{part: first.source[part] for part in parts})
    assert cluster.run().status == "done"
    assert loaded(cluster)


def test_puppet_writes_the_new_ca_alone_on_a_member_that_trusts_only_the_old(rig):
    cluster = rig()
    after_changes(cluster, 1)
    last = cluster.world.members[0]
    process = last.process
    cluster.rewrite(last, ca=("new",))
    result = cluster.run()
    assert "Put a bundle" in result.message
    assert last.process is process


def test_a_puppet_that_keeps_undoing_the_bundle_ends_the_roll(rig):
    cluster = rig()
    first = after_changes(cluster, 1)
    result = cluster.run(until=lambda: cluster.rewrite(first, ca=("old",)) or len(changes(cluster)) > 9)
    assert "keep changing" in result.message
    assert changes(cluster) == [first] * 3


def test_a_certificate_that_the_peers_refuse_is_found_before_any_is_installed(rig):
    cluster = rig()
    before = live_files(cluster)
    cluster.issue("new", hosts=cluster.world.members[:1], allowed=False)
    result = cluster.run()
    assert "refuses the new certificate" in result.message
    assert "install-certificate" not in dict(steps(result))
    assert live_files(cluster) == before


def refusing_once_installed(cluster):
    def garble(member):
        if member.sides["peer"].live != member.sides["peer"].wanted:
            return member
        return replace(member, admissions=dict.fromkeys(member.admissions, Admission(*[Handshake.REFUSED] * 2)))

    cluster.ssm.garble = garble


def test_a_certificate_that_is_refused_only_once_installed_goes_back_on_the_first_member(rig):
    cluster = rig("old")
    before = live_files(cluster)
    refusing_once_installed(cluster)
    assert "refuses the new certificate" in cluster.run().message
    assert len(changes(cluster)) == 1
    assert live_files(cluster) == before
    assert cluster.run(trigger="schedule").status == "refused"


def test_one_refusal_of_an_installed_certificate_is_no_reason_to_go_back(rig):
    cluster = rig("old")
    after_changes(cluster, 1)
    refusing_once_installed(cluster)
    cluster.run(until=passes(1))
    cluster.ssm.garble = lambda member: member
    assert cluster.run().status == "done"
    assert "restore" not in operations(cluster)


def test_signs_that_keep_contradicting_each_other_end_the_roll_where_it_is(rig):
    cluster = rig("old")
    host, turns = after_changes(cluster, 1), itertools.cycle([True, False])
    refusing_once_installed(cluster)
    refusing = cluster.ssm.garble

    def garble(member):
        if str(member) != host.id:
            return member
        return refusing(member) if next(turns) else slow_probe(member)

    cluster.ssm.garble = garble
    assert "nothing was put back" in cluster.run().message


def test_an_alert_that_passes_does_not_restart_all_members(rig):
    cluster = rig(coordinated_restart=True)
    cluster.ssm.garble = lambda m: replace(
        m, sides={name: replace(side, handshake=Handshake.REFUSED) for name, side in m.sides.items()}, admissions={}
    )
    first = cluster.run(until=passes(3))
    cluster.ssm.garble = lambda member: member
    assert "restart-all" not in dict(steps(first) + steps(cluster.run()))
    assert loaded(cluster)


def test_a_lasting_lock_out_restarts_all_members(rig):
    cluster = rig(coordinated_restart=True)
    for host in cluster.world.members:
        cluster.rewrite(host, **host.source)
    assert steps(cluster.run()) == [("restart-all", "default")]
    assert loaded(cluster)


def test_a_member_that_dies_while_a_restart_waits_in_ssm_holds_that_restart(rig):
    cluster = rig()
    leader, next_up, _ = cluster.world.members
    process = next_up.process
    cluster.ssm.before = lambda host, operation: cluster.world.stop(leader)
    assert f"{leader.id} is not healthy" in cluster.run().message
    assert next_up.process is process


def test_no_other_step_is_sent_while_a_command_may_still_arrive(rig):
    cluster = rig(timeout=120)
    cluster.ssm.before = lambda host, operation: False
    first = after_changes(cluster, 1)
    cluster.ssm.before = lambda host, operation: None
    cluster.world.leader = first
    assert "may still arrive" in cluster.run(until=passes(3)).message
    assert changes(cluster) == [first]
    assert cluster.ssm.deliver(0) == "run"
    assert cluster.run().status == "done"


def test_a_roll_does_not_stop_while_a_command_may_still_arrive(rig):
    cluster = rig(timeout=5)
    cluster.ssm.before = lambda host, operation: False
    assert "has not taken the step" in cluster.run().message
    assert cluster.ssm.deliver(-1) == "void"


def test_a_change_that_stopped_between_certificate_and_key_is_finished(rig):
    cluster, stops = rig("old"), iter([False, True])
    cluster.script.stops = lambda: next(stops, False)
    host = after_changes(cluster, 1)
    assert host.files["cert"] != host.files["key"]
    assert cluster.run().status == "done"
    assert loaded(cluster)


@pytest.mark.parametrize(("first", "then"), [("old", "old"), ("new", "new"), ("new", "newer")])
def test_certificates_that_arrive_during_an_interruption_are_the_ones_installed(rig, first, then):
    cluster = rig(first)
    after_changes(cluster, 1 if first == "old" else 4)
    cluster.world.elapse(3600)
    cluster.issue(then, serial=2)
    assert cluster.run().status == "done"
    assert loaded(cluster)


def test_newer_files_that_have_reached_only_one_member_are_waited_for(rig):
    cluster = rig()
    after_changes(cluster, 1)
    cluster.issue("newer", hosts=cluster.world.members[:1])
    assert "does not verify" in cluster.run(until=passes(8)).message
    assert operations(cluster) == {"change"}
    cluster.issue("newer")
    assert cluster.run().status == "done"
    assert loaded(cluster)


def test_an_upload_after_the_last_look_is_not_lost(rig):
    cluster = rig("old", settle=0)
    cluster.run(until=lambda: len(changes(cluster)) == 3)
    event, request = cluster.new_run(), Request(mode="apply", trigger="event")

    def upload(host, operation):
        cluster.ssm.before = lambda host, operation: None
        cluster.issue("old", serial=2)
        assert "lease" in cluster.one_pass(event, request).message

    cluster.ssm.before = upload
    assert cluster.run().status == "done"
    assert cluster.one_pass(event, request).message == "starting a roll of 3 steps"


@pytest.mark.parametrize("gap", ["a pause", "nobody looks", "a closed window"])
@pytest.mark.parametrize("restarting", [True, False], ids=["in a restart", "between steps"])
def test_one_slow_probe_after_a_long_gap_changes_nothing(rig, gap, restarting):
    cluster = rig(timeout=120, window="08:00-08:01" if gap == "a closed window" else None)
    cluster.world.boot_time = 70 if gap == "a closed window" else 3
    host = after_changes(cluster, 1 if restarting else 4)
    cluster.ssm.garble = lambda member: slow_probe(member) if str(member) == host.id else member
    cluster.run(until=passes(1))
    if gap == "a pause":
        cluster.pause.set("audit", "now")
        cluster.pause.clear()
    cluster.world.elapse(86400)
    assert cluster.run(until=passes(1)).status == "waiting"
    cluster.ssm.garble = lambda member: member
    assert cluster.run().status == "done"
    assert "restore" not in operations(cluster)


def test_a_step_that_first_seems_to_fail_at_the_deadline_is_looked_at_again(rig):
    cluster, stops = rig("old"), iter([False, True])
    cluster.script.stops = lambda: next(stops, False)
    host = after_changes(cluster, 1)
    host.online = False
    cluster.run(until=passes(20))
    host.online = True
    assert cluster.run().status == "done"
    assert "restore" not in operations(cluster)


def test_a_lost_quorum_is_not_blamed_on_the_member_that_restarted(rig):
    cluster = rig()
    host = after_changes(cluster, 1)
    for other in set(cluster.world.members) - {host}:
        cluster.world.stop(other)
    assert "nothing was put back" in cluster.run().message
    assert changes(cluster) == [host]


@pytest.mark.parametrize("skew", [-600, 600])
def test_a_caller_whose_clock_is_off_takes_over_without_going_back(rig, skew):
    cluster = rig()
    cluster.world.boot_time = 25
    after_changes(cluster, 1)
    cluster.run(until=passes(2))
    cluster.skew = skew
    assert cluster.run().status == "done"
    assert "restore" not in operations(cluster)


@pytest.mark.parametrize("skew", [-600, 600])
def test_a_caller_whose_clock_is_off_is_neither_put_off_nor_told_the_last_ending(rig, skew):
    cluster = rig("old")
    cluster.run(trigger="event")
    cluster.issue("old", serial=2)
    cluster.skew, began = skew, cluster.world.now
    assert cluster.run(trigger="schedule").status == "done"
    assert loaded(cluster)
    assert cluster.world.now - began < 60


def test_a_member_that_stays_down_gets_its_files_back_and_one_more_start(rig):
    cluster = rig()
    before, broken = live_files(cluster), cluster.world.members[2]
    broken.broken = True
    result = cluster.run()
    assert result.message.startswith(f"stopped: {broken.id} has not started again; the files of")
    assert "3 of 3 members are healthy" in result.message
    assert live_files(cluster) == before
    assert changes(cluster).count(broken) == 2
    assert "by hand" in cluster.run(trigger="schedule").message


def test_a_dependant_that_stays_down_ends_the_roll_and_the_old_ca_stays_trusted(rig):
    cluster = rig(dependant=True)
    cluster.world.dependant.broken = True
    assert "is not running again" in cluster.run().message
    assert {host.files["ca"] for host in cluster.world.members} == {("old", "new")}


def test_a_roll_that_stopped_leaves_the_dependant_to_the_next(rig):
    cluster = rig(dependant=True, puppet=None)
    for host in cluster.world.members:
        cluster.rewrite(host, ca=("old", "new"))
    after_changes(cluster, 3)
    cluster.world.dependant.online = False
    assert cluster.run().status == "failed"
    cluster.world.dependant.online = True
    assert set(steps(cluster.run(trigger="schedule"))) == {
        ("restart-dependant", f"api on {cluster.world.dependant.id}")
    }


def test_a_roll_that_keeps_stopping_does_not_restart_the_same_members_again(rig):
    cluster = rig("old", restart="always")
    after_changes(cluster, 4)
    cluster.world.members[2].disk_full = True
    assert cluster.run().status == "failed"
    cluster.world.members[2].disk_full = False
    assert len(steps(cluster.run(trigger="schedule"))) == 2


@pytest.mark.parametrize("when", ["before the roll", "between passes", "during a look"])
def test_an_exempt_member_gets_no_command(rig, when):
    cluster = rig("old")
    exempt = cluster.world.members[2]

    def set_tag(member=None):
        exempt.exempt_since = exempt.exempt_since or next(cluster.world.ticks)
        return member

    if when != "before the roll":
        after_changes(cluster, 1)
    if when == "during a look":
        cluster.ssm.garble = set_tag
    else:
        set_tag()
    assert "is exempt" in cluster.run().message
    assert exempt not in changes(cluster)


def test_a_closed_window_holds_the_next_step(rig):
    cluster = rig(window="08:00-08:01")
    after_changes(cluster, 1)
    cluster.world.elapse(70)
    assert "window opens" in cluster.run(until=passes(2)).message
    assert len(changes(cluster)) == 1


def test_a_member_that_dies_soon_after_its_restart_is_the_only_one_to_restart(rig):
    cluster = rig(stable_for=20)
    host = after_changes(cluster, 1)
    began = cluster.world.now
    cluster.run(until=lambda: cluster.world.now >= began + 15)
    cluster.world.stop(host)
    assert "has not started again" in cluster.run().message
    assert set(changes(cluster)) == {host}


def test_a_member_that_is_healthy_at_each_look_in_another_process_ends_the_roll(rig):
    cluster = rig()
    cluster.world.boot_time = 0
    host = after_changes(cluster, 1)
    assert f"{host.id} does not stay up" in cluster.run(until=lambda: cluster.world.start(host)).message
    assert changes(cluster) == [host]


def test_a_slow_look_does_not_count_towards_stable_for(rig):
    cluster = rig(stable_for=20)
    after_changes(cluster, 1)
    cluster.ssm.garble = lambda member: cluster.world.elapse(10) or member
    cluster.run(until=passes(1))
    cluster.ssm.garble = lambda member: member
    assert "watching" in cluster.run(until=passes(1)).message


def test_stable_for_may_be_longer_than_the_timeout(rig):
    cluster = rig(dependant=True, timeout=10, stable_for=40)
    assert cluster.run().status == "done"
    assert loaded(cluster)


@pytest.mark.parametrize("fault", ["it dies", "it keeps starting", "its host stops answering"])
def test_a_dependant_that_does_not_stay_up_holds_the_next_step(rig, fault):
    cluster, pids = rig(dependant=True), itertools.count()
    api = cluster.world.dependant
    cluster.run(until=lambda: cluster.ssm.sent.count((api, "dependant")) == 2)
    api.broken = fault == "it dies"
    if fault == "it keeps starting":
        cluster.ssm.before = lambda host, operation: setattr(api, "process", str(next(pids)))
    if fault == "its host stops answering":
        cluster.ssm.before = lambda host, operation: host is not api
    assert cluster.run().status == "failed"
    assert len(changes(cluster)) == 6


def test_the_step_that_failed_goes_back_at_once_while_another_member_is_out_of_reach(rig):
    cluster = rig()
    after_changes(cluster, 6)
    unseen = cluster.world.leader
    broken = next(host for host in cluster.world.members if host is not unseen)
    broken.broken = True
    assert after_changes(cluster, 7) is broken
    unseen.online = False
    cluster.run(until=lambda: cluster.work.state.phase == "backing-out")
    assert broken.files["ca"] == ("old", "new")
    cluster.run()
    assert cluster.world.healthy(broken)


def test_an_expired_certificate_beside_a_touched_ca_file_is_no_lock_out(rig):
    cluster = rig("old", coordinated_restart=True)
    host = cluster.world.members[0]
    cluster.rewrite(host, **dict.fromkeys(("cert", "key"), host.files["cert"]._replace(expired=True)))
    host.process.stale = True
    assert "restart-all" not in dict(steps(cluster.run()))
    assert loaded(cluster)


def test_a_member_whose_peers_accept_its_certificate_is_no_lock_out(rig):
    cluster = rig(coordinated_restart=True)
    after_changes(cluster, 2)
    last = cluster.world.members[0]
    cluster.rewrite(last, **last.source)
    assert "restart that member alone" in cluster.run().message
    assert len(changes(cluster)) == 2
    cluster.rewrite(last, ca=("old", "new"))
    cluster.world.start(last)
    cluster.world.elapse(5)
    assert cluster.run(trigger="schedule").status == "done"


def test_a_forbidden_name_beside_a_new_ca_file_is_no_lock_out(rig):
    cluster = rig(coordinated_restart=True, puppet=None)
    for host in cluster.world.members:
        cluster.rewrite(host, **files(Leaf("old", host.slot, allowed=False), "old", "new"))
    assert "has not accepted its certificate" in cluster.run().message
    assert changes(cluster) == []


@pytest.mark.parametrize("issuer", ["old", "new"])
def test_the_plan_and_the_report_name_a_ca_that_is_dropped_and_issued_no_member_s_certificate(rig, issuer):
    cluster = rig(issuer)
    for host in cluster.world.members:
        cluster.rewrite(host, ca=("old", "clients"))
    (clients,) = material(**files(Leaf("clients", 0))).ca
    (warning,) = cluster.run(mode="plan").warnings
    assert f"drops the CA {clients.subject.rfc4514_string()}" in warning
    after_changes(cluster, 4)
    assert cluster.run(mode="plan").warnings == [warning]
    assert cluster.run().warnings == [warning]


def test_the_doctor_sends_no_command_while_a_member_is_exempt():
    fix = Mock(**{"members.return_value": [Instance("i-1", "running", tags={"fleetmend": "ignore"})]})
    status, detail, _ = restart_doctor._members(fix)
    assert status == "warning"
    assert "i-1 is exempt" in detail
    assert fix.etcd.mock_calls == []
