"""What a cluster may keep of a host that a roll has terminated. From the command line, no event cleans that up."""

from dataclasses import dataclass

from fleetmend.core.model import Quorum
from fleetmend.core.steps import Step
from fleetmend.core.work import Record


class Trace(Record):
    """How one cluster's records of a terminated host are found. EC2 forgets the addresses."""

    cluster: str
    """The participant's key."""
    instance: str
    addresses: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Leftover:
    """One record of a terminated host."""

    trace: Trace
    removal: Step | None
    """None while it shows a sign of life, or the quorum cannot spare its seat. If it is `kept`, the record stays."""
    has_seat: bool = False
    quorum: Quorum | None = None
