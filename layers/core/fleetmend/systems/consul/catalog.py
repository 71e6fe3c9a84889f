"""Reads every service instance in Consul, in a form small enough to hold 200,000 of them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from sys import intern

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import exempt
from fleetmend.core.listing import Pod, pod_in
from fleetmend.core.model import Json
from fleetmend.core.values import canonical
from fleetmend.systems.consul import Consul, addressable, service_exempt
from fleetmend.systems.http import each

MAINTENANCE = ("_node_maintenance", "_service_maintenance:")
_ALLOCATION = re.compile(r"_nomad-task-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})-")


@dataclass(slots=True)
class Entry:
    """One service instance."""

    namespace: str
    service: str
    id: str
    node: str
    node_address: str
    address: str
    created: int
    changed: int
    """The highest index among its own checks."""
    failing: bool
    """One of its own checks is critical."""
    passing: bool
    """Consul gives it to clients as healthy: all its checks and its node's pass, or there are none."""
    agent: str
    """The status of its node's `serfHealth`; empty if the node has no agent."""
    spared: str
    pod: Pod | None
    allocation: str
    parent: str
    """The instance whose sidecar this is."""
    raw: str
    """Consul's own JSON for it: the node, the service and the checks."""
    port: int = 0
    tags: tuple[str, ...] = ()
    modified: int = 0
    """The index of its last registration that changed anything."""
    checked: bool = True
    """It has a check of its own."""
    synthetic: bool = False
    """consul-k8s made its node."""
    external: bool = False
    """It was registered by hand, for consul-esm to check."""
    vault: bool = False

    @property
    def critical(self) -> bool:
        """Unlike `failing`, this counts a lost agent too. It is public, and no rule uses it."""
        return self.failing or self.agent == "critical"

    @property
    def target(self) -> str:
        return f"{self.id} on {self.node}" + (f" in {self.namespace}" if self.namespace else "")


def owns(service: str, check: Json) -> bool:
    """A check registered with a service, but without its id, belongs to the node and would be left an orphan."""
    if check["ServiceID"]:
        return bool(check["ServiceID"] == service)
    return bool(check["CheckID"] == f"service:{service}")


def scope(thing: Json) -> dict[str, str]:
    """The query that addresses an Enterprise object's own namespace and partition."""
    return {name: thing[key] for name, key in (("ns", "Namespace"), ("partition", "Partition")) if thing.get(key)}


def read_entries(consul: Consul) -> tuple[list[Entry], list[str]]:
    """Also returns the names of the services that no URL can ask for."""
    spaces = [consul.config.namespace]
    if spaces == ["*"]:
        spaces = [space["Name"] for space in consul.get("namespaces")]
    queries = [{"ns": space} if space else {} for space in spaces]
    services = [(name, query) for query in queries for name in consul.get("catalog/services", **query) or ()]

    def read(service: tuple[str, dict[str, str]]) -> list[Entry] | None:
        name, query = service
        if not addressable(name):
            return None
        try:
            return [_entry(item, raw) for item, raw in consul.items(f"health/service/{name}", **query)]
        except RemoteError as error:
            if error.status in (400, 414, 431):  # Consul, or a proxy, takes no such name in a URL.
                return None
            raise

    lists = each(read, services)
    unreadable = [name for (name, _), found in zip(services, lists, strict=True) if found is None]
    # Consul lists `Web` and `web` as two services, and answers for either with the instances of both.
    unique = {(entry.namespace, entry.node, entry.id): entry for found in lists for entry in found or ()}
    return list(unique.values()), unreadable


def synthetic_nodes(consul: Consul) -> list[Json]:
    return list(consul.get("catalog/nodes", **{"node-meta": "synthetic-node:true"}) or ())


def parsed(texts: Sequence[str]) -> list[Json]:
    return [json.loads(text) for text in texts]


def _entry(item: Json, raw: str) -> Entry:
    """It runs for every instance of every sweep, so it goes over the checks once."""
    node, service = item["Node"], item["Service"]
    instance, node_meta = service["ID"], node.get("Meta") or {}
    agent, changed = "", 0
    passing, failing, checked, in_maintenance, vault = True, False, False, False, False
    for check in item["Checks"] or ():
        name, status = check["CheckID"], check["Status"]
        passing &= status == "passing"
        in_maintenance |= name.startswith(MAINTENANCE)
        if name == "serfHealth":
            agent = intern(status)
        elif owns(instance, check):
            checked, changed = True, max(changed, check["ModifyIndex"])
            failing |= status == "critical"
            vault |= name.endswith("vault-sealed-check")

    spared = ""
    if service["Service"] == "consul":
        spared = "the consul service is never removed"
    elif in_maintenance:
        spared = "in maintenance"
    elif service_exempt(service) or exempt(node_meta):
        spared = "exempt by fleetmend=ignore"
    allocation, tags = _ALLOCATION.match(instance), service.get("Tags")
    return Entry(
        namespace=intern(service.get("Namespace", "")),
        service=intern(service["Service"]),
        id=instance,
        node=intern(node["Node"]),
        node_address=intern(node["Address"]),
        address=canonical(service["Address"] or node["Address"]),
        created=service["CreateIndex"],
        changed=changed,
        failing=failing,
        passing=passing,
        agent=agent,
        spared=spared,
        pod=pod_in(service.get("Meta")),
        allocation=allocation[1] if allocation else "",
        parent=(service.get("Proxy") or {}).get("DestinationServiceID", ""),
        raw=raw,
        port=service.get("Port", 0),
        tags=tuple(map(intern, sorted(tags))) if tags else (),
        modified=service.get("ModifyIndex", service["CreateIndex"]),
        checked=checked,
        synthetic=node_meta.get("synthetic-node") == "true",
        external=node_meta.get("external-node") == "true",
        vault=vault,
    )
