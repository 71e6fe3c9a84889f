"""etcd-restart and a drain never take two members down between them."""

from dataclasses import replace

import pytest

from fleetmend.core.model import Request
from fleetmend.fixes.etcd import participant
from fleetmend.fixes.etcd.fix import EtcdRestart
from fleetmend.fixes.etcd.members.fix import EtcdMembers
from fleetmend.fixes.etcd.restarting import restarting_members
from fleetmend.fixes.shared.raft import Departures
from tests.unit.builders import etcd as builders
from tests.unit.builders import etcd_rolls
from tests.unit.builders.etcd_rolls import after_changes, changes, loaded, passes
from tests.unit.builders.etcd_seats import Hosts

rig = etcd_rolls.rig


def departures(cluster):
    return Departures(cluster.store, cluster.clock, "etcd", "default")


def restarting(cluster):
    return restarting_members(cluster.store, "default", now=cluster.clock())


def view_of(hosts, leaving):
    (etcd,) = participant.build(hosts.context)
    return etcd.look([hosts.instances[leaving]], leaving=[hosts.instances[leaving].id], shared=())


def test_all_three_decide_under_one_lease():
    hosts = Hosts()
    restart = EtcdRestart(hosts.seats.config, hosts.context, Request())
    clean_up = EtcdMembers(hosts.seats, hosts.context, Request())
    assert {restart.lease, clean_up.lease, view_of(hosts, "b").raft.lease} == {"etcd/default"}


def test_a_restart_knows_a_member_by_the_id_that_a_drain_has_for_it():
    member = replace(builders.member("a"), status={"header": {"member_id": "18446744073709551361"}})
    assert member.raft_id == "ffffffffffffff01"


def test_no_roll_begins_while_a_voter_has_been_let_go(rig):
    cluster = rig()
    departures(cluster).count_as_dead(cluster.world.members[1].id)
    assert "has been let go" in cluster.run().message
    assert changes(cluster) == []


def test_a_member_whose_disk_has_passed_to_a_new_host_was_never_let_go(rig):
    cluster = rig()
    departures(cluster).count_as_dead(cluster.world.members[1].id, instance="i-0fffffffffffffff0")
    assert cluster.run().status == "done"


def test_a_roll_waits_from_a_voter_s_release_until_it_counts_again(rig):
    cluster = rig()
    restarted = after_changes(cluster, 1)
    departures(cluster).count_as_dead(restarted.id)

    assert "has been let go" in cluster.run(until=passes(10)).message
    assert len(changes(cluster)) == 1

    departures(cluster).forget(restarted.id)
    cluster.run()
    assert loaded(cluster)


def test_a_voter_that_is_only_noted_or_has_left_holds_nothing(rig):
    cluster = rig()
    departures(cluster).note(cluster.world.members[1].id)
    departures(cluster).count_as_dead("removed")
    assert cluster.run().status == "done"


def test_a_member_is_restarting_from_its_command_until_it_is_back(rig):
    cluster = rig()
    assert after_changes(cluster, 1).id in restarting(cluster)
    cluster.run()
    assert restarting(cluster) == ()


def test_a_roll_that_nobody_carries_on_holds_no_drain_for_ever(rig):
    cluster = rig()
    after_changes(cluster, 1)
    cluster.world.elapse(200)
    assert restarting(cluster) == ()


@pytest.mark.parametrize(("ids", "is_held"), [((), False), (("c3",), True)])
def test_a_drain_does_not_count_on_a_member_that_is_restarting(monkeypatch, ids, is_held):
    monkeypatch.setattr(participant, "restarting_members", lambda *_, now: ids)
    objection = view_of(Hosts(), "b").raft.objection("b2", keeps_seat=True)
    assert ("is being restarted" in objection) == is_held
