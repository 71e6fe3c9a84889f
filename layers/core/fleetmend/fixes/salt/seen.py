"""All that one pass of salt-wake knows when it plans."""

from dataclasses import dataclass, field

from fleetmend.core.model import Json
from fleetmend.fixes.salt.hosts import Host
from fleetmend.systems.salt import BadKey


@dataclass
class Seen:
    """One master's keys, what the wake-up has heard of each so far, and the silent minions' hosts."""

    now: float
    state: Json
    """`began` names the wake-up, `round` is the one in hand, and it may start at `due`."""
    keys: dict[str, str] = field(default_factory=dict)
    rotating: bool = False
    marks: dict[str, Json] = field(default_factory=dict)
    """For each minion that this wake-up has pinged: the last `round`, and `addresses` if it answered."""
    hosts: dict[str, Host] = field(default_factory=dict)
    problem: str = ""
    restarted: Json = field(default_factory=dict)
    bad_keys: tuple[BadKey, ...] = ()
    siblings: dict[str, dict[str, Json]] = field(default_factory=dict)
    """The marks of this wake-up's pings through each other master that can be asked."""
    unheard: dict[str, str] = field(default_factory=dict)
    """The other masters that could not be asked in this wake-up, and why."""
    elsewhere: dict[str, str] = field(default_factory=dict)
    """The other master that a minion has answered since this wake-up began."""
    displaced: dict[str, str] = field(default_factory=dict)
    """For a silent minion, another one that has answered from its host since."""
    deaf: dict[str, str] = field(default_factory=dict)
    """For a silent minion, its master, if that has heard no minion at all in this run."""
    restarted_hosts: set[str] = field(default_factory=set)
    """The instances whose minion was restarted lately, by any master's wake-up."""

    def answered(self, name: str) -> bool:
        return "addresses" in self.marks.get(name, ())
