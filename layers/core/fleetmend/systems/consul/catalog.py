"""The service instances and the checks in Consul's catalog."""

import json
from collections.abc import Callable, Sequence
from typing import TypeVar

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.systems.calls import each
from fleetmend.systems.consul import Consul, addressable

T = TypeVar("T")

NODE_MAINTENANCE = "_node_maintenance"
"""The id of the check that puts a node in maintenance."""
SERVICE_MAINTENANCE = "_service_maintenance:"
"""The same for a service instance, whose id follows."""
MAINTENANCE = (NODE_MAINTENANCE, SERVICE_MAINTENANCE)


def owns(service: str, check: Json) -> bool:
    """A check registered with a service, but without its id, belongs to the node and would be left an orphan."""
    if check["ServiceID"]:
        return bool(check["ServiceID"] == service)
    return bool(check["CheckID"] == f"service:{service}")


def scope(thing: Json) -> dict[str, str]:
    """The query that addresses an Enterprise object's own namespace and partition."""
    return {name: thing[key] for name, key in (("ns", "Namespace"), ("partition", "Partition")) if thing.get(key)}


def namespace_query(namespace: str | None) -> dict[str, str]:
    return {"ns": namespace} if namespace else {}


def agent_status(item: Json) -> str:
    """The status of `serfHealth` in an item of the health endpoint. Empty if its node has no agent."""
    return next((check["Status"] for check in item["Checks"] or () if check["CheckID"] == "serfHealth"), "")


def own_checks(item: Json) -> list[Json]:
    """An item's checks, without those of its node."""
    return [check for check in item["Checks"] or () if owns(item["Service"]["ID"], check)]


def read_services(consul: Consul, convert: Callable[[Json, str], T]) -> tuple[list[T], list[str]]:
    """Every instance of every service, and the names of the services that no URL can ask for.

    `convert` gets each item of the health endpoint, and its text, as it arrives. So no whole answer is ever held.
    """
    namespaces = [consul.config.namespace]
    if namespaces == ["*"]:
        namespaces = [namespace["Name"] for namespace in consul.get("namespaces")]
    queries = [namespace_query(namespace) for namespace in namespaces]
    services = [(name, query) for query in queries for name in consul.get("catalog/services", **query) or ()]

    def read(service: tuple[str, dict[str, str]]) -> list[T] | None:
        name, query = service
        if not addressable(name):
            return None
        try:
            return [convert(item, raw) for item, raw in consul.items(f"health/service/{name}", **query)]
        except RemoteError as error:
            if error.status in (400, 414, 431):  # Consul, or a proxy, takes no such name in a URL.
                return None
            raise

    answers = each(read, services)
    unreadable = [name for (name, _), answer in zip(services, answers, strict=True) if answer is None]
    return [instance for answer in answers for instance in answer or ()], unreadable


def add_critical_check(consul: Consul, node: str, check_id: str, notes: str) -> str:
    """Returns why not. A transaction refuses a check whose node has gone, where `catalog/register` would create it."""
    check = {"Node": node, "CheckID": check_id, "Name": check_id, "Status": "critical", "Notes": notes}
    return "; ".join(consul.transact([{"Check": {"Verb": "set", "Check": check}}]).values())


def synthetic_nodes(consul: Consul) -> list[Json]:
    return list(consul.get("catalog/nodes", **{"node-meta": "synthetic-node:true"}) or ())


def parsed(texts: Sequence[str]) -> list[Json]:
    return [json.loads(text) for text in texts]
