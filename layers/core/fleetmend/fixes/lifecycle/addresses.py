"""Finds the addresses that more than one instance has."""

from collections import Counter
from collections.abc import Sequence

from fleetmend.core.context import Context
from fleetmend.core.hosts import Instance


def addresses_shared_by(instances: Sequence[Instance], context: Context) -> set[str]:
    """Asks EC2 which of their addresses another instance has too."""
    addresses = {address for instance in instances for address in instance.addresses}
    return shared_addresses(instances, context.provider.by_address(addresses))


def shared_addresses(instances: Sequence[Instance], holders: Sequence[Instance]) -> set[str]:
    """Where networks overlap, an address that another instance also has identifies nothing."""
    by_id = {instance.id: instance for instance in (*holders, *instances)}
    counts = Counter(address for instance in by_id.values() for address in instance.addresses)
    return {address for address, count in counts.items() if count > 1}
