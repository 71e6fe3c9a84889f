"""What the sweeps' records say about a group's hosts, where a cluster does not say it."""

from collections.abc import Collection

from fleetmend.core.ledger import Ledger
from fleetmend.core.state import Store
from fleetmend.fixes.registry import BUILT_IN
from fleetmend.fixes.shared.participant import Participant
from fleetmend.fixes.shared.server_list import ServerList


def on_record(
    store: Store, participant: Participant, instances: Collection[str], addresses: Collection[str] = ()
) -> set[str]:
    """The instances that a sweep has seen in this cluster. A server at one of the addresses may be any of them."""
    servers = ServerList(store, participant.key).read()
    host_fixes = [spec for spec in BUILT_IN if spec.binds_hosts and participant.system in spec.systems]
    ledgers = (Ledger(store, f"{spec.name}/{participant.config.name}") for spec in host_fixes)
    bound = {binding.instance for ledger in ledgers for binding in ledger.known.values()}
    return {
        instance
        for instance in instances
        if instance in bound or any(server.may_run_on(instance, addresses) for server in servers)
    }
