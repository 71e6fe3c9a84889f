"""The truth: which pods, allocations and virtual machines run, and all that can happen to them."""

import random
from dataclasses import dataclass, field, replace

from lab.simulation.services.catalog import Catalog, Node
from lab.simulation.services.registrars import NOMAD_APPS, POD_APPS, READS_THE_API, VM_APPS, App, entries_for

NOMAD, VMS = "nomad", "vms"
STAGING = "staging"
"""A Kubernetes cluster with the first one's pod network and applications. It registers in another Consul."""
ADDRESSES = 30
"""So few in a pod network that they are soon reused."""
LONGEST_LAG = 9.9
MOST_WORKLOADS = 45


@dataclass(eq=False)
class Workload:
    """A pod, an allocation, or a process on a virtual machine."""

    app: App
    cluster: str
    """The name of its Kubernetes cluster, or NOMAD, or VMS."""
    host: Node = field(repr=False)
    uid: str
    name: str
    address: str
    port: int = 8080
    running: bool = True
    healthy: bool = True
    listed: str = "running"
    """What its scheduler says: `running`, `complete`, `failed` or `lost`; empty once it has no record of it."""
    address_listed_at: float = 0
    entries: list = field(default_factory=list, repr=False)
    """Its current entries. Those from before its last restart are not among them."""

    def __str__(self):
        return f"{self.name} in {self.cluster} ({self.listed or 'not listed'})"

    @property
    def is_pod(self):
        return self.cluster not in (NOMAD, VMS)


class World:
    """One Consul cluster and all that registers in it."""

    def __init__(self, seed, clusters, overlapping=False):
        self.random = random.Random(f"world {seed}")
        self.now = 1.8e9
        self._number = 0
        self.catalog = Catalog()
        self.workloads = []
        self._agentless = {}
        self.clusters = clusters
        self.overlapping = overlapping
        """All clusters have the same pod network."""
        self.networks = {name: f"10.{1 if self.overlapping else n}.0" for n, name in enumerate(self.clusters, 1)}
        self.networks[STAGING] = "10.1.0"
        self.servers = [self._host("server") for _ in range(3)]
        self.hosts = {name: [self._host(name), self._host(name)] for name in (*self.clusters, NOMAD)}
        self.hosts[STAGING] = [Node("staging-1", "192.168.9.1")]
        self.apps = {name: self.random.sample(POD_APPS, 4) for name in self.clusters}
        self.apps |= {STAGING: self.apps[clusters[0]], NOMAD: NOMAD_APPS, VMS: VM_APPS}
        self.ever_cut_off = []
        self.cut_off = []
        """Nomad clients that cannot reach their servers. Their Consul agents still can."""

    @classmethod
    def draw(cls, random):
        """A world in which one healthy instance of each application runs."""
        clusters = ("east", "west", "north")[: random.choice((1, 2, 2, 3))]
        world = cls(random.random(), clusters, overlapping=len(clusters) > 1 and random.random() < 0.3)
        for cluster, apps in world.apps.items():
            for app in apps:
                world.start(cluster, app)
        world.elapse(60)
        return world

    def next_number(self):
        self._number += 1
        return self._number

    def _host(self, kind):
        number = self.next_number()
        return self.catalog.add_node(Node(f"{kind}-host{number}", f"192.168.{number // 250}.{number % 250 + 1}"))

    def agentless_node(self, name, address, meta):
        return self._agentless.setdefault(name, Node(name, address, agent="", meta=meta))

    def synthetic_node(self, host):
        return self.agentless_node(f"{host.name}-virtual", host.address, {"synthetic-node": "true"})

    def is_current(self, entry):
        """Whether a running workload relies on this very registration."""
        return entry.workload.running and entry in entry.workload.entries

    def running(self, cluster=None):
        return [w for w in self.workloads if w.running and cluster in (None, w.cluster)]

    def listed(self, cluster):
        return [w for w in self.workloads if w.listed and w.cluster == cluster]

    def _any(self, fits=lambda workload: True):
        """One running workload, or none, to loop over."""
        found = [w for w in self.running() if w.cluster != STAGING and fits(w)]
        return self.random.sample(found, min(1, len(found)))

    # A workload's life

    def start(self, cluster, app, **fixed):
        """`fixed` sets what is otherwise drawn, such as the address."""
        number = self.next_number()
        uid, name = f"{number:08x}-0000-4000-8000-000000000000", f"{app.name}-x{number}"
        if cluster == VMS:
            external = app.registrar == "consul-esm"
            meta = {"external-node": "true"}
            host = self.agentless_node(name, f"172.16.0.{number % 250}", meta) if external else self._host("vm")
            workload = Workload(app, cluster, host, uid, host.name, host.address, listed="")
        elif cluster == NOMAD:
            host = self.random.choice([host for host in self.hosts[NOMAD] if host not in self.cut_off])
            taken = {w.port for w in self.running(NOMAD) if w.host is host}
            port = min(set(range(21000, 21001 + len(taken))) - taken)
            workload = Workload(app, cluster, host, uid, name, host.address, port)
        else:
            workload = self._new_pod(cluster, app, uid, name)
        workload = replace(workload, **fixed)
        self.workloads.append(workload)
        if cluster != STAGING:
            self._register(workload)
        return workload

    def _new_pod(self, cluster, app, uid, name):
        if app.stateful:
            taken = {pod.name for pod in self.listed(cluster) if pod.listed == "running"}
            name = next(name for n in range(len(taken) + 1) if (name := f"{app.name}-{n}") not in taken)
        held = {pod.address for pod in self.running(cluster)}
        addresses = [f"{self.networks[cluster]}.{n + 1}" for n in range(max(ADDRESSES, len(held) + 1))]
        address = self.random.choice([address for address in addresses if address not in held])
        lag = 0 if app.registrar in READS_THE_API else self.random.choice((0, 1, LONGEST_LAG))
        host = self.random.choice(self.hosts[cluster])
        return Workload(app, cluster, host, uid, name, address, address_listed_at=self.now + lag)

    def _register(self, workload):
        workload.entries = [entry for entry in entries_for(workload, self) if entry.node.agent != "critical"]
        for entry in workload.entries:
            self.catalog.register(entry)

    def stop(self, workload):
        """More often than not, its registrar fails to clean up."""
        workload.running = False
        if workload.is_pod:
            evicted = workload.listed and not workload.app.stateful and self.random.random() < 0.1
            workload.listed = "failed" if evicted else ""
        elif workload.listed == "running":
            workload.listed = self.random.choice(("complete", "failed"))
        if self.random.random() < 0.3:
            for entry in workload.entries:
                if entry.node.agent != "critical":
                    self.catalog.deregister(entry)

    def _status_now(self, entry):
        if entry.check == "http":  # It asks whoever has the address now.
            place = (entry.workload.cluster, entry.port)
            asked = [w for w in self.running() if (w.cluster, w.port) == place and entry.address in (w.address, w.name)]
            return "passing" if any(w.healthy for w in asked) else "critical"
        if self.is_current(entry):
            return "passing" if entry.workload.healthy else "critical"
        return "critical" if entry.check == "ttl" else entry.status

    def run_checks(self, share=0.7):
        for entry in self.catalog.entries.values():
            if entry.check and entry.node.agent != "critical" and not entry.forgotten and self.random.random() < share:
                self.catalog.set_status(entry, self._status_now(entry))

    def elapse(self, seconds=None):
        seconds = seconds or self.random.choice((1, 4, 9, 11, 30, 120, 4000))
        self.now += seconds
        if seconds >= 60:
            self.catalog.sync()
            self.run_checks(share=1)

    # Events

    def scale_up(self):
        cluster = self.random.choice([*self.clusters * 2, NOMAD, VMS])
        if len(self.running()) < MOST_WORKLOADS:
            self.start(cluster, self.random.choice(self.apps[cluster]))

    def deploy(self):
        for workload in self._any(lambda workload: workload.cluster != VMS):
            self.stop(workload)
            self.start(workload.cluster, workload.app)

    def crash_loop(self):
        """The process starts again in the same pod, and Spring registers it under a new id."""
        for workload in self._any(lambda workload: workload.app.registrar.startswith("Spring")):
            for _ in range(self.random.randint(1, 3)):
                self._register(workload)

    def fall_sick(self):
        for workload in self._any():
            workload.healthy = False

    def replace_sick(self):
        """A workload fails its check, and its scheduler replaces it. Half of the time it is a StatefulSet's pod."""
        stateful = self._any(lambda workload: workload.app.stateful)
        chosen = stateful if self.random.random() < 0.5 else self._any(lambda workload: workload.cluster != VMS)
        for workload in chosen:
            workload.healthy = False
            self.run_checks(share=1)
            self.stop(workload)
            self.start(workload.cluster, workload.app)

    def recover(self):
        for workload in self._any(lambda workload: not workload.healthy):
            workload.healthy = True

    def force_delete(self):
        """Kubernetes forgets a pod that goes on serving."""
        for pod in self._any(lambda workload: workload.is_pod and workload.listed):
            pod.listed = ""
            self.start(pod.cluster, pod.app)

    def delete_service(self):
        for chosen in self._any():
            for workload in self.running():
                if workload.app == chosen.app and workload.cluster != STAGING:
                    self.stop(workload)

    def cut_off_client(self):
        """Nomad replaces the allocations of a client that it has lost, while they still run."""
        if not self.cut_off:
            host = self.random.choice(self.hosts[NOMAD])
            self.cut_off.append(host)
            self.ever_cut_off.append(host)
            for allocation in self.running(NOMAD):
                if allocation.host is host:
                    allocation.listed = "lost"
                    self.start(NOMAD, allocation.app)

    def reconnect_client(self):
        for allocation in self.running(NOMAD):
            if allocation.host in self.cut_off:
                if allocation.listed:
                    allocation.listed = "running"
                self.stop(allocation)
        self.cut_off = []

    def collect_allocations(self):
        for allocation in self.listed(NOMAD):
            if allocation.listed != "running":
                allocation.listed = ""

    def agent_forgets(self):
        """The registration is then dead, though the catalog keeps it and its workload may run."""
        if owned := [entry for entry in self.catalog.entries.values() if entry.node.agent == "passing"]:
            entry = self.random.choice(owned)
            entry.node.services.pop(entry.id, None)
            entry.workload.entries = [other for other in entry.workload.entries if other is not entry]

    def agent_dies(self):
        """Its workloads run on, and their checks stay as they were."""
        clients = [node for node in self.catalog.nodes.values() if node.agent and node not in self.servers]
        self.random.choice(clients).agent = "critical"

    def agents_return(self):
        for node in self.catalog.nodes.values():
            if node.agent:
                node.agent = "passing"

    def settle(self):
        """All that runs becomes healthy and listed, and each cluster gets a workload that passes."""
        self.agents_return()
        self.reconnect_client()
        for workload in self.running():
            workload.healthy = True
            if workload.is_pod and not workload.listed:
                self.stop(workload)
        for cluster in self.clusters:
            self.start(cluster, next(app for app in POD_APPS if app.registrar == "consul-k8s"))
        self.start(NOMAD, NOMAD_APPS[0])
        self.elapse(4000)


EVENTS = {
    World.scale_up: 3,
    World.deploy: 5,
    World.crash_loop: 1.5,
    World.fall_sick: 2.5,
    World.replace_sick: 2,
    World.recover: 1,
    World.force_delete: 0.7,
    World.delete_service: 0.4,
    World.cut_off_client: 0.5,
    World.reconnect_client: 0.3,
    World.collect_allocations: 0.8,
    World.agent_forgets: 0.7,
    World.agent_dies: 0.3,
    World.agents_return: 0.5,
    World.run_checks: 4,
    World.elapse: 4,
}
"""How often each happens."""
