"""Gathers the testimony about a service instance. The rows are those of the table in docs/consul-zombies.md."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from fleetmend.core.listing import Pod
from fleetmend.core.state import digest
from fleetmend.core.testimony import Testimony, alive, gone
from fleetmend.fixes.consul.pods.finder import Claim
from fleetmend.fixes.consul.pods.witness import PodWitness
from fleetmend.fixes.consul.zombies.allocation_witness import AllocationWitness
from fleetmend.fixes.consul.zombies.entries import Entry

Key = tuple[object, ...]
HOST_LOCAL = ("127.0.", "169.254.", "fe80:", "172.17.")
"""How the addresses start that each host has for itself: loopback, link-local, and Docker's default bridge."""


class Witnesses:
    """Everything that has a word on the entries of one catalog, except the clock. It makes no call."""

    def __init__(
        self, entries: Sequence[Entry], pods: PodWitness | None, allocations: AllocationWitness | None
    ) -> None:
        """A witness is None if the config has none."""
        self.pods = pods
        self.allocations = allocations
        configured = [witness for witness in (pods, allocations) if witness]
        self.failures = [witness.failure for witness in configured if witness.failure]
        self.doubts = sorted(doubt for witness in configured for doubt in witness.doubts)
        self.may_be_wrong = pods is not None and pods.may_be_wrong
        self.forgotten: Collection[str] = ()
        """The targets that their own agent does not know."""
        self.passing_services = {(entry.namespace, entry.service) for entry in entries if entry.passing}
        self._in_service: dict[Key, list[Entry]] = defaultdict(list)
        """The entries at each address and port that are not critical."""
        self._by_pod_name: dict[Key, list[Entry]] = defaultdict(list)
        """The passing entries that name each pod. Empty if Kubernetes is configured, which turns row 7 off."""
        for entry in (entry for entry in entries if not entry.failing):
            if entry.port:
                self._in_service[_endpoint(entry)].append(entry)
            if entry.passing and entry.pod and entry.pod.name and pods is None:
                self._by_pod_name[_pod_name(entry, entry.pod)].append(entry)

    def testimony(self, entry: Entry) -> list[Testimony]:
        """A registration can be dead while its workload lives, so rows 1 and 2 are asked first, and by themselves."""
        if entry.target in self.forgotten:
            return [gone("its own agent, asked twice, does not know it")]
        about_workload = self._about_workload(entry)
        if superseded := self._superseded(entry):
            return [superseded, *(said for said in about_workload if said.word == "gone")]
        return about_workload

    def accuses(self, entry: Entry) -> bool:
        """Whether a witness has something against the entry. One that failed, or explains nothing, has not."""
        if self.forgotten and entry.target in self.forgotten:
            return True
        if entry.allocation:
            return self.allocations is not None and self.allocations.accuses(entry)
        return self.pods is not None and claim_key(entry) in self.pods.lacking

    def duplicate_of(self, entry: Entry) -> Entry | None:
        """Another entry at the same address and port. A critical one casts no suspicion on its successor."""
        sharing = self._in_service.get(_endpoint(entry), ()) if entry.port else ()
        return next((other for other in sharing if other is not entry and other.target not in self.forgotten), None)

    def second_witness(self, entry: Entry) -> Testimony | None:
        """What Nomad or Kubernetes says: rows 3, 4, 6 and 8."""
        if entry.allocation:
            return self.allocations.about(entry) if self.allocations else None
        return self.pods.testimony.get(claim_key(entry)) if self.pods else None

    def _about_workload(self, entry: Entry) -> list[Testimony]:
        heard = [self.second_witness(entry), self._pod_passes_elsewhere(entry)]
        ended = self.allocations is not None and self.allocations.ended(entry)
        if entry.checked and not entry.failing and entry.agent == "passing" and not ended:
            heard.append(alive("its agent runs its check, which passes"))  # Row 5.
        return [said for said in heard if said]

    def _superseded(self, entry: Entry) -> Testimony | None:
        """Row 2: a newer entry serves the same address and port."""
        if not entry.failing or not entry.port:
            return None
        successors = (
            other
            for other in self._in_service.get(_endpoint(entry), ())
            if other.passing
            and other.service == entry.service
            and other.tags == entry.tags
            and self._succeeds(other, entry)
        )
        newer = max(successors, key=lambda other: other.node == entry.node, default=None)  # Its own node's, if any.
        if newer is None or self._may_run_by_id(entry, newer):
            return None
        why = f"critical, and the newer {newer.target} passes at the same address and port"
        if newer.node == entry.node:
            return gone(why)
        # Behind another Consul node, the same address may be one of another network.
        if self.pods is not None and self.pods.may_be_its_own(claim_key(entry), entry.node_address):
            return None
        replaced = self.pods is not None and self.pods.changed_hands(claim_key(entry))
        return gone(why, weak=not replaced)

    def _succeeds(self, newer: Entry, entry: Entry) -> bool:
        """Whether `newer` was registered after the entry's last change, and is there to stay."""
        leaves_too = newer.node == entry.node and newer.target in self.forgotten
        return newer.created > entry.modified and not leaves_too

    def _may_run_by_id(self, entry: Entry, newer: Entry) -> bool:
        """Whether the entry names a pod or allocation of its own that is not known to be gone."""
        same_pod_by_name = entry.pod and not entry.pod.uid and (entry.pod, entry.node) == (newer.pod, newer.node)
        if not entry.allocation and (not entry.pod or same_pod_by_name):
            return False
        testimony = self.second_witness(entry)
        return testimony is not None and (testimony.word != "gone" or testimony.provisional)

    def _pod_passes_elsewhere(self, entry: Entry) -> Testimony | None:
        """Row 7: with no Kubernetes to ask, a pod's name has moved on to another address."""
        if not entry.failing or not entry.pod:
            return None
        found = []
        for newer in self._by_pod_name.get(_pod_name(entry, entry.pod), ()):
            same_uid = entry.pod.uid and newer.pod and entry.pod.uid == newer.pod.uid
            if self._succeeds(newer, entry) and newer.address != entry.address and not same_uid:
                why = f"critical at {entry.address}; its pod {entry.pod.name} is passing at {newer.address}"
                # Anywhere else, the name may be that of a pod in another cluster.
                certain = not entry.agent and newer.node == entry.node and entry.pod.namespace
                found.append(gone(why, weak=not certain))
        return min(found, key=lambda said: said.weak, default=None)


def claim_key(entry: Entry) -> str:
    return digest((entry.target, entry.created, entry.address, tuple(entry.pod) if entry.pod else None))


def is_exempt_by_config(entry: Entry, patterns: Sequence[str]) -> bool:
    """The patterns are those of `zombies.ignore`."""
    return any(fnmatchcase(entry.service, pattern) for pattern in patterns)


def claims_of(entries: Sequence[Entry], ignore: Sequence[str] = ()) -> list[Claim]:
    """What Kubernetes is asked about."""
    return [
        Claim(
            key=claim_key(entry),
            pod=entry.pod,
            address=entry.address,
            passing=entry.passing,
            critical=entry.failing,
            service=f"{entry.namespace}/{entry.service}",
            node=entry.node.removesuffix("-virtual") if entry.synthetic else "",
            exempt=bool(entry.spared) or is_exempt_by_config(entry, ignore),
        )
        for entry in entries
        if _is_for_kubernetes(entry)
    ]


def _is_for_kubernetes(entry: Entry) -> bool:
    """Nomad's entries are never those of pods. One of consul-esm's that passes is no sign of another cluster."""
    if entry.allocation:
        return False
    return bool(entry.pod) or not (entry.external and entry.passing)


def _endpoint(entry: Entry) -> Key:
    """The same for two entries only if a client would reach the same socket through both."""
    on_every_host = entry.address in ("localhost", "0.0.0.0", "::", "::1") or entry.address.startswith(HOST_LOCAL)
    return entry.namespace, entry.address, entry.port, entry.node if on_every_host else ""


def _pod_name(entry: Entry, pod: Pod) -> Key:
    return entry.namespace, entry.service, pod.namespace, pod.name
