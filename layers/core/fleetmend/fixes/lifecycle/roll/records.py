"""The parts of a roll's state: its groups, and each thing that it has changed."""

from typing import Literal

from fleetmend.core.work import Record
from fleetmend.fixes.shared.leftovers import Trace
from fleetmend.systems.autoscaling import Template

LABEL = "fleetmend nomad-roll"
"""Nomad keeps it with each drain that a roll begins."""


class Role(Record):
    """What a group's hosts were in one cluster when the roll began. A replacement must become the same."""

    cluster: str
    """The participant's key."""
    server: bool
    client: bool


class RolledGroup(Record):
    """One Auto Scaling group, and the roll's part in its size."""

    name: str
    servers: bool
    clients: bool
    """Whether it had a server of any cluster, and a client whose work the roll moves, when the roll began."""
    roles: tuple[Role, ...] | None = None
    """An earlier release did not record them."""
    found: tuple[str, ...]
    """Its instances when the roll began."""
    targets: tuple[Template, ...] = ()
    """What it launched from then, and whatever it has launched from since. A host on any of these is not old."""
    desired: int
    maximum: int
    """Both as the roll last saw or set them. Any other value is somebody else's change."""
    added: int | None = 0
    """How much of `desired` is the roll's surplus. The first release did not record it."""
    own_maximum: int
    """The maximum to put back."""
    least_size: int | None = None
    """The smallest that it has been without the surplus. None until somebody else changes its size."""
    replaced: int = 0
    """How many of its old hosts the roll has terminated."""
    system_jobs: tuple[str, ...] = ()
    """Those of its old hosts that must run on a new one."""
    services: tuple[str, ...] = ()
    """Those of its old hosts that must pass on the new ones."""
    not_serving: tuple[str, ...] = ()
    """The new hosts that lack the service for which the roll is waiting. A back-out sheds them first."""
    stuck: str = ""
    """Why its surplus cannot be shed."""
    rebalancing: Literal["untouched", "suspending", "suspended", "denied", "overruled"] = "untouched"
    """What the roll has done to AZRebalance. While it is `suspending`, the call may have been made.

    It is `overruled` once somebody else has resumed it. From then on the roll neither suspends nor resumes it.
    """
    suspended_at: float = 0
    failed_resumes: int = 0
    misplaced: int = 0
    """How many hosts were in the wrong zone, when the roll last grew the group to mend that. 0 if it has not."""
    leaves_zones: bool = False
    """A host that was to even them out never joined, so it launches no other."""

    @property
    def is_evening_out(self) -> bool:
        """The roll has grown the group to even out its zones."""
        return self.misplaced > 0

    @property
    def owes_resume(self) -> bool:
        return self.rebalancing in ("suspending", "suspended")

    @property
    def will_rebalance(self) -> bool:
        """The roll has suspended AZRebalance, and that ends with the roll or has ended already."""
        return self.owes_resume or self.rebalancing == "overruled"

    @property
    def own_size(self) -> int:
        return self.desired - self.surplus

    @property
    def surplus(self) -> int:
        return self.added or 0


class ClosedClient(Record):
    """A client that the roll has closed to new work: it has made it ineligible, or has drained it."""

    node: str
    was_eligible: bool
    """If so, it is made eligible again should its host stay."""
    drain_before: str
    """Its `last_drain` before the roll touched it."""
    label: str = LABEL
    drained: bool = False


class HostSeat(Record):
    """A drain's `DeadSeat`, with its host: a roll has many hosts, and each may stay or go."""

    instance: str
    system: str
    cluster: str
    server: str


class Withdrawal(Record):
    """The roll has set out to take a host's services out of one cluster's answers."""

    instance: str
    cluster: str
    lapses: bool = False


class TerminatedHost(Record):
    """A host that the roll has terminated, and the ids of what it may have left behind."""

    instance: str
    node: str = ""
    server: str = ""
    """Both in the Nomad cluster whose work the roll moves."""
    traces: tuple[Trace, ...] = ()


class GroupChange(Record):
    """A resize or a termination. It is stored before it is made, and counts once the group shows it."""

    group: str
    desired: int
    maximum: int
    """The group's sizes afterwards."""
    terminates: TerminatedHost | None = None
    replaces: bool = False
    """The host is an old one, and not surplus."""
    evens_out: int = 0
    """What `RolledGroup.misplaced` becomes."""
    at: float
    accepted: bool = False
    """AWS has answered the call. After a crash it may have been made all the same."""


class Attempt(Record):
    """The last thing that the roll set out to do, and how often in a row."""

    what: str
    count: int
