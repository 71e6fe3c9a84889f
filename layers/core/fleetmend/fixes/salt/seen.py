"""All that one pass of salt-wake knows when it plans."""

from __future__ import annotations  # Otherwise `Work[State]` builds a model while a function starts.

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from fleetmend.core.config import SaltMaster
from fleetmend.core.machine import Triggers
from fleetmend.core.work import Work
from fleetmend.fixes.salt.hosts import Host
from fleetmend.fixes.salt.pings import NOT_PINGED, PingRecord
from fleetmend.fixes.salt.restarts import LastRestart
from fleetmend.fixes.salt.state import State
from fleetmend.systems.salt import BadKey


@dataclass(frozen=True)
class ApprovedRun:
    """The run that an operator has reviewed, and the identities of the targets that it listed."""

    run: str
    targets: Collection[str]
    cancelled: bool = False
    """The work that it was given for was cancelled."""


@dataclass(frozen=True, kw_only=True)
class SaltSeen:
    """One master's keys, what the wake-up has heard of each so far, and the silent minions' hosts.

    The mappings go by the minion's name, unless they say otherwise.
    """

    now: float
    pass_began: float
    """When this pass turned to its first master."""
    config: SaltMaster
    window: float
    """The cap's window, in which a minion is restarted only once."""

    run: str
    preview: bool = False
    by_event: bool = False
    approval: ApprovedRun | None = None
    cancelled: bool = False
    triggers: Triggers = field(default_factory=Triggers)
    previous: Work[State] | None = None

    outage: str = ""
    """Why the master could not list its keys."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """The fingerprint of each accepted key."""
    rotating: bool = False
    bad_keys: tuple[BadKey, ...] = ()
    denied: Mapping[str, str] = field(default_factory=dict)
    """The digest of another key that was offered under an accepted one's name."""
    pings: Mapping[str, PingRecord] = field(default_factory=dict)
    """For each minion that this wake-up has pinged."""

    pings_elsewhere: Mapping[str, Mapping[str, PingRecord]] = field(default_factory=dict)
    """Like `pings`, for each other master that can be asked: by that master, and then by the minion."""
    unheard: Mapping[str, str] = field(default_factory=dict)
    """The other masters that could not be asked in this wake-up, and why."""
    answered_elsewhere: Mapping[str, str] = field(default_factory=dict)
    """The other master that a minion has answered since this wake-up began."""
    restarted: Mapping[str, LastRestart] = field(default_factory=dict)
    restarted_hosts: Collection[str] = ()
    """The instances whose minion was restarted lately, by any master's wake-up."""

    last_heard: Mapping[str, float] = field(default_factory=dict)
    """For each minion that no master hears: when one last did, or 0."""
    silence_told: Collection[str] = ()
    denial_told: Collection[str] = ()
    """The minions of which an earlier report has warned: that they are silent, or that a key was denied."""

    without_ec2: bool = False
    """No AWS is configured, so there are no `hosts`."""
    hosts: Mapping[str, Host] = field(default_factory=dict)
    problem: str = ""
    """Why the hosts are unknown."""
    replaced_by: Mapping[str, str] = field(default_factory=dict)
    """For a silent minion, another one that has answered from its host since."""
    deaf_master_of: Mapping[str, str] = field(default_factory=dict)
    """For a silent minion, its master, if that has heard no minion at all in this wake-up."""

    def answered(self, name: str) -> bool:
        return self.pings.get(name, NOT_PINGED).answered

    def silent(self) -> list[str]:
        """The minions that have not answered this master in this wake-up."""
        return [name for name in self.keys if not self.answered(name)]

    @property
    def settled_at(self) -> float:
        """When a new wake-up may send its first ping. A time that a fast clock has stored does not put it off."""
        last_event = min(self.triggers.last_event, self.now)
        return max(self.now, last_event + self.config.settle)

    def is_due(self, due: float) -> bool:
        """A pass that comes up to a second early is not sent away."""
        return self.now >= due - 1
