"""A raft, as it counts when a live voter is about to leave it.

A clean-up removes only the dead, so it may take a voter for healthy until something speaks against it. Here it is the
other way round: a voter that stays must show that it is healthy.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict

from fleetmend.core.guards import quorum_objection
from fleetmend.core.model import Action, Quorum
from fleetmend.core.state import Cell, Clock, Store
from fleetmend.systems.gossip import Member, Peer

UNKNOWN_TO_AUTOPILOT = "is unknown to autopilot, as just after an election, or if the token may not read its report"
NOTED_FOR = 600
"""Seconds for which a server counts as about to go, after the last pass that saw it so."""
RELEASED_FOR = 7200
"""Seconds for which a released server counts as dead. Another hook can keep its host running for that long."""


@dataclass(frozen=True, kw_only=True)
class Seat:
    """One raft peer."""

    id: str
    address: str
    voter: bool = True
    leader: bool = False
    released: bool = False
    """fleetmend has let it go, so it counts as dead, however well it looks."""
    released_with: Collection[str] = ()
    """The instances that were let go with it. Given only by a system in which a replacement can take over a seat."""
    doubt: str = ""
    """What speaks against its health."""
    dead: bool = False
    """The cluster has no sign of its life. Any other doubt may be ours alone, such as a port that we cannot reach."""
    awaits_vote: bool = False
    """It has no vote now. It counts as a `voter` only because it was let go, and may get one back."""
    vacated: bool = False
    """It has been taken out of raft, and counts only because the leader may seat its server again."""

    @property
    def objection(self) -> str:
        """Why nobody may count on it."""
        return "has been let go" if self.released else self.doubt

    @property
    def still_votes(self) -> bool:
        """Its exit may cost a vote. A doubt is a reason not to count on a voter, and none to think it expendable."""
        return self.voter and not (self.dead or self.vacated or self.awaits_vote)

    @property
    def is_healthy_voter(self) -> bool:
        return self.voter and not self.objection

    def is_released_for(self, instance: str) -> bool:
        """A predecessor's release ends with that host. So a replacement that goes too needs a release of its own."""
        return self.released and (not self.released_with or instance in self.released_with)


@dataclass(frozen=True)
class Raft:
    """The seats of one cluster, such as a Consul datacenter or a Nomad region."""

    system: str
    cluster: str
    seats: Sequence[Seat]

    @property
    def lease(self) -> str:
        return f"{self.system}/{self.cluster}"

    def quorum(self, leaving: str = "") -> Quorum:
        """The server that is leaving may get a vote at any time. Its own release does not count against it."""
        leader = next((seat.id for seat in self.seats if seat.leader), "")
        voters = [seat for seat in self.seats if seat.voter or seat.id == leaving]
        healthy = {seat.id: not (seat.doubt if seat.id == leaving else seat.objection) for seat in voters}
        return Quorum(leader, healthy)

    def seat_at(self, addresses: Collection[str]) -> Seat | None:
        """A dead server's seat may have the same address as its successor's. Then this is the successor's."""
        return min((seat for seat in self.seats if seat.address in addresses), key=_is_doubted, default=None)

    def successor(self, leader: Seat, *, departing: Collection[str], avoided: Collection[str]) -> str:
        """The id of the healthy voter that is likeliest to stay. Empty if there is none."""
        others = [seat.id for seat in self.seats if seat.is_healthy_voter and seat.id != leader.id]
        return min(others, key=lambda voter: (voter in departing, voter in avoided, voter), default="")

    def objection(self, leaving: str, *, keeps_seat: bool) -> str:
        """Why the cluster cannot spare this server now. One that keeps its seat goes on counting as a dead voter."""
        leave = Action("leave", target=leaving, evidence="", voter=leaving, returns=keeps_seat)
        reason = quorum_objection(self.quorum(leaving), leave)
        if not reason:
            return ""
        others = [seat for seat in self.seats if seat.voter and seat.id != leaving]
        doubts = [f"{seat.address} {seat.objection}" for seat in others if seat.objection]
        return f"in {self}, {reason}" + (f" ({'; '.join(doubts)})" if doubts else "")

    def __str__(self) -> str:
        return f"{title_of(self.system)} {self.cluster}"


def title_of(system: str) -> str:
    """As its makers write it."""
    return system if system == "etcd" else system.title()


def seats_of(
    members: Mapping[str, Member], peers: Sequence[Peer], *, released: Collection[str], silent: Collection[str]
) -> list[Seat]:
    """`silent` are the ids that failed a probe."""
    alive = {member.id: member for member in members.values() if member.alive}

    def doubt(peer: Peer) -> str:
        if peer.id not in alive:
            return "is not alive in gossip"
        if peer.id in silent:
            return "does not answer at its own address"
        if peer.healthy is None:
            return UNKNOWN_TO_AUTOPILOT
        if peer.healthy and peer.voter and peer.lags:
            return "has not caught up with the leader, says autopilot"
        return "" if peer.healthy else "is unhealthy, says autopilot"

    # The leader seats a removed server again within seconds, unless it was pruned too, and soon gives it a vote.
    returning = set(released) & alive.keys() if peers else set()
    seats = [
        Seat(
            id=peer.id,
            address=peer.address,
            voter=peer.voter or peer.id in returning,
            awaits_vote=not peer.voter and peer.id in returning,
            leader=peer.leader,
            released=peer.id in released,
            doubt=doubt(peer),
            dead=peer.id not in alive,
        )
        for peer in peers
    ]
    unseated = sorted(returning - {peer.id for peer in peers})
    return seats + [Seat(id=server, address=alive[server].address, released=True, vacated=True) for server in unseated]


class Departure(TypedDict):
    """What the store has about one server that is about to go."""

    at: float
    """When a pass last saw it so."""
    released: NotRequired[bool]
    """It counts as dead."""
    for_good: NotRequired[bool]
    """It does so for `RELEASED_FOR`, and not only for `NOTED_FOR`."""
    left_at: NotRequired[float]
    """When it left at our word. If it is alive after that, something has restarted it."""
    hosts: NotRequired[list[str]]
    """Each instance that has left with this seat or was let go with it, the latest last.

    There are several if a replacement has taken the seat over, and is going too.
    """


def latest_host(departure: Departure) -> str:
    """Empty if no host is on record."""
    hosts = departure.get("hosts")
    return hosts[-1] if hosts else ""


class Departures:
    """The servers of one cluster that are about to go, by raft id. Every drain and roll of that cluster shares it."""

    def __init__(self, store: Store, clock: Clock, system: str, cluster: str) -> None:
        key = f"departing/{cluster}" if system == "nomad" else f"departing/{system}/{cluster}"
        self._cell = Cell(store, "work", key)
        self._clock = clock

    def read(self) -> dict[str, Departure]:
        return self._recent(self._cell.read())

    def note(self, server: str) -> None:
        """It still counts as healthy, unless it is released already. But it inherits no leadership if another can."""
        self._update(server, Departure(at=self._clock()))

    def count_as_dead(self, server: str, *, may_stay: bool = False, instance: str = "") -> None:
        """One that a person drains `may_stay`, for a repair, so its release lasts no longer than a note."""
        self._update(server, Departure(at=self._clock(), released=True, for_good=not may_stay), instance)

    def note_leave(self, server: str, instance: str) -> None:
        self._update(server, Departure(at=self._clock(), left_at=self._clock()), instance)

    def forget(self, server: str) -> None:
        def without_it(stored: Mapping[str, Departure] | None) -> dict[str, Departure] | None:
            recent = self._recent(stored)
            recent.pop(server, None)
            return recent or None

        self._cell.change(without_it)

    def _update(self, server: str, departure: Departure, instance: str = "") -> None:
        def with_it(stored: Mapping[str, Departure] | None) -> dict[str, Departure]:
            recent = self._recent(stored)
            merged = recent[server] | departure if server in recent else departure.copy()
            if instance:
                earlier = [host for host in merged.get("hosts", ()) if host != instance]
                merged["hosts"] = [*earlier, instance]
            recent[server] = merged
            return recent

        self._cell.change(with_it)

    def _recent(self, stored: Mapping[str, Departure] | None) -> dict[str, Departure]:
        def lasts(departure: Departure) -> bool:
            return self._clock() - departure["at"] < (RELEASED_FOR if departure.get("for_good") else NOTED_FOR)

        return {server: departure for server, departure in (stored or {}).items() if lasts(departure)}


def released_in(departures: Mapping[str, Departure]) -> set[str]:
    return {server for server, departure in departures.items() if departure.get("released")}


def _is_doubted(seat: Seat) -> bool:
    return bool(seat.doubt)
