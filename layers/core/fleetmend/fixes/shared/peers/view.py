"""What one reading says about each host, and its way out. It makes no call."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from fleetmend.fixes.shared.participant import Exit, Membership, View, inability
from fleetmend.fixes.shared.peers.placing import Placed
from fleetmend.fixes.shared.peers.steps import HandOver
from fleetmend.fixes.shared.raft import Raft, Seat
from fleetmend.fixes.shared.seats import exit_with_seat
from fleetmend.systems.peers import PeerCluster

OWN_WORD = "If a new host does join beside the old one, set `joins_unattended: true` for this cluster"


@dataclass(eq=False, kw_only=True)
class PeerView(View):
    """A look at one cluster. It has no seats if the hosts are known to be none of the cluster's."""

    raft: Raft
    cluster: PeerCluster
    """Only its settings are read."""
    placed: Mapping[str, Placed] = field(default_factory=dict)
    departing: Collection[str] = ()
    cannot_grow: str = ""

    def __post_init__(self) -> None:
        self.min_voters = self.cluster.config.min_voters

    def membership(self, instance: str) -> Membership | None:
        seat = self._seat(instance)
        if seat is None:
            return None
        placed = self.placed[instance]
        return Membership(
            name=placed.peer.name,
            is_server=True,
            seat=seat,
            unready="it is not certain which host runs that server" if placed.ambiguous else _unready(seat),
            exempt=placed.instance.ignored,
            ambiguous=placed.ambiguous,
        )

    def exit_of(self, instance: str, *, avoid: Collection[str] = (), unable: Collection[str] = ()) -> Exit | None:
        """It always goes with its seat, since a peer that is removed alive cannot come back."""
        seat = self._seat(instance)
        if seat is None:
            return None
        with_seat = exit_with_seat(instance, self.raft, seat)
        placed = self.placed[instance]
        may_be_touched = not placed.ambiguous and not placed.instance.ignored
        successor = self._successor(seat, avoid)
        if not (seat.leader and may_be_touched and successor and self.can_hand_over(unable=unable)):
            return with_seat
        hand_over = HandOver(
            system=self.raft.system,
            cluster=self.raft.cluster,
            host=instance,
            target=f"{placed.peer.name} in {self.raft}",
            why="it leads, and it is about to go",
            server=seat.id,
            to=successor,
        )
        return replace(with_seat, steps=[hand_over, *with_seat.steps])

    def can_hand_over(self, *, unable: Collection[str] = ()) -> bool:
        return inability(self.raft.lease, HandOver) not in unable

    def objection_to_replacing(self, instance: str) -> str:
        placed = self.placed.get(instance)
        if placed is None:
            return ""
        if self.cannot_grow:
            return self.cannot_grow
        if not self._has_a_fixed_identity(placed):
            return ""
        return (
            f"{placed.peer.name} goes by {placed.peer.host}, which looks like a fixed name or address that a "
            f"replacement gets only after the old host is gone. {OWN_WORD}"
        )

    def is_in_its_replacements_way(self, instance: str) -> bool:
        """Where seats are only reported, that is because a disk goes to the replacement."""
        placed = self.placed.get(instance)
        if placed is None:
            return False
        blocks_joins = self.cluster.grows_only_while_all_answer and bool(placed.peer.doubt)
        return blocks_joins or bool(self.cluster.removal_is_off) or self._has_a_fixed_identity(placed)

    def _has_a_fixed_identity(self, placed: Placed) -> bool:
        return not self.cluster.config.joins_unattended and not _goes_by_its_instance(placed)

    def _seat(self, instance: str) -> Seat | None:
        placed = self.placed.get(instance)
        return next((seat for seat in self.raft.seats if placed and seat.id == placed.peer.id), None)

    def _successor(self, leader: Seat, avoid: Collection[str]) -> str:
        avoided = {self.placed[instance].peer.id for instance in avoid if instance in self.placed}
        return self.raft.successor(leader, departing=self.departing, avoided=avoided)


def _unready(seat: Seat) -> str:
    if seat.objection:
        return f"its server {seat.objection}"
    return "" if seat.voter else "its server has no vote yet"


def _goes_by_its_instance(placed: Placed) -> bool:
    """Raft knows it by its first address, or by a name that is made from that or from its id, as EC2's own are."""
    host, instance = placed.peer.host, placed.instance
    return host == instance.address or instance.id in host or instance.address.replace(".", "-") in host
