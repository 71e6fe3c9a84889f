"""Native service registrations that have outlived their allocation."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import exempt
from fleetmend.core.model import DONE, Action, Json, Outcome, Plan, Skip
from fleetmend.core.testimony import Testimony, alive, gone, unheard, unknown, weigh
from fleetmend.core.witness import EXEMPT
from fleetmend.fixes.shared.allocation_status import ENDED, RUNNING
from fleetmend.systems.calls import each
from fleetmend.systems.nomad import Nomad
from fleetmend.systems.nomad.services import Service, delete_registration, list_services, registrations_of, service_of

REMOVE = "remove-registration"
MAY_NOT_DELETE = (
    "the token may not delete it: that takes delete-service-registration, or submit-job before Nomad 1.11.2"
)


class Suspect(NamedTuple):
    """A registration whose allocation is not listed as running, and what Nomad says about it."""

    registration: Json
    testimony: list[Testimony]


@dataclass
class Registrations:
    """What a sweep has learnt about the registrations."""

    suspects: list[Suspect] = field(default_factory=list)
    errors: list[RemoteError] = field(default_factory=list)
    """The listings that failed. What they would have shown stays."""


def observe_registrations(nomad: Nomad) -> Registrations:
    """A failure here is noted and not raised, so that it does not stop the purge of dead clients."""
    seen = Registrations()

    def read(service: Service) -> Collection[Json]:
        try:
            return registrations_of(nomad, service).values()
        except RemoteError as error:
            seen.errors.append(error)
            return ()

    try:
        registrations = [found for service in each(read, list_services(nomad)) for found in service]
        statuses = nomad.allocations() if registrations else {}
    except RemoteError as error:
        seen.errors.append(error)
        return seen
    suspects = [found for found in registrations if statuses.get(found["AllocID"]) not in RUNNING]
    seen.suspects = each(lambda found: Suspect(found, _testimony_about(nomad, found)), suspects)
    return seen


def plan_registrations(plan: Plan, seen: Registrations, exempt_nodes: Collection[str]) -> None:
    for registration, testimony in seen.suspects:
        verdict = weigh([EXEMPT, *testimony] if registration["NodeID"] in exempt_nodes else testimony)
        if verdict.removes:
            plan.actions.append(
                Action(
                    REMOVE,
                    target=registration["ID"],
                    evidence=verdict.why,
                    key=f"{registration['Namespace']}/{registration['ID']}",
                    data={"registration": registration},
                )
            )
        else:
            plan.skipped.append(Skip(registration["ID"], verdict.why))
    for error in seen.errors:
        if error.status == 403:
            plan.warnings.append(f"service registrations were left unchecked, as the token lacks read-job: {error}")
        else:
            plan.end("failed", f"service registrations were left unchecked: {error}")


def remove_registrations(nomad: Nomad, actions: Sequence[Action]) -> list[Outcome]:
    by_service = defaultdict(list)
    for action in actions:
        by_service[service_of(action.data["registration"])].append(action)
    outcomes: dict[str, Outcome] = {}
    for found in each(lambda item: _remove_from(nomad, *item), by_service.items()):
        outcomes |= found
    return [outcomes[action.key] for action in actions]


def _remove_from(nomad: Nomad, service: Service, actions: Sequence[Action]) -> dict[str, Outcome]:
    """A service can be large, so it is read once before its deletions and once after."""
    before = registrations_of(nomad, service)
    present = [action for action in actions if action.target in before]
    if_it_stays = {
        action.target: _delete(nomad, judged=action.data["registration"], current=before[action.target])
        for action in present
    }
    remaining = if_it_stays.keys() & registrations_of(nomad, service)
    return {action.key: if_it_stays[action.target] if action.target in remaining else DONE for action in actions}


def _delete(nomad: Nomad, *, judged: Json, current: Json) -> Outcome:
    """Returns the outcome for the case that the registration is still listed afterwards."""
    if current["ModifyIndex"] != judged["ModifyIndex"]:
        return Outcome("kept", "it was registered again since the plan")
    last_look = weigh(_testimony_about(nomad, current))
    if not last_look.removes:
        return Outcome("kept", last_look.why)
    try:
        delete_registration(nomad, current)
    except RemoteError as error:
        return Outcome("kept", MAY_NOT_DELETE) if error.status == 403 else Outcome("failed", str(error))
    return Outcome("failed", "Nomad still lists it")


def _testimony_about(nomad: Nomad, registration: Json) -> list[Testimony]:
    if "/" in registration["ID"]:
        return [unknown("its id has a slash, so Nomad's API cannot delete it")]
    try:
        allocation = nomad.find("alloc", "allocation", registration["AllocID"])
        node = nomad.node(registration["NodeID"])
    except RemoteError as error:
        return [unheard(f"its allocation or client cannot be read, which takes read-job and node:read: {error}")]
    testimony = [_from_its_allocation(registration["AllocID"], allocation, node)]
    tags = {key: value for key, _, value in (tag.partition("=") for tag in registration.get("Tags") or ())}
    return [EXEMPT, *testimony] if exempt(tags) or exempt((node or {}).get("Meta")) else testimony


def _from_its_allocation(identity: str, allocation: Json | None, node: Json | None) -> Testimony:
    if allocation is not None:
        why = f"its allocation {identity} is {allocation['ClientStatus']}"
        if allocation["ClientStatus"] in RUNNING:
            return alive(why)
        return gone(why) if allocation["ClientStatus"] in ENDED else unknown(f"{why}, so its task may still run")
    why = f"Nomad has no allocation {identity}"
    if node is None:
        return gone(f"{why}, and no longer has its client")
    # Nomad collects a lost allocation, though its task may still run on the client that it has lost.
    if node["Status"] != "ready":
        return unknown(f"{why}, but its client is {node['Status']}, so its task may still run")
    return gone(f"{why}, and its client is ready")
