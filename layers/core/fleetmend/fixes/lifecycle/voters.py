"""Whether the quorums can spare a live host, and its next step out of them. The drain and the roll share this."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fleetmend.core.context import Context
from fleetmend.core.model import DONE, Outcome, Quorum
from fleetmend.core.steps import Step
from fleetmend.core.work import Record
from fleetmend.fixes.nomad.leaving import RetireServer, TransferLeadership
from fleetmend.fixes.nomad.participant import Cluster, Host
from fleetmend.fixes.shared.raft import Departures, Raft, Seat


class DeadSeat(Record):
    """A raft seat that counts as dead on our word."""

    system: str
    cluster: str
    server: str


class _SeatStep(Step):
    """It changes only the store."""

    system: str
    cluster: str
    server: str
    may_stay: bool = False
    """As in `Departures.count_as_dead`."""


class CountAsDead(_SeatStep):
    """For a voter that goes with its seat. No other drain or roll may then count on it."""

    name = "count-as-dead"

    def take(self, context: Context) -> Outcome:
        departures = Departures(context.store, context.clock, self.system, self.cluster)
        departures.count_as_dead(self.server, may_stay=self.may_stay)
        return DONE


class CountAgain(_SeatStep):
    """The reverse, for a voter that stays after all."""

    name = "count-again"

    def take(self, context: Context) -> Outcome:
        Departures(context.store, context.clock, self.system, self.cluster).forget(self.server)
        return DONE


@dataclass(frozen=True, kw_only=True)
class WayOut:
    """How a host leaves its rafts. With an objection, it is held. Else it takes the step. With neither, it may go."""

    objection: str = ""
    steps: Sequence[Step] = ()
    """All that remain. Only the first is taken before the next look."""
    quorum: Quorum
    """Nomad's, for the engine's own guard."""
    leases: Sequence[str] = ()
    """Those of the rafts that it is in. The step, and the host's release, must be taken under them."""

    @property
    def step(self) -> Step | None:
        return next(iter(self.steps), None)


def is_server(host: Host, nomad: Cluster, consul: Sequence[Raft]) -> bool:
    return bool(host.server or nomad.seat_of(host) or _consul_seats(host, consul))


def seats_of_host(host: Host, nomad: Cluster, consul: Sequence[Raft]) -> list[tuple[Raft, Seat]]:
    seats = _consul_seats(host, consul)
    if seat := nomad.seat_of(host):
        seats.append((nomad.raft, seat))
    return seats


def seat_lost_by(step: Step, nomad: Cluster) -> DeadSeat | None:
    """The seat that counts as dead once this step is taken. It must count again if its host stays after all."""
    match step:
        case CountAsDead():
            return DeadSeat(system=step.system, cluster=step.cluster, server=step.server)
        case RetireServer():
            return DeadSeat(system="nomad", cluster=nomad.name, server=step.server)
    return None


def way_out(
    host: Host,
    nomad: Cluster,
    consul: Sequence[Raft],
    *,
    can_transfer: bool,
    can_prune: bool = True,
    avoid: Collection[str] = (),
) -> WayOut:
    """Every raft is asked before any is changed. `avoid` names servers that should not inherit Nomad's leadership."""
    why = f"{host.instance.id} is about to go"
    # Nothing in Consul is changed, so there a server always goes with its seat.
    consul_seats = _consul_seats(host, consul)
    objections = [raft.objection(seat.id, keeps_seat=True) for raft, seat in consul_seats]
    steps: list[Step] = [_count_as_dead(host, raft, seat, why) for raft, seat in consul_seats if not seat.released]
    leases = [raft.lease for raft, _ in consul_seats]

    seat = nomad.seat_of(host)
    prunes = can_prune and nomad.prunes
    server = seat.id if seat else host.server_id
    if server:
        step = _step_out_of_nomad(host, nomad, seat, can_transfer=can_transfer, prunes=prunes, avoid=avoid)
        gives_up_seat = isinstance(step, TransferLeadership) or (isinstance(step, RetireServer) and step.lasting)
        objections.append(nomad.raft.objection(server, keeps_seat=bool(seat) and not gives_up_seat))
        if step:
            steps.append(step)
        if isinstance(step, TransferLeadership):
            steps.append(RetireServer(target=step.target, why=why, host=step.host, server=server, lasting=prunes))
        leases.append(nomad.raft.lease)
    return WayOut(
        objection="; ".join(filter(None, objections)),
        steps=steps,
        quorum=nomad.raft.quorum(leaving=server),
        leases=leases,
    )


def _step_out_of_nomad(
    host: Host, nomad: Cluster, seat: Seat | None, *, can_transfer: bool, prunes: bool, avoid: Collection[str]
) -> Step | None:
    member = host.server
    why = "it is about to go"
    released = bool(seat and seat.released)
    if member is None or host.exempt:  # It cannot be named to Nomad, or must not be touched: it goes with its seat.
        return _count_as_dead(host, nomad.raft, seat, why) if seat and not released else None
    others = [voter for voter, healthy in nomad.quorum.voters.items() if healthy and voter != member.id]
    if nomad.leads(host) and can_transfer and others:
        next_leader = min(others, key=lambda voter: (voter in nomad.departing, voter in avoid, voter))
        why = "it leads, and it is about to go"
        return TransferLeadership(target=member.name, why=why, host=host.instance.id, server=member.id, to=next_leader)
    lasting = prunes and not nomad.leads(host)
    if released and not lasting:
        return None
    return RetireServer(target=member.name, why=why, host=host.instance.id, server=member.id, lasting=lasting)


def _consul_seats(host: Host, consul: Sequence[Raft]) -> list[tuple[Raft, Seat]]:
    return [(raft, seat) for raft in consul if (seat := raft.seat_at(host.instance.addresses))]


def _count_as_dead(host: Host, raft: Raft, seat: Seat, why: str) -> CountAsDead:
    return CountAsDead(
        target=f"{seat.address} in {raft}",
        why=f"{why}, and the other voters are a healthy majority",
        host=host.instance.id,
        system=raft.system,
        cluster=raft.cluster,
        server=seat.id,
    )
