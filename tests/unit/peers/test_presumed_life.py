"""A cluster calls a dead peer alive for some seconds, after its death and after each election. That binds nothing."""

import pytest

from fleetmend.core.ledger import NOTICE
from tests.unit.builders.peers import HEALTHY, SILENT, Cluster, instance_of

PRESUMED = {"life": "not yet missed by the leader", "doubt": "has not caught up", "presumed": True}
MISSED = SILENT | {"presumed": False}


@pytest.fixture
def cluster():
    """The peer c goes by a DNS name."""
    cluster = Cluster()
    cluster.change("c", host="c.internal")
    return cluster


def hosts_of_removals(cluster):
    return [action.host for action in cluster.run().actions]


def test_a_presumed_life_keeps_a_seat(cluster):
    cluster.swept().terminate("c", **PRESUMED)
    assert cluster.run("c").actions == []


def test_a_presumed_life_does_not_move_a_seat_to_the_host_that_has_its_name(cluster):
    cluster.swept().terminate("c", address=cluster.launch("new"), **PRESUMED)
    cluster.swept().change("c", replaced=True, **MISSED)
    assert hosts_of_removals(cluster) == [instance_of("c")]


def test_a_presumed_life_does_not_undo_an_old_proof(cluster):
    cluster.swept().terminate("c")
    cluster.swept().now += NOTICE
    del cluster.ec2.instances["c"]
    cluster.change("c", **PRESUMED)
    cluster.swept().change("c", **MISSED)
    assert hosts_of_removals(cluster) == [instance_of("c")]


@pytest.mark.parametrize("looks", [Cluster.swept, lambda cluster: cluster.look("web")], ids=["a sweep", "a drain"])
def test_a_presumed_life_binds_no_stranger_at_its_address(cluster, looks):
    cluster.terminate("c", **PRESUMED)
    cluster.launch("web", "10.0.0.3")
    looks(cluster)
    cluster.change_host("web", state="terminated", address="")
    cluster.change("c", **MISSED)
    assert hosts_of_removals(cluster) == []


def test_a_host_at_a_presumed_peers_new_address_is_no_stranger(cluster):
    cluster.swept().terminate("c", address=cluster.launch("new"), **PRESUMED)
    membership = cluster.look("new").membership(instance_of("new"))
    assert membership is not None
    assert membership.ambiguous


@pytest.mark.parametrize("looks", [Cluster.swept, lambda cluster: cluster.look("new")], ids=["a sweep", "a join"])
def test_a_killed_peer_that_is_still_called_healthy_does_not_move_with_its_name(cluster, looks):
    cluster.swept().terminate("c", address=cluster.launch("new"), **HEALTHY)
    cluster.fail_the_probe.add("c")
    looks(cluster)
    cluster.change("c", replaced=True, **MISSED)
    assert hosts_of_removals(cluster) == [instance_of("c")]


def test_a_peer_that_answers_its_probe_moves_with_its_name(cluster):
    cluster.swept().terminate("c", address=cluster.launch("new"), **HEALTHY)
    cluster.swept().change("c", address="", **MISSED)
    assert hosts_of_removals(cluster) == []


def test_a_drain_binds_no_seat_to_a_host_that_may_not_be_its_own(cluster):
    cluster.launch("twin", "10.0.0.3")
    cluster.look("twin", shared=["10.0.0.3"])
    cluster.change_host("twin", state="terminated", address="")
    cluster.forget("c")
    assert hosts_of_removals(cluster) == []
