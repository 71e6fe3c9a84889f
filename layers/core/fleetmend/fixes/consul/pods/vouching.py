"""Whether it means anything that the Kubernetes listings lack a pod.

One Consul can serve many clusters, and a kubeconfig can be switched to another. So a listing must show that it is
the right one, by explaining the entries that pass. It is then vouched for.
"""

from collections.abc import Mapping, Sequence

from fleetmend.core.listing import Listing
from fleetmend.core.values import is_address, within
from fleetmend.fixes.consul.pods.finder import Claim, Match, PodFinder
from fleetmend.fixes.consul.pods.memory import Sighting

EXPLAINS_NOTHING = (
    "Kubernetes may be the wrong cluster: none of its pods has a passing entry in Consul. "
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
HIDES_ENTRIES = "the Consul token hides entries, which may belong to another Kubernetes cluster"


class Vouching:
    """What the passing claims show about the listings. It makes no call."""

    def __init__(
        self,
        listings: Sequence[Listing],
        *,
        passing: Sequence[Claim],
        matches: Mapping[str, Sequence[Match]],
        finder: PodFinder,
        sightings: Mapping[str, Sighting],
        hidden: bool,
    ) -> None:
        self._listings = listings
        self._finder = finder
        self._sightings = sightings
        self._hidden = hidden
        self.sources = {listing.source for listing in listings}
        self.explaining: set[str] = set()
        """The sources that list the pod of a passing claim."""
        self.unexplained: list[Claim] = []
        """The passing claims that are plainly a pod's, and that no listing has or has had."""
        self._services_by_host_name: set[str] = set()
        """The services that have a passing claim with a listed pod's host name."""
        self._note_host_names(passing, matches)
        self._note_pods(passing, matches)

        displaced = any(claim.key in sightings for claim in self.unexplained)
        self.switched = displaced or len(self.sources) < len(listings)
        """The config now leads to other clusters than those of which `exclusive` was promised."""
        self.mixed_services = {claim.service for claim in self.unexplained if finder.is_host_name(claim)}
        """The services that also pass under a host name that is no pod's."""

    def _note_host_names(self, passing: Sequence[Claim], matches: Mapping[str, Sequence[Match]]) -> None:
        """This comes first, because `claims_a_pod` goes by it."""
        for claim in filter(self._finder.is_host_name, passing):
            if any(match.exact for match in matches[claim.key]):
                self._services_by_host_name.add(claim.service)
                self.explaining.update(match.listing.source for match in matches[claim.key])

    def _note_pods(self, passing: Sequence[Claim], matches: Mapping[str, Sequence[Match]]) -> None:
        for claim in filter(self.claims_a_pod, passing):
            self.explaining.update(match.listing.source for match in matches[claim.key] if match.exact)
            explained = any(match.exact or not match.pod.addresses for match in matches[claim.key])
            if not explained and not self.once_listed(claim) and (claim.pod or not claim.exempt):
                self.unexplained.append(claim)

    def doubt(self, claim: Claim) -> str:
        """Why it means nothing that the listings lack this claim's pod. Empty if they are vouched for."""
        if self.explains_nothing(claim):
            return EXPLAINS_NOTHING
        speaking = self._speaking_for(claim)
        if not speaking:
            return ANOTHER_SOURCE
        # Two waivers: the operator's promise, and a synthetic node that is named after one of the listing's nodes.
        if all(listing.exclusive for listing in self._listings) and not self.switched:
            return ""
        if any(claim.node in listing.nodes for listing in speaking):
            return ""
        if self.unexplained:
            return SWITCHED if self.switched else LEAVES_SOME
        return HIDES_ENTRIES if self._hidden else ""

    def explains_nothing(self, claim: Claim) -> bool:
        """Whether a listing that would have this claim's pod has the pod of no passing claim."""
        speaking = self._speaking_for(claim)
        return not self.explaining or any(listing.source not in self.explaining for listing in speaking)

    def _speaking_for(self, claim: Claim) -> Sequence[Listing]:
        """The listings that would have this claim's pod, as far as anything narrows them down."""
        listings = self._listings
        if sighting := self._sightings.get(claim.key):
            return [listing for listing in listings if listing.source == sighting.source]
        if with_its_node := [listing for listing in listings if claim.node in listing.nodes]:
            return with_its_node
        if self._finder.is_pod_address(claim.address):
            return [listing for listing in listings if not listing.networks or within(claim.address, listing.networks)]
        return listings

    def once_listed(self, claim: Claim) -> bool:
        """Whether an earlier pass saw its pod in one of these same clusters."""
        sighting = self._sightings.get(claim.key)
        return sighting is not None and sighting.source in self.sources

    def claims_a_pod(self, claim: Claim) -> bool:
        """Whether a claim is plainly a pod's, so that the right listing must have that pod while it lives."""
        if claim.pod:
            # An agent on its node's network gives the node's name as its pod's.
            return bool(claim.pod.uid) or claim.pod.name not in self._finder.kubernetes_nodes
        if self._finder.is_host_name(claim):
            among_pods = claim.service in self._services_by_host_name and "." not in claim.address
            return among_pods or claim.key in self._sightings
        return self._finder.is_pod_address(claim.address)

    def may_be_a_pod(self, claim: Claim) -> bool:
        """Whether the right cluster might list a pod for a claim that these listings make nothing of."""
        if claim.key in self._sightings or self._finder.is_host_name(claim):
            return True
        pods_may_be_anywhere = any(not listing.networks for listing in self._listings)
        return pods_may_be_anywhere and is_address(claim.address) and claim.address not in self._finder.nodes
