"""etcd-members and vault-peers with their real adapters: at random, and in the situations that matter most."""

import pytest

from lab.simulation.peers.edges import FAULTS
from lab.simulation.peers.events import WEIGHTS
from lab.simulation.peers.run import CALLS, simulate
from lab.simulation.peers.setup import BY_FIXED_NAME, BY_OWN_NAME, ETCD, FIXES, NAMINGS, VAULT
from tests.simulation.clusters_of_peers import (
    cluster_with,
    followers,
    forgotten,
    has_seat,
    hold_an_election,
    replace,
    started,
    terminated,
)

SITUATIONS = [
    *(f"fault: {fault}" for fault in FAULTS),
    *(f"event: {event}" for event in WEIGHTS | CALLS),
    *(f"{system} {naming}" for system in FIXES for naming in NAMINGS),
    *(f"{action}{weak}: done" for action in ("remove-peer", "remove-member") for weak in ("", " (weak)")),
    *(f"a seat is taken over {where} address" for where in ("at its", "from a new")),
    *("event sent 0 times", "event sent 2 times", "overlap", "a change between plan and removal"),
    *("out of reach", "an add is refused", "a dead seat is only reported"),
]
either_system = pytest.mark.parametrize("system", FIXES)


def test_no_seat_that_can_return_goes_and_every_one_that_is_proven_dead_does():
    tally = simulate(range(60), 250)
    assert [situation for situation in SITUATIONS if not tally[situation]] == []


@pytest.mark.parametrize("seed", [6, 7])
def test_a_seed_decides_what_happens_to_the_seats(seed):
    assert simulate([seed], 100) == simulate([seed], 100)


@either_system
@pytest.mark.parametrize("naming", NAMINGS)
def test_a_replacement_gets_a_vote_once_the_dead_seat_is_free(system, naming):
    with cluster_with(system=system, naming=naming, learners=True) as cluster:
        seat = terminated(cluster)
        cluster.invoke(instance_ids=[seat.node.host.id], trigger="event")
        node = replace(cluster, seat)
        cluster.calm()
        assert node in [voter.node for voter in cluster.world.raft.voters]
        assert not has_seat(cluster, seat)


@either_system
@pytest.mark.parametrize("mishap", ["stop", "freeze", "kill", "cut_off"])
def test_with_one_dead_of_five_a_lying_event_removes_no_silent_peer(system, mishap):
    with cluster_with(system=system, size=5) as cluster:
        terminated(cluster)
        silent = followers(cluster)[1]
        getattr(cluster.events, mishap)(silent.node)
        cluster.world.elapse(4000)
        cluster.invoke(instance_ids=[silent.node.host.id], trigger="event")
        assert has_seat(cluster, silent)


@either_system
def test_a_forgotten_hosts_seat_goes_only_with_an_approval(system):
    with cluster_with(system=system) as cluster:
        seat = forgotten(cluster)
        cluster.invoke()
        assert has_seat(cluster, seat)
        cluster.approve()
        assert not has_seat(cluster, seat)


@pytest.mark.parametrize(
    "setup", [{}, {"in_reach": False}, {"system": ETCD}], ids=["Vault", "Vault out of reach", "etcd"]
)
def test_no_seat_goes_on_the_vote_of_a_node_that_froze_after_the_plan(setup):
    """Two of five are dead, so that the rest are a bare majority."""
    with cluster_with(size=5, **setup) as cluster:
        dead = terminated(cluster)
        cluster.events.kill(followers(cluster)[1].node)
        cluster.world.elapse(12)
        cluster.edges.before_a_removal = lambda: cluster.events.freeze(followers(cluster)[2].node)
        cluster.invoke()
        assert has_seat(cluster, dead)


@either_system
def test_a_tag_that_came_after_the_binding_outlasts_its_host(system):
    with cluster_with(system=system) as cluster:
        cluster.events.exempt(followers(cluster)[0].node)
        cluster.invoke()
        seat = terminated(cluster)
        cluster.world.elapse(1000)
        cluster.invoke()
        assert has_seat(cluster, seat)


# ---- Vault


def reading_of(cluster, seat, *, probed=False):
    """What the adapter makes of that seat."""
    with cluster.adapter() as adapter:
        reading = adapter.read()
        return (adapter.probe(reading) if probed else reading).peer(seat.id)


@pytest.mark.parametrize("in_reach", [True, False], ids=["in reach", "out of reach"])
def test_a_killed_vault_node_that_autopilot_calls_healthy_fails_its_probe(in_reach):
    with cluster_with(in_reach=in_reach) as cluster:
        seat = terminated(cluster, noticed=False)
        assert reading_of(cluster, seat).is_healthy_voter
        assert not reading_of(cluster, seat, probed=True).is_healthy_voter


def test_a_vault_that_loses_its_leader_after_the_plan_has_removed_nothing():
    """Without a leader it lists no seat, which must not read as a seat that is gone."""
    with cluster_with() as cluster:
        terminated(cluster)
        cluster.edges.before_a_removal = lambda: cluster.events.kill(cluster.world.raft.leader.node)
        assert [action.outcome for action in cluster.invoke().actions] == ["waiting"]


def test_a_vault_node_that_was_just_sealed_fails_its_probe():
    with cluster_with() as cluster:
        seat = followers(cluster)[0]
        cluster.events.seal(seat.node)
        assert not reading_of(cluster, seat, probed=True).is_healthy_voter


def test_a_vault_node_out_of_reach_passes_its_probe_through_the_leader():
    with cluster_with(in_reach=False) as cluster:
        assert reading_of(cluster, followers(cluster)[0], probed=True).is_healthy_voter


@pytest.mark.parametrize(("mishap", "life"), [("seal", "sealed"), ("freeze", "accepting connections"), ("kill", "")])
def test_vault_nodes_that_look_alike_to_autopilot_are_told_apart_at_their_address(mishap, life):
    with cluster_with() as cluster:
        seat = followers(cluster)[0]
        getattr(cluster.events, mishap)(seat.node)
        cluster.world.elapse(12)
        assert reading_of(cluster, seat).life == life


@pytest.mark.parametrize("in_reach", [True, False], ids=["in reach", "out of reach"])
@pytest.mark.parametrize("process", ["off", "sealed", "frozen"])
@pytest.mark.parametrize("same_address", [True, False], ids=["its address", "only its name"])
def test_a_replacement_with_the_old_disk_keeps_the_seat(same_address, process, in_reach):
    with cluster_with(naming=BY_FIXED_NAME, in_reach=in_reach) as cluster:
        seat = terminated(cluster)
        started(cluster, replace(cluster, seat, same_address=same_address, old_disk=True), process)
        cluster.invoke()
        assert has_seat(cluster, seat)


def test_while_dns_is_out_a_replacement_with_the_old_disk_keeps_the_seat():
    with cluster_with(naming=BY_FIXED_NAME) as cluster:
        seat = terminated(cluster)
        started(cluster, replace(cluster, seat, old_disk=True), "sealed")
        cluster.events.dns_fails()
        cluster.invoke()
        assert has_seat(cluster, seat)


@pytest.mark.parametrize("system", [VAULT, ETCD])
def test_the_seat_goes_for_an_empty_replacement_that_waits_at_its_address(system):
    with cluster_with(system=system) as cluster:
        seat = terminated(cluster)
        started(cluster, replace(cluster, seat, same_address=True), "running" if system == VAULT else "off")
        cluster.invoke()
        assert not has_seat(cluster, seat)


def test_a_sweep_just_after_an_election_does_not_bind_a_dead_seat_to_its_replacement():
    with cluster_with(naming=BY_FIXED_NAME) as cluster:
        seat = terminated(cluster)
        started(cluster, replace(cluster, seat), "running")
        hold_an_election(cluster)
        cluster.invoke()
        cluster.world.elapse(12)
        cluster.invoke()
        assert not has_seat(cluster, seat)


def test_a_name_that_moves_while_its_killed_node_is_called_healthy_does_not_take_the_binding_along():
    with cluster_with(naming=BY_FIXED_NAME) as cluster:
        seat = terminated(cluster, noticed=False)
        started(cluster, replace(cluster, seat), "running")
        cluster.invoke()
        cluster.world.elapse(12)
        cluster.invoke()
        assert not has_seat(cluster, seat)


def test_a_dead_seat_goes_although_its_stale_name_leads_to_another_member():
    with cluster_with(naming=BY_OWN_NAME, names_linger=True) as cluster:
        seat = terminated(cluster)
        started(cluster, replace(cluster, seat, same_address=True), "running")
        cluster.world.elapse(60)
        cluster.invoke()
        assert not has_seat(cluster, seat)


def test_a_takeover_is_followed_although_no_pass_saw_the_old_hosts_end():
    with cluster_with() as cluster:
        seat = terminated(cluster)
        started(cluster, replace(cluster, seat, same_address=True, old_disk=True), "running")
        cluster.world.elapse(4000)
        cluster.invoke()
        cluster.events.terminate(seat.node)
        cluster.world.elapse(12)
        cluster.invoke(instance_ids=[seat.node.host.id], trigger="event")
        assert not has_seat(cluster, seat)


def test_a_stranger_that_gets_a_killed_nodes_address_at_once_is_not_taken_for_a_takeover():
    with cluster_with() as cluster:
        seat = terminated(cluster, noticed=False)
        stranger = cluster.world.launch(seat.node.host.address)
        cluster.invoke()
        cluster.world.elapse(12)
        skipped = cluster.invoke().skipped
        assert [skip.host for skip in skipped] == [seat.node.host.id]
        assert stranger.id in skipped[0].reason


# ---- etcd


def test_with_members_report_a_dead_member_stays_and_is_named_with_the_command():
    with cluster_with(system=ETCD, removes=False) as cluster:
        seat = terminated(cluster)
        assert cluster.invoke().commands == {seat.name: f"etcdctl member remove {seat.id}"}
        assert has_seat(cluster, seat)


def test_an_unstarted_member_is_spared_although_its_host_is_gone():
    with cluster_with(system=ETCD) as cluster:
        dead = terminated(cluster)
        cluster.invoke()
        node = replace(cluster, dead, starts_in=1)
        cluster.world.elapse(1)
        unstarted = cluster.world.raft.seat(node.id)
        cluster.events.terminate(node)
        for _ in range(2):
            cluster.world.elapse(4000)
            result = cluster.invoke()
        assert result.actions == []
        assert has_seat(cluster, unstarted)


@pytest.mark.parametrize(("mishap", "life"), [("freeze", "running on"), ("cut_off", "linked to another member")])
def test_an_etcd_member_in_the_strict_checks_blind_spot_is_alive_but_no_healthy_voter(mishap, life):
    with cluster_with(system=ETCD) as cluster:
        seat = followers(cluster)[0]
        getattr(cluster.events, mishap)(seat.node)
        peer = reading_of(cluster, seat, probed=True)
        assert peer.life.startswith(life)
        assert not peer.is_healthy_voter


def test_a_frozen_member_on_an_exempt_host_is_alive_by_its_peer_port():
    with cluster_with(system=ETCD) as cluster:
        seat = followers(cluster)[0]
        cluster.events.exempt(seat.node)
        cluster.events.freeze(seat.node)
        cluster.world.elapse(12)
        assert reading_of(cluster, seat).life == "listening at its peer port"


def test_an_etcd_without_a_quorum_still_lists_its_members_and_is_refused():
    with cluster_with(system=ETCD) as cluster:
        terminated(cluster)
        cluster.events.kill(followers(cluster)[1].node)
        assert cluster.invoke().status == "refused"
