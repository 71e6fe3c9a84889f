"""A server that has begun to leave its rafts finishes before the next begins. The drain and the roll share this.

A lease covers one step. Without more, two servers could each leave Nomad's raft, and Consul then spare only one.

This only ever adds a wait, and no quorum check reads it. Nor can it deadlock: a server that has begun waits for no
other, and is itself waited for only until `WAITED_FOR` after its last step, which no hold prolongs.
"""

from collections.abc import Collection, Mapping, Sequence

from fleetmend.core.model import Json
from fleetmend.core.state import Cell, Clock, Store
from fleetmend.fixes.lifecycle.voters import seats_of_host
from fleetmend.fixes.shared.participant import View
from fleetmend.fixes.shared.seats import DeadSeat

WAITED_FOR = 600
"""Seconds. That outlasts the lease and the retry of an invocation that has crashed."""

LaterSeats = Mapping[str, Collection[DeadSeat]]
"""By instance, the seats that it had yet to give up after its last step."""


class HalfOut:
    """The store's record of the servers that have begun to leave. It is written under the leases of their rafts."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._cell = Cell(store, "work", "half-out")
        self._clock = clock

    def read(self) -> LaterSeats:
        recent = self._recent(self._cell.read())
        return {instance: [DeadSeat(**seat) for seat in noted["seats"]] for instance, noted in recent.items()}

    def note(self, instance: str, later_seats: Collection[DeadSeat]) -> None:
        """Comes before the step, whose outcome a crash can hide."""
        if later_seats:
            noted = {"at": self._clock(), "seats": [seat.model_dump() for seat in later_seats]}
            self._cell.change(lambda stored: self._recent(stored) | {instance: noted})

    def forget(self, instance: str) -> None:
        def without_it(stored: Json | None) -> Json | None:
            return {other: noted for other, noted in self._recent(stored).items() if other != instance} or None

        self._cell.change(without_it)

    def _recent(self, stored: Json | None) -> Json:
        now = self._clock()
        return {instance: noted for instance, noted in (stored or {}).items() if now - noted["at"] < WAITED_FOR}


def seats_after(first: DeadSeat, instance: str, views: Sequence[View]) -> list[DeadSeat]:
    """The seats that still count once `first` is given up. Empty if that step is a repeat, which prolongs no wait."""
    counting = [
        DeadSeat(system=raft.system, cluster=raft.cluster, server=seat.id)
        for raft, seat in seats_of_host(instance, views)
        if not seat.released
    ]
    return [seat for seat in counting if seat != first] if first in counting else []


def who_goes_first(instance: str, views: Sequence[View], half_out: LaterSeats) -> str:
    """Why this host must not begin to leave its rafts yet. Empty if it may, or if it has begun.

    The record only says where to look: the wait ends once the other's seat is gone, or counts as dead.
    """
    if instance in half_out:
        return ""
    for raft, own_seat in seats_of_host(instance, views):
        if not own_seat.still_votes:
            continue  # Its going costs no vote here, and may be just what the other is held for.
        counting = {seat.id for seat in raft.seats if not seat.released}
        for other, later_seats in half_out.items():
            if any(seat.lease == raft.lease and seat.server in counting for seat in later_seats):
                return f"{other} has begun to leave its rafts and is still in {raft}, and servers go one at a time"
    return ""
