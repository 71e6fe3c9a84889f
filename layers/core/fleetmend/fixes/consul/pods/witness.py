"""Kubernetes as a witness. That it lists a pod always counts; that it lacks one, only if the listing is vouched for.

One Consul can serve many clusters, and a kubeconfig can be switched to another. So a listing must show that it is
the right one, by explaining the entries that pass.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.listing import ListedPod, Listing
from fleetmend.core.state import digest
from fleetmend.core.testimony import Testimony, alive, gone, unheard
from fleetmend.core.values import is_address, within
from fleetmend.fixes.consul.pods.finder import Claim, PodFinder
from fleetmend.fixes.consul.pods.memory import PodMemory, Sighting, short_digest
from fleetmend.fixes.consul.strangers import Strangers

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


@dataclass
class PodWitness:
    """Gives the word of all configured Kubernetes clusters on each claim. It makes no call.

    It works once, when it is made: it finds each claim's pods, sees whether the passing claims vouch for the listings,
    gives its `testimony`, and notes what it has `learnt`.
    """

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
        self._finder = PodFinder(self.listings, self.claims, self.known.sightings, self.consul_nodes)
        self._strangers = Strangers(self.known.strangers, self.answered, hidden=self.hidden)
        self._matches = {claim.key: self._finder.find(claim) for claim in self.claims}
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
        return address in self._finder.kubernetes_nodes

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
        return all(match.listing.source == was.source and short_digest(match.pod.uid) != was.pod for match in matches)

    def may_be_its_own(self, key: str, node_address: str) -> bool:
        """Whether a pod at a claim's address runs on the claim's own node, or several pods have that address."""
        matches = self._matches.get(key, ())
        return len(matches) > 1 or any(match.pod.node_address == node_address for match in matches)

    def newcomers(self, later: Sequence[Listing], keys: Collection[str]) -> dict[str, ListedPod] | None:
        """For each of these claims, a pod that may be behind it, and that only the later listings show.

        None if they may be wrong: they are of other clusters, or one no longer explains any passing claim.
        """
        finder = PodFinder(later, self.claims, self.known.sightings, self.consul_nodes)
        passing = (claim for claim in self.claims if claim.passing)
        explaining = {match.listing.source for claim in passing for match in finder.find(claim) if match.exact}
        if {listing.source for listing in later} != self._sources or not self._explaining <= explaining:
            return None
        found = {}
        for claim in (claim for claim in self.claims if claim.key in keys):
            judged = {match.pod.uid for match in self._matches[claim.key]}
            if new := [match.pod for match in finder.find(claim) if match.pod.uid not in judged]:
                found[claim.key] = new[0]
        return found

    def may_be_pods(self, keys: Collection[str]) -> list[str]:
        """Those of these claims that a pod could make."""
        claims = (claim for claim in self.claims if claim.key in keys)
        return [claim.key for claim in claims if claim.pod or self._claims_a_pod(claim) or self._may_be_a_pod(claim)]

    def _claims_a_pod(self, claim: Claim) -> bool:
        """Whether a claim is plainly a pod's, so that the right listing must have that pod while it lives."""
        if claim.pod:
            # An agent on its node's network gives the node's name as its pod's.
            return bool(claim.pod.uid) or claim.pod.name not in self._finder.kubernetes_nodes
        if self._finder.is_host_name(claim):
            among_pods = claim.service in self._services_by_host_name and "." not in claim.address
            return among_pods or claim.key in self.known.sightings
        return self._finder.is_pod_address(claim.address)

    def _may_be_a_pod(self, claim: Claim) -> bool:
        """Whether the right cluster might list a pod for a claim that these listings make nothing of."""
        if claim.key in self.known.sightings or self._finder.is_host_name(claim):
            return True
        anywhere = any(not listing.networks for listing in self.listings)
        return anywhere and is_address(claim.address) and claim.address not in self._finder.nodes

    # Whether the listings are the right ones

    def _vouch(self, passing: Sequence[Claim]) -> None:
        """Notes the sources that explain a passing claim, and the passing claims that no source explains."""
        named = filter(self._finder.is_host_name, passing)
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
        self._mixed_services = {claim.service for claim in self._unexplained if self._finder.is_host_name(claim)}

    def _once_listed(self, claim: Claim) -> bool:
        was = self.known.sightings.get(claim.key)
        return was is not None and was.source in self._sources

    def _speaking_for(self, claim: Claim) -> Sequence[Listing]:
        """The listings that would have this claim's pod, as far as anything narrows them down."""
        if was := self.known.sightings.get(claim.key):
            return [listing for listing in self.listings if listing.source == was.source]
        if homes := [listing for listing in self.listings if claim.node in listing.nodes]:
            return homes
        if self._finder.is_pod_address(claim.address):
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
        if self._finder.is_host_name(claim) and claim.service in self._mixed_services and not self._once_listed(claim):
            return None  # The service also runs outside Kubernetes.
        if claim.critical and self._strangers.confirmed(claim.key):
            if self._finder.is_host_name(claim):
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
        return self._claims_a_pod(claim) or (self._finder.is_host_name(claim) and "." not in claim.address)

    def _absence(self, claim: Claim) -> str:
        if claim.pod is None:
            return f"Kubernetes has no pod of its workload at {claim.address}"
        return f"Kubernetes has no running pod {claim.pod}" + ("" if claim.pod.uid else f" at {claim.address}")

    def _seen_twice(self, claim: Claim) -> bool:
        key = digest((claim.key, sorted(self._sources)))
        since = self.learnt.absent_since[key] = self.known.absent_since.get(key, self.answered)
        return self.asked - since >= SECOND_LOOK

    def _sighting(self, claim: Claim) -> Sighting | None:
        """What to remember. Only a single, certain match teaches anything, and the first pod stays on record."""
        was = self.known.sightings.get(claim.key)
        matches = [match for match in self._matches[claim.key] if match.exact]
        if self.failure or len(matches) > 1:
            # It may now pass with another workload behind it, and nothing says which.
            return was._replace(workload="") if was and claim.passing else was
        if not matches:
            return was
        listing, pod, _ = matches[0]
        workload = short_digest(pod.workload) if claim.passing and not claim.pod else ""
        if was and was.source == listing.source:
            return was._replace(workload=workload or was.workload)
        if was and self._unexplained and not (claim.pod and claim.pod.uid):
            # The wrong cluster may hold this address by chance.
            return was._replace(workload="")
        return Sighting(listing.source, short_digest(pod.uid), workload)
