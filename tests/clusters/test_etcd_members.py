"""etcd-members, and etcd's part in a drain, a roll and a join. The tests share a real cluster of three, with mTLS."""

import uuid

import pytest

from lab.aws.events import about, sample
from lab.aws.group import ZONES, Group
from lab.aws.hooks import JOIN_HOOK
from lab.aws.scaling import Scaling
from lab.aws.stack import Stack
from lab.clusters.etcd_fleet import EtcdFleet
from lab.process import until


@pytest.fixture(scope="module")
def etcd(lab):
    return EtcdFleet(lab)


@pytest.fixture(scope="module")
def scaling(lab):
    return Scaling(lab)


@pytest.fixture
def stack(etcd, lab):
    """Its sweep has seen every member alive."""
    made = Stack(lab, {"etcd": [etcd.settings()]})
    made.emit(sample("schedule-peers"))
    made.drain("etcd-members")
    return made


@pytest.fixture
def group(etcd, scaling):
    made = Group(scaling, f"etcd-{uuid.uuid4().hex[:8]}", etcd.running, etcd.boot, ZONES)
    yield made
    made.detach()
    with scaling.lock:
        del scaling.groups[made.name]  # The next test puts the same hosts in a group of its own.
    scaling.completed.clear()


def hear_of_terminations(stack, *hosts):
    """One pass, since it would wait for a member that lives to fall silent."""
    for host in hosts:
        stack.emit(about(host))
    until(lambda: stack.poll("etcd-members")[0], "the events")


def done(stack):
    return [action["action"] for run in stack.logged() for action in run["actions"] if action["outcome"] == "done"]


@pytest.mark.quick("etcd-members")
def test_a_terminated_member_s_seat_goes_and_a_replacement_then_joins(etcd, stack):
    dead = etcd.follower()
    dead.terminate()

    stack.emit(about(dead))
    stack.drain("etcd-members")

    assert etcd.seat_of(dead) is None
    assert etcd.seat_of(etcd.join())
    assert len(etcd.seats()) == 3


def test_no_live_member_is_removed_however_the_events_lie(etcd, stack, lab):
    seats, leader = etcd.seats(), etcd.leader()
    stopped, frozen = (host for host in etcd.running if host is not leader)

    stopped.stop()
    hear_of_terminations(stack, leader, stopped, frozen)
    assert etcd.seats() == seats

    lab.cloud.terminate(frozen.id)  # Even EC2 is wrong: its etcd runs on.
    hear_of_terminations(stack, frozen)
    assert etcd.seats() == seats

    stopped.start()
    etcd.settle()
    frozen.freeze()
    hear_of_terminations(stack, frozen)
    frozen.freeze(False)
    assert etcd.seats() == seats

    frozen.kill()
    frozen.terminated = True
    stack.emit(about(frozen))
    stack.drain("etcd-members")
    assert done(stack) == ["remove-member"]
    etcd.join()


def test_a_member_with_a_dns_name_is_only_reported_until_the_config_says_remove(etcd, cli):
    host = etcd.join(by_name=True)
    seat = etcd.seat_of(host)
    cli.config = {"etcd": [{"name": etcd.name}]}
    cli("apply", "etcd-members")
    host.terminate()

    reported = cli("apply", "etcd-members")

    assert reported.code == 0
    assert reported.skipped[etcd.names[host]].endswith(f"run: etcdctl member remove {seat}")
    assert etcd.seat_of(host) == seat

    removed = cli("apply", "etcd-members", etcd=[etcd.settings()])

    assert removed.targets() == {etcd.names[host]}
    assert etcd.seat_of(host) is None


def test_a_leader_hands_over_before_a_scale_in_and_a_new_host_is_held_until_it_votes(etcd, stack, group, scaling):
    leader = etcd.leader()

    stack.emit(group.scale_in(leader))
    stack.finished()

    assert "hand-over" in done(stack)
    assert scaling.completed == [(leader, "CONTINUE")]
    assert etcd.seat_of(leader)

    stack.emit(about(leader))
    stack.drain("etcd-members")
    group.boot = etcd.tag
    group.attach(stack, [JOIN_HOOK])
    with scaling.lock:
        group.launch()
    new = group.hosts[-1]
    etcd.add(new)

    until(lambda: "has no vote yet" in stack.logged()[-1]["message"], "the learner to be seen")
    assert group.state(new) == "Pending:Wait"

    etcd.promote(new)
    stack.finished()

    assert scaling.completed[-1] == (new, "CONTINUE")


def test_a_roll_replaces_a_host_whose_successor_adds_itself_and_frees_its_seat(etcd, group, cli):
    old = etcd.follower()
    group.outdate(old)

    ran = cli("apply", "host-roll", "--group", group.name, etcd=[etcd.settings()])

    assert ran.code == 0
    assert old.terminated
    assert set(etcd.seats()) == {etcd.url(host, "peer-") for host in group.hosts}


def test_a_roll_is_refused_while_the_old_seats_would_stay(etcd, group, cli):
    group.new_image()

    ran = cli("apply", "host-roll", "--group", group.name, etcd=[etcd.settings(members="report")])

    assert "Set `members: remove`" in ran.message
    assert group.hosts == etcd.running
