"""What the sweeps' records say that a host is, while some clusters cannot be asked about it."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from fleetmend.core.ledger import Binding, Ledger
from fleetmend.core.state import Store
from fleetmend.fixes.lifecycle.drain.state import Role
from fleetmend.fixes.lifecycle.systems import MEMBER_SWEEPS, RUNS_WORK, SERVER_SWEEPS
from fleetmend.fixes.shared.server_list import ServerList


def role_on_record(
    store: Store, silent: Collection[str], instance: str, *, from_ec2: Sequence[str] = (), is_a_member: bool = False
) -> Role:
    """`silent` are participant keys. `from_ec2` are all the instance's addresses, or none if EC2 did not answer.

    `is_a_member` says that a cluster that has answered knows the host.
    """
    as_a_member = {
        cluster: {binding.address for binding in _ledger(store, MEMBER_SWEEPS, cluster) if binding.instance == instance}
        for cluster in silent
    }
    addresses = set(from_ec2).union(*as_a_member.values())
    # These also have a server that was in gossip, and had no seat yet.
    in_gossip = [binding for cluster in silent for binding in _ledger(store, SERVER_SWEEPS, cluster)]
    if any(binding.instance == instance or binding.address in addresses for binding in in_gossip):
        return "server"
    if is_a_listed_server(store, silent, instance, addresses):
        return "server"

    servers = {cluster: ServerList(store, cluster).read() for cluster in silent}
    if not from_ec2 and any(server.seated and not server.instance for listed in servers.values() for server in listed):
        return "unknown"  # That server may listen on another address of this host.
    if any(as_a_member[cluster] and servers[cluster] for cluster in silent if cluster.startswith(f"{RUNS_WORK}/")):
        return "client"
    # One system's servers are often another's clients, so each silent cluster's servers must be on record.
    return "client" if (is_a_member or any(as_a_member.values())) and all(servers.values()) else "unknown"


def is_a_listed_server(store: Store, clusters: Iterable[str], instance: str, addresses: Collection[str]) -> bool:
    return any(server.may_run_on(instance, addresses) for key in clusters for server in ServerList(store, key).read())


def _ledger(store: Store, sweeps: Mapping[str, str], cluster: str) -> Collection[Binding]:
    system, _, name = cluster.partition("/")
    return Ledger(store, f"{sweeps[system]}/{name}").known.values() if system in sweeps else ()
