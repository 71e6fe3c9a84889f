"""The HTTP APIs of Consul, Kubernetes and Nomad. Like the real ones, they remove whatever they are told to."""

from fleetmend.core.errors import RemoteError
from lab.simulation.services.world import NOMAD, STAGING

KUBERNETES_FAULTS = ("Kubernetes fails", "a later page fails", "the context is switched", "Kubernetes is empty")
NOMAD_FAULTS = ("Nomad fails", "the Nomad token hides a namespace", "Nomad is another cluster")
CONSUL_FAULTS = ("the Consul token hides a service", "an agent is silent", "another agent has the address")
WITNESS_FAULTS = KUBERNETES_FAULTS + NOMAD_FAULTS + CONSUL_FAULTS
LATE_ADDRESS = "a pod's address is listed late"
PAGE = 3


def draw_fault(kind, random, world):
    """The fault as `WitnessState.faults` holds it: its kind and whom it strikes, and then who answers instead."""
    if kind in KUBERNETES_FAULTS:
        cluster = random.choice(world.clusters)
        others = [other for other in (*world.clusters, STAGING) if other != cluster]
        return {(kind, cluster): random.choice(others) if kind == "the context is switched" else True}
    if kind in NOMAD_FAULTS:
        return {(kind, random.choice(("default", "team")) if "token" in kind else NOMAD): True}
    if kind == "the Consul token hides a service":
        return {(kind, random.choice([app.name for apps in world.apps.values() for app in apps])): True}
    agent = random.choice([*world.servers, *(host for cluster in world.clusters for host in world.hosts[cluster])])
    others = [node.name for node in world.catalog.nodes.values() if node.agent and node is not agent]
    return {(kind, agent.address): random.choice(others) if kind == "another agent has the address" else True}


class WitnessState:
    """What the three APIs share: the world, and the faults that last until they are lifted."""

    def __init__(self, world, tally):
        self.world = world
        self.tally = tally
        self.faults = {}

    def strikes(self, kind, subject):
        """A fault is tallied when it changes an answer, not when it is set."""
        if found := self.faults.get((kind, subject)):
            self.tally[f"fault: {kind}"] += 1
        return found


class KubernetesApi:
    """Every cluster's API server. The pages of one listing come from one moment, as real ones do."""

    def __init__(self, witnesses):
        self._world = witnesses.world
        self._strikes = witnesses.strikes
        self._tally = witnesses.tally
        self._snapshot = []

    def get(self, cluster, path, query):
        if self._strikes("Kubernetes fails", cluster):
            raise RemoteError("kubernetes: HTTP 503", status=503)
        answering = self._strikes("the context is switched", cluster) or cluster
        if self._strikes("Kubernetes is empty", cluster):
            answering = "empty"
        if path == "namespaces/kube-system":
            return {"metadata": {"uid": answering}}
        start = int(query.get("continue", 0))
        if not start:
            self._snapshot = [self._pod(pod) for pod in self._world.listed(answering)]
        elif self._strikes("a later page fails", cluster):
            raise RemoteError("kubernetes: HTTP 410", status=410)
        more = {"continue": str(start + PAGE)} if self._snapshot[start + PAGE :] else {}
        return {"items": self._snapshot[start : start + PAGE], "metadata": more}

    def _pod(self, pod):
        status = {"phase": "Running" if pod.listed == "running" else "Failed", "hostIP": pod.host.address}
        if self._world.now >= pod.address_listed_at:
            status["podIP"] = pod.address
        else:
            self._tally[f"fault: {LATE_ADDRESS}"] += 1
        meta = {"uid": pod.uid, "namespace": pod.app.namespace, "name": pod.name, "labels": {"app": pod.app.name}}
        return {"metadata": meta, "spec": {"nodeName": pod.host.name}, "status": status}


class NomadApi:
    """One Nomad cluster."""

    def __init__(self, witnesses):
        self._world = witnesses.world
        self._strikes = witnesses.strikes

    def get(self, path):
        if self._strikes("Nomad fails", NOMAD):
            raise RemoteError("nomad: HTTP 502", status=502)
        if self._strikes("Nomad is another cluster", NOMAD):
            clients, allocations = [], []
        else:
            clients, allocations = self._world.hosts[NOMAD], self._world.listed(NOMAD)
        visible = {
            found.uid: {"ID": found.uid, "ClientStatus": found.listed, "NodeID": found.host.name}
            for found in allocations
            if not self._strikes("the Nomad token hides a namespace", found.app.namespace)
        }
        match path:
            case ("nodes",):
                status = {host: "down" if host in self._world.cut_off else "ready" for host in clients}
                return [{"ID": host.name, "Address": host.address, "Status": status[host]} for host in clients]
            case ("allocations",):
                return list(visible.values())
            case ("allocation", uid) if uid in visible:
                return visible[uid]
            case ("allocation", uid) if any(found.uid == uid for found in allocations):
                raise RemoteError("nomad: HTTP 403 Permission denied", status=403)
            case ("allocation", _):
                raise RemoteError("nomad: HTTP 404 alloc not found", status=404)
        raise NotImplementedError(path)


class ConsulApi:
    """The cluster and each of its agents. `removing` hears of each entry, and of how it goes, just before it does."""

    def __init__(self, witnesses, removing):
        self._witnesses = witnesses
        self._world = witnesses.world
        self._catalog = witnesses.world.catalog
        self._removing = removing

    def _hidden(self, entry):
        return self._witnesses.strikes("the Consul token hides a service", entry.service)

    def _visible(self, entries):
        return [entry for entry in entries if not self._hidden(entry)]

    def cluster(self, path, body, query):
        nodes, entries = self._catalog.nodes, self._catalog.entries.values()
        match path.split("/"):
            case ["status", "leader"]:
                return f"{self._world.servers[0].address}:8300"
            case ["status", "peers"]:
                return [f"{server.address}:8300" for server in self._world.servers]
            case ["internal", "acl", "authorize"]:
                limited = any(kind == "the Consul token hides a service" for kind, _ in self._witnesses.faults)
                return [{"Allow": not (limited and body[0]["Resource"] == "service")}]
            case ["catalog", "nodes"] if query.get("filter") == '"fleetmend" in Meta':
                return [node.json() for node in nodes.values() if "fleetmend" in node.meta]
            case ["catalog", "nodes"]:
                key, _, value = query.get("node-meta", "").partition(":")
                return [node.json() for node in nodes.values() if node.meta.get(key, "") == value]
            case ["catalog", "services"]:
                return {entry.service: [] for entry in self._visible(entries)}
            case ["catalog", "node" | "node-services", name] if name not in nodes:
                return None
            case ["catalog", "node", name]:
                services = {entry.id: entry.json() for entry in self._visible(self._catalog.on(name))}
                return {"Node": nodes[name].json(), "Services": services}
            case ["catalog", "node-services", name]:
                services = [entry.json() for entry in self._visible(self._catalog.on(name))]
                return {"Node": nodes[name].json(), "Services": services}
            case ["health", "service", name]:
                return [
                    {"Node": entry.node.json(), "Service": entry.json(), "Checks": entry.node.checks() + entry.checks()}
                    for entry in self._visible(entry for entry in entries if entry.service == name)
                ]
            case ["health", "node", name]:
                owners = [nodes[name], *self._visible(self._catalog.on(name))] if name in nodes else []
                return [check for owner in owners for check in owner.checks()]
            case ["health", "state", status]:
                owners = [*nodes.values(), *self._visible(entries)]
                return [check for owner in owners for check in owner.checks() if check["Status"] == status]
            case ["txn"]:
                return self._transact(body)
        raise NotImplementedError(path)

    def _transact(self, operations):
        """All or nothing."""
        if errors := [{"OpIndex": n, "What": "stale"} for n, one in enumerate(operations) if not self._allowed(one)]:
            return {"Errors": errors}
        for operation in operations:
            match operation:
                case {"Service": {"Node": node, "Service": {"ID": identity}}}:
                    self._delete(self._catalog.entries[f"{identity} on {node}"], "from the catalog")
                case {"Node": {"Node": {"Node": node}}}:
                    for entry in self._catalog.on(node):
                        self._delete(entry, "with its node")
                    del self._catalog.nodes[node]
        return {"Errors": None}

    def _allowed(self, operation):
        ((kind, asked),) = operation.items()
        thing = asked[kind]
        if kind == "Node":
            indexes = [node.index for node in self._catalog.nodes.values() if node.name == thing["Node"]]
        elif kind == "Service":
            indexes = [e.modified for e in self._visible(self._catalog.on(asked["Node"])) if e.id == thing["ID"]]
        else:
            on_node = self._visible(self._catalog.on(thing["Node"]))
            indexes = [entry.check_modified for entry in on_node if entry.check_id == thing["CheckID"]]
        return bool(indexes) if asked["Verb"] == "delete" else indexes == [thing["ModifyIndex"]]

    def _delete(self, entry, how):
        """Its agent, if it has one, still knows it."""
        self._removing(entry, how)
        del self._catalog.entries[entry.target]

    def agent(self, address, path):
        agents = [node for node in self._catalog.nodes.values() if node.agent == "passing"]
        node = next((node for node in agents if node.address == address), None)
        if other := self._witnesses.strikes("another agent has the address", address):
            node = next((node for node in agents if node.name == other), None)
        if node is None or self._witnesses.strikes("an agent is silent", address):
            raise RemoteError(f"{address}: timed out", code="unreachable")
        _, *route = path.split("/")
        entry = node.services.get(route[-1])
        if entry and self._hidden(entry):
            raise RemoteError("HTTP 403 Permission denied", status=403)
        match route:
            case ["services"]:
                return {entry.id: entry.definition() for entry in self._visible(node.services.values())}
            case ["checks"]:
                return {c["CheckID"]: c for entry in self._visible(node.services.values()) for c in entry.checks()}
            case ["members"]:
                return [{"Name": n.name, "Addr": address if n is node else n.address, "Status": 1} for n in agents]
            case ["service", _] | ["health", "service", "id", _] if entry is None:
                raise RemoteError("HTTP 404 unknown service ID", status=404)
            case ["service", _]:
                return entry.definition()
            case ["health", "service", "id", _]:
                return {"Service": entry.definition(), "Checks": entry.checks()}
            case ["service", "deregister", _]:
                if entry:
                    self._removing(entry, "through its agent")
                    self._catalog.deregister(entry)
                return None
        raise NotImplementedError(path)
