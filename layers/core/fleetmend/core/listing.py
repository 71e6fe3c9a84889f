"""What one Kubernetes cluster lists: its pods that have not ended, and their nodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fleetmend.core.values import Network


class Pod(NamedTuple):
    """A pod as a Consul entry names it. Any part may be missing."""

    uid: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, (self.namespace, self.name))) + (f" (uid {self.uid})" if self.uid else "")


def pod_in(meta: Mapping[str, str] | None) -> Pod | None:
    """The pod that a Consul service or node names in its meta, as consul-k8s or its catalog sync writes it."""
    if not meta:
        return None
    if meta.get("pod-uid") or meta.get("pod-name"):
        return Pod(meta.get("pod-uid", ""), meta.get("k8s-namespace", ""), meta.get("pod-name", ""))
    if meta.get("external-k8s-ref-kind") == "Pod" and meta.get("external-k8s-ref-name"):
        return Pod("", meta.get("external-k8s-ns", ""), meta["external-k8s-ref-name"])
    return None


class ListedPod(NamedTuple):
    """A pod as Kubernetes lists it."""

    uid: str
    namespace: str
    name: str
    addresses: Sequence[str] = ()
    """Empty until its node has reported them."""
    host_name: str = ""
    """What it calls itself, if that is not its name."""
    workload: str = ""
    """The same for all pods of one application, through its deploys."""
    node: str = ""
    node_address: str = ""
    host_network: bool = False

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Listing:
    """A complete listing of one cluster, indexed by everything that an entry may say of its pod."""

    def __init__(
        self, source: str, pods: Iterable[ListedPod], networks: Sequence[Network] = (), *, exclusive: bool = False
    ) -> None:
        self.source = source
        """The cluster's identity, which does not depend on what the config calls it."""
        self.networks = networks
        self.exclusive = exclusive
        self.by_uid: dict[str, ListedPod] = {}
        self.by_name: dict[str, list[ListedPod]] = defaultdict(list)
        self.holders: dict[str, list[ListedPod]] = defaultdict(list)
        """The pods at each address and host name. A pod on its node's network has neither of its own."""
        self.nodes: set[str] = set()
        """The names and addresses of the nodes that the pods run on."""
        for pod in pods:
            self._add(pod)

    def _add(self, pod: ListedPod) -> None:
        self.by_uid[pod.uid] = pod
        self.by_name[pod.name].append(pod)
        self.nodes.update(filter(None, (pod.node, pod.node_address)))
        if pod.host_network:
            self.nodes.update(pod.addresses)
            return
        host_name = pod.host_name or pod.name[:63].rstrip("-.")  # As the kubelet shortens it.
        for held in (*pod.addresses, first_label(host_name)):
            self.holders[held].append(pod)


def first_label(host_name: str) -> str:
    return host_name.partition(".")[0].lower()
