"""Deletes service instances from the catalog, by transactions that fail if anything has changed since the plan."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from fleetmend.core.model import Json, Outcome
from fleetmend.fixes.consul.zombies.removal import CHANGED, NodeScope, RawGroup, Removal
from fleetmend.systems.calls import each
from fleetmend.systems.consul import NO_EFFECT, Consul, delete_check, delete_service, transactions_for
from fleetmend.systems.consul.catalog import own_checks


def delete_from_catalog(consul: Consul, removals: Sequence[Removal], command_for: Callable[[Json], str]) -> None:
    """Sets the outcome of each that is still there afterwards. `command_for` says how to remove an item by hand."""
    deletions = [_deletion(removal.group) for removal in removals]
    errors = consul.transact_each(deletions)

    # An error is expected where the agent has cleared the catalog already.
    in_doubt = {index for index in errors if not removals[index].dropped}
    believed = [
        [removals[index] for index in transaction if index not in in_doubt]
        for transaction in transactions_for(deletions)
    ]
    if not _took_effect(consul, believed):
        in_doubt = set(range(len(removals)))

    @cache
    def services_at(where: NodeScope) -> Json:
        return consul.node_services(where.node, **where.query)

    @cache
    def checks_at(where: NodeScope) -> Json:
        return {check["CheckID"]: check for check in consul.get(f"health/node/{where.node}", **where.query) or ()}

    # A conflict means gone, changed or denied, and its text differs between versions. So the catalog is read.
    for index in in_doubt:
        removal = removals[index]
        if removal.id not in services_at(removal.node_scope):
            continue
        if _as_judged(removal.group, services_at(removal.node_scope), checks_at(removal.node_scope)):
            why = errors.get(index, NO_EFFECT)
            removal.outcome = Outcome("failed", f"{why}; to do it by hand: {command_for(removal.item)}")
        else:
            removal.outcome = CHANGED


def _deletion(group: RawGroup) -> list[Json]:
    """A service's index does not move with its checks, so each check is guarded too."""
    operations: list[Json] = []
    for item in group:
        operations += map(delete_check, own_checks(item))
        operations.append(delete_service(item["Node"]["Node"], item["Service"]))
    return operations


def _took_effect(consul: Consul, transactions: Sequence[Sequence[Removal]]) -> bool:
    """A transaction is applied whole or not at all, so one entry of each is read back, from few nodes."""
    samples: dict[NodeScope, list[str]] = defaultdict(list)
    for removals in filter(None, transactions):
        sample = next((removal for removal in removals if removal.node_scope in samples), removals[-1])
        samples[sample.node_scope].append(sample.id)
    left = each(lambda where: consul.some_services(where.node, samples[where], **where.query), samples)
    return not any(left)


def _as_judged(group: RawGroup, services: Json, checks: Json) -> bool:
    """Whether the catalog still has every service and check of the group at the index that the plan saw."""
    pairs = [(item["Service"], services.get(item["Service"]["ID"], {})) for item in group]
    pairs += [(check, checks.get(check["CheckID"], {})) for item in group for check in own_checks(item)]
    return all(planned["ModifyIndex"] == now.get("ModifyIndex") for planned, now in pairs)
