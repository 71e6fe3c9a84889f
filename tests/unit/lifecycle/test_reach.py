"""Which voters a probe doubts. `a` leads."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.fixes.shared.reach import doubted_voters
from fleetmend.systems import calls
from fleetmend.systems.gossip import Peer

PEERS = [Peer(name, name, True, name == "a", True) for name in "abc"]


class Servers:
    """Every two seconds the leader notes new figures for each follower that lives."""

    def __init__(self, *, in_reach="abc", dead="", later=None, leader_later="a"):
        self.in_reach = set(in_reach) - set(dead)
        self.dead = dead
        self.later = later or {}
        """Where a server's report differs after the first read. None takes it off the list."""
        self.leader_later = leader_later
        self.now = 0
        self.reads = 0

    def sleep(self, seconds):
        self.now += seconds

    def ask_for_leader(self, address):
        if address not in self.in_reach:
            raise RemoteError("connection refused")
        return "a:8300"

    def read_leader(self):
        return f"{self.leader_later if self.reads else 'a'}:8300"

    def read_autopilot(self):
        changes = self.later if self.reads else {}
        self.reads += 1
        listed = [name for name in "abc" if changes.get(name, {}) is not None]
        return [self._report(name) | changes.get(name, {}) for name in listed]

    def _report(self, name):
        rounds = 0 if name == "a" or name in self.dead else self.now // 2
        return {"ID": name, "Healthy": True, "Leader": name == "a", "LastTerm": 2, "LastContact": f"{rounds}ms"}


@pytest.fixture
def doubted(monkeypatch):
    def probe(servers, peers=PEERS):
        monkeypatch.setattr(calls, "time", SimpleNamespace(monotonic=lambda: servers.now, sleep=servers.sleep))
        return doubted_voters(
            peers,
            ask_for_leader=servers.ask_for_leader,
            read_leader=servers.read_leader,
            read_autopilot=servers.read_autopilot,
        )

    return probe


WORLDS = {
    "all answer": ({}, set()),
    "one has just died": ({"dead": "c"}, {"c"}),
    "one is out of reach": ({"in_reach": "ab"}, set()),
    "none is within reach": ({"in_reach": ""}, set()),
    "none is within reach, and one has just died": ({"in_reach": "", "dead": "c"}, {"c"}),
    "the only one within reach has just died": ({"in_reach": "c", "dead": "c"}, {"c"}),
    "its figures change because it has failed": (
        {"dead": "c", "later": {"c": {"Healthy": False, "LastContact": "-1ns"}}},
        {"c"},
    ),
    "autopilot drops it": ({"in_reach": "ab", "later": {"c": None}}, {"c"}),
    "the leader is out of reach, and loses its office": ({"in_reach": "bc", "later": {"a": {"Leader": False}}}, {"a"}),
    "a new leader has other figures for a dead one": (
        {"in_reach": "", "dead": "c", "later": {"a": {"Leader": False}, "c": {"LastContact": "7ms"}}},
        {"a", "b", "c"},
    ),
    "a new leader's own report still names the old one": (
        {"in_reach": "", "dead": "c", "leader_later": "b", "later": {"c": {"LastContact": "7ms"}}},
        {"a", "b", "c"},
    ),
    "the leader is elected again, and has other figures": (
        {"dead": "c", "later": {"a": {"LastTerm": 3}, "c": {"LastContact": "7ms"}}},
        {"c"},
    ),
}


@pytest.mark.parametrize(("world", "expected"), WORLDS.values(), ids=WORLDS)
def test_a_silent_voter_is_doubted_unless_it_answers_the_leader(doubted, world, expected):
    assert doubted(Servers(**world)) == expected


def test_a_voter_that_names_another_leader_is_doubted_whatever_the_leader_hears(doubted):
    servers = Servers()
    servers.ask_for_leader = lambda address: "c:8300" if address == "c" else "a:8300"
    assert doubted(servers) == {"c"}


def test_a_voter_that_dies_while_another_is_waited_for_is_doubted(doubted):
    servers = Servers(in_reach="ab")
    ask = servers.ask_for_leader
    servers.ask_for_leader = lambda address: ask("nobody" if address == "b" and servers.now else address)
    assert doubted(servers) == {"b"}


def test_a_voter_that_is_known_to_be_unhealthy_is_not_waited_for(doubted):
    servers = Servers(dead="c")
    assert doubted(servers, [*PEERS[:2], replace(PEERS[2], healthy=False)]) == {"c"}
    assert servers.reads == 0
