"""All that a drain or a roll does in a raft without gossip."""

from dataclasses import replace

from fleetmend.core.model import Action, Json
from fleetmend.core.steps import Step
from fleetmend.fixes.shared.participant import ClusterStep


class HandOver(ClusterStep):
    """Makes another voter the leader."""

    name = "hand-over"
    server: str
    to: str

    def action(self) -> Action:
        return replace(super().action(), voter=self.server, returns=True)


class RemoveSeat(ClusterStep):
    """The clean-up's removal, for a host that a roll has terminated."""

    name = "remove-seat"
    key: str
    voter: str
    record: Json

    def action(self) -> Action:
        return replace(super().action(), voter=self.voter)


class KeepSeat(ClusterStep):
    """Changes nothing. It has the roll report a seat that the clean-up would not remove either."""

    name = "keep-seat"
    command: str

    def action(self) -> Action:
        return replace(super().action(), quiet=True)


STEPS: tuple[type[Step], ...] = (HandOver, RemoveSeat, KeepSeat)
