"""The raft peers that sweeps have seen. A drain goes by them while a cluster cannot be asked."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from fleetmend.core.hosts import Node
from fleetmend.core.ledger import Binding
from fleetmend.core.state import Cell, Store

KEPT = 50
"""How many servers are listed at most. Former ones are dropped first."""


class KnownServer(NamedTuple):
    """A present or former raft peer. Stored as a list: new fields go last, with a default."""

    address: str
    instance: str
    """Empty if the ledger could not bind it, as when it listens on a second interface."""
    seated: bool
    """It was in raft at the last sweep."""
    id: str = ""
    """Its raft id. Empty once fleetmend has retired it."""
    lineage: str = ""
    """The same for servers that were seen in one raft, and for their successors. Another cluster's have another."""

    def may_run_on(self, instance: str, addresses: Collection[str]) -> bool:
        """A former server's address means nothing on another instance than the one that it ran on."""
        address_counts = self.seated or not self.instance
        return self.instance == instance or (address_counts and self.address in addresses)


class ServerList:
    """One cluster's servers. One that has left raft stays listed: it may have joined again since the last sweep."""

    def __init__(self, store: Store, cluster: str) -> None:
        self._cell = Cell(store, "servers", cluster)

    def read(self) -> list[KnownServer]:
        return [KnownServer(*row) for row in self._cell.read() or ()]

    def update(self, nodes: Sequence[Node], bindings: Mapping[str, Binding]) -> None:
        seated = sorted(_seated(node, bindings.get(node.id)) for node in nodes if "peer" in node.data)

        def is_seated_now(former: KnownServer) -> bool:
            at_its_address = (server for server in seated if server.address == former.address)
            return any(former.instance in (server.instance, "") for server in at_its_address)

        def with_former(rows: list[list[Any]] | None) -> list[list[Any]]:
            former = [KnownServer(*row)._replace(seated=False) for row in rows or ()]
            lineage = _lineage_of(seated, former)
            servers = [server._replace(lineage=lineage) for server in seated]
            servers += [server for server in former if not is_seated_now(server)]
            return [list(server) for server in servers[:KEPT]]

        self._cell.change(with_former)

    def note_retired(self, server_id: str) -> None:
        """It stays listed, but no longer says which raft is its own: a roll may replace all its fellows unswept."""

        def without_its_id(rows: list[list[Any]] | None) -> list[list[Any]] | None:
            servers = [KnownServer(*row) for row in rows or ()]
            return [list(server._replace(id="") if server.id == server_id else server) for server in servers] or None

        self._cell.change(without_its_id)


def _lineage_of(seated: Sequence[KnownServer], listed: Sequence[KnownServer]) -> str:
    """A raft that has none of the listed servers begins a new one, which is named after one of its own."""
    ids = {server.id for server in seated}
    return next((server.lineage for server in listed if server.id in ids), min(ids, default=""))


def _seated(node: Node, binding: Binding | None) -> KnownServer:
    address = node.data["peer"]["address"]
    bound = binding.instance if binding and binding.address == address else ""
    return KnownServer(address, node.instance or bound, seated=True, id=node.data["peer"]["id"])
