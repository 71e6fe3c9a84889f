"""The second witnesses to a service instance's death: its successor, Kubernetes and Nomad."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.pods import Pod, Pods
from fleetmend.core.testimony import Verdict
from fleetmend.systems.consul.catalog import Entry

ABSENT = "absent"


@dataclass
class Allocations:
    status: Mapping[str, str] = field(default_factory=dict)
    """Nomad's word for each, or ABSENT. One that the token may not see is not in here."""
    clients: Collection[str] = ()


class Workloads:
    """Absence is proof only from the cluster that ran the workload, and one Consul can serve many.

    So a passing entry goes only if its node is known to be that cluster's. A critical one also goes if no passing
    entry hints at a cluster that the config lacks.
    """

    def __init__(
        self, entries: Sequence[Entry], pods: Pods | None, allocations: Allocations, homes: Mapping[str, int]
    ) -> None:
        self._pods, self._allocations = pods, allocations
        self._agents = {entry.node_address for entry in entries if entry.agent}
        self.healthy: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._successors: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._doubts: dict[tuple[str, str], str] = {}
        for entry in (entry for entry in entries if entry.passing):
            self.healthy[entry.namespace, entry.service].append(entry.address)
            if entry.pod and entry.pod.name:
                self._successors[entry.namespace, entry.service, *entry.pod[1:]].append(entry.address)
        self.homes = self._homes(entries, homes)
        """For each node of the Kubernetes clusters, the newest entry that it had while that was seen to be so."""
        passing = [entry for entry in entries if entry.passing]
        self._strange_pod = next((e for e in passing if self._podless(e) and not self._at_home(e)), None)
        self._strange_task = next((e for e in passing if self._forgotten(e) and not self._on_client(e)), None)

    def verdict(self, entry: Entry) -> Verdict | None:
        if entry.pod and self._pods and self._pods.runs(entry.pod, entry.address):
            return None
        found = [self._superseded(entry), self._by_allocation(entry), self._by_pod(entry)]
        return min(filter(None, found), key=lambda v: ("proven", "weak", "keep").index(v.kind), default=None)

    def _superseded(self, entry: Entry) -> Verdict | None:
        if not entry.critical or not entry.pod:
            return None
        for address in self._successors.get((entry.namespace, entry.service, *entry.pod[1:]), ()):
            if address != entry.address:
                why = f"critical at {entry.address}; its pod {Pod('', *entry.pod[1:])} is passing at {address}"
                return Verdict("proven" if entry.pod.namespace else "weak", why)
        return None

    def _by_allocation(self, entry: Entry) -> Verdict | None:
        status = self._allocations.status.get(entry.allocation)
        # A lost allocation is one that Nomad cannot see. If it passes its checks, it runs.
        if status in ("complete", "failed") or (status == "lost" and entry.critical):
            return Verdict("proven", f"Nomad says that allocation {entry.allocation} is {status}")
        if status != ABSENT:
            return None
        why = f"Nomad has no allocation {entry.allocation}"
        if self._on_client(entry) or (entry.critical and not self._strange_task):
            return Verdict("proven", why)
        return Verdict("keep", f"{why}, but {entry.node} is not its client and may be another Nomad cluster's")

    def _by_pod(self, entry: Entry) -> Verdict | None:
        if not self._pods or entry.allocation:
            return None
        if entry.pod and self._podless(entry):
            why = f"Kubernetes has no running pod {entry.pod}"
            if not entry.critical and not entry.pod.uid:
                return Verdict("keep", f"{why}, but it is not critical and only a UID would outweigh that")
            if self._at_home(entry) or (entry.critical and not self._strange_pod):
                return Verdict("proven", why)
            return Verdict("keep", f"{why}, but {entry.node} may be another cluster's; if none can be, set `exclusive`")
        if not entry.failing or entry.address in self._agents or not self._pods.vacant(entry.address):
            return None
        service, why = (entry.namespace, entry.service), f"critical, and no pod holds {entry.address}"
        if service not in self._doubts:
            self._doubts[service] = self._pods.doubt(set(self.healthy.get(service, ())) - self._agents)
        return Verdict("keep", f"{why}, but {self._doubts[service]}") if self._doubts[service] else Verdict("weak", why)

    def _homes(self, entries: Sequence[Entry], known: Mapping[str, int]) -> dict[str, int]:
        """Remembered, because a node that is terminated takes all of its pods along."""
        pods, homes = self._pods, {entry.node: known[entry.node] for entry in entries if entry.node in known}
        if pods:
            ours = {
                entry.node
                for entry in entries
                if {entry.node.removesuffix("-virtual"), entry.node_address} & pods.hosts
                or (entry.pod and pods.runs(entry.pod, entry.address))
            }
            for entry in (entry for entry in entries if entry.node in ours):
                homes[entry.node] = max(homes.get(entry.node, 0), entry.created)
        return homes

    def _podless(self, entry: Entry) -> bool:
        return bool(self._pods and entry.pod and not self._pods.has(entry.pod))

    def _at_home(self, entry: Entry) -> bool:
        return bool(self._pods and self._pods.exclusive) or entry.created <= self.homes.get(entry.node, 0)

    def _forgotten(self, entry: Entry) -> bool:
        return self._allocations.status.get(entry.allocation) == ABSENT

    def _on_client(self, entry: Entry) -> bool:
        return entry.node_address in self._allocations.clients
