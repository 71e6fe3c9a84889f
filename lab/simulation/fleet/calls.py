"""One invocation of the product, as the invariants need to know it."""

from dataclasses import dataclass, field

from lab.simulation.fleet.groups import Hold
from lab.simulation.hosts.world import Violation

DRAIN = "nomad-drain"
ROLL = "nomad-roll"


@dataclass(eq=False, kw_only=True)
class Call:
    """It cannot know what happens after it `began`, since it may already have looked."""

    fix: str
    began: int
    time: float
    hold: Hold | None = None
    exempt: set = field(default_factory=set)
    """The hosts that were exempt when it began."""
    paused: bool = False
    """Whether a pause was in force at any time during it."""
    troubled: bool = False
    """Whether it crashed, or met an injected error or an outage."""
    crashed: bool = False
    overlaps: bool = False
    """Whether it ran inside another, whose lease it may have found taken."""
    found_open: set = field(default_factory=set)
    sized: set = field(default_factory=set)

    def knows(self, moment):
        return moment is not None and moment < self.began


def broken(invariant, what):
    return Violation(f"[{invariant}] {what}")
