"""What a drain remembers: its notice, and what it has changed. All else is read again in each pass."""

from typing import Literal, Self

from pydantic import Field

from fleetmend.core.model import HOOK_LIMIT, Hook, Json
from fleetmend.core.work import Origin, Record, State
from fleetmend.fixes.shared.seats import DeadSeat

Phase = Literal[
    "looking",
    "draining",
    "withdrawing",
    "retiring",
    "releasing",
    "released",
    "returning",
    "cancelling",
    "done",
    "failed",
    "cancelled",
]
Role = Literal["unknown", "client", "server"]

SPOT_NOTICE = 120
"""Seconds from a Spot warning until AWS takes the host."""
SPOT_MARGIN = 30
"""Of a Spot warning's two minutes, this much is left for tasks to stop."""
OVERTIME = 60
"""How long after the deadline a forced drain is waited for."""


class DrainedNode(Record):
    """The client that we drained, and how it was before."""

    id: str
    was_eligible: bool
    was_draining: bool = False
    label: str = ""
    """What our drain carries in Nomad. The first release set none."""
    drain_before: str = ""
    """Its `last_drain` before ours."""


class Withdrawal(Record):
    """Our taking of the host's services out of one cluster's answers. It is stored before the first try."""

    step: str = ""
    """The name of the step that was tried last. Empty if the next one has yet to be tried."""
    lapses: str = ""
    """As in `Services`."""
    taken: bool = False
    """That step has succeeded."""
    problem: str = ""
    """Why its last try did not."""
    tried_late: bool = False
    """That step was planned when no time was left, so it gets no further try."""
    redone_late: bool = False
    """Somebody undid that step when no time was left, and it was planned anew. That happens once."""
    restoring: bool = False
    """That step puts the services back."""
    nothing_left_since: float | None = None
    """Since when the returned host has been a ready member that shows nothing to put back."""


class DrainState(State):
    """One host's drain. With neither a hook nor a Spot warning, a person has asked for it."""

    phase: Phase = "looking"
    run: str = ""
    """The run that set the deadline."""
    since: float
    """When the notice was given."""
    deadline: float
    """When Nomad stops what is left on a client. A server is held beyond it, until `limit`."""
    hook: Hook | None = None
    spot_warning: float | None = None
    """When it was given."""
    hook_ends: float | None = None
    """When AWS takes the host whatever we say. It is only shown."""
    addresses: tuple[str, ...] = ()
    shared_addresses: tuple[str, ...] = ()
    """Those that another instance has too."""
    role: Role = "unknown"
    """Once any cluster has shown it as a server it stays one, whatever is heard later."""
    drained: DrainedNode | None = None
    deadline_in_nomad: float | None = None
    """The deadline that Nomad was last given."""
    jobs: dict[str, int] = Field({})
    """How many allocations each of its service jobs ran, when we first saw it there."""
    seats: tuple[DeadSeat, ...] = ()
    """All that it was seen to have. They become `dead_seats` if it goes without a release."""
    dead_seats: tuple[DeadSeat, ...] = ()
    later_seats: tuple[DeadSeat, ...] = ()
    """Those that it has yet to give up after its latest step out of a raft. Other servers wait for them."""
    may_have_left_raft: bool = False
    """Set before the step, because a crash can hide its outcome."""
    transfer_unsupported: bool = False
    prune_denied: bool = False
    """These three are about the drain's own Nomad cluster. The next two say the same of the other systems."""
    rafts_left: tuple[str, ...] = ()
    unable: dict[str, str] = Field({})
    """Why, for each `inability`."""
    withdrawals: dict[str, Withdrawal] = Field({})
    origins: dict[str, Origin] = Field({})
    """Both by participant key. `Work.origin` has the drain's own Nomad cluster."""
    thin_rafts: dict[str, str] = Field({})
    """The warning for each raft that it has taken below three voters, which no later look could tell."""
    whole_host: bool = False
    """Something other than a person's nomad-drain has asked for it."""
    was_cleared: bool = False
    """Every cluster was asked, and nothing spoke against moving its work."""
    work_has_moved: bool = False
    services_are_out: bool = False
    """How far the last pass came, for the host's drains in the other Nomad clusters. Time that is up counts too."""
    released_at: float | None = None

    @property
    def has_begun(self) -> bool:
        return self.was_cleared or self.deadline_in_nomad is not None

    @property
    def can_be_held(self) -> bool:
        return self.spot_warning is None

    @property
    def has_something_to_put_back(self) -> bool:
        return bool(self.drained or self.dead_seats or self.withdrawals)

    @property
    def lapsing(self) -> dict[str, Withdrawal]:
        """The withdrawals that end by themselves unless they are repeated."""
        return {cluster: withdrawal for cluster, withdrawal in self.withdrawals.items() if withdrawal.lapses}

    @property
    def is_taken_by_aws(self) -> bool:
        return self.hook is not None or self.spot_warning is not None

    @property
    def can_be_cancelled(self) -> bool:
        return not self.is_taken_by_aws or self.phase == "returning"

    @property
    def needs_its_event(self) -> bool:
        return self.is_taken_by_aws or self.phase == "returning"

    @property
    def limit(self) -> float:
        """When the work ends, whatever is seen."""
        if self.hook:
            return self.since + HOOK_LIMIT
        if self.spot_warning is not None:
            return self.spot_warning + SPOT_NOTICE + OVERTIME
        return self.deadline + OVERTIME

    def options(self, subject: str) -> Json:
        return {"instance_ids": (subject,)}

    def is_released_from(self, hook: Hook | None) -> bool:
        """It only waits for the host to stop, and a request with this hook asks for nothing new."""
        return self.phase == "released" and hook in (None, self.hook)

    def with_dead_seats(self, *seats: DeadSeat) -> Self:
        return self.changed(dead_seats=list(dict.fromkeys((*self.dead_seats, *seats))))

    def with_withdrawal(self, cluster: str, withdrawal: Withdrawal | None) -> Self:
        others = {key: other for key, other in self.withdrawals.items() if key != cluster}
        return self.changed(withdrawals=others | {cluster: withdrawal} if withdrawal else others)

    @classmethod
    def from_first_release(cls, stored: Json) -> Self:
        node = stored.get("node")
        since = stored.get("since", 0)
        drained = DrainedNode(id=node, was_eligible=stored.get("eligible", False)) if node else None
        if "ended" in stored:
            return cls(phase="done", since=since, deadline=since, drained=drained)
        return cls(
            phase="draining" if node else "retiring",
            since=since,
            deadline=stored["deadline"],
            role="server" if stored["server"] else "client",
            drained=drained,
            deadline_in_nomad=stored["deadline"] if stored.get("drained") else None,
            jobs=stored["jobs"],
            transfer_unsupported=stored.get("no_transfer", False),
        )
