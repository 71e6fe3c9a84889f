"""What Consul holds: its nodes, its catalog, and each agent's own list of services."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Node:
    """A Consul node. One with no agent is only a name in the catalog."""

    name: str
    address: str
    agent: str = "passing"
    """The status of its `serfHealth`; empty if it has no agent."""
    meta: dict = field(default_factory=dict)
    index: int = 0
    services: dict = field(default_factory=dict, repr=False)
    """The entries that its agent knows, by id."""

    def json(self):
        return {"Node": self.name, "ID": "", "Address": self.address, "Meta": self.meta, "ModifyIndex": self.index}

    def checks(self):
        serf = {"Node": self.name, "CheckID": "serfHealth", "ServiceID": "", "Status": self.agent, "ModifyIndex": 1}
        return [serf] if self.agent else []


@dataclass(eq=False)
class Entry:
    """A service instance, and the workload that it was registered for."""

    workload: Any
    node: Node
    id: str
    service: str
    address: str
    port: int
    check: str
    """`ttl` or `http`, which an agent runs; `written`, which the registrar sets; or empty."""
    meta: dict = field(default_factory=dict)
    parent: str = ""
    """The id of the instance whose sidecar this is."""
    status: str = "critical"
    """That of its own check; `passing` if it has none."""
    created: int = 0
    modified: int = 0
    check_modified: int = 0
    witnessed: bool = False
    """An undisturbed sweep has run while Kubernetes listed its pod."""
    passed_unlisted: bool = False
    """A sweep has run while it passed and its scheduler denied its workload. fleetmend may take it for a stranger."""
    misread: bool = False
    """A sweep has run while a switched context listed another pod with its pod's name or address."""

    @property
    def target(self):
        return f"{self.id} on {self.node.name}"

    @property
    def check_id(self):
        return f"{self.id}:vault-sealed-check" if self.service == "vault" else f"service:{self.id}"

    @property
    def passing(self):
        return self.status == "passing" and self.node.agent != "critical"

    @property
    def forgotten(self):
        return bool(self.node.agent) and self.node.services.get(self.id) is not self

    def definition(self):
        fields = {"ID": self.id, "Service": self.service, "Address": self.address, "Port": self.port, "Meta": self.meta}
        return fields | ({"Proxy": {"DestinationServiceID": self.parent}} if self.parent else {})

    def json(self):
        return self.definition() | {"CreateIndex": self.created, "ModifyIndex": self.modified}

    def checks(self):
        check = {"Node": self.node.name, "CheckID": self.check_id, "ServiceID": self.id, "Status": self.status}
        return [check | {"ModifyIndex": self.check_modified}] if self.check else []


class Catalog:
    """As in Consul, an index moves only when its own object changes: a service's not with its check's."""

    def __init__(self):
        self.nodes = {}
        self.entries = {}
        self._index = 1

    def _next_index(self):
        self._index += 1
        return self._index

    def add_node(self, node):
        if node.name not in self.nodes:
            node.index = self._next_index()
            self.nodes[node.name] = node
        return node

    def on(self, name):
        return [entry for entry in self.entries.values() if entry.node.name == name]

    def register(self, entry):
        """An entry takes the place, and the `CreateIndex`, of one with the same id on its node."""
        self.add_node(entry.node)
        entry.status = entry.status if entry.check else "passing"
        entry.created = entry.modified = entry.check_modified = self._next_index()
        if old := self.entries.get(entry.target):
            entry.created = old.created
            entry.passed_unlisted |= old.passed_unlisted  # Nothing tells fleetmend that it is another.
            if old.definition() == entry.definition():
                entry.modified = old.modified
            if old.status == entry.status:
                entry.check_modified = old.check_modified
        self.entries[entry.target] = entry
        if entry.node.agent:
            entry.node.services[entry.id] = entry

    def deregister(self, entry):
        if entry.node.services.get(entry.id) is entry:
            del entry.node.services[entry.id]
        if self.entries.get(entry.target) is entry:
            del self.entries[entry.target]

    def set_status(self, entry, status):
        if entry.status != status:
            entry.status = status
            entry.check_modified = self._next_index()

    def sync(self):
        """A live agent puts back what was deleted from the catalog behind its back."""
        for node in list(self.nodes.values()):
            for entry in list(node.services.values()):
                if node.agent == "passing" and entry.target not in self.entries:
                    self.register(entry)
