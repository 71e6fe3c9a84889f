"""Asks each voter at its own address, because gossip can be 42 s late in noticing a death.

A voter that gives no answer has either just died, or is out of this caller's reach. Only time tells the two apart.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypedDict

from fleetmend.core.errors import RemoteError
from fleetmend.core.state import Cell, Clock, Store
from fleetmend.systems.calls import each
from fleetmend.systems.gossip import Peer, host_of

PROBE_TIMEOUT = 2
OUT_OF_REACH_AFTER = 90
"""Seconds of silence after which gossip and autopilot would have noticed a death. From then on their word must do."""
LONGEST_GAP = 30
"""After more seconds than these between two probes, a silence starts again: the voter may have answered meanwhile."""


class Silence(TypedDict):
    """The first and the last of a row of probes that a voter has not answered."""

    since: float
    last: float


class Prober:
    """Probes the voters of one cluster. Every drain and roll there shares what it finds."""

    def __init__(self, store: Store, clock: Clock, cluster_key: str) -> None:
        self._cell = Cell(store, "unanswered", cluster_key)
        self._clock = clock

    def doubted(self, peers: Sequence[Peer], ask_for_leader: Callable[[str], str]) -> set[str]:
        """The voters that name another leader, or have only lately stopped answering.

        If none answers, they cannot all have died, since the cluster has a leader. So all are out of reach.
        """
        leader = next((peer.address for peer in peers if peer.leader), "")
        voters = [peer for peer in peers if peer.voter]

        def answer(peer: Peer) -> str | None:
            try:
                return host_of(ask_for_leader(peer.address))
            except RemoteError:
                return None

        answers = dict(zip((peer.id for peer in voters), each(answer, voters), strict=True))
        unanswered = {voter for voter, named in answers.items() if named is None}
        out_of_reach = self._silent_for_long(unanswered)
        if len(unanswered) == len(answers):
            return set()
        return {voter for voter, named in answers.items() if named != leader} - out_of_reach

    def _silent_for_long(self, unanswered: Collection[str]) -> set[str]:
        now = self._clock()
        stored: Mapping[str, Silence] = self._cell.read() or {}

        def since(voter: str) -> float:
            before = stored.get(voter)
            return before["since"] if before and abs(now - before["last"]) <= LONGEST_GAP else now

        silences = {voter: Silence(since=since(voter), last=now) for voter in unanswered}
        if silences or stored:
            self._cell.write(silences, now + LONGEST_GAP)
        return {voter for voter, silence in silences.items() if now - silence["since"] >= OUT_OF_REACH_AFTER}
