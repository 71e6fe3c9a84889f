"""Decides what consul-zombies removes. It makes no call."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fleetmend.core.config import ConsulCluster
from fleetmend.core.hosts import exempt
from fleetmend.core.model import Action, Json, Plan, Request, Skip
from fleetmend.core.testimony import Testimony, Verdict, gone, unknown, weigh
from fleetmend.core.values import stamp
from fleetmend.core.wording import counted, span
from fleetmend.fixes.consul.pods.witness import SECOND_LOOK
from fleetmend.fixes.consul.zombies.advice import Advice, missing_witnesses
from fleetmend.fixes.consul.zombies.deregister import Deregister
from fleetmend.fixes.consul.zombies.entries import Entry
from fleetmend.fixes.consul.zombies.seen import Catalog, clock_key
from fleetmend.fixes.consul.zombies.through_agent import out_of_reach
from fleetmend.fixes.consul.zombies.witnesses import is_exempt_by_config
from fleetmend.systems.consul import HIDDEN, addressable, by_hand
from fleetmend.systems.consul.catalog import parsed

Group = Sequence[Entry]
"""An instance and then its sidecars."""

ONLY_PROOF = "only proof counts while Kubernetes or Nomad fails, or may be the wrong cluster"
ENTERPRISE_NODE = "it looks empty, but it may have services in a namespace that the token cannot read"


@dataclass
class ZombiePlanner:
    """Plans one request for one cluster."""

    cluster: ConsulCluster
    request: Request
    deregister: Deregister
    advice: Advice
    waits_until: float
    """Until when this run waits for second looks."""

    def in_scope(self, entry: Entry) -> bool:
        request = self.request
        if request.id and (entry.id != request.id or request.node not in (None, entry.node)):
            return False
        return not request.services or entry.service in request.services

    def is_suspect(self, seen: Catalog, entry: Entry) -> bool:
        """Whether an entry in scope is judged, and is reported if it stays."""
        named = bool(self.request.id or self.request.services)
        return named or entry.failing or seen.workloads.accuses(entry) or bool(seen.workloads.duplicate_of(entry))

    def plan(self, seen: Catalog) -> Plan:
        plan = Plan(population=len(seen.entries))
        if self.request.id:
            self._plan_the_named_id(plan, seen)
        else:
            self._plan_the_sweep(plan, seen)
        plan.skipped += [Skip(name, "its name cannot be part of a URL, so it was not read") for name in seen.unreadable]
        missing = set(self.request.services) - {entry.service for entry in seen.entries} - set(seen.unreadable)
        plan.skipped += [Skip(name, "no service has this name") for name in sorted(missing)]
        if skipped := {skip.target for skip in plan.skipped}:
            left_alone = (entry for entry in seen.entries if entry.target in skipped)
            plan.commands = {entry.target: self.advice.command(entry) for entry in left_alone}
        return plan

    # A sweep

    def _plan_the_sweep(self, plan: Plan, seen: Catalog) -> None:
        staying = Counter(entry.node for entry in seen.entries)
        unreachable = set()
        for group in _groups(seen.entries):
            entry = group[0]
            if not self.in_scope(entry) or not self.is_suspect(seen, entry):
                continue
            if exemption := self._exemption(group):
                plan.skipped.append(Skip(entry.target, exemption))
                continue
            verdict = self._verdict(seen, entry)
            if _withheld(seen, entry, verdict):
                plan.withheld += 1
            if verdict.kind == "keep":
                plan.skipped.append(Skip(entry.target, self.advice.why_it_stays(seen, entry, verdict)))
            elif verdict.kind == "wait":
                self._wait(plan, seen, _removal(group, verdict))
            elif obstacle := self._obstacle(seen, group):
                plan.skipped.append(Skip(entry.target, f"{verdict.why}; but {obstacle}"))
                unreachable.add(entry.node)
            else:
                plan.actions.append(_removal(group, verdict, forgotten=entry.target in seen.agents.forgotten))
                staying[entry.node] -= len(group)
        self._plan_empty_nodes(plan, seen, staying)
        self._end_the_sweep(plan, seen, unreachable)

    def _end_the_sweep(self, plan: Plan, seen: Catalog, unreachable: set[str]) -> None:
        """Says what the sweep could not see or reach. The removals that it has planned still go ahead."""
        if unreachable:
            nodes = ", ".join(sorted(unreachable)[:3]) + (" and others" if len(unreachable) > 3 else "")
            plan.refuse(f"zombies on {nodes} are out of reach; each is listed with the command that removes it")
        if seen.hidden:
            plan.refuse(HIDDEN)
        for problem in seen.problems:
            plan.end("failed", problem)
        plan.warnings += seen.workloads.doubts
        for hint in missing_witnesses(seen, [entry for entry in seen.entries if self.in_scope(entry)]):
            plan.end("done", hint)

    def _verdict(self, seen: Catalog, entry: Entry) -> Verdict:
        testimony = seen.workloads.testimony(entry)
        if entry.failing and not any(said.word == "gone" and not said.provisional for said in testimony):
            testimony.append(self._from_the_clock(seen, entry))
        verdict = weigh(testimony)
        if verdict.kind == "weak" and seen.hidden:
            return Verdict("keep", f"{verdict.why}; but the token hides entries that may speak against it")
        # With fewer removals to count, the cap could let through what it would have stopped.
        if verdict.kind == "weak" and (seen.problems or seen.workloads.may_be_wrong):
            return Verdict("keep", f"{verdict.why}; but {ONLY_PROOF}")
        return verdict

    def _from_the_clock(self, seen: Catalog, entry: Entry) -> Testimony:
        """Row 9: it has been critical for `critical_for`."""
        since = seen.since.get(clock_key(entry), seen.now)
        why = f"critical since {stamp(since)}"
        limit = self.request.critical_for
        if limit is None:
            limit = self.cluster.zombies.critical_for_service(entry.service)
        if entry.agent == "critical":
            return unknown("its agent is lost, so its checks are stale; consul-hosts decides about the host")
        if (entry.namespace, entry.service) not in seen.workloads.passing_services:
            return unknown(f"{why}, but no instance of {entry.service} is passing, so this may be an outage")
        if limit is None:
            return unknown(f"{why}, but it may only be sick")
        if seen.now - since < limit:
            return unknown(f"{why}; it goes if that lasts until {stamp(since + limit)}")
        pods = seen.workloads.pods
        too_soon = pods is not None and pods.asked - since < SECOND_LOOK  # Its pod's address may not be listed yet.
        return gone(f"{why}, which is at least `critical_for`, {span(limit)}", weak=True, provisional=too_soon)

    def _wait(self, plan: Plan, seen: Catalog, removal: Action) -> None:
        removal.outcome = "waiting"
        removal.detail = f"it goes if a second look after {SECOND_LOOK} s agrees"
        plan.actions.append(removal)
        if seen.now < self.waits_until:
            plan.wait(SECOND_LOOK, "a pod seems to be gone, but Kubernetes can be late to list a new one")

    def _plan_empty_nodes(self, plan: Plan, seen: Catalog, staying: Counter[str]) -> None:
        """`staying` counts each node's entries that the plan leaves."""
        if seen.hidden or seen.unreadable:
            return
        in_a_namespace = any(entry.namespace for entry in seen.entries)
        enterprise = self.cluster.namespace or self.cluster.partition or in_a_namespace
        for node in seen.synthetic:
            name = node["Node"]
            if self.request.services and name not in staying:  # It was empty before, so no named service left it so.
                continue
            if staying[name] > 0 or not addressable(name) or exempt(node["Meta"]):
                continue
            if enterprise or node.get("Partition"):
                plan.skipped.append(Skip(name, ENTERPRISE_NODE))
            else:
                why = "it has no agent of its own, and no service is left on it"
                plan.actions.append(Action("remove-node", target=name, evidence=why, data={"node": node}))

    # The operator's own decision

    def _plan_the_named_id(self, plan: Plan, seen: Catalog) -> None:
        found = list(filter(self.in_scope, seen.entries))
        plan.warnings += seen.problems
        if seen.hidden and not (found and self.request.node):
            plan.refuse(HIDDEN)
        elif not found:
            where = f" on {self.request.node}" if self.request.node else ""
            plan.skipped.append(Skip(f"{self.request.id}{where}", "Consul has no such entry"))
        elif len({entry.node for entry in found}) > 1:
            plan.skipped += [Skip(entry.target, f"to remove this one: {self.advice.command(entry)}") for entry in found]
            plan.refuse(f"{counted(len(found), 'entry', 'entries')} have this id; say which one goes, with --node")
        elif len(found) > 1:
            plan.refuse(
                f"{counted(len(found), 'namespace')} have this id; name one of them as `namespace` in the config"
            )
        else:
            self._plan_on_the_operators_word(plan, seen, found[0])

    def _plan_on_the_operators_word(self, plan: Plan, seen: Catalog, entry: Entry) -> None:
        group = next((group for group in _groups(seen.entries) if group[0] is entry), [entry])
        if objection := self._exemption(group) or self._obstacle(seen, group):
            plan.skipped.append(Skip(entry.target, objection))
            plan.refuse(f"{entry.target} stays: {objection}")
            return
        why = "the operator named it"
        if signs_of_life := [said.why for said in seen.workloads.testimony(entry) if said.word == "alive"]:
            why += f", although {signs_of_life[0]}"
        plan.actions.append(_removal(group, Verdict("proven", why)))

    # What stands in the way

    def _exemption(self, group: Group) -> str:
        """Why a group stays, whatever the evidence. Empty if it is not exempt."""
        for member in group:
            why = member.spared
            if not why and is_exempt_by_config(member, self.cluster.zombies.ignore):
                why = "ignored by the config"
            if why:
                return why if member is group[0] else f"its sidecar is {why}"
        entry = group[0]
        if self.request.id or self.request.services or entry.service in self.cluster.zombies.services:
            return ""
        if entry.vault:
            why = "Vault's check is critical while it is sealed"
        elif entry.external:
            why = "it was registered by hand, for consul-esm"
        else:
            return ""
        return f"{why}, so it is spared unless named. {self.advice.offer(entry)}"

    def _obstacle(self, seen: Catalog, group: Group) -> str:
        """Why the agent that owns a group cannot be told to drop it, with the command that does."""
        if group[0].agent != "passing":
            return ""
        items = parsed([member.raw for member in group])
        if error := seen.agents.out_of_reach.get(group[0].node):
            return out_of_reach(items[0], error)
        if obstacle := self.deregister.obstacle(items, seen.agents.servers):
            locally = f"On {group[0].node}, `{by_hand.on_its_host(items[0])}` removes it"
            return f"{obstacle}. {locally}. From elsewhere, by hand: {self.deregister.command(items[0])}"
        return ""


def _withheld(seen: Catalog, entry: Entry, verdict: Verdict) -> bool:
    """Whether an entry might go on weak evidence, if its agent or Nomad had been heard."""
    if verdict.kind == "weak":
        return entry.node in seen.agents.out_of_reach
    testimony = seen.workloads.second_witness(entry)
    return bool(entry.allocation) and testimony is not None and testimony.failed


def _removal(group: Group, verdict: Verdict, *, forgotten: bool = False) -> Action:
    entry = group[0]
    data: Json = {"entries": [member.raw for member in group]}
    if forgotten:
        data["forgotten"] = True
    return Action(
        "remove-service",
        target=entry.target,
        evidence=verdict.why + "".join(f"; its sidecar {sidecar.id} goes too" for sidecar in group[1:]),
        key=f"{entry.target} #{entry.created}",
        weak=verdict.kind == "weak",
        data=data,
    )


def _groups(entries: Sequence[Entry]) -> list[list[Entry]]:
    """A sidecar shares its instance's fate. Only one whose instance is gone is judged by itself."""
    sidecars = defaultdict(list)
    for entry in entries:
        if entry.parent:
            sidecars[entry.namespace, entry.node, entry.parent].append(entry)
    instances = (entry for entry in entries if not entry.parent)
    groups = [[entry, *sidecars.pop((entry.namespace, entry.node, entry.id), ())] for entry in instances]
    return groups + [[sidecar] for orphans in sidecars.values() for sidecar in orphans]
