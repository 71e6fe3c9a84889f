"""Hosts that are each in Consul and in Nomad, and perhaps in Vault, in two Auto Scaling groups over three zones."""

from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from types import SimpleNamespace

from lab import LabError
from lab.aws.events import sample
from lab.aws.group import ZONES, Group
from lab.aws.scaling import Scaling
from lab.aws.stack import Stack
from lab.clusters.balancer import balancer
from lab.clusters.consul import ConsulCluster, restarting_crashed_agents
from lab.clusters.nomad import NomadCluster
from lab.clusters.vault import VaultCluster
from lab.clusters.watching import ConsulWriter, NomadWriter, RaftWatch
from lab.process import repeating, until

JOB = SERVICE = "web"
_GOSSIP = {"probe_interval": "500ms", "probe_timeout": "300ms", "gossip_interval": "50ms"}
"""With a dozen agents on two cores, the lab's usual gossip could take a live one for dead."""
_PORTS = {"dns": -1, "grpc": -1, "https": 8501, "serf_wan": -1}
"""To leave the WAN pool would take each server three seconds more."""
_STEADY = {"gossip_lan": _GOSSIP, "ports": _PORTS}


class MixedFleet:
    """Servers of both. Each client runs a Consul service, and one allocation of a Nomad job.

    With `vault`, each server is also a node of a Vault that unseals itself.
    """

    def __init__(self, lab, clients=2, *, servers=3, vault=False, **consul_settings):
        self.lab, self.scaling = lab, Scaling(lab)
        self.nomad = nomad = NomadCluster(lab, servers, heartbeat_grace="10s")
        self.consul = ConsulCluster(lab, hosts=nomad.servers, **_STEADY | consul_settings)
        self.vault = VaultCluster(lab, hosts=nomad.servers, auto_unseal=True) if vault else None
        self.image_has_consul = True
        """Without it, new hosts join Nomad alone."""
        hosts = [lab.launch() for _ in range(clients)]
        for host in hosts:
            self._boot(host, server=False)
        self.servers = Group(self.scaling, "servers", nomad.servers, partial(self._boot, server=True), ZONES)
        self.clients = Group(self.scaling, "clients", hosts, partial(self._boot, server=False), ZONES)
        self.groups = (self.servers, self.clients)
        lab.closing.enter_context(restarting_crashed_agents(self.scaling))
        nomad.joined(*hosts)
        nomad.settle()
        until(lambda: len(self.consul.served(SERVICE)) == clients, "the service")
        if clients:
            nomad.run_job(JOB, clients)
        self._nomad_address = balancer(lab, lambda: (nomad.seated().address, 4646))
        self._consul_address = balancer(lab, lambda: (self._consul_server().address, 8501))

    @property
    def hosts(self):
        return self.servers.hosts + self.clients.hosts

    def config(self, **more):
        agents = {"agent_networks": f"{self.lab.net}.0.0/16"}
        consul = self.consul.settings(address=f"https://{self._consul_address}", zombies=agents)
        nomad = self.nomad.settings(address=f"https://{self._nomad_address}")
        vault = {"vault": [self.vault.settings()]} if self.vault else {}
        return {"consul": [consul], "nomad": [nomad], "grace": 0} | vault | more

    @contextmanager
    def deployed(self, **more):
        """A stack that has had its first sweep, answers both hooks of both groups, and works off its queues."""
        stack = Stack(self.lab, self.config(**more))
        stack.emit(sample("schedule"))
        stack.drain()
        for group in self.groups:
            group.attach(stack)
        try:
            with self.scaling.bus.polling(stack):
                yield stack
        finally:
            for group in self.groups:
                group.detach()
            self.scaling.bus.flush()  # A function that still ran would have the standard output.

    @contextmanager
    def watched(self):
        """Meanwhile both rafts are sampled four times a second, and each gets up to ten writes a second."""
        rafts = {"consul": RaftWatch(self.consul), "nomad": RaftWatch(self.nomad)}
        writers = {"consul": ConsulWriter(self.consul), "nomad": NomadWriter(self.nomad)}
        with ExitStack() as threads:
            for raft in rafts.values():
                raft.sample()
                threads.callback(raft.sample)
                threads.enter_context(repeating(raft.sample, 0.25))
            for writer in writers.values():
                threads.callback(writer.stop)
                threads.enter_context(repeating(writer.write, 0.1))
            yield SimpleNamespace(rafts=rafts, writers=writers)

    def come_to_rest(self, stack, seconds=360):
        """Waits until no refresh, hook or workflow is under way, and the clusters list the groups' hosts alone.

        A prune's gossip can miss a server, which lists the old host until a sweep asks it. So the stack's schedule
        fires every few seconds while something is left behind, and the config has no grace to wait out.
        """
        looks = count(1)

        def is_at_rest():
            busy = [(host, group.state(host)) for group in self.groups for host in group.hosts if group.holds(host)]
            busy += [group.name for group in self.groups if group.refreshing]
            if busy := busy or [found["name"] for found in stack.executions() if found["status"] == "RUNNING"]:
                raise LabError(f"under way: {busy}; last results: {[r['message'] for r in stack.logged()[-6:]]}")
            if leftovers := self.leftovers():
                if next(looks) % 10 == 0:
                    stack.emit(sample("schedule"))
                raise LabError(f"left behind: {leftovers}")
            return True

        until(is_at_rest, "the fleet to come to rest", seconds, pause=0.5)

    def leftovers(self):
        """Whatever the clusters list that is not a working host of the groups, and whatever they lack."""
        consul, nomad, servers, clients = self.consul, self.nomad, self.servers.hosts, self.clients.hosts
        lists = {
            "Consul's members": (consul.members().items(), {(host.consul_name, "alive") for host in self.hosts}),
            "Consul's peers": (consul.peers(), {host.consul_id for host in servers}),
            "Consul's catalog": (consul.catalog(), {host.consul_name for host in self.hosts}),
            "Consul's service": (consul.served(SERVICE), {host.address for host in clients}),
            "Consul's failing checks": ([c["CheckID"] for c in consul.api("GET", "health/state/critical")], set()),
            "Nomad's members": (nomad.members().items(), {(nomad.member(host), "alive") for host in servers}),
            "Nomad's peers": (nomad.peers(), {nomad.member(host) for host in servers}),
            "Nomad's nodes": (nomad.nodes().items(), {(host.nomad_name, "ready") for host in clients}),
            "Nomad's eligible nodes": (nomad.eligible(), {host.nomad_name for host in clients}),
        }
        if self.vault:
            lists["Vault's peers"] = (self.vault.peers(), {host.vault_id for host in servers})
        return {name: odd for name, (found, wanted) in lists.items() if (odd := set(found) ^ wanted)}

    def _boot(self, host, server):
        self.nomad.add(host, server=server, wait=False)
        if self.vault and server:
            self.vault.add(host, wait=False)
        if self.image_has_consul:
            self.consul.add(host, server=server, wait=False, service=None if server else SERVICE)

    def _consul_server(self):
        """As a balancer's health check would have it: one that knows a leader."""
        for host in self.consul.live_servers:
            with suppress(OSError, LabError):
                if self.consul.api("GET", "status/leader", on=host, timeout=1):
                    return host
        return self.consul.live_servers[0]
