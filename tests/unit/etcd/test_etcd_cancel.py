"""`fleetmend cancel` on a roll of etcd, in memory."""

import pytest

from tests.unit.builders import etcd_rolls
from tests.unit.builders.etcd_rolls import after_changes, changes, live_files, loaded, operations, passes

rig = etcd_rolls.rig


def left(result):
    return [warning for warning in result.warnings if " stays: " in warning]


@pytest.mark.parametrize("sent", range(7))
def test_until_the_old_ca_is_dropped_every_file_goes_back(rig, sent):
    cluster = rig()
    before = live_files(cluster)
    if sent:
        after_changes(cluster, sent)
    else:
        cluster.run(until=passes(1))
    result = cluster.cancel()
    assert result.status == "done"
    assert result.work["phase"] == "cancelled"
    assert live_files(cluster) == before
    assert len(changes(cluster)) == sent
    assert sum("until its next restart" in warning for warning in result.warnings) == min(sent, 3)


def test_a_member_that_is_restarting_comes_back_before_its_files_change(rig):
    cluster, healthy = rig(), []
    cluster.world.boot_time = 20
    after_changes(cluster, 1)
    cluster.ssm.before = lambda host, operation: healthy.append(cluster.world.healthy(host))
    cluster.cancel()
    assert healthy == [True]


def test_a_member_that_does_not_come_back_is_started_on_its_old_files(rig):
    cluster = rig()
    cluster.world.members[1].broken = True
    host = after_changes(cluster, 1)
    assert "3 of 3 members are healthy" in cluster.cancel().message
    assert host.process.trusts == ("old",)


@pytest.mark.parametrize("moved", ["the dependant", "a member"])
def test_once_something_may_trust_the_new_ca_alone_the_new_certificates_stay(rig, moved):
    cluster = rig(dependant=moved == "the dependant")
    cluster.run(until=lambda: "dependant" in operations(cluster) or len(changes(cluster)) == 7)
    result = cluster.cancel()
    assert {host.files["cert"].issuer for host in cluster.world.members} == {"new"}
    assert {host.files["ca"] for host in cluster.world.members} == {("old", "new")}
    assert len(left(result)) == 6


def test_the_dependant_still_counts_as_moved_when_puppet_returns_to_the_old_ca(rig):
    cluster = rig(dependant=True)
    cluster.run(until=lambda: "dependant" in operations(cluster))
    cluster.issue("old")
    cluster.run(until=lambda: "restage" in operations(cluster))
    cluster.cancel()
    assert {host.files["cert"].issuer for host in cluster.world.members} == {"new"}


def test_once_the_dependant_has_moved_the_members_keep_trusting_its_ca(rig):
    cluster = rig(dependant=True)
    before = live_files(cluster)
    cluster.run(until=lambda: "dependant" in operations(cluster))
    for host, old in zip(cluster.world.members, before, strict=True):
        cluster.rewrite(host, cert=old["cert"], key=old["key"])
    cluster.cancel()
    assert {host.files["ca"] for host in cluster.world.members} == {("old", "new")}


@pytest.mark.parametrize("ca_file", [("new",), ("old", "new")], ids=["its file says so", "only its process"])
def test_old_certificates_stay_away_from_a_member_that_somebody_has_moved_to_the_new_ca(rig, ca_file):
    cluster = rig()
    host = after_changes(cluster, 6)
    cluster.rewrite(host, ca=("new",))
    cluster.world.start(host)
    cluster.world.elapse(5)
    cluster.rewrite(host, ca=ca_file)
    result = cluster.cancel()
    assert {host.files["cert"].issuer for host in cluster.world.members} == {"new"}
    assert f"{host.id} is not known to trust" in left(result)[-1]


def test_a_certificate_that_somebody_else_has_installed_stays_and_so_do_the_bundles(rig):
    cluster = rig()
    after_changes(cluster, 3)
    first = changes(cluster)[0]
    cluster.rewrite(first, cert=first.source["cert"], key=first.source["key"])
    result = cluster.cancel()
    assert {host.files["ca"] for host in cluster.world.members} == {("old", "new")}
    assert all(f"does not cover the certificate that {first.id} uses" in warning for warning in left(result))


def test_a_file_that_somebody_else_has_changed_stays_and_is_named(rig):
    cluster = rig()
    host = after_changes(cluster, 1)
    cluster.rewrite(host, ca=("old", "newer"))
    (warning,) = left(cluster.cancel())
    assert host.files["ca"] == ("old", "newer")
    assert "somebody else has changed it" in warning


def test_an_expired_certificate_does_not_come_back(rig):
    cluster = rig("old")
    for host in cluster.world.members:
        cluster.rewrite(host, **dict.fromkeys(("cert", "key"), host.files["cert"]._replace(expired=True)))
    host = after_changes(cluster, 1)
    (warning,) = left(cluster.cancel())
    assert "the old certificate expired" in warning
    assert host.files == host.source


def test_a_half_written_certificate_goes_back(rig):
    cluster, stops = rig("old"), iter([False, True])
    before = live_files(cluster)
    cluster.script.stops = lambda: next(stops, False)
    after_changes(cluster, 1)
    cluster.rewrite(cluster.world.members[0], ca=("newer",))
    cluster.cancel()
    assert live_files(cluster)[1] == before[1]


def test_a_whole_certificate_of_an_unfinished_step_is_judged_like_any_other(rig):
    cluster, stops = rig(), iter([False, False, True])
    after_changes(cluster, 3)
    cluster.script.stops = lambda: next(stops, False)
    host = after_changes(cluster, 4)
    cluster.rewrite(host, ca=("new",))
    cluster.cancel()
    assert host.files == host.source


def test_it_waits_out_a_command_that_may_still_arrive(rig):
    cluster = rig()
    cluster.ssm.before = lambda host, operation: False
    after_changes(cluster, 1)
    cluster.cancel()
    assert cluster.ssm.deliver(0) == "void"


def test_a_restart_of_all_members_that_has_reached_one_is_finished(rig):
    cluster = rig(coordinated_restart=True)
    for host in cluster.world.members:
        cluster.rewrite(host, **host.source)
    cluster.ssm.before = lambda host, operation: host is cluster.world.members[0]
    after_changes(cluster, 3)
    cluster.ssm.before = lambda host, operation: None
    assert "3 of 3 members are healthy" in cluster.cancel().message


@pytest.mark.parametrize("gone", [1, 3])
def test_it_works_when_hosts_are_gone(rig, gone):
    cluster = rig()
    after_changes(cluster, 3)
    for host in changes(cluster)[-gone:]:
        cluster.world.terminate(host)
    result = cluster.cancel()
    assert result.work["phase"] == "cancelled"
    assert [host.files["ca"] for host in cluster.world.members] == [("old",)] * (3 - gone)
    assert sum("its host is gone" in warning for warning in result.warnings) == gone


@pytest.mark.parametrize(("fault", "why"), [("exempt_since", "is exempt"), ("online", "is not online")])
def test_while_a_member_with_a_new_certificate_cannot_be_seen_the_bundles_stay(rig, fault, why):
    cluster = rig()
    after_changes(cluster, 5)
    unseen = changes(cluster)[3]
    setattr(unseen, fault, next(cluster.world.ticks) if fault == "exempt_since" else False)
    result = cluster.cancel()
    assert {host.files["ca"] for host in cluster.world.members} == {("old", "new")}
    assert [why in warning for warning in left(result)] == [True] * 5


def test_a_host_that_cannot_restore_does_not_hold_up_the_others(rig):
    cluster = rig()
    full = after_changes(cluster, 3)
    full.disk_full = True
    (warning,) = left(cluster.cancel())
    assert warning == f"the new CA file of {full.id} stays: cannot write; is the disk full?"


def test_it_works_while_paused(rig):
    cluster = rig()
    before = live_files(cluster)
    after_changes(cluster, 4)
    cluster.pause.set("audit", "now")
    assert cluster.cancel().status == "done"
    assert live_files(cluster) == before


@pytest.mark.parametrize("trigger", ["schedule", "event"])
@pytest.mark.parametrize("way_on", ["a person applies", "newer certificates arrive"])
def test_the_same_certificates_are_held(rig, trigger, way_on):
    cluster = rig()
    after_changes(cluster, 2)
    assert "leave these certificates alone" in cluster.cancel().message
    held = cluster.run(trigger=trigger)
    assert held.status == "refused"
    assert "was cancelled" in held.message
    if way_on == "newer certificates arrive":
        cluster.issue("new", serial=2)
    assert cluster.run(trigger="person" if way_on == "a person applies" else trigger).status == "done"
    assert loaded(cluster)


def test_the_hold_covers_certificates_that_came_just_before_the_cancel(rig):
    cluster = rig()
    after_changes(cluster, 1)
    cluster.issue("new", serial=2)
    cluster.cancel()
    assert cluster.run(trigger="schedule").status == "refused"


def test_the_hold_outlasts_the_replacement_of_a_member(rig):
    cluster = rig()
    dead = after_changes(cluster, 1)
    cluster.cancel()
    cluster.world.terminate(dead)
    cluster.world.voters.remove(dead)
    cluster.issue("new", serial=2, hosts=[cluster.world.launch(dead.slot, dead.files, dead.source)])
    cluster.world.elapse(5)
    assert "was cancelled" in cluster.run(trigger="schedule").message


def test_a_member_that_is_in_reach_again_at_the_deadline_gets_its_files_back(rig):
    cluster = rig()
    before, host = live_files(cluster), after_changes(cluster, 2)
    cluster.world.elapse(5)
    cluster.world.members[0].online = False
    cluster.run(cancel=cluster.work.run, until=passes(1))
    cluster.world.elapse(40)
    cluster.world.members[0].online = True
    assert left(cluster.cancel()) == []
    assert host.files == before[2]


@pytest.mark.parametrize(("look", "skew"), [(42, 0), (0, 80), (0, 600), (0, -600)])
def test_neither_a_slow_look_nor_the_canceller_s_clock_shortens_the_wait_for_a_command(rig, look, skew):
    cluster = rig()
    cluster.run(until=passes(1))
    cluster.ssm.before = lambda host, operation: False
    cluster.ssm.garble = lambda member: cluster.world.elapse(look / 3) or member
    after_changes(cluster, 1)
    cluster.ssm.garble, cluster.skew, began = lambda member: member, skew, cluster.world.now
    cluster.cancel()
    assert cluster.ssm.deliver(0) == "void"
    assert cluster.world.now - began < 70


def test_what_a_roll_that_stopped_has_installed_is_named_when_the_next_is_cancelled(rig):
    cluster = rig()
    first = after_changes(cluster, 4)
    for host in cluster.world.members:
        host.disk_full = True
    assert cluster.run().status == "failed"
    for host in cluster.world.members:
        host.disk_full = False
    cluster.run(until=passes(2), trigger="schedule")
    result = cluster.cancel()
    expected = [f"the new CA file of {host.id}" for host in cluster.world.members]
    expected.append(f"the new certificate of {first.id}")
    assert {warning.partition(" stays")[0] for warning in left(result)} == set(expected)
    assert [host for host in cluster.world.members if host.files["cert"].issuer == "new"] == [first]


@pytest.mark.parametrize("then", ["a cancel", "the window opens"])
def test_a_roll_that_waits_for_its_window_is_on_record(rig, then):
    cluster = rig(window="11:00-12:00")
    assert cluster.run(until=passes(2)).work["phase"] == "awaiting-window"
    assert changes(cluster) == []
    if then == "a cancel":
        assert cluster.cancel().work["phase"] == "cancelled"
    cluster.run(trigger="schedule")
    assert loaded(cluster) == (then == "the window opens")
