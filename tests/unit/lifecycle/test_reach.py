"""Which voters a probe doubts. `a` leads."""

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.fixes.shared.reach import Prober
from fleetmend.systems.gossip import Peer
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW

PEERS = [Peer(name, name, True, name == "a", True) for name in "abc"]


def doubted_after(*probes):
    """Each probe is its time and the voters that give no answer. Returns what the last one doubts."""
    store = MemoryStore()
    for after, silent in probes:

        def ask_for_leader(address, silent=silent):
            if address in silent:
                raise RemoteError("connection refused")
            return "a:8300"

        doubted = Prober(store, lambda after=after: NOW + after, "consul/dc1").doubted(PEERS, ask_for_leader)
    return doubted


def every_ten_seconds(silent, *, until, since=0):
    return [(after, silent) for after in range(since, until + 1, 10)]


PROBES = {
    "all answer": ([(0, "")], set()),
    "one may just have died": ([(0, "c")], {"c"}),
    "none is within reach": ([(0, "abc")], set()),
    "gossip may still be late": (every_ten_seconds("c", until=80), {"c"}),
    "it is out of reach": (every_ten_seconds("c", until=90), set()),
    "only a newcomer is within reach": ([*every_ten_seconds("abc", until=80), (90, "ab")], set()),
    "another falls silent later": ([*every_ten_seconds("c", until=80), (90, "bc")], {"b"}),
    "it answered in between": ([*every_ten_seconds("c", until=70), (80, ""), (90, "c")], {"c"}),
    "nobody asked in between": ([(0, "c"), (3600, "c")], {"c"}),
    "another caller's clock is ahead": ([(300, "c"), (0, "c"), (300, "c")], {"c"}),
}


@pytest.mark.parametrize(("probes", "expected"), PROBES.values(), ids=PROBES)
def test_a_silent_voter_is_doubted_until_gossip_would_have_noticed_its_death(probes, expected):
    assert doubted_after(*probes) == expected


def test_a_voter_that_names_another_leader_is_doubted():
    prober = Prober(MemoryStore(), lambda: NOW, "consul/dc1")
    assert prober.doubted(PEERS, lambda address: "c:8300" if address == "c" else "a:8300") == {"c"}
