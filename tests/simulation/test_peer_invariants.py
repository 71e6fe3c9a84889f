"""Each invariant of the seats' simulation can fail: the product is given one fault, and the judge must name it."""

import pytest

from fleetmend.core.model import Plan
from fleetmend.fixes.shared.peers.fix import PeerFix
from fleetmend.systems.etcd.seat_hosts import SEATS_SCRIPT
from fleetmend.systems.etcd.seats import EtcdSeats
from lab.simulation.hosts.world import Violation
from lab.simulation.peers.setup import BY_FIXED_NAME, ETCD, FIXES
from tests.simulation.clusters_of_peers import cluster_with, followers, forgotten, replace, started, terminated


def removal_breaks(cluster, seat, invariant):
    """Past every guard, straight through the adapter."""
    with cluster.adapter() as adapter, pytest.raises(Violation, match=rf"\[{invariant}\]"):
        adapter.remove_seat(adapter.read().peer(seat.id))


@pytest.mark.parametrize("mishap", ["stop", "freeze", "seal", "kill", "cut_off"])
def test_the_removal_of_a_peer_that_can_return_is_caught(mishap):
    with cluster_with() as cluster:
        seat = followers(cluster)[0]
        getattr(cluster.events, mishap)(seat.node)
        removal_breaks(cluster, seat, "alive")


def test_the_removal_of_a_seat_that_a_replacement_has_taken_is_caught():
    with cluster_with(naming=BY_FIXED_NAME) as cluster:
        seat = terminated(cluster)
        started(cluster, replace(cluster, seat, old_disk=True), "sealed")
        removal_breaks(cluster, seat, "alive")


def test_a_removal_that_costs_the_quorum_is_caught():
    with cluster_with() as cluster:
        terminated(cluster)
        removal_breaks(cluster, followers(cluster)[1], "quorum")


def test_the_removal_of_an_unstarted_member_is_caught():
    with cluster_with(system=ETCD) as cluster:
        dead = terminated(cluster)
        cluster.invoke()
        node = replace(cluster, dead, starts_in=1)
        cluster.world.elapse(1)
        removal_breaks(cluster, cluster.world.raft.seat(node.id), "unstarted")


def test_the_removal_of_an_exempt_hosts_seat_is_caught():
    with cluster_with() as cluster:
        cluster.events.exempt(followers(cluster)[0].node)
        seat = terminated(cluster)
        cluster.invoke()
        removal_breaks(cluster, seat, "exempt")


def test_a_removal_under_members_report_is_caught():
    with cluster_with(system=ETCD, removes=False) as cluster:
        removal_breaks(cluster, terminated(cluster), "report")


@pytest.mark.parametrize("system", FIXES)
def test_a_removal_on_weak_evidence_without_an_approval_is_caught(system, monkeypatch):
    monkeypatch.setattr(PeerFix, "_ask_for_approval", lambda *_: None)
    with cluster_with(system=system) as cluster:
        forgotten(cluster)
        with pytest.raises(Violation, match=r"\[approval\]"):
            cluster.invoke()


def test_a_join_in_vault_is_caught():
    with cluster_with() as cluster, cluster.adapter() as vault, pytest.raises(Violation, match=r"\[nothing else\]"):
        vault.api.call("post", "sys/storage/raft/join", {})


def test_an_add_in_etcd_is_caught():
    with cluster_with(system=ETCD) as cluster, pytest.raises(Violation, match=r"\[nothing else\]"):
        cluster.edges.context("run").transport(SEATS_SCRIPT).run(cluster.world.hosts[0].id, {"Operation": "add"})


def test_a_proven_dead_seat_that_stays_is_caught(monkeypatch):
    monkeypatch.setattr(EtcdSeats, "remove_seat", lambda *_: False)
    with cluster_with(system=ETCD) as cluster:
        terminated(cluster)
        with pytest.raises(Violation, match=r"\[ends\].* is proven dead, and stays"):
            cluster.calm()


def test_a_dead_seat_that_no_report_names_is_caught(monkeypatch):
    monkeypatch.setattr(PeerFix, "plan", lambda *_: Plan())
    with cluster_with(swept=False) as cluster:
        terminated(cluster)
        with pytest.raises(Violation, match=r"\[ends\].* does not name it"):
            cluster.calm()
