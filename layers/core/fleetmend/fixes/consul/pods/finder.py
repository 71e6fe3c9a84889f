"""Finds the listed pods that a Consul entry or agent may run in. What it means to find none is for `PodWitness`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetmend.core.listing import ListedPod, Listing, Pod, first_label
from fleetmend.core.values import is_address, within
from fleetmend.fixes.consul.pods.memory import Sighting, short_digest


@dataclass(slots=True)
class Claim:
    """What a Consul service instance or agent says about where it runs."""

    key: str
    """Its identity, under which its pod is remembered."""
    pod: Pod | None
    address: str
    """An address or a host name."""
    passing: bool
    critical: bool
    service: str = ""
    node: str = ""
    """The Kubernetes node that its synthetic Consul node is named after."""
    exempt: bool = False
    """If it is exempt and names no pod, it is no sign of another cluster."""

    @property
    def has_uid(self) -> bool:
        return bool(self.pod and self.pod.uid)


class Match(NamedTuple):
    """A listed pod that may be a claim's."""

    listing: Listing
    pod: ListedPod
    exact: bool
    """False if it only may be the claim's. It then keeps the claim, but is not remembered and vouches for nothing."""


class PodFinder:
    """Looks claims up in all listings. It makes no call."""

    def __init__(
        self,
        listings: Sequence[Listing],
        claims: Sequence[Claim],
        sightings: Mapping[str, Sighting],
        consul_nodes: Collection[str],
    ) -> None:
        self._listings = listings
        self._sightings = sightings
        self.kubernetes_nodes = _with_first_labels({node for listing in self._listings for node in listing.nodes})
        self.nodes = self.kubernetes_nodes | _with_first_labels(consul_nodes)
        """The names and addresses of Kubernetes' and Consul's nodes, none of which identifies a pod."""
        self._without_an_address = {
            (listing.source, short_digest(pod.uid)): Match(listing, pod, exact=False)
            for listing in self._listings
            for pod in listing.by_uid.values()
            if not pod.addresses
        }
        self._registered = {(claim.service, claim.pod.name, claim.address) for claim in claims if claim.pod}

    def find(self, claim: Claim) -> list[Match]:
        """By uid; else by name, at this address; else whichever pod holds the address."""
        if claim.pod and claim.pod.uid:
            return self._find_by_uid(claim.pod.uid)
        if claim.pod:
            return self._find_by_name(claim, claim.pod)
        if not is_address(claim.address):
            return self._find_by_host_name(claim.address)
        return self._find_by_address(claim)

    def _find_by_uid(self, uid: str) -> list[Match]:
        return [Match(listing, listing.by_uid[uid], exact=True) for listing in self._listings if uid in listing.by_uid]

    def _find_by_host_name(self, name: str) -> list[Match]:
        """`redis.cache.example.com` may be a pod named redis, but `redis.cache.shop.svc` is one."""
        return [
            Match(listing, pod, exact="." not in name or f".{pod.namespace}.svc." in f"{name}.")
            for listing in self._listings
            for pod in listing.holders.get(first_label(name), ())
        ]

    def _find_by_address(self, claim: Claim) -> list[Match]:
        """Whichever pod holds it, unless that is of another workload than when the claim last passed."""
        found = [
            Match(listing, pod, exact=True)
            for listing in self._listings
            for pod in listing.holders.get(claim.address, ())
        ]
        if (sighting := self._sightings.get(claim.key)) is None:
            return found
        if still_listed := self._without_an_address.get((sighting.source, sighting.pod)):
            return [still_listed]
        if sighting.workload and not claim.passing and self.is_pod_address(claim.address):
            return [match for match in found if not _is_another_workload(match, sighting)]
        return found

    def _find_by_name(self, claim: Claim, named: Pod) -> list[Match]:
        found = []
        for listing in self._listings:
            for pod in listing.by_name.get(named.name, ()):
                if named.namespace not in ("", pod.namespace):
                    continue
                if claim.address in pod.addresses or claim.address in self.nodes or not is_address(claim.address):
                    found.append(Match(listing, pod, exact=True))
                elif not self._has_moved(claim, pod):
                    found.append(Match(listing, pod, exact=False))
        return found

    def _has_moved(self, claim: Claim, pod: ListedPod) -> bool:
        """A pod may also register an address that Kubernetes does not list, such as a second interface's."""
        registered_anew = any((claim.service, pod.name, address) in self._registered for address in pod.addresses)
        return bool(pod.addresses) and (self.is_pod_address(claim.address) or registered_anew)

    def is_pod_address(self, address: str) -> bool:
        """Whether only a pod could have this address, so that it means something if none has."""
        return address not in self.nodes and any(within(address, listing.networks) for listing in self._listings)

    def is_host_name(self, claim: Claim) -> bool:
        """Whether all that the claim gives is a host name, and not a node's."""
        return not claim.pod and not is_address(claim.address) and first_label(claim.address) not in self.nodes


def _is_another_workload(match: Match, sighting: Sighting) -> bool:
    """A pod stays the same when its labels change. Another cluster's pods cannot be compared."""
    same_pod = short_digest(match.pod.uid) == sighting.pod
    same_workload = short_digest(match.pod.workload) == sighting.workload
    return match.listing.source == sighting.source and not same_pod and not same_workload


def _with_first_labels(names: Collection[str]) -> set[str]:
    return {*names, *(first_label(name) for name in names if not is_address(name))}
