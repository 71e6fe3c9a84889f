"""Reads which services a host serves, and which other hosts could serve them in its place. It changes nothing."""

from collections.abc import Iterable, Mapping

from fleetmend.core.model import Json
from fleetmend.fixes.consul.presence import CRITICAL_CHECK, REASON
from fleetmend.fixes.shared.participant import Served, Serving
from fleetmend.systems.calls import each
from fleetmend.systems.consul import Consul, addressable

_PASSING, _WARNING, _CRITICAL = range(3)
_HEALTH = {"passing": _PASSING, "warning": _WARNING}
_OF_AN_ALLOCATION = ("_nomad-task-", "_nomad-executor-")
"""How the ids of those services begin, and of their sidecars."""


def read(consul: Consul, node: str, instances: Mapping[str, str], *, allocations_move: bool) -> Serving:
    """`instances` are the hosts to compare it with, by their nodes' names. It costs a call for each service."""
    if not addressable(node):
        return Serving(doubt="its node's name cannot be part of a URL")
    names = {
        service["Service"]
        for service_id, service in consul.node_services(node).items()
        if service["Service"] != "consul" and not (allocations_move and service_id.startswith(_OF_AN_ALLOCATION))
    }
    readable = sorted(filter(addressable, names))
    found = each(lambda name: _served(name, consul.get(f"health/service/{name}") or [], node, instances), readable)
    doubt = ""
    if len(readable) < len(names):
        doubt = "a service's name cannot be part of a URL"
    elif consul.hides_results():
        doubt = "the token may not read every service"
    return Serving(services=[served for served in found if served], doubt=doubt)


def _served(name: str, entries: list[Json], node: str, instances: Mapping[str, str]) -> Served | None:
    """None if it is critical on the node. DNS answers with one that warns, so its successor may warn too."""
    own = [entry for entry in entries if entry["Node"]["Node"] == node]
    health = min((_worst(filter(_is_no_withdrawal, entry["Checks"])) for entry in own), default=_CRITICAL)
    if health == _CRITICAL:
        return None
    others = [(instances[entry["Node"]["Node"]], entry) for entry in entries if entry["Node"]["Node"] in instances]
    return Served(
        name=name,
        registered_on={instance for instance, _ in others},
        passes_on={instance for instance, entry in others if _worst(entry["Checks"]) <= health},
    )


def _is_no_withdrawal(check: Json) -> bool:
    return check["CheckID"] != CRITICAL_CHECK and check.get("Notes") != REASON


def _worst(checks: Iterable[Json]) -> int:
    return max((_HEALTH.get(check["Status"], _CRITICAL) for check in checks), default=_PASSING)
