"""consul-hosts: removes a dead host's member, catalog entry, services, checks and raft peer."""

from collections.abc import Mapping, Sequence

from fleetmend.core.errors import FleetmendError
from fleetmend.core.hosts import Node, exempt, instance_in
from fleetmend.core.ledger import Binding, Survey
from fleetmend.core.model import DONE, Action, Json, Outcome, Request
from fleetmend.core.pods import pod_in
from fleetmend.core.testimony import Verdict
from fleetmend.fixes.context import Context
from fleetmend.fixes.hosts import NO_LEADER, HostFix, Roster
from fleetmend.systems.consul import HIDDEN, Consul, addressable, delete_check, delete_node, service_exempt
from fleetmend.systems.gossip import erase, nodes_of, quorum_of
from fleetmend.systems.http import each
from fleetmend.systems.kubernetes import list_pods


class ConsulHosts(HostFix):
    name = "consul-hosts"
    action = "remove-host"
    batch = 16  # Each prune is gossiped to every agent, so a mass removal goes at a steady pace.

    def __init__(self, consul: Consul, context: Context, request: Request) -> None:
        super().__init__("consul", consul.config.name, context, request)
        self.consul = consul

    def roster(self, known: Mapping[str, Binding]) -> Roster:
        if not self.consul.leader():
            return Roster(refusal=NO_LEADER)
        members = self.consul.members()
        catalog = {entry["Node"]: entry for entry in self.consul.get("catalog/nodes") or ()}
        lost = {c["Node"] for c in self.consul.get("health/state/critical", filter="CheckID == serfHealth") or ()}
        if not members or self.consul.hides_results():
            return Roster(refusal=HIDDEN)
        peers = self.consul.peers()
        roster = Roster(nodes_of(members, peers), quorum_of(members, peers))
        by_id = {node.id: node for node in roster.nodes}
        # An entry without `serfHealth` never had an agent, and is no dead host for lack of a member.
        for name in sorted((lost & catalog.keys()) - members.keys()):
            entry = catalog[name]
            if stray := by_id.get(entry["ID"]):
                stray.name = stray.name if stray.alive or "member" in stray.data else name
            else:
                orphan = Node(entry["ID"] or name, name, entry["Address"], False, "not in gossip", instance_in(name))
                roster.nodes.append(orphan)
        for node in roster.nodes:
            if not addressable(node.name):
                roster.verdicts[node.id] = Verdict("keep", "its name cannot be part of a URL; rename the node")
            if (entry := catalog.get(node.name)) is None:
                continue
            if not _same(entry, node.id, node.address):
                # Consul would take the entry along with the member, by name.
                why = f"its name now belongs to another node, at {entry['Address']}; gossip forgets the old one"
                roster.verdicts[node.id] = Verdict("keep", why)
                continue
            meta = entry.get("Meta") or {}
            node.instance, node.ignored = instance_in(meta.get("instance-id"), node.name), exempt(meta)
            node.pod = pod_in(meta)
            if not node.alive and node.name not in lost:
                node.alive, node.status = True, "passing in the catalog"
        return roster

    def observe(self) -> tuple[Roster, Survey | None]:
        roster, survey = super().observe()
        if survey and self.consul.config.kubernetes and any(map(survey.in_question, survey.nodes)):
            try:
                survey.pods = list_pods(self.consul.config.kubernetes, self.context.references)
            except FleetmendError as error:
                roster.problem = f"no evidence from Kubernetes: {error}"
        if survey:
            doomed = [n for n in survey.nodes if survey.in_question(n) and self.verdict(roster, survey, n).removes]
            for node, copy in zip(doomed, each(lambda node: self.consul.node(node.name), doomed), strict=True):
                node.data |= {"address": node.address, "catalog": copy}
                if spared := [s["ID"] for s in (copy["services"] if copy else ()) if service_exempt(s)]:
                    roster.verdicts[node.id] = Verdict("keep", f"its service {spared[0]} is exempt by fleetmend=ignore")
        return roster, survey

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        outcomes = dict(zip((a.key for a in actions), each(self._still_dead, actions), strict=True))
        going = [action for action in actions if outcomes[action.key] == DONE]
        for action, outcome in zip(going, erase(self.consul, [action.data for action in going]), strict=True):
            outcomes[action.key] = self._clear_catalog(action) if outcome == DONE else outcome
        return list(outcomes.values())

    def _still_dead(self, action: Action) -> Outcome:
        return _objection(self.consul.node(action.target), action) or DONE

    def _clear_catalog(self, action: Action) -> Outcome:
        """The leader usually does this on seeing the member leave."""
        entry = self.consul.node(action.target)
        if entry is None or not _same(entry["node"], action.key, action.data["address"]):
            return DONE
        if objection := _objection(entry, action):
            return objection
        serf = [check for check in entry["checks"] if check["CheckID"] == "serfHealth"]
        errors = self.consul.transact([*map(delete_check, serf), delete_node(entry["node"])])
        if self.consul.node(action.target) is None:
            return DONE
        if self.consul.allows("node", "write") is False:
            return Outcome("failed", f"the token lacks node:write: {'; '.join(errors.values())}")
        return Outcome("waiting", "its catalog entry changed")


def _same(entry: Json, identity: str, address: str) -> bool:
    return (entry["ID"] or entry["Node"], entry["Address"]) == (identity, address)


def _objection(entry: Json | None, action: Action) -> Outcome | None:
    if entry and not _same(entry["node"], action.key, action.data["address"]):
        return Outcome("kept", "another node has taken its name")
    if entry and any(c["CheckID"] == "serfHealth" and c["Status"] != "critical" for c in entry["checks"]):
        return Outcome("kept", "it came back")
    return None


def build(context: Context, request: Request) -> list[ConsulHosts]:
    return [ConsulHosts(Consul(cluster, context.references), context, request) for cluster in context.config.consul]
