"""Servers that got their vote only after their host was let go. Their drains saw no seat, so they marked none as dead.

Another hook can keep such a host running for hours, and all that time its server looks as healthy as any.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.hosts import Instance
from fleetmend.core.state import Cell
from fleetmend.core.work import Key, read_work
from fleetmend.fixes.lifecycle.drain.siblings import is_clear
from fleetmend.fixes.lifecycle.drain.spec import SPEC
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.systems import EVERY_CLUSTER
from fleetmend.fixes.lifecycle.voters import seats_of_host
from fleetmend.fixes.shared.participant import View
from fleetmend.fixes.shared.raft import RELEASED_FOR, Raft, Seat
from fleetmend.fixes.shared.seats import DeadSeat


def discount_late_voters(views: Sequence[View], leaving: Collection[str], context: Context) -> None:
    """Marks their seats as released, in each view in which a leaving host has a seat. Raises if EC2 does not answer."""
    own = {(raft.lease, seat.id) for instance in leaving for raft, seat in seats_of_host(instance, views)}
    affected = [view for view in views if any(lease == view.raft.lease for lease, _ in own)]

    def is_counted_on(raft: Raft, seat: Seat) -> bool:
        return seat.is_healthy_voter and (raft.lease, seat.id) not in own

    addresses = {seat.address for view in affected for seat in view.raft.seats if is_counted_on(view.raft, seat)}
    if not addresses:
        return
    drains = [(host, drain) for host in context.provider.by_address(addresses) if (drain := _let_go(host, context))]

    def is_late(raft: Raft, seat: Seat) -> bool:
        """A seat that the drain did see is marked as dead by that drain, and counts again by its word."""
        name = DeadSeat(system=raft.system, cluster=raft.cluster, server=seat.id)
        return any(seat.address in host.addresses and name not in drain.seats for host, drain in drains)

    for view in affected:
        raft = view.raft
        late = [seat for seat in raft.seats if is_counted_on(raft, seat) and is_late(raft, seat)]
        view.raft = replace(raft, seats=[replace(seat, released=True) if seat in late else seat for seat in raft.seats])


def _let_go(host: Instance, context: Context) -> DrainState | None:
    """The drain that has left the host to AWS, unless that is long ago or the host has been started again since."""
    finisher = context.config.nomad[-1].name if context.config.nomad else EVERY_CLUSTER
    key = Key(SPEC.stored_as, finisher, host.id)
    stored = Cell(context.store, "work", str(key)).read()
    if not stored:
        return None
    work = read_work(key, stored, DrainState)
    drain = work.state
    if not drain.is_taken_by_aws or host.started > drain.since:
        return None
    is_going = context.clock() - work.ended.at < RELEASED_FOR if work.ended else is_clear(drain)
    return drain if is_going else None
