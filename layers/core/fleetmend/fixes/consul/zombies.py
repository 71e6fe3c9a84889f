"""consul-zombies: removes service instances whose workload is gone."""

import hashlib
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from fleetmend.core.errors import FleetmendError
from fleetmend.core.hosts import exempt
from fleetmend.core.model import Action, Fix, Json, Outcome, Plan, Request, Skip
from fleetmend.core.state import Sheet
from fleetmend.core.testimony import Verdict
from fleetmend.core.values import stamp
from fleetmend.fixes.consul.workloads import ABSENT, Allocations, Workloads
from fleetmend.fixes.context import Context
from fleetmend.fixes.hosts import NO_LEADER
from fleetmend.systems.consul import HIDDEN, Consul, addressable
from fleetmend.systems.consul.catalog import Entry, parsed, read_entries, synthetic_nodes
from fleetmend.systems.consul.deregister import Deregister
from fleetmend.systems.http import each
from fleetmend.systems.kubernetes import list_pods


@dataclass
class Seen:
    now: float
    entries: list[Entry]
    unreadable: list[str]
    synthetic: list[Json]
    hidden: bool
    workloads: Workloads
    problems: list[str]
    since: dict[str, float] = field(default_factory=dict)


class ConsulZombies(Fix[Seen | None]):
    name = "consul-zombies"
    batch = 1000

    def __init__(self, consul: Consul, context: Context, request: Request) -> None:
        super().__init__("consul", consul.config.name)
        self.consul, self.context, self.request = consul, context, request
        self.config, self.deregister = consul.config.zombies, Deregister(consul)

    def observe(self) -> Seen | None:
        if not self.consul.leader():
            return None
        # Consul comes first. A workload exists before its entry does, so the later listings must show it.
        synthetic, (entries, unreadable) = synthetic_nodes(self.consul), read_entries(self.consul)
        pods, allocations, problems = None, Allocations(), []
        try:
            if self.consul.config.kubernetes:
                pods = list_pods(self.consul.config.kubernetes, self.context.references)
        except FleetmendError as error:
            problems.append(f"no evidence from Kubernetes: {error}")
        try:
            allocations = self._allocations({entry.allocation for entry in entries} - {""})
        except FleetmendError as error:
            problems.append(f"no evidence from Nomad: {error}")
        homes, clocks = (Sheet(self.context.store, f"{kind}/{self.cluster}") for kind in ("homes", "critical"))
        known, started, now = homes.read(), clocks.read(), self.context.clock()
        workloads = Workloads(entries, pods, allocations, known)
        seen = Seen(now, entries, unreadable, synthetic, self.consul.hides_results(), workloads, problems)
        for entry in entries:
            if entry.failing and not ((said := workloads.verdict(entry)) and said.kind == "proven"):
                seen.since[_spell(entry)] = started.get(_spell(entry), now)
        homes.save(known, workloads.homes)
        clocks.save(started, seen.since)
        return seen

    def _allocations(self, wanted: Collection[str]) -> Allocations:
        if not wanted or not self.context.config.nomad:
            return Allocations()
        from fleetmend.systems.nomad import Nomad

        clusters = [Nomad(cluster, self.context.references) for cluster in self.context.config.nomad]
        status = {key: value for nomad in clusters for key, value in nomad.allocations().items()}
        missing = [key for key in wanted if key not in status]
        absent = each(lambda key: all(nomad.lacks_allocation(key) for nomad in clusters), missing)
        status |= {key: ABSENT for key, gone in zip(missing, absent, strict=True) if gone}
        return Allocations(status, {node["Address"] for nomad in clusters for node in nomad.nodes()})

    def plan(self, seen: Seen | None) -> Plan:
        if seen is None:
            return Plan().refuse(NO_LEADER, retry_after=15)
        plan = Plan(population=len(seen.entries))
        left = Counter(entry.node for entry in seen.entries)
        for group in _groups(seen.entries):
            entry = group[0]
            verdict = (
                self._verdict(seen, group) if entry.service in (self.request.services or [entry.service]) else None
            )
            if verdict and verdict.removes and entry.agent == "passing":
                items = parsed([member.raw for member in group])
                if obstacle := self.deregister.obstacle(items):
                    command = self.deregister.command(items[0])
                    verdict = Verdict("keep", f"{verdict.why}; but {obstacle}. To do it by hand: {command}")
                    plan.refuse("some zombies are out of reach; each is listed with the command that removes it")
            if verdict and verdict.removes:
                why = verdict.why + "".join(f"; its sidecar {sidecar.id} goes too" for sidecar in group[1:])
                key, data = f"{entry.target} #{entry.created}", {"entries": [member.raw for member in group]}
                plan.actions.append(Action("remove-service", entry.target, why, key, verdict.kind == "weak", data=data))
                left[entry.node] -= len(group)
            elif verdict:
                plan.skipped.append(Skip(entry.target, verdict.why))
        in_use = {entry.node for entry in seen.entries}
        for node in () if seen.hidden or seen.unreadable else seen.synthetic:
            name = node["Node"]
            asked = name in in_use or not self.request.services
            if asked and not left[name] and addressable(name) and not exempt(node["Meta"]):
                plan.actions.append(
                    Action("remove-node", name, "a synthetic node with no service", data={"node": node})
                )
        plan.skipped += [Skip(name, "its name cannot be part of a URL, so it was not read") for name in seen.unreadable]
        unknown = set(self.request.services) - {entry.service for entry in seen.entries}
        plan.skipped += [Skip(name, "no service has this name") for name in sorted(unknown)]
        if seen.hidden:
            plan.refuse(HIDDEN)
        for problem in seen.problems:
            plan.end("failed", problem)
        return plan

    def _verdict(self, seen: Seen, group: Sequence[Entry]) -> Verdict | None:
        entry = group[0]
        verdict = seen.workloads.verdict(entry)
        if entry.failing and not (verdict and verdict.removes):
            by_time = self._by_time(seen, entry)
            verdict = by_time if by_time.removes or not verdict else Verdict("keep", f"{verdict.why}; {by_time.why}")
        if verdict is None:
            return None
        for member in group:
            ignored = any(fnmatchcase(member.service, pattern) for pattern in self.config.ignore)
            if why := member.spared or ("ignored by the config" if ignored else ""):
                return Verdict("keep", why if member is entry else f"its sidecar is {why}")
        if verdict.kind == "weak" and seen.hidden:
            return Verdict("keep", f"{verdict.why}; but the token hides entries that may speak against it")
        return verdict

    def _by_time(self, seen: Seen, entry: Entry) -> Verdict:
        since = seen.since.get(_spell(entry), seen.now)
        why, limit = f"critical since {stamp(since)}", self.request.critical_for
        if limit is None:
            limit = self.config.critical_for_service(entry.service)
        if entry.agent == "critical":
            return Verdict("keep", "its agent is lost, so its checks are stale; consul-hosts decides about the host")
        if not seen.workloads.healthy.get((entry.namespace, entry.service)):
            return Verdict("keep", f"{why}, but no instance of {entry.service} is passing, so this may be an outage")
        if limit is None:
            now = f"fleetmend apply consul-zombies --service={shlex.quote(entry.service)} --critical-for 0s"
            return Verdict("keep", f"{why}, which a sick service is too; set zombies.critical_for, or run: {now}")
        if seen.now - since < limit:
            return Verdict("keep", f"{why}; it goes if that lasts until {stamp(since + limit)}")
        return Verdict("weak", f"{why}, which is at least {limit:g} s")

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        # The plan lists nodes after their services.
        groups = [parsed(action.data["entries"]) for action in actions if "entries" in action.data]
        outcomes = self.deregister.instances(groups) if groups else []
        return outcomes + each(self.deregister.empty_node, [action.data["node"] for action in actions[len(groups) :]])


def _groups(entries: Sequence[Entry]) -> list[list[Entry]]:
    """A sidecar shares its instance's fate. Only one whose instance is gone is judged by itself."""
    sidecars = defaultdict(list)
    for entry in (entry for entry in entries if entry.parent):
        sidecars[entry.namespace, entry.node, entry.parent].append(entry)
    groups = [[e, *sidecars.pop((e.namespace, e.node, e.id), ())] for e in entries if not e.parent]
    return groups + [[sidecar] for orphans in sidecars.values() for sidecar in orphans]


def _spell(entry: Entry) -> str:
    """Names one unbroken spell of being critical. A recovery between two sweeps shows only as a new index."""
    return hashlib.blake2b(ascii((entry.target, entry.created, entry.changed)).encode(), digest_size=8).hexdigest()


def build(context: Context, request: Request) -> list[ConsulZombies]:
    return [ConsulZombies(Consul(cluster, context.references), context, request) for cluster in context.config.consul]
