"""One removal of a service instance, as it goes through the steps of `Deregister`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetmend.core.model import DONE, Json, Outcome
from fleetmend.systems.consul.catalog import scope

RawGroup = Sequence[Json]
"""An instance and then its sidecars, each an item of Consul's health endpoint, as the plan saw it."""

CHANGED = Outcome("kept", "it changed since the plan")


class NodeScope(NamedTuple):
    """What one read of a node's services or checks covers: a node, within a namespace and partition."""

    node: str
    parameters: tuple[tuple[str, str], ...]

    @property
    def query(self) -> dict[str, str]:
        return dict(self.parameters)


@dataclass(slots=True)
class Removal:
    """An instance and its sidecars, which go together, and how that stands."""

    group: RawGroup
    forgotten: bool
    """The evidence is that its agent does not know it."""
    outcome: Outcome = DONE
    """DONE for as long as nothing has stood in its way."""
    dropped: bool = False
    """Its agent had it, and has it no longer. The agent then clears the catalog itself."""

    @property
    def item(self) -> Json:
        """The instance that was judged."""
        return self.group[0]

    @property
    def id(self) -> str:
        return str(self.item["Service"]["ID"])

    @property
    def node(self) -> str:
        return str(self.item["Node"]["Node"])

    @property
    def node_address(self) -> str:
        return str(self.item["Node"]["Address"])

    @property
    def node_scope(self) -> NodeScope:
        return NodeScope(self.node, tuple(scope(self.item["Service"]).items()))
