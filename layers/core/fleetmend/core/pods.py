"""Kubernetes as a witness: which pods exist."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetmend.core.values import Network, within


class Pod(NamedTuple):
    uid: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, (self.namespace, self.name))) + (f" (uid {self.uid})" if self.uid else "")


def pod_in(meta: Mapping[str, str] | None) -> Pod | None:
    """The pod that a Consul service or node names in its meta."""
    meta = meta or {}
    pod = Pod(meta.get("pod-uid", ""), meta.get("k8s-namespace", ""), meta.get("pod-name", ""))
    return pod if pod.uid or pod.name else None


@dataclass
class Pods:
    """The pods that have not ended, from a complete listing of every configured cluster."""

    networks: Sequence[Network] = ()
    exclusive: bool = False
    uids: set[str] = field(default_factory=set)
    names: dict[tuple[str, str], tuple[str, ...]] = field(default_factory=dict)
    addresses: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)
    """The names and addresses of the nodes that they run on."""

    def add(self, pod: Pod, addresses: Sequence[str], hosts: Iterable[str]) -> None:
        self.uids.add(pod.uid)
        for key in ((pod.namespace, pod.name), ("", pod.name)):
            self.names[key] = (*self.names.get(key, ()), *addresses)
        self.addresses.update(addresses)
        self.hosts.update(filter(None, hosts))

    def has(self, pod: Pod) -> bool:
        return pod.uid in self.uids if pod.uid else (pod.namespace, pod.name) in self.names

    def runs(self, pod: Pod, address: str) -> bool:
        """A name alone may be a namesake's, in another cluster or a later generation."""
        return pod.uid in self.uids if pod.uid else address in self.names.get((pod.namespace, pod.name), ())

    def vacant(self, address: str) -> bool:
        return address not in self.addresses and address not in self.hosts and within(address, self.networks)

    def doubt(self, live: Iterable[str]) -> str:
        """Why a vacant address means nothing. Empty if this listing explains the addresses that are in use."""
        inside = sorted(address for address in live if within(address, self.networks))
        if stray := next(filter(self.vacant, inside), None):
            return f"no pod holds {stray} either, which is alive: is a Kubernetes cluster missing from the config?"
        return "" if inside else "nothing of its kind is alive in the pod network to vouch for the listing"
