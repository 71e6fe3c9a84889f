"""What one look shows of an etcd cluster."""

from __future__ import annotations  # Otherwise `Work[State]` builds a model while a function starts.

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

from fleetmend.core.config import EtcdCluster
from fleetmend.core.model import Quorum, Request
from fleetmend.core.work import Work
from fleetmend.fixes.etcd.state import State
from fleetmend.systems.etcd import Member


class Absence(Enum):
    """Why a host was not inspected."""

    EXEMPT = "exempt"
    UNREACHABLE = "unreachable"
    UNLISTED = "unlisted"
    """It was a member earlier in the roll and still exists, but the config does not select it."""


class AbsentHost(NamedTuple):
    """A host that exists, and of which nothing is known."""

    kind: Absence
    why: str


class DependantUnit(NamedTuple):
    """A unit that talks to etcd."""

    host: str
    unit: str
    ca_file: str = ""
    """Where it keeps the CAs that it trusts, if the config says."""

    def __str__(self) -> str:
        return f"{self.unit} on {self.host}"


@dataclass(frozen=True, kw_only=True)
class SeenCluster:
    """All that a plan goes by. A host that is in neither `members` nor `absent` is gone."""

    now: float
    config: EtcdCluster
    run: str
    took: float = 0
    """Seconds from `now` to the end of the look."""
    by_person: bool = False
    cancelled: bool = False
    previous: Work[State] | None = None
    """The roll that ended last."""
    triggers: int = 0
    settling: int = 0
    """Seconds until the uploads count as ended. Nothing is looked at before."""

    members: Sequence[Member] = ()
    absent: Mapping[str, AbsentHost] = field(default_factory=dict)
    dependants: Sequence[DependantUnit] = ()
    absent_dependants: Mapping[str, AbsentHost] = field(default_factory=dict)
    let_go: Mapping[str, str] = field(default_factory=dict)
    """By raft id, the instance of each voter that a drain or a roll has released. It may stop at any moment."""
    problem: str = ""
    """Why the lists of members and dependants may be incomplete."""
    sources_read: bool = True
    """Whether this look has asked Puppet's directory or ACM for newer files."""

    def member(self, name: str) -> Member | None:
        return next((member for member in self.members if str(member) == name), None)

    def others(self, name: str) -> list[Member]:
        return [member for member in self.members if str(member) != name]

    @property
    def blind_spot(self) -> str:
        """Why this look does not show all that a step depends on."""
        hosts = (*self.absent.values(), *self.absent_dependants.values())
        return self.problem or next((host.why for host in hosts if host.kind != Absence.UNLISTED), "")

    @property
    def quorum(self) -> Quorum:
        leader = next((str(member) for member in self.members if member.leads), "")
        return Quorum(leader, {str(member): member.healthy for member in self.members})

    @property
    def with_newer_files(self) -> list[Member]:
        return [member for member in self.members if member.source and member.source.digest != member.staged_digest]

    def restaged(self) -> SeenCluster:
        """As it will be once the newest files are staged."""
        return replace(self, members=list(map(_restaged, self.members))) if self.with_newer_files else self


def _restaged(member: Member) -> Member:
    if not member.source:
        return member
    sides = {port: replace(side, wanted=member.source.material) for port, side in member.sides.items()}
    return replace(member, sides=sides, staged_digest=member.source.digest)


def settling(config: EtcdCluster, request: Request, *, last_event: float, now: float) -> int:
    """A certificate, its key and its CA arrive one after another, and on one host after another."""
    if request.mode == "plan" or request.trigger == "person":
        return 0
    return max(0, math.ceil(config.settle - abs(now - last_event)))
