"""Kubernetes as a witness. That it lists a pod always counts; that it lacks one, only if the listing is vouched for.

One Consul can serve many clusters, and a kubeconfig can be switched to another. So a listing must show that it is
the right one, by explaining the entries that pass.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetmend.core.listing import ListedPod, Listing, Pod, first_label
from fleetmend.core.state import Sheet, Store, digest
from fleetmend.core.strangers import Strangers
from fleetmend.core.testimony import Testimony, alive, gone, unheard
from fleetmend.core.values import is_address, within

SECOND_LOOK = 10
"""Seconds between the two looks that an absence by address or name needs. A new pod's address reaches the API late."""

EXPLAINS_NOTHING = (
    "a Kubernetes listing explains nothing: none of its pods has a passing entry in Consul. "
    "Check that the config names the right cluster and context"
)
LEAVES_SOME = (
    "some passing entries belong to no listed pod, so another Kubernetes cluster may register in this Consul. "
    "Add it to `kubernetes`. If there is none, set `exclusive: true`, or remove those entries with --id"
)
ANOTHER_SOURCE = "its pod was last seen in another Kubernetes cluster than any that the config names now"
SWITCHED = (
    "some passing entries were last seen in another Kubernetes cluster, or the config names one cluster twice. "
    "Check its contexts"
)
STRANGER = "it kept passing while no listing had its pod, so it runs somewhere else"
HIDES_ENTRIES = "the Consul token hides entries, which may belong to another Kubernetes cluster"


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
    """The operator has set it aside. If it names no pod, it is no sign of another cluster."""


class Sighting(NamedTuple):
    """A claim's pod, while it lived. Stored as a list: new fields go last, with a default."""

    source: str
    pod: str
    """A digest of the uid of the first pod that was seen behind the claim."""
    workload: str = ""
    """A digest of the workload behind the claim when that last passed."""


class Match(NamedTuple):
    """A listed pod that may be a claim's."""

    listing: Listing
    pod: ListedPod
    exact: bool
    """False if it only may be the claim's. It then keeps the claim, but is not remembered and vouches for nothing."""


@dataclass
class PodMemory:
    """What earlier passes learnt, by the key of each claim."""

    sightings: dict[str, Sighting] = field(default_factory=dict)
    absent_since: dict[str, float] = field(default_factory=dict)
    strangers: dict[str, float] = field(default_factory=dict)


class PodLedger:
    """Keeps a `PodMemory` in the store."""

    SHARDS = 64  # Room for about a million claims.

    def __init__(self, store: Store, name: str) -> None:
        sheets = (Sheet(store, f"{kind}/{name}", self.SHARDS) for kind in ("pods", "absent", "strangers"))
        self._pods, self._absent, self._strangers = sheets
        self._rows = self._pods.read()
        sightings = {key: Sighting(*row) for key, row in self._rows.items()}
        self.known = PodMemory(sightings, self._absent.read(), self._strangers.read())

    def save(self, learnt: PodMemory) -> None:
        self._pods.save(self._rows, {key: list(sighting) for key, sighting in learnt.sightings.items()})
        self._absent.save(self.known.absent_since, learnt.absent_since)
        self._strangers.save(self.known.strangers, learnt.strangers)


@dataclass
class PodWitness:
    """Gives the word of all configured Kubernetes clusters on each claim. It makes no call."""

    listings: Sequence[Listing]
    claims: Sequence[Claim]
    asked: float
    """When the listings were asked for."""
    answered: float
    """When they had arrived."""
    known: PodMemory = field(default_factory=PodMemory)
    failure: str = ""
    """Why a configured cluster is not among the listings."""
    consul_nodes: Collection[str] = ()
    """The names and addresses of Consul's nodes, none of which identifies a pod."""
    hidden: bool = False
    """The claims are not all that Consul has."""

    def __post_init__(self) -> None:
        self._sources = {listing.source for listing in self.listings}
        self._pod_nodes = _with_first_labels({node for listing in self.listings for node in listing.nodes})
        self._nodes = self._pod_nodes | _with_first_labels(self.consul_nodes)
        self._strangers = Strangers(self.known.strangers, self.answered, hidden=self.hidden)
        self._without_an_address = {
            (listing.source, _short(pod.uid)): Match(listing, pod, False)
            for listing in self.listings
            for pod in listing.by_uid.values()
            if not pod.addresses
        }
        self._registered = {(claim.service, claim.pod.name, claim.address) for claim in self.claims if claim.pod}
        self._matches = {claim.key: self._find(claim) for claim in self.claims}
        self._vouch([claim for claim in self.claims if claim.passing])
        self.doubts: set[str] = set()
        """Each reason for which an absence was not believed."""
        self.lacking: set[str] = set()
        """The claims whose pod is missing from listings that explain others."""
        # What a token hides is not gone, so it is not forgotten.
        self.learnt = PodMemory(dict(self.known.sightings) if self.hidden else {}, strangers=self._strangers.learnt)
        self.testimony: Mapping[str, Testimony | None] = {claim.key: self._about(claim) for claim in self.claims}
        for claim in self.claims:
            if sighting := self._sighting(claim):
                self.learnt.sightings[claim.key] = sighting
            else:
                self._strangers.note(claim.key, passes_unlisted=self._passes_unlisted(claim))

    def has_node(self, address: str) -> bool:
        """Whether a listed pod runs on a node with this address."""
        return address in self._pod_nodes

    @property
    def may_be_wrong(self) -> bool:
        """Whether a listing may be another cluster's than the one that was meant."""
        unheard_of = any(said and said.failed for said in self.testimony.values())
        return self._switched or (unheard_of and self._explaining != self._sources)

    def changed_hands(self, key: str) -> bool:
        """Whether the pod that was first seen behind a claim has gone, and left its address to another."""
        was, matches = self.known.sightings.get(key), self._matches.get(key)
        if self.failure or self._unexplained or not was or not matches:
            return False
        return all(match.listing.source == was.source and _short(match.pod.uid) != was.pod for match in matches)

    def may_be_its_own(self, key: str, node_address: str) -> bool:
        """Whether a pod at a claim's address runs on the claim's own node, or several pods have that address."""
        matches = self._matches.get(key, ())
        return len(matches) > 1 or any(match.pod.node_address == node_address for match in matches)

    # Which pod is a claim's

    def _find(self, claim: Claim) -> list[Match]:
        """By uid; else by name, at this address; else whichever pod holds the address."""
        if claim.pod and claim.pod.uid:
            uid = claim.pod.uid
            return [Match(listing, listing.by_uid[uid], True) for listing in self.listings if uid in listing.by_uid]
        if claim.pod:
            return self._find_by_name(claim, claim.pod)
        if not is_address(claim.address):
            return self._find_by_host_name(claim.address)
        return self._find_by_address(claim)

    def _find_by_host_name(self, name: str) -> list[Match]:
        """`redis.cache.example.com` may be a pod named redis, but `redis.cache.shop.svc` is one."""
        return [
            Match(listing, pod, exact="." not in name or f".{pod.namespace}.svc." in f"{name}.")
            for listing in self.listings
            for pod in listing.holders.get(first_label(name), ())
        ]

    def _find_by_address(self, claim: Claim) -> list[Match]:
        found = [
            Match(listing, pod, True) for listing in self.listings for pod in listing.holders.get(claim.address, ())
        ]
        if (was := self.known.sightings.get(claim.key)) is None:
            return found
        if still_listed := self._without_an_address.get((was.source, was.pod)):
            return [still_listed]
        if was.workload and not claim.passing and self._counts(claim.address):
            return [match for match in found if not _is_another_workload(match, was)]
        return found

    def _find_by_name(self, claim: Claim, named: Pod) -> list[Match]:
        found = []
        for listing in self.listings:
            for pod in listing.by_name.get(named.name, ()):
                if named.namespace not in ("", pod.namespace):
                    continue
                if claim.address in pod.addresses or claim.address in self._nodes or not is_address(claim.address):
                    found.append(Match(listing, pod, True))
                elif not self._has_moved(claim, pod):
                    found.append(Match(listing, pod, False))
        return found

    def _has_moved(self, claim: Claim, pod: ListedPod) -> bool:
        """A pod may also register an address that Kubernetes does not list, such as a second interface's."""
        registered_anew = any((claim.service, pod.name, address) in self._registered for address in pod.addresses)
        return bool(pod.addresses) and (self._counts(claim.address) or registered_anew)

    def _counts(self, address: str) -> bool:
        return address not in self._nodes and any(within(address, listing.networks) for listing in self.listings)

    def _is_host_name(self, claim: Claim) -> bool:
        return not claim.pod and not is_address(claim.address) and first_label(claim.address) not in self._nodes

    def _claims_a_pod(self, claim: Claim) -> bool:
        if claim.pod:
            # An agent on its node's network gives the node's name as its pod's.
            return bool(claim.pod.uid) or claim.pod.name not in self._pod_nodes
        if self._is_host_name(claim):
            among_pods = claim.service in self._services_by_host_name and "." not in claim.address
            return among_pods or claim.key in self.known.sightings
        return self._counts(claim.address)

    def _may_be_a_pod(self, claim: Claim) -> bool:
        """Whether the right cluster might list a pod for a claim that these listings make nothing of."""
        if claim.key in self.known.sightings or self._is_host_name(claim):
            return True
        anywhere = any(not listing.networks for listing in self.listings)
        return anywhere and is_address(claim.address) and claim.address not in self._nodes

    # Whether the listings are the right ones

    def _vouch(self, passing: Sequence[Claim]) -> None:
        named = filter(self._is_host_name, passing)
        by_host_name = [claim for claim in named if any(match.exact for match in self._matches[claim.key])]
        self._services_by_host_name = {claim.service for claim in by_host_name}
        self._explaining = {match.listing.source for claim in by_host_name for match in self._matches[claim.key]}
        self._unexplained: list[Claim] = []
        for claim in filter(self._claims_a_pod, passing):
            matches = self._matches[claim.key]
            self._explaining.update(match.listing.source for match in matches if match.exact)
            explained = any(match.exact or not match.pod.addresses for match in matches)
            if not explained and not self._once_listed(claim) and (claim.pod or not claim.exempt):
                self._unexplained.append(claim)
        # Two signs that the config now leads to other clusters than those of which `exclusive` was promised.
        displaced = any(claim.key in self.known.sightings for claim in self._unexplained)
        self._switched = displaced or len(self._sources) < len(self.listings)
        self._mixed_services = {claim.service for claim in self._unexplained if self._is_host_name(claim)}

    def _once_listed(self, claim: Claim) -> bool:
        was = self.known.sightings.get(claim.key)
        return was is not None and was.source in self._sources

    def _speaking_for(self, claim: Claim) -> Sequence[Listing]:
        """The listings that would have this claim's pod, as far as anything narrows them down."""
        if was := self.known.sightings.get(claim.key):
            return [listing for listing in self.listings if listing.source == was.source]
        if homes := [listing for listing in self.listings if claim.node in listing.nodes]:
            return homes
        if self._counts(claim.address):
            return [found for found in self.listings if not found.networks or within(claim.address, found.networks)]
        return self.listings

    def _doubt(self, claim: Claim) -> str:
        """Why it means nothing that the listings lack this claim's pod. Empty if they are vouched for."""
        speaking = self._speaking_for(claim)
        if not self._explaining or any(listing.source not in self._explaining for listing in speaking):
            return EXPLAINS_NOTHING
        if not speaking:
            return ANOTHER_SOURCE
        if all(listing.exclusive for listing in self.listings) and not self._switched:
            return ""
        if any(claim.node in listing.nodes for listing in speaking):
            return ""
        if self._unexplained:
            return SWITCHED if self._switched else LEAVES_SOME
        return HIDES_ENTRIES if self.hidden else ""

    # The testimony, and what to remember

    def _about(self, claim: Claim) -> Testimony | None:
        if matches := self._matches[claim.key]:
            return alive(f"its pod runs: {matches[0].pod}")
        if self.failure:
            return unheard(self.failure)
        if not self._claims_a_pod(claim):
            doubt = self._doubt(claim) if claim.critical and self._may_be_a_pod(claim) else ""
            return unheard(f"it may run in a pod, and {doubt}") if doubt else None
        why, doubt = self._absence(claim), self._doubt(claim)
        if doubt != EXPLAINS_NOTHING:
            self.lacking.add(claim.key)
        if doubt:
            self.doubts.add(doubt)
            return unheard(f"{why}, but {doubt}")
        if self._is_host_name(claim) and claim.service in self._mixed_services and not self._once_listed(claim):
            return None  # The service also runs outside Kubernetes.
        if claim.critical and self._strangers.confirmed(claim.key):
            if self._is_host_name(claim):
                return None  # So does this instance.
            if not all(listing.exclusive for listing in self.listings):
                return unheard(f"{why}, but {STRANGER}")
        weak = not claim.critical and not self._once_listed(claim)
        by_uid = bool(claim.pod and claim.pod.uid)
        return gone(why, weak=weak, provisional=not by_uid and not self._seen_twice(claim))

    def _passes_unlisted(self, claim: Claim) -> bool:
        """By listings that explain other claims, and as a claim whose absence could count one day."""
        if self.failure or not self._explaining or not claim.passing or self._matches[claim.key]:
            return False
        return self._claims_a_pod(claim) or (self._is_host_name(claim) and "." not in claim.address)

    def _absence(self, claim: Claim) -> str:
        if claim.pod is None:
            return f"Kubernetes has no pod of its workload at {claim.address}"
        return f"Kubernetes has no running pod {claim.pod}" + ("" if claim.pod.uid else f" at {claim.address}")

    def _seen_twice(self, claim: Claim) -> bool:
        key = digest((claim.key, sorted(self._sources)))
        since = self.learnt.absent_since[key] = self.known.absent_since.get(key, self.answered)
        return self.asked - since >= SECOND_LOOK

    def _sighting(self, claim: Claim) -> Sighting | None:
        was = self.known.sightings.get(claim.key)
        matches = [match for match in self._matches[claim.key] if match.exact]
        if self.failure or len(matches) > 1:
            # It may now pass with another workload behind it, and nothing says which.
            return was._replace(workload="") if was and claim.passing else was
        if not matches:
            return was
        listing, pod, _ = matches[0]
        workload = _short(pod.workload) if claim.passing and not claim.pod else ""
        if was and was.source == listing.source:
            return was._replace(workload=workload or was.workload)
        if was and self._unexplained and not (claim.pod and claim.pod.uid):
            # The wrong cluster may hold this address by chance.
            return was._replace(workload="")
        return Sighting(listing.source, _short(pod.uid), workload)


def _is_another_workload(match: Match, was: Sighting) -> bool:
    """A pod stays the same when its labels change. Another cluster's pods cannot be compared."""
    same_pod, same_workload = _short(match.pod.uid) == was.pod, _short(match.pod.workload) == was.workload
    return match.listing.source == was.source and not same_pod and not same_workload


def _with_first_labels(names: Collection[str]) -> set[str]:
    return {*names, *(first_label(name) for name in names if not is_address(name))}


def _short(text: str) -> str:
    return digest(text)[:8]
