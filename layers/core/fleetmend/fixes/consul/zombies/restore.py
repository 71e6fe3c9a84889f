"""Registers a removed entry or node again, from its copy, and reads it back."""

from typing import Any

from fleetmend.core.model import DONE, Json, Outcome
from fleetmend.systems.consul import NO_EFFECT, Consul
from fleetmend.systems.consul.catalog import agent_status, own_checks, parsed, scope

_SET_BY_CONSUL = ("CreateIndex", "ModifyIndex", "consul-virtual")


def restore(consul: Consul, copy: Json) -> Outcome:
    """`copy` is the data of a `remove-service` or `remove-node` action."""
    items = parsed(copy.get("entries", ()))
    node = items[0]["Node"] if items else copy["node"]
    current_node = _read_node(consul, node["Node"])
    if current_node and (current_node["ID"], current_node["Address"]) != (node["ID"], node["Address"]):
        return Outcome("kept", "another node has taken its node's name")
    if not current_node:
        if items and agent_status(items[0]):
            return Outcome("kept", "its host has been removed since")
        # A check-and-set with index 0 writes only what does not exist.
        errors = consul.transact([{"Node": {"Verb": "cas", "Node": node | {"CreateIndex": 0, "ModifyIndex": 0}}}])
        if errors or not _read_node(consul, node["Node"]):
            return Outcome("failed", errors.get(0, NO_EFFECT))
    return _restore_services(consul, items, node_is_new=not current_node) if items else DONE


def _restore_services(consul: Consul, items: list[Json], *, node_is_new: bool) -> Outcome:
    present = [(item, _read_service(consul, item)) for item in items]
    if any(service and not _is_whole(item["Service"], service) for item, service in present):
        return Outcome("kept", "a newer entry has its id")
    missing = [item for item, service in present if not service]
    if not missing:
        return Outcome("kept", "it is registered already")
    for item in missing:
        # A node that is made anew also gets its own checks back.
        checks = list(item["Checks"] or ()) if node_is_new else own_checks(item)
        if problem := _register(consul, item, checks):
            return Outcome("failed", problem)
    return DONE


def _register(consul: Consul, item: Json, checks: list[Json]) -> str:
    """Says what is not as it was. A transaction would drop a sidecar's upstreams and the tagged addresses."""
    node, service = item["Node"], item["Service"]
    definitions = [check | {"Definition": _without_empty_values(check.get("Definition"))} for check in checks]
    where = {key: service[key] for key in ("Namespace", "Partition") if key in service}
    body = {"Node": node["Node"], "Address": node["Address"], "SkipNodeUpdate": True} | where
    consul.call("put", "catalog/register", body | {"Service": service, "Checks": definitions})

    now = _read_service(consul, item)
    if now is None:
        return NO_EFFECT
    lost = [key for key in service if not _is_whole({key: service[key]}, now)]
    if checks:
        found = {check["CheckID"] for check in consul.get(f"health/node/{node['Node']}", **scope(service)) or ()}
        lost += [f"check {check['CheckID']}" for check in checks if check["CheckID"] not in found]
    return f"{service['ID']} is back, but without its {', '.join(lost)}" if lost else ""


def _read_node(consul: Consul, name: str) -> Json | None:
    found: Json | None = (consul.get(f"catalog/node/{name}") or {}).get("Node")
    return found


def _read_service(consul: Consul, item: Json) -> Json | None:
    service = item["Service"]
    return consul.some_services(item["Node"]["Node"], [service["ID"]], **scope(service)).get(service["ID"])


def _without_empty_values(definition: Json | None) -> Json:
    return {key: value for key, value in (definition or {}).items() if value}


def _is_whole(copy: Any, now: Any) -> bool:
    """Whether every value of the copy is there. Consul writes an empty value in several ways."""
    if isinstance(copy, dict):
        return all(_is_whole(value, (now or {}).get(key)) for key, value in copy.items() if key not in _SET_BY_CONSUL)
    if isinstance(copy, list) and copy:
        return len(copy) == len(now or ()) and all(map(_is_whole, copy, now))
    return bool((copy or None) == (now or None))
