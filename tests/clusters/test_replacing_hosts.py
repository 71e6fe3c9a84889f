"""Hosts that are each in Consul and in Nomad are replaced through the deployed stack, under a constant writer to both.

The tests share one fleet, and each leaves it whole.
"""

import json
from contextlib import contextmanager

import pytest

from lab.aws.group import ZONES
from lab.clusters.mixed_fleet import JOB, MixedFleet
from lab.process import until


@pytest.fixture(scope="module")
def fleet(lab):
    return MixedFleet(lab)


@contextmanager
def deployed(fleet, failures=0, **config):
    """Afterwards nothing may be left behind, in the clusters, in the groups or in the stack."""
    with fleet.deployed(**config) as stack:
        yield stack
        fleet.come_to_rest(stack)
    assert [end for end in stack.finished() if end != "SUCCEEDED"] == ["FAILED"] * failures
    assert json.loads(stack.command("status", "--json").stdout)["running"] == []
    assert fleet.scaling.bus.errors == []
    assert fleet.scaling.timed_out == []
    assert [group.suspended for group in fleet.groups] == [set(), set()]
    assert [(group.desired, group.maximum, len(group.hosts)) for group in fleet.groups] == [(3, 3, 3), (2, 2, 2)]
    assert len(fleet.nomad.running(JOB)) == 2


def assert_unharmed(watch):
    for system, raft in watch.rafts.items():
        fewest = min(raft.voters)
        assert fewest == 3, f"{system}: {[dip for dip in raft.dips if dip['healthy'] < 3]}"
    assert_no_write_is_lost(watch)


def assert_no_write_is_lost(watch):
    for writer in watch.writers.values():
        assert writer.acknowledged
        assert writer.lost() == set()


def roll(stack, *groups):
    stack.invoke("host-roll", {"mode": "apply", "group": [group.name for group in groups]})


def is_held_for(stack, host, reason, since):
    """Whether three passes about the host have given this reason."""
    messages = [result["message"] for result in stack.logged()[since:]]
    return sum(message.startswith(host.nomad_name) and reason in message for message in messages) >= 3


def test_a_roll_replaces_every_host_and_changes_each_leader_as_seldom_as_the_zones_allow(fleet):
    old = fleet.hosts
    for group in fleet.groups:
        group.new_image()

    with deployed(fleet) as stack, fleet.watched() as watch:
        roll(stack, *fleet.groups)
        stack.finished(540)

    assert all(host.terminated for host in old)
    assert_unharmed(watch)
    in_consul, in_nomad = watch.rafts["consul"].leaders, watch.rafts["nomad"].leaders
    zone_of = fleet.servers.zone_of
    story = {system: [(host.id, zone_of[host]) for host in raft.leaders] for system, raft in watch.rafts.items()}
    assert len(in_consul) == 2, story
    # Any new host may win Consul's election. If it shares a zone with Nomad's new leader, one of the two must go.
    share_a_zone = in_consul[1] is not in_nomad[1] and zone_of[in_consul[1]] == zone_of[in_nomad[1]]
    assert len(in_nomad) == (3 if share_a_zone else 2), story
    assert fleet.servers.spread == dict.fromkeys(ZONES, 1)
    assert sorted(fleet.clients.spread.values()) == [0, 1, 1]


def test_new_hosts_that_join_nomad_but_not_consul_stop_a_roll(fleet, monkeypatch):
    old = fleet.servers.hosts
    monkeypatch.setattr(fleet, "image_has_consul", False)
    fleet.servers.new_image()

    with deployed(fleet, failures=1, roll={"join_timeout": 20}) as stack, fleet.watched() as watch:
        roll(stack, fleet.servers)
        until(lambda: len(fleet.nomad.healthy_voters()) == 4, "the new host's vote in Nomad")
        fleet.come_to_rest(stack)

    assert fleet.servers.hosts == old
    assert_unharmed(watch)
    ending = [result for result in stack.logged() if result["fix"] == "host-roll"][-1]
    assert "never joined" in ending["message"]
    assert "Consul" in ending["message"]


def test_a_refresh_stops_at_a_host_that_joins_nomad_but_not_consul_and_once_it_has_replaces_all(fleet, monkeypatch):
    group, old, old_clients = fleet.servers, fleet.servers.hosts, fleet.clients.hosts
    monkeypatch.setattr(fleet, "image_has_consul", False)

    with deployed(fleet, join={"timeout": 5}) as stack, fleet.watched() as watch:
        group.start_refresh()
        until(lambda: len(fleet.nomad.healthy_voters()) == 4, "the new host's vote in Nomad")
        new, seen = group.hosts[-1], len(stack.logged())
        until(lambda: is_held_for(stack, old[0], "Consul", since=seen), "the old host's drain to wait for Consul")
        until(lambda: any(new.id in message for message in stack.notifications()), "the announcement")

        assert [group.state(host) for host in group.hosts] == ["Terminating:Wait", *["InService"] * 2, "Pending:Wait"]
        assert {fleet.nomad.member(host) for host in old} <= fleet.nomad.peers()
        assert fleet.consul.peers() == {host.consul_id for host in old}

        fleet.image_has_consul = True
        fleet.consul.add(new, server=True, wait=False)
        fleet.clients.start_refresh()
        fleet.come_to_rest(stack)

    assert [group.refresh for group in fleet.groups] == ["Successful"] * 2
    assert all(host.terminated for host in old + old_clients)
    assert_unharmed(watch)


def test_with_one_consul_server_dead_a_scale_in_of_another_is_held(fleet, lab):
    group, scaling = fleet.servers, lab.cloud.client("autoscaling")
    old = going, _, dead = group.hosts

    with deployed(fleet) as stack, fleet.watched() as watch:
        dead.processes["consul"].stop()
        scaling.terminate_instance_in_auto_scaling_group(InstanceId=going.id, ShouldDecrementDesiredCapacity=True)
        fleet.consul.noticed(dead)
        seen = len(stack.logged())
        until(lambda: is_held_for(stack, going, "Consul", since=seen), "the drain to wait for Consul")

        assert group.state(going) == "Terminating:Wait"
        assert going.consul_id in fleet.consul.peers()
        assert fleet.nomad.peers() == {fleet.nomad.member(host) for host in old}

        with fleet.scaling.lock:  # AWS cannot take a termination back. The lab can, and so spares a replacement.
            group.held.clear()
            group.desired = 3
        stack.finished()
        dead.processes["consul"].start()
        fleet.consul.settle()

    assert {system: min(raft.voters) for system, raft in watch.rafts.items()} == {"consul": 2, "nomad": 3}
    assert_no_write_is_lost(watch)
