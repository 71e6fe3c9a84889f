"""Every service instance in Consul, in a form small enough to hold 200,000 of them, and which are exempt."""

import re
from dataclasses import dataclass
from sys import intern

from fleetmend.core.hosts import exempt
from fleetmend.core.listing import Pod, pod_in
from fleetmend.core.model import Json
from fleetmend.core.values import canonical
from fleetmend.systems.consul import Consul, service_exempt
from fleetmend.systems.consul.catalog import MAINTENANCE, owns, read_services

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
    """The index of its first registration."""
    changed: int
    """The highest index among its own checks."""
    failing: bool
    """One of its own checks is critical."""
    passing: bool
    """Consul gives it to clients as healthy: all its checks and its node's pass, or there are none."""
    agent: str
    """The status of its node's `serfHealth`; empty if the node has no agent."""
    spared: str
    """Why it is exempt, whatever the evidence. Empty if it is not."""
    pod: Pod | None
    allocation: str
    """The id of the Nomad allocation that its own id names."""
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
    """It has Vault's check, which is critical while Vault is sealed."""

    @property
    def critical(self) -> bool:
        """Unlike `failing`, this counts a lost agent too. It is public, and no rule uses it."""
        return self.failing or self.agent == "critical"

    @property
    def target(self) -> str:
        return f"{self.id} on {self.node}" + (f" in {self.namespace}" if self.namespace else "")


def read_entries(consul: Consul) -> tuple[list[Entry], list[str]]:
    """Also returns the names of the services that no URL can ask for."""
    entries, unreadable = read_services(consul, _entry)
    # Consul lists `Web` and `web` as two services, and answers for either with the instances of both.
    unique = {(entry.namespace, entry.node, entry.id): entry for entry in entries}
    return list(unique.values()), unreadable


def _entry(item: Json, raw: str) -> Entry:
    """It runs for every instance of every sweep, so it goes over the checks once."""
    node, service = item["Node"], item["Service"]
    agent = ""
    changed = 0
    passing = True
    failing = checked = in_maintenance = vault = False
    for check in item["Checks"] or ():
        name, status = check["CheckID"], check["Status"]
        if status != "passing":
            passing = False
        if name.startswith(MAINTENANCE):
            in_maintenance = True
        if name == "serfHealth":
            agent = intern(status)
        elif owns(service["ID"], check):
            checked = True
            changed = max(changed, check["ModifyIndex"])
            failing = failing or status == "critical"
            vault = vault or name.endswith("vault-sealed-check")

    node_meta = node.get("Meta") or {}
    allocation = _ALLOCATION.match(service["ID"])
    tags = service.get("Tags")
    return Entry(
        namespace=intern(service.get("Namespace", "")),
        service=intern(service["Service"]),
        id=service["ID"],
        node=intern(node["Node"]),
        node_address=intern(node["Address"]),
        address=canonical(service["Address"] or node["Address"]),
        created=service["CreateIndex"],
        changed=changed,
        failing=failing,
        passing=passing,
        agent=agent,
        spared=_exemption(service, node_meta, in_maintenance=in_maintenance),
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


def _exemption(service: Json, node_meta: Json, *, in_maintenance: bool) -> str:
    if service["Service"] == "consul":
        return "the consul service is never removed"
    if in_maintenance:
        return "in maintenance"
    if service_exempt(service) or exempt(node_meta):
        return "exempt by fleetmend=ignore"
    return ""
