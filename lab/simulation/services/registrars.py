"""The applications, and what each one's registrar writes into Consul."""

from typing import NamedTuple

from lab.simulation.services.catalog import Entry


class App(NamedTuple):
    """An application. Its name is also its Consul service's."""

    name: str
    registrar: str
    check: str = ""
    stateful: bool = False
    """Its pods' names are reused, as a StatefulSet's are."""
    namespace: str = "default"


POD_APPS = (
    App("orders", "Spring by host name", "ttl"),
    App("queue", "Spring by host name", "http", stateful=True),
    App("billing", "Spring by address", "http"),
    App("mail", "Spring by address", "ttl"),
    App("search", "Spring behind a balancer", "ttl"),
    App("web", "consul-k8s", "written"),
    App("db", "consul-k8s without pod-uid", "written", stateful=True),
    App("cache", "a script that names the pod", "written", stateful=True),
    App("feed", "catalog sync"),
    App("edge", "Registrator"),
)
NOMAD_APPS = (App("worker", "Nomad", "http"), App("reports", "Nomad", "http", namespace="team"))
VM_APPS = (
    App("vault", "Vault", "ttl"),
    App("mainframe", "consul-esm", "written"),
    App("ldap", "an agent's config file", "http"),
    App("orders", "Spring on a VM", "ttl"),
)
APPS = POD_APPS + NOMAD_APPS + VM_APPS
READS_THE_API = ("consul-k8s", "consul-k8s without pod-uid", "catalog sync")
"""These learn a pod's address from Kubernetes, so they never register it before Kubernetes lists it."""


def entries_for(workload, world):
    """What a workload's registrar writes as it starts."""
    app, name, address, host = workload.app, workload.name, workload.address, workload.host
    random_id = f"{app.name}-{world.next_number()}"
    pod_meta = {"pod-name": name, "k8s-namespace": app.namespace}

    def entry(node, identity, at=address, meta=None):
        return Entry(workload, node, identity, app.name, at, workload.port, app.check, meta or {})

    match app.registrar:
        case "Spring by host name" | "Spring on a VM":
            return [entry(host, name if app.stateful else random_id, at=name)]
        case "Spring by address" | "Registrator":
            return [entry(host, random_id)]
        case "Spring behind a balancer":
            return [entry(world.random.choice(world.servers), random_id)]
        case "consul-k8s":
            node, meta = world.synthetic_node(host), pod_meta | {"pod-uid": workload.uid}
            main = entry(node, f"{name}-{app.name}", meta=meta)
            proxy = f"{app.name}-sidecar-proxy"
            return [main, Entry(workload, node, f"{name}-{proxy}", proxy, address, 20000, app.check, meta, main.id)]
        case "consul-k8s without pod-uid":
            return [entry(world.synthetic_node(host), f"{name}-{app.name}", meta=pod_meta)]
        case "a script that names the pod":
            node = world.agentless_node(f"{workload.cluster}-pods", "127.0.0.1", {})
            return [entry(node, f"{name}-{address}", meta=pod_meta)]
        case "catalog sync":
            meta = {"external-k8s-ns": app.namespace, "external-k8s-ref-kind": "Pod", "external-k8s-ref-name": name}
            return [entry(world.agentless_node("k8s-sync", "127.0.0.1", {}), f"{app.name}-{address}", meta=meta)]
        case "Nomad":
            return [entry(host, f"_nomad-task-{workload.uid}-main-{app.name}-http")]
        case "Vault" | "consul-esm" | "an agent's config file":
            return [entry(host, app.name)]
    raise ValueError(app.registrar)
