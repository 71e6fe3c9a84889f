"""One invocation of the product, as the invariants need to know it, and what they all share."""

from dataclasses import dataclass, field

from lab.simulation.fleet.groups import Hold

DRAIN = "nomad-drain"
ROLL = "nomad-roll"
JOIN = "host-join"
HOST_DRAIN = "host-drain"
HOST_ROLL = "host-roll"
WORKFLOWS = {DRAIN: DRAIN, HOST_DRAIN: DRAIN, ROLL: ROLL, HOST_ROLL: ROLL, JOIN: JOIN}
"""For each function, the name under which its work is stored. The invariants know a workflow by that."""


@dataclass(eq=False, kw_only=True)
class Call:
    """It cannot know what happens after it `began`, since it may already have looked."""

    function: str
    began: int
    time: float
    hold: Hold | None = None
    by_hand: bool = False
    """Whether a person asked for it, and no event."""
    holds: set = field(default_factory=set)
    """The holds of ours that a function had attended to when it began."""
    joined: set = field(default_factory=set)
    """The systems that the host of its launch hook had joined when it began."""
    exempt: set = field(default_factory=set)
    """The hosts that were exempt when it began."""
    paused: bool = False
    """Whether a pause was in force at any time during it."""
    troubled: bool = False
    """Whether it crashed, or met an injected error or an outage."""
    asked: set = field(default_factory=set)
    silent: set = field(default_factory=set)
    """The systems that it called, and those of them that had no leader."""
    crashed: bool = False
    overlaps: bool = False
    """Whether it ran inside another, whose lease it may have found taken."""
    found_open: set = field(default_factory=set)
    sized: set = field(default_factory=set)

    @property
    def fix(self):
        return WORKFLOWS.get(self.function, self.function)

    def knows(self, moment):
        return moment is not None and moment < self.began


class Referee:
    """Judges one kind of write. `call` is the invocation that is writing."""

    def __init__(self, world, calls):
        self.world = world
        self.story = world.story
        self.tally = world.tally
        self.calls = calls

    @property
    def call(self):
        return self.calls[-1]
