"""What the sweeps' records say that a host is, while Nomad cannot be asked about it."""

from collections.abc import Sequence

from fleetmend.core.context import Context
from fleetmend.core.ledger import Ledger
from fleetmend.fixes.lifecycle.drain.state import Role
from fleetmend.fixes.shared.server_list import ServerList


def role_on_record(context: Context, cluster: str, instance: str, from_ec2: Sequence[str]) -> Role:
    """`from_ec2` are all the instance's addresses, or none if EC2 did not answer. Then Consul was not asked either."""
    store = context.store
    clients = Ledger(store, f"nomad-clients/{cluster}").known.values()
    as_a_client = {binding.address for binding in clients if binding.instance == instance}
    addresses = {*as_a_client, *from_ec2}
    # The ledger also has a server that was in gossip, and had no seat yet.
    in_gossip = Ledger(store, f"nomad-servers/{cluster}").known.values()
    if any(binding.instance == instance or binding.address in addresses for binding in in_gossip):
        return "server"

    nomad_servers = ServerList(store, f"nomad/{cluster}").read()
    unasked = () if from_ec2 else context.config.consul
    consul_servers = [server for consul in unasked for server in ServerList(store, f"consul/{consul.name}").read()]
    servers = [*nomad_servers, *consul_servers]
    if any(server.may_run_on(instance, addresses) for server in servers):
        return "server"
    if not from_ec2 and any(server.seated and not server.instance for server in servers):
        return "unknown"  # That server may listen on another address of this host.
    return "client" if as_a_client and nomad_servers else "unknown"
