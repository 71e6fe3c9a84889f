"""Whether the quorums can spare a live host, and its next step out of them. The drain and the roll share this."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fleetmend.core.model import Quorum
from fleetmend.core.steps import Step
from fleetmend.core.wording import counted
from fleetmend.fixes.shared.participant import Exit, SeatStep, View
from fleetmend.fixes.shared.raft import Raft, Seat
from fleetmend.fixes.shared.seats import DeadSeat, exit_with_seat

USUAL_VOTERS = 3
"""With fewer, the loss of any one costs the quorum."""


@dataclass(frozen=True, kw_only=True)
class WayOut:
    """How a host leaves its rafts. With an objection, it is held. Else it takes the step. With neither, it may go."""

    objection: str = ""
    steps: Sequence[Step] = ()
    """All that remain. Only the first is taken before the next look."""
    lost_seat: DeadSeat | None = None
    """The seat that counts as dead once the first step is taken."""
    quorum: Quorum | None = None
    """That of the first step's raft, for the engine's own guard."""
    leases: Sequence[str] = ()
    """Those of the rafts that it is in. The step, and the host's release, must be taken under them."""

    @property
    def step(self) -> Step | None:
        return next(iter(self.steps), None)


def is_server(instance: str, views: Sequence[View]) -> bool:
    return any(membership.is_server for view in views if (membership := view.membership(instance)))


def seats_of_host(instance: str, views: Sequence[View]) -> list[tuple[Raft, Seat]]:
    return [(view.raft, seat) for view in views if (seat := _seat_in(view, instance))]


def way_out(
    instance: str,
    views: Sequence[View],
    *,
    avoid: Collection[str] = (),
    unable: Collection[str] = (),
    untouched: Collection[str] = (),
) -> WayOut:
    """Every raft is asked before any is changed. They are left in the order of `views`.

    `avoid` and `unable` are as in `View.exit_of`. `untouched` has the keys of the clusters in which nothing may be
    changed: there, a server goes with its seat.
    """

    def exit_from(view: View) -> Exit | None:
        if view.raft.lease not in untouched:
            return view.exit_of(instance, avoid=avoid, unable=unable)
        seat = _seat_in(view, instance)
        return exit_with_seat(instance, view.raft, seat) if seat else None

    exits = [(view.raft, way) for view in views if (way := exit_from(view))]
    objections = [raft.objection(way.server, keeps_seat=way.keeps_seat) for raft, way in exits]
    lost_seat = None
    quorum = None
    if unfinished := [(raft, way) for raft, way in exits if way.steps]:
        raft, way = unfinished[0]
        quorum = raft.quorum(leaving=way.server)
        if isinstance(way.steps[0], SeatStep):
            lost_seat = DeadSeat(system=raft.system, cluster=raft.cluster, server=way.server)
    return WayOut(
        objection="; ".join(filter(None, objections)),
        steps=[step for _, way in exits for step in way.steps],
        lost_seat=lost_seat,
        quorum=quorum,
        leases=sorted(raft.lease for raft, _ in exits),
    )


def voters_left(instance: str, view: View) -> int | None:
    """How many healthy voters the cluster has without this host. None if the host takes no vote with it."""
    seat = _seat_in(view, instance)
    if seat is None or not seat.still_votes:
        return None
    return len([other for other in view.raft.seats if other.is_healthy_voter and other.id != seat.id])


def below_min_voters(instance: str, views: Sequence[View]) -> str:
    """The objection of the first cluster whose `min_voters` keeps the host."""
    for view in views:
        left = voters_left(instance, view)
        if left is not None and view.min_voters is not None and left < view.min_voters:
            return f"{view.raft} would be left with {healthy_voters(left)}, and its min_voters is {view.min_voters}"
    return ""


def few_voters_warnings(instance: str, views: Sequence[View]) -> list[str]:
    """For each cluster that has no `min_voters`, and that this host would take below three."""
    left = [(view, voters_left(instance, view)) for view in views if view.min_voters is None]
    return [
        f"{view.raft} is left with {healthy_voters(count)}, so it can survive no failure; set min_voters to forbid that"
        for view, count in left
        if count is not None and count < USUAL_VOTERS
    ]


def healthy_voters(count: int) -> str:
    return counted(count, "healthy voter")


def _seat_in(view: View, instance: str) -> Seat | None:
    membership = view.membership(instance)
    return membership.seat if membership else None
