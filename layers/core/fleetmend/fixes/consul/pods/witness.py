"""Kubernetes as a witness. That it lists a pod always counts; that it lacks one, only if the listing is vouched for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.listing import ListedPod, Listing
from fleetmend.core.state import digest
from fleetmend.core.testimony import Testimony, alive, gone, unheard
from fleetmend.fixes.consul.pods.finder import Claim, PodFinder
from fleetmend.fixes.consul.pods.memory import PodMemory, Sighting, short_digest
from fleetmend.fixes.consul.pods.vouching import Vouching
from fleetmend.fixes.consul.strangers import Strangers

SECOND_LOOK = 10
"""Seconds between the two looks that an absence by address or name needs. A new pod's address reaches the API late."""

STRANGER = "it kept passing while no listing had its pod, so it runs somewhere else"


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
        self._finder = self._finder_over(self.listings)
        self._matches = {claim.key: self._finder.find(claim) for claim in self.claims}
        self._vouching = Vouching(
            self.listings,
            passing=[claim for claim in self.claims if claim.passing],
            matches=self._matches,
            finder=self._finder,
            sightings=self.known.sightings,
            hidden=self.hidden,
        )
        self._strangers = Strangers(self.known.strangers, self.answered, hidden=self.hidden)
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
        vouching = self._vouching
        any_unheard = any(said and said.failed for said in self.testimony.values())
        return vouching.switched or (any_unheard and vouching.explaining != vouching.sources)

    def changed_hands(self, key: str) -> bool:
        """Whether the pod that was first seen behind a claim has gone, and left its address to another."""
        first = self.known.sightings.get(key)
        matches = self._matches.get(key)
        if self.failure or self._vouching.unexplained or not first or not matches:
            return False
        return all(
            match.listing.source == first.source and short_digest(match.pod.uid) != first.pod for match in matches
        )

    def may_be_its_own(self, key: str, node_address: str) -> bool:
        """Whether a pod at a claim's address runs on the claim's own node, or several pods have that address."""
        matches = self._matches.get(key, ())
        return len(matches) > 1 or any(match.pod.node_address == node_address for match in matches)

    def newcomers(self, later: Sequence[Listing], keys: Collection[str]) -> dict[str, ListedPod] | None:
        """For each of these claims, a pod that may be behind it, and that only the later listings show.

        None if they may be wrong: they are of other clusters, or one no longer explains any passing claim.
        """
        finder = self._finder_over(later)
        passing = (claim for claim in self.claims if claim.passing)
        explaining = {match.listing.source for claim in passing for match in finder.find(claim) if match.exact}
        same_clusters = {listing.source for listing in later} == self._vouching.sources
        if not same_clusters or not self._vouching.explaining <= explaining:
            return None
        found = {}
        for claim in (claim for claim in self.claims if claim.key in keys):
            judged = {match.pod.uid for match in self._matches[claim.key]}
            if new := [match.pod for match in finder.find(claim) if match.pod.uid not in judged]:
                found[claim.key] = new[0]
        return found

    def may_be_pods(self, keys: Collection[str]) -> list[str]:
        """Those of these claims that a pod could make."""
        vouching = self._vouching
        claims = (claim for claim in self.claims if claim.key in keys)
        return [
            claim.key for claim in claims if claim.pod or vouching.claims_a_pod(claim) or vouching.may_be_a_pod(claim)
        ]

    def _finder_over(self, listings: Sequence[Listing]) -> PodFinder:
        return PodFinder(listings, self.claims, sightings=self.known.sightings, consul_nodes=self.consul_nodes)

    # The testimony

    def _about(self, claim: Claim) -> Testimony | None:
        """None if Kubernetes has nothing to say, because the claim is not a pod's."""
        if matches := self._matches[claim.key]:
            return alive(f"its pod runs: {matches[0].pod}")
        if self.failure:
            return unheard(self.failure)
        if self._vouching.claims_a_pod(claim):
            return self._about_absence(claim)
        if claim.critical and self._vouching.may_be_a_pod(claim) and (doubt := self._vouching.doubt(claim)):
            return unheard(f"it may run in a pod, and {doubt}")
        return None

    def _about_absence(self, claim: Claim) -> Testimony | None:
        """For a claim that is plainly a pod's, and that no listing has."""
        why = _absence(claim)
        if not self._vouching.explains_nothing(claim):
            self.lacking.add(claim.key)
        if doubt := self._vouching.doubt(claim):
            self.doubts.add(doubt)
            return unheard(f"{why}, but {doubt}")

        by_host_name = self._finder.is_host_name(claim)
        once_listed = self._vouching.once_listed(claim)
        if by_host_name and claim.service in self._vouching.mixed_services and not once_listed:
            return None  # The service also runs outside Kubernetes.
        if claim.critical and self._strangers.confirmed(claim.key):
            if by_host_name:
                return None  # So does this instance.
            if not all(listing.exclusive for listing in self.listings):
                return unheard(f"{why}, but {STRANGER}")
        weak = not claim.critical and not once_listed
        return gone(why, weak=weak, provisional=not claim.has_uid and not self._seen_twice(claim))

    def _seen_twice(self, claim: Claim) -> bool:
        """Notes the absence, and says whether an earlier look at the same clusters, long enough ago, saw it too."""
        key = digest((claim.key, sorted(self._vouching.sources)))
        since = self.known.absent_since.get(key, self.answered)
        self.learnt.absent_since[key] = since
        return self.asked - since >= SECOND_LOOK

    # What to remember

    def _sighting(self, claim: Claim) -> Sighting | None:
        """Only a single, certain match teaches anything, and the first pod stays on record."""
        earlier = self.known.sightings.get(claim.key)
        matches = [match for match in self._matches[claim.key] if match.exact]
        if self.failure or len(matches) > 1:
            # It may now pass with another workload behind it, and nothing says which.
            return earlier._replace(workload="") if earlier and claim.passing else earlier
        if not matches:
            return earlier
        listing, pod, _ = matches[0]
        workload = short_digest(pod.workload) if claim.passing and not claim.pod else ""
        if earlier and earlier.source == listing.source:
            return earlier._replace(workload=workload or earlier.workload)
        if earlier and self._vouching.unexplained and not claim.has_uid:
            # The wrong cluster may hold this address by chance.
            return earlier._replace(workload="")
        return Sighting(source=listing.source, pod=short_digest(pod.uid), workload=workload)

    def _passes_unlisted(self, claim: Claim) -> bool:
        """By listings that explain other claims, and as a claim whose absence could count one day."""
        if self.failure or not self._vouching.explaining or not claim.passing or self._matches[claim.key]:
            return False
        return self._vouching.claims_a_pod(claim) or (self._finder.is_host_name(claim) and "." not in claim.address)


def _absence(claim: Claim) -> str:
    if claim.pod is None:
        return f"Kubernetes has no pod of its workload at {claim.address}"
    if claim.has_uid:
        return f"Kubernetes has no running pod {claim.pod}"
    return f"Kubernetes has no running pod {claim.pod} at {claim.address}"
