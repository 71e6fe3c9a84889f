"""What a system supplies, so that hosts can join and leave its clusters in a drain, a roll or a join.

A `Participant` talks to one cluster. Each look gives a `View`, which answers questions without another call, so that a
plan stays a pure function.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fleetmend.core.config import Voting
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Outcome
from fleetmend.core.steps import Step
from fleetmend.fixes.shared.leftovers import Leftover, Trace
from fleetmend.fixes.shared.raft import Raft, Seat, title_of


class ClusterStep(Step):
    """A step that names its cluster. The outcome `kept` says that it cannot be taken here, and its detail says why."""

    system: str
    cluster: str


class SeatStep(Step):
    """Once it is taken, the server's seat counts as dead. It must count again if its host stays after all."""

    server: str
    may_stay: bool = False
    """As in `Departures.count_as_dead`."""


@dataclass(frozen=True, kw_only=True)
class Membership:
    """What one host is in one cluster."""

    name: str
    """What the cluster calls it."""
    is_server: bool = False
    """It has a seat, or runs a live server that may get one."""
    is_client: bool = False
    """It runs a client that is not down. In Nomad, a host can be both."""
    seat: Seat | None = None
    unready: str = ""
    """Why it is not a ready client, or not a healthy voter that has caught up. Empty once it has joined."""
    exempt: bool = False
    ambiguous: bool = False
    """Another instance has its address too, so nothing there may be touched."""


@dataclass(frozen=True, kw_only=True)
class Exit:
    """How a server leaves one raft."""

    server: str
    """Its raft id."""
    steps: Sequence[Step] = ()
    """All that remain. Only the first is taken before the next look."""
    keeps_seat: bool
    """It goes with its seat, or may get that back. The voters that stay must then be a majority of all seats."""


@dataclass(frozen=True, kw_only=True)
class Services:
    """Whether a cluster sends requests to a host, and how to change that."""

    withdraw: ClusterStep | None = None
    """None if they are out of the cluster's answers already, or if no way is left to take them out."""
    restore: ClusterStep | None = None
    """Takes back a withdrawal that is still fleetmend's own. None if there is none."""
    lapses: str = ""
    """Why the withdrawal will end by itself. It is then repeated on each pass, for as long as the host runs."""


@dataclass(frozen=True, kw_only=True)
class Served:
    """A service that passes on a host, or would but for fleetmend's withdrawal. The others go by their instance ids."""

    name: str
    registered_on: Collection[str]
    passes_on: Collection[str]


@dataclass(frozen=True, kw_only=True)
class Serving:
    """The services that would be lost with a host. Those that move with its work are not among them."""

    services: Sequence[Served] = ()
    doubt: str = ""
    """Why there may be more."""


class View(ABC):
    """One look at one cluster, for some hosts. Each is named by its instance id."""

    raft: Raft
    min_voters: int | None = None
    server_addresses: Collection[str] = ()
    """Given by a system that leaves `raft` empty when it looks at clients alone."""

    @abstractmethod
    def membership(self, instance: str) -> Membership | None:
        """None if the cluster does not know the host. One that it lists as failed or down is known, and `unready`."""

    @abstractmethod
    def exit_of(self, instance: str, *, avoid: Collection[str] = (), unable: Collection[str] = ()) -> Exit | None:
        """None if the host has no server here.

        `avoid` names the instances that should not inherit the leadership. `unable` has the `inability` of each kind
        of step that has turned out `kept`, so that the next best way is chosen.
        """

    def can_hand_over(self, *, unable: Collection[str] = ()) -> bool:
        """Whether its leader can choose a successor, as far as is known without trying."""
        return False

    def objection_to_replacing(self, instance: str) -> str:
        """Why no new host could join by itself while this one still runs, which is the order of a roll."""
        return ""

    def is_in_its_replacements_way(self, instance: str) -> bool:
        """Whether a new host may be unable to join until this one is gone. A drain then does not wait for one."""
        return False

    def services_of(self, instance: str, *, unable: Collection[str] = ()) -> Services | None:
        """None if the cluster sends the host no requests, or has no say in that."""
        return None


class Participant(ABC):
    """One cluster's part in a drain, a roll or a join."""

    system: str
    config: Voting
    step_types: tuple[type[Step], ...]

    @abstractmethod
    def look(self, instances: Sequence[Instance], *, leaving: Collection[str], shared: Collection[str]) -> View:
        """Raises if the cluster cannot say: it is silent, has no leader, or may be hiding something from the token.

        For the instances that are `leaving`, all is read that `exit_of` and `services_of` need, and the other voters
        are probed. `shared` are the addresses that another instance has too.
        """

    @abstractmethod
    def take(self, step: Step) -> Outcome:
        """Any step may be taken twice, after a crash."""

    def leftovers(self, traces: Sequence[Trace]) -> Sequence[Leftover]:
        """What the cluster still has of these terminated hosts, and may remove."""
        return ()

    @property
    def key(self) -> str:
        """As its raft's `lease`. States name a participant by it."""
        return f"{self.system}/{self.config.name}"

    def runs_work(self, instance: str, view: View) -> bool:
        """Whether the cluster may have work or services on a host. `view` is its own, with that host `leaving`."""
        return view.membership(instance) is not None

    def serving(self, instance: str, others: Collection[str], view: View) -> Serving:
        """What the host serves, and how that stands on the `others`. `view` is its own, of all these hosts."""
        return Serving()

    def raft_ids(self, view: View) -> set[str]:
        """Of all its servers. `view` is its own. A system whose views may leave out the seats must ask for them."""
        return {seat.id for seat in view.raft.seats}

    def for_reading(self) -> "Participant":
        """The same cluster for a caller that only looks, and whose role may not read a token that changes raft."""
        return self

    def owns(self, step: Step) -> bool:
        is_for_this_cluster = isinstance(step, ClusterStep) and f"{step.system}/{step.cluster}" == self.key
        return is_for_this_cluster and isinstance(step, self.step_types)

    def __str__(self) -> str:
        return f"{title_of(self.system)} {self.config.name}"


def inability(cluster_key: str, step: type[Step] | Step) -> str:
    """How a state notes that this kind of step cannot be taken in that cluster."""
    return f"{step.name} in {cluster_key}"
