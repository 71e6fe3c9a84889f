"""What one pass of consul-zombies has seen. It is all that the plan goes by."""

from dataclasses import dataclass, field

from fleetmend.core.model import Json
from fleetmend.core.state import digest
from fleetmend.fixes.consul.zombies.agent_witness import AgentAnswers
from fleetmend.fixes.consul.zombies.entries import Entry
from fleetmend.fixes.consul.zombies.witnesses import Witnesses


@dataclass
class Catalog:
    """Consul's service instances, and what each witness says about them."""

    now: float
    entries: list[Entry]
    unreadable: list[str]
    """The names of the services that no URL can ask for."""
    synthetic: list[Json]
    """The nodes that consul-k8s has made."""
    hidden: bool
    """The token hides part of the catalog."""
    workloads: Witnesses
    problems: list[str]
    """Why a configured witness gave no answer."""
    since: dict[str, float] = field(default_factory=dict)
    """Since when each entry has been critical, by `clock_key`."""
    agents: AgentAnswers = field(default_factory=AgentAnswers)


def clock_key(entry: Entry) -> str:
    """Names one unbroken time of being critical. A recovery between two sweeps shows only as a new index."""
    return digest((entry.target, entry.created, entry.changed))
