"""What a roll remembers: what it has changed, and so what it must put back. All else is read again on each pass."""

from typing import Literal, Self

from pydantic import AliasChoices, Field

from fleetmend.core.model import Json
from fleetmend.core.work import Origin, State, Wait
from fleetmend.fixes.lifecycle.roll.records import (
    Attempt,
    ClosedClient,
    GroupChange,
    HostSeat,
    RolledGroup,
    TerminatedHost,
    Withdrawal,
)
from fleetmend.fixes.shared.seats import DeadSeat

Phase = Literal[
    "starting", "growing", "draining", "retiring", "cleaning", "restoring", "shrinking", "done", "failed", "cancelled"
]


class RollState(State):
    """A roll of one or more groups. `step` and `steps` count old hosts."""

    phase: Phase
    groups: tuple[RolledGroup, ...] = ()
    stopped: str = ""
    """Why it is backing out. From then on it replaces nothing, and only its own surplus leaves."""
    is_ending: bool = False
    """It has set out to resume AZRebalance. That may then terminate hosts, so the roll takes no more."""
    replaced: int = 0
    change: GroupChange | None = None
    """The one that is not booked yet."""
    voters: dict[str, int] = Field({}, validation_alias=AliasChoices("voters", "consul_voters"))
    """How many healthy voters each cluster had when the roll began, by its key."""
    origins: dict[str, Origin] = Field({})
    """Each cluster that has known one of its hosts, by its key. `Work.origin` has the Nomad whose work it moves."""

    batch: tuple[str, ...] = ()
    """The instances that are leaving."""
    jobs: dict[str, int] = {}  # noqa: RUF012 - pydantic copies it
    """How many allocations each service job of this batch or an earlier one ran before the drain."""
    least_load: int | None = None
    """The least that the batch has had left to do. A drain makes progress only when this falls."""
    retiring: str = ""
    """The instance whose server the roll has set out to take out of raft."""
    retiring_from: tuple[str, ...] = ()
    """The keys of those rafts. An earlier release, which noted none, changed only Nomad's."""
    later_seats: tuple[DeadSeat, ...] = ()
    """Those that a host has yet to give up after the latest step out of a raft. Other servers wait for them."""
    unable: tuple[str, ...] = ()
    """The `inability` of each step that could not be taken for this batch. The next host's agent may answer."""

    closed: tuple[ClosedClient, ...] = ()
    """Each is opened again if its host stays."""
    counted: tuple[HostSeat, ...] = ()
    """The seats that it counts as dead. Each counts again if its host stays."""
    withdrawn: tuple[Withdrawal, ...] = ()
    """Each is taken back if its host stays."""
    gone: tuple[TerminatedHost, ...] = ()
    """Each is remembered until no cluster has anything left of it."""
    retired: dict[str, str] = {}  # noqa: RUF012
    """The raft id of each server that it took out, by its name, until that is pruned for good."""

    waits: tuple[Wait, ...] = ()
    """Every wait since the last progress, so that one which comes back keeps its deadline."""
    attempt: Attempt | None = None
    transfer_unsupported: bool = False
    fallbacks: dict[str, str] = {}  # noqa: RUF012
    """The first warning for each `inability` of the whole roll."""
    notes: tuple[str, ...] = ()
    """Warnings for the last report."""

    @property
    def names(self) -> list[str]:
        return sorted(group.name for group in self.groups)

    @property
    def has_noted_its_clusters(self) -> bool:
        """Not while it is starting, nor on the first pass after an earlier release."""
        return self.phase != "starting" and all(group.roles is not None for group in self.groups)

    @property
    def found(self) -> set[str]:
        """The instances of all its groups when the roll began."""
        return {instance for group in self.groups for instance in group.found}

    @property
    def all_gone(self) -> list[TerminatedHost]:
        """With the host whose termination is not booked yet."""
        if self.change and self.change.terminates:
            return [*self.gone, self.change.terminates]
        return list(self.gone)

    def options(self, subject: str) -> Json:
        return {"groups": tuple(self.names)}

    def group(self, name: str) -> RolledGroup:
        return next(group for group in self.groups if group.name == name)

    def with_group(self, new: RolledGroup) -> Self:
        return self.changed(groups=[new if group.name == new.name else group for group in self.groups])

    def with_closed(self, *new: ClosedClient) -> Self:
        return self.changed(closed=list({closed.node: closed for closed in (*self.closed, *new)}.values()))

    def with_batch(self, *instances: str) -> Self:
        """A job that fails on the new hosts must not keep a roll from backing out."""
        jobs = {} if self.stopped else self.jobs
        return self.changed(batch=instances, jobs=jobs, least_load=None, unable=()).progressed()

    def retiring_host(self, instance: str, cluster: str) -> Self:
        earlier = self.retiring_from if self.retiring == instance else ()
        return self.changed(retiring=instance, retiring_from=list(dict.fromkeys((*earlier, cluster))))

    def with_withdrawal(self, new: Withdrawal) -> Self:
        by_place = {(each.instance, each.cluster): each for each in (*self.withdrawn, new)}
        return self.changed(withdrawn=list(by_place.values()))

    def unable_to(self, inability: str, warning: str) -> Self:
        return self.changed(unable=sorted({*self.unable, inability}), fallbacks={inability: warning} | self.fallbacks)

    def without_traces(self, instance: str, cluster: str) -> Self:
        def without(gone: TerminatedHost) -> TerminatedHost:
            return gone.changed(traces=[trace for trace in gone.traces if trace.cluster != cluster])

        return self.changed(gone=[without(gone) if gone.instance == instance else gone for gone in self.gone])

    def noting(self, *notes: str) -> Self:
        return self.changed(notes=list(dict.fromkeys((*self.notes, *notes))))

    def progressed(self) -> Self:
        return self.changed(wait=None, waits=())

    @classmethod
    def from_first_release(cls, stored: Json) -> Self:
        if "ended" in stored:
            return cls(phase="done" if stored["status"] == "done" else "failed")
        groups = [
            RolledGroup(
                name=name,
                servers=size["servers"],
                clients=size["clients"],
                found=size["instances"],
                desired=size["desired"],
                maximum=size["maximum"],
                added=None,
                own_maximum=size["maximum"],
                stuck=stored.get("stuck", ""),
            )
            for name, size in stored["sizes"].items()
        ]
        batch = stored["batch"]
        phase: Phase = "draining" if batch else "cleaning"
        return cls(
            phase="restoring" if stored.get("undo") else phase,
            groups=tuple(groups),
            stopped=stored.get("failure", ""),
            replaced=stored["replaced"],
            batch=batch,
            jobs=stored.get("jobs") or {},
            retiring=batch[0] if batch and stored["retired"] else "",
            closed=tuple(
                ClosedClient(node=node, was_eligible=True, drain_before="", label="") for node in stored["marked"]
            ),
            gone=tuple(
                TerminatedHost(instance=instance, node=was["node"] or "", server=was["server"] or "")
                for instance, was in stored["gone"].items()
            ),
            retired=stored["retired"],
            transfer_unsupported=stored.get("no_transfer", False),
        )
