"""Nomad's own service registrations, which a job makes with `provider = "nomad"`."""

from typing import NamedTuple

from fleetmend.core.model import Json
from fleetmend.systems.nomad import Nomad


class Service(NamedTuple):
    """A name under which allocations register."""

    namespace: str
    name: str


def service_of(registration: Json) -> Service:
    return Service(registration["Namespace"], registration["ServiceName"])


def list_services(nomad: Nomad) -> list[Service]:
    """Those that the token may see. Nomad has none before 1.3."""
    namespaces = nomad.optional((404,), "services", namespace="*") or ()
    return [
        Service(found["Namespace"], service["ServiceName"]) for found in namespaces for service in found["Services"]
    ]


def registrations_of(nomad: Nomad, service: Service) -> dict[str, Json]:
    return {found["ID"]: found for found in nomad.call("get", "service", service.name, namespace=service.namespace)}


def delete_registration(nomad: Nomad, registration: Json) -> None:
    service = service_of(registration)
    nomad.command("delete", "service", service.name, registration["ID"], namespace=service.namespace)
