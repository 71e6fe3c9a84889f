"""What the calls that change a Nomad cluster check for themselves, whatever their caller has judged."""

from types import SimpleNamespace
from unittest import mock

import pytest

from fleetmend.core.model import Outcome
from fleetmend.fixes.nomad import doctor, leaving
from fleetmend.fixes.shared.dead_members import erase
from fleetmend.systems.gossip import Peer


def nomad_with(peer):
    return mock.Mock(members=dict, peers=lambda health: [peer])


@pytest.mark.parametrize(("leader", "healthy"), [(False, True), (True, None)])
def test_a_peer_that_has_come_to_life_in_raft_keeps_its_seat(leader, healthy):
    nomad = nomad_with(Peer(id="s1", address="10.0.0.1", voter=True, leader=leader, healthy=healthy))
    assert erase(nomad, [{"peer": {"id": "s1"}}]) == [Outcome("kept", "it is healthy in raft")]
    assert nomad.remove_peer.mock_calls == []


def test_a_server_that_has_become_the_leader_is_not_retired():
    nomad = nomad_with(Peer(id="s1", address="10.0.0.1", voter=True, leader=True, healthy=True))
    step = leaving.RetireServer(target="s1.east", why="its host is leaving", server="s1", lasting=True)
    assert leaving.take(mock.Mock(nomad=nomad), step) == Outcome("waiting", "it has become the leader")
    assert nomad.remove_peer.mock_calls == []
    assert nomad.force_leave.mock_calls == []


def test_the_doctor_tries_each_write_on_an_id_of_its_own_making(monkeypatch):
    monkeypatch.setattr(doctor, "uuid", SimpleNamespace(uuid4=lambda: "random"))
    nomad = mock.Mock()
    for call in doctor._harmless_calls(nomad).values():
        call()
    assert nomad.purge.mock_calls == [mock.call("random")]
    assert nomad.force_leave.mock_calls == [mock.call("random", prune=False)]
