"""Service instances in the shapes that real registrars give them. Each function returns the instance's id."""

import secrets
import uuid
from itertools import count, cycle

from lab.clusters.relay import Answer, Relay
from lab.process import until


def _in_the_catalog(consul, node, service, check=None, address="127.0.0.1", node_meta=None):
    body = {"Node": node, "Address": address, "NodeMeta": node_meta, "Service": service}
    consul.api("PUT", "catalog/register", body | ({"Check": check | {"ServiceID": service["ID"]}} if check else {}))
    return service["ID"]


def _on_an_agent(consul, agent, service):
    """An agent syncs before it answers."""
    consul.api("PUT", "agent/service/register", service, on=agent)
    return service["ID"]


def consul_k8s(consul, meta, address, status="passing", node="k8s-1", uid=True):
    """Without agents. Nobody runs the check, and before 1.1.8 there is no `pod-uid`."""
    meta = {key: value for key, value in meta.items() if uid or key != "pod-uid"}
    instance = f"{meta['pod-name']}-web"
    meta |= {"k8s-service-name": "web", "managed-by": "consul-k8s-endpoints-controller", "synthetic-node": "true"}
    service = {"ID": instance, "Service": "web", "Address": address, "Port": 8080, "Meta": meta}
    check = {"CheckID": f"default/{instance}", "Name": "Kubernetes Readiness Check", "Status": status}
    return _in_the_catalog(consul, f"{node}-virtual", service, check, node_meta={"synthetic-node": "true"})


def catalog_sync(consul, meta, address):
    refers = {"external-k8s-ns": "default", "external-k8s-ref-kind": "Pod", "external-k8s-ref-name": meta["pod-name"]}
    source = {"external-source": "kubernetes"}
    service = {"ID": f"web-{secrets.token_hex(6)}", "Service": "web", "Address": address, "Port": 8080, "Tags": ["k8s"]}
    return _in_the_catalog(consul, "k8s-sync", service | {"Meta": source | refers}, node_meta=source)


def registrator(consul, agent, container, address="", port=32768):
    """With no check. The address is the host's, unless Registrator runs with `-internal`."""
    service = {"ID": f"{agent.consul_name}:{container}:8080", "Name": "web", "Address": address or agent.address}
    return _on_an_agent(consul, agent, service | {"Port": port})


def nomad_task(consul, agent, allocation, status):
    instance = f"_nomad-task-{allocation}-work-web-{status}"
    check = {"CheckID": f"_nomad-check-{secrets.token_hex(20)}", "TTL": "1h", "Status": status}
    service = {"ID": instance, "Name": "web", "Address": agent.address, "Meta": {"external-source": "nomad"}}
    return _on_an_agent(consul, agent, service | {"Check": check})


def vault(consul, agent, address, sealed):
    instance = f"vault:{address}:8200"
    check = {"CheckID": f"{instance}:vault-sealed-check", "TTL": "1h", "Status": "critical" if sealed else "passing"}
    service = {"ID": instance, "Name": "vault", "Address": address, "Port": 8200, "Tags": ["standby"]}
    return _on_an_agent(consul, agent, service | {"Check": check})


def consul_esm(consul, name, address, status):
    service = {"ID": name, "Service": "db", "Address": address, "Port": 5432}
    check = {"CheckID": f"{name}-tcp", "Name": "tcp", "Status": status, "Definition": {"Interval": "10s"}}
    external = {"external-node": "true", "external-probe": "true"}
    return _in_the_catalog(consul, name, service, check, "db.invalid", external)


class Spring:
    """A Deployment of a Spring Cloud Consul application. Each pod registers once, with the next agent in turn.

    The pods have no processes, so one server answers the HTTP checks of all, and `stop` lets a TTL expire at once.
    """

    def __init__(self, consul, k8s, name, agents, addresses, by_address=False, http=False):
        self.consul, self.k8s, self.name, self.by_address, self.http = consul, k8s, name, by_address, http
        self._agents, self._addresses, self._deploys = cycle(agents), addresses, count(1)
        self.pods = {}
        """The id, agent and address of each running pod's entry, by the pod's name."""
        self._healthy = set()
        self._health = Relay(consul.lab, lambda call: Answer(200 if call.path[1:] in self._healthy else 503, "health"))

    @property
    def running(self):
        return {instance for instance, _, _ in self.pods.values()}

    def deploy(self, replicas):
        """Returns the ids that the old pods leave behind."""
        old, replica_set = list(self.pods), f"{self.name}-{next(self._deploys)}f{secrets.token_hex(3)}"
        left = self.running
        started = [self._start(replica_set) for _ in range(replicas)]
        for pod in old:
            self.fall_sick(pod)
            self.k8s.delete(pod)
            del self.pods[pod]
        self.reaches(started, "passing")
        self.reaches(left, "critical")
        return left

    def fall_sick(self, pod):
        instance, agent, _ = self.pods[pod]
        self._healthy.discard(pod)
        if not self.http:
            self.consul.api("PUT", f"agent/check/fail/service:{instance}", on=agent)
        return instance

    def reaches(self, instances, status):
        def found():
            return {check["ServiceID"] for check in self.consul.api("GET", f"health/state/{status}")}

        until(lambda: set(instances) <= found(), f"{self.name}'s checks to be {status}")

    def _start(self, replica_set):
        pod, address, agent = f"{replica_set}-{secrets.token_hex(3)}", next(self._addresses), next(self._agents)
        self.k8s.pod(pod, address, replica_set=replica_set)
        self._healthy.add(pod)
        check = {"HTTP": f"http://{self._health.address}/{pod}", "Interval": "1s"} if self.http else {"TTL": "1h"}
        service = {
            "ID": f"{self.name}-{uuid.uuid4().hex}",
            "Name": self.name,
            "Port": 8080,
            "Meta": {"secure": "false"},
        }
        instance = _on_an_agent(
            self.consul, agent, service | {"Address": address if self.by_address else pod, "Check": check}
        )
        if not self.http:
            self.consul.api("PUT", f"agent/check/pass/service:{instance}", on=agent)
        self.pods[pod] = instance, agent, address
        return instance
