"""What the report tells the operator about an entry that stays. Nothing here decides a removal."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from fleetmend.core.config import ConsulCluster
from fleetmend.core.model import Request
from fleetmend.core.testimony import Verdict
from fleetmend.core.values import is_address
from fleetmend.fixes.consul.zombies.entries import Entry
from fleetmend.fixes.consul.zombies.seen import Catalog


@dataclass
class Advice:
    """Explains why an entry stays, which witness would help, and which command removes it."""

    cluster: ConsulCluster
    request: Request
    several_clusters: bool

    def why_it_stays(self, seen: Catalog, entry: Entry, verdict: Verdict) -> str:
        duplicate = seen.workloads.duplicate_of(entry)
        testimony = seen.workloads.second_witness(entry)
        if testimony and testimony.word == "alive" and not duplicate and not self.request.services:
            return verdict.why  # It is sick, and no suspect.
        sentences = [f"{verdict.why}; {duplicate.target} has the same address and port" if duplicate else verdict.why]
        if testimony is None and entry.failing:
            sentences.append(self._what_would_help(entry))
        return ". ".join([*sentences, self.offer(entry)])

    def _what_would_help(self, entry: Entry) -> str:
        if entry.allocation:
            return "Nomad could tell: add `nomad` to the config"
        if not self.cluster.kubernetes:
            return "If it runs in a pod, Kubernetes could tell: add `kubernetes` to the config"
        if is_address(entry.address) and not all(cluster.pod_networks for cluster in self.cluster.kubernetes):
            return "If it runs in a pod, Kubernetes could tell by its address: set `pod_networks`"
        return "Nothing ties it to a pod or an allocation, so only `zombies.critical_for` could decide"

    def offer(self, entry: Entry) -> str:
        return f"If you know that it is dead: {self.command(entry)}"

    def command(self, entry: Entry) -> str:
        options = [_option("--id", entry.id), _option("--node", entry.node)]
        if self.several_clusters:
            options.append(_option("--cluster", self.cluster.name))
        return " ".join(["fleetmend apply consul-zombies", *options])


def missing_witnesses(seen: Catalog, entries: Sequence[Entry]) -> list[str]:
    """A zombie whose check nobody runs stays passing, so without its witness it is not even listed."""
    hints = []
    if seen.workloads.pods is None and any(entry.pod and not entry.agent for entry in entries):
        hints.append(
            "some entries belong to pods, and only Kubernetes knows if they run: add `kubernetes` to the config"
        )
    if seen.workloads.allocations is None and any(entry.allocation for entry in entries):
        hints.append("some entries belong to allocations, and only Nomad knows if they run: add `nomad` to the config")
    return hints


def _option(flag: str, value: str) -> str:
    """A value that starts with a dash would be read as another option."""
    separator = "=" if value.startswith("-") else " "
    return f"{flag}{separator}{shlex.quote(value)}"
