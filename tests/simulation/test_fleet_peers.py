"""The drain, the roll and the join, on servers that run Vault or etcd beside Nomad and Consul."""

import pytest

from fleetmend.app.context import load_context
from fleetmend.core.settings import Settings
from fleetmend.systems.vault import Vault
from lab.simulation.fleet import simulate_with_peers
from lab.simulation.fleet.calls import DRAIN, HOST_ROLL, JOIN
from lab.simulation.fleet.world import SERVERS
from lab.simulation.peers.setup import FIXES, VAULT
from tests.simulation.fleets import breaks, breaks_unmended, fleet_with, instead, release, scale_in, start_roll

either_system = pytest.mark.parametrize("system", FIXES)


def test_no_drain_roll_or_join_does_harm_to_vault_or_etcd():
    tally = simulate_with_peers(range(3, 9), 150)
    situations = [f"let go with its seat in {system}" for system in FIXES]
    situations += [f"a seat in {system} is freed by {fix}" for system, fix in FIXES.items()]
    assert [situation for situation in situations if not tally[situation]] == []


def healthy_voters(fleet):
    return {raft.system: sum(voter.up for voter in raft.voters) for raft in fleet.world.rafts}


@either_system
def test_a_scale_in_from_five_to_three_leaves_every_cluster_healthy(system):
    with fleet_with(layout="shared servers", peers=system, servers=5) as fleet:
        scale_in(fleet, SERVERS, by=2)
        fleet.settle()
        fleet.world.elapse(60)
        fleet.settle()
        assert healthy_voters(fleet) == {"Nomad": 3, "Consul": 3, system: 3}
        assert fleet.tally[f"a seat in {system} is freed by {FIXES[system]}"] == 2


@either_system
def test_a_roll_replaces_every_server_and_hands_over_once(system):
    with fleet_with(layout="Consul alone", peers=system, launch_hook=True) as fleet:
        start_roll(fleet, SERVERS, function=HOST_ROLL)
        fleet.settle()
        assert [server.host.version for server in fleet.world.peers.seated] == [2, 2, 2]
        assert fleet.tally[f"{system} hands over"] == 1


@either_system
def test_a_server_is_held_while_another_hangs_in_only_this_cluster(system):
    with fleet_with(peers=system) as fleet:
        (leaving,) = scaled_in_beside_a_hung_peer(fleet)
        for _ in range(5):
            fleet.advance()
        assert leaving.let_go is None


def scaled_in_beside_a_hung_peer(fleet):
    scale_in(fleet, SERVERS)
    peers = fleet.world.peers
    hung = next(voter for voter in peers.voters if voter is not peers.leader and not voter.host.leaving)
    hung.goes_down(fleet.story.now, fleet.story.tell("it hangs"))
    hung.hangs = True
    return [voter.host for voter in peers.voters if voter.host.leaving]


# ---- Each invariant can fail


@either_system
def test_a_release_that_costs_only_this_clusters_quorum_is_caught(system):
    with fleet_with(peers=system) as fleet:
        instead(fleet, DRAIN, release)
        scaled_in_beside_a_hung_peer(fleet)
        breaks_unmended(fleet, rf"\[quorum\].* leaves {system} with")


def test_a_drain_that_removes_a_live_peer_is_caught():
    def remove(event):
        context = load_context(Settings())
        vault = Vault(context.config.vault[0], context)
        vault.remove_seat(vault.read().peers[0])

    with fleet_with(peers=VAULT) as fleet:
        instead(fleet, DRAIN, remove)
        scale_in(fleet, SERVERS)
        breaks(fleet, r"\[alive\].* lost its seat in Vault")


@either_system
def test_a_launch_that_passes_before_it_has_joined_this_cluster_is_caught(system):
    with fleet_with(peers=system, launch_hook=True) as fleet:
        fleet.world.elapse(60)
        instead(fleet, JOIN, release)
        fleet.events.resize(fleet.world.groups[SERVERS], 4)
        breaks_unmended(fleet, rf"\[joined\].* {system}")
