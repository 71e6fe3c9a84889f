"""`Pods` and `list_pods`, which pool all clusters. Use `core.listing.Listing` and `PodWitness`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fleetmend.core.config import KubernetesCluster
from fleetmend.core.context import ReferenceReader
from fleetmend.core.hosts import Node
from fleetmend.core.ledger import Survey
from fleetmend.core.listing import ListedPod, Listing, Pod
from fleetmend.core.testimony import Testimony
from fleetmend.core.values import Network, within
from fleetmend.fixes.consul.hosts.agent_pods import AgentPods, agent_claims
from fleetmend.fixes.consul.pods.finder import Claim
from fleetmend.fixes.consul.pods.witness import PodWitness
from fleetmend.systems.kubernetes import read_listing


@dataclass
class Pods:
    """The pods that have not ended, from a complete listing of every configured cluster."""

    networks: Sequence[Network] = ()
    exclusive: bool = False
    uids: set[str] = field(default_factory=set)
    names: dict[tuple[str, str], tuple[str, ...]] = field(default_factory=dict)
    addresses: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)

    def add(self, pod: Pod, addresses: Sequence[str], hosts: Iterable[str]) -> None:
        self.uids.add(pod.uid)
        for key in ((pod.namespace, pod.name), ("", pod.name)):
            self.names[key] = (*self.names.get(key, ()), *addresses)
        self.addresses.update(addresses)
        self.hosts.update(filter(None, hosts))

    def has(self, pod: Pod) -> bool:
        return pod.uid in self.uids if pod.uid else (pod.namespace, pod.name) in self.names

    def runs(self, pod: Pod, address: str) -> bool:
        return pod.uid in self.uids if pod.uid else address in self.names.get((pod.namespace, pod.name), ())

    def vacant(self, address: str) -> bool:
        return address not in self.addresses and address not in self.hosts and within(address, self.networks)

    def doubt(self, live: Iterable[str]) -> str:
        inside = sorted(address for address in live if within(address, self.networks))
        if stray := next(filter(self.vacant, inside), None):
            return f"no pod holds {stray} either, which is alive: is a Kubernetes cluster missing from the config?"
        return "" if inside else "nothing of its kind is alive in the pod network to vouch for the listing"

    def witness(self, claims: Sequence[Claim], consul_nodes: Iterable[str] = ()) -> PodWitness:
        """With no store there is no second look, so the caller's one listing stands for both."""
        # What was pooled is no longer tied to one pod, so each kind of fact gets stand-ins of its own.
        blank = ListedPod(uid="", namespace="", name="")
        pods = [blank._replace(uid=uid, name=uid) for uid in self.uids]
        for (namespace, name), addresses in self.names.items():
            pods.append(blank._replace(namespace=namespace, name=name, addresses=addresses))
        pods.append(blank._replace(addresses=tuple(self.addresses)))
        pods += [blank._replace(node=host) for host in self.hosts]
        listing = Listing("pooled", pods, self.networks, exclusive=self.exclusive)
        witness = PodWitness([listing], claims, asked=0, answered=0, consul_nodes=set(consul_nodes))
        witness.testimony = {
            key: said._replace(provisional=False) if said else None for key, said in witness.testimony.items()
        }
        return witness

    def about_agent(self, survey: Survey, node: Node, grace: float) -> Testimony | None:
        """So that it still serves as `Survey.pods`."""
        return AgentPods(self.witness(agent_claims(survey, self.networks))).about_agent(survey, node, grace)


def list_pods(clusters: Sequence[KubernetesCluster], references: ReferenceReader) -> Pods:
    """Raises unless every page of every cluster arrived."""
    networks = [network for cluster in clusters for network in cluster.pod_networks]
    pods = Pods(networks, all(cluster.exclusive for cluster in clusters))
    for cluster in clusters:
        for pod in read_listing(cluster, references).by_uid.values():
            pods.add(Pod(pod.uid, pod.namespace, pod.name), pod.addresses, (pod.node, pod.node_address))
    return pods
