"""Voters that go with their seats. Only the store is changed, so that no other drain or roll counts on them."""

from fleetmend.core.context import Context
from fleetmend.core.model import DONE, Outcome
from fleetmend.core.work import Record
from fleetmend.fixes.shared.participant import ClusterStep, Exit, SeatStep
from fleetmend.fixes.shared.raft import Departures, Raft, Seat


class DeadSeat(Record):
    """A raft seat that counts as dead on our word."""

    system: str
    cluster: str
    server: str

    @property
    def lease(self) -> str:
        return f"{self.system}/{self.cluster}"

    def count_as_dead(self, context: Context, instance: str, *, may_stay: bool = False) -> None:
        """Tells every other drain and roll. `instance` is its host, and `may_stay` is as in `Departures`."""
        departures = Departures(context.store, context.clock, self.system, self.cluster)
        departures.count_as_dead(self.server, may_stay=may_stay, instance=instance)


class CountAsDead(ClusterStep, SeatStep):
    """For a voter that goes with its seat."""

    name = "count-as-dead"

    def take(self, context: Context) -> Outcome:
        seat = DeadSeat(system=self.system, cluster=self.cluster, server=self.server)
        seat.count_as_dead(context, self.host, may_stay=self.may_stay)
        return DONE


class CountAgain(ClusterStep):
    """The reverse, for a voter that stays after all."""

    name = "count-again"
    server: str

    def take(self, context: Context) -> Outcome:
        Departures(context.store, context.clock, self.system, self.cluster).forget(self.server)
        return DONE


def exit_with_seat(instance: str, raft: Raft, seat: Seat) -> Exit:
    """The way out that is always open, because it changes nothing in the cluster."""
    step = CountAsDead(
        target=f"{seat.address} in {raft}",
        why=f"{instance} is about to go with its seat, so nobody may count on its vote",
        host=instance,
        system=raft.system,
        cluster=raft.cluster,
        server=seat.id,
    )
    return Exit(server=seat.id, steps=[] if seat.is_released_for(instance) else [step], keeps_seat=True)
