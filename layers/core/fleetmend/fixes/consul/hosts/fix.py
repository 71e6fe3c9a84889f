"""consul-hosts: removes a dead host's member, catalog entry, services, checks and raft peer."""

from collections.abc import Mapping, Sequence

from fleetmend.core.context import Context
from fleetmend.core.hosts import Node, exempt, instance_in
from fleetmend.core.ledger import Binding, Survey
from fleetmend.core.listing import pod_in
from fleetmend.core.model import DONE, Action, Json, Outcome, Request
from fleetmend.core.testimony import Verdict
from fleetmend.fixes.consul.hosts.agent_pods import AgentPods, agent_claims
from fleetmend.fixes.consul.pods.memory import PodLedger
from fleetmend.fixes.consul.pods.witness import PodWitness
from fleetmend.fixes.shared.dead_members import erase, nodes_of, quorum_of
from fleetmend.fixes.shared.host_fix import NO_LEADER, HostFix, Roster
from fleetmend.systems.consul import HIDDEN, NO_EFFECT, Consul, addressable, delete_check, delete_node, service_exempt
from fleetmend.systems.http import each
from fleetmend.systems.kubernetes import read_listings

NO_AGENT = "without an agent"


class ConsulHosts(HostFix):
    """The fix for one Consul cluster."""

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
        for name in sorted((lost & catalog.keys()) - members.keys()):
            entry = catalog[name]
            if stray := by_id.get(entry["ID"]):
                stray.name = stray.name if stray.alive or "member" in stray.data else name
            else:
                orphan = Node(entry["ID"] or name, name, entry["Address"], False, "not in gossip", instance_in(name))
                roster.nodes.append(orphan)
        # An entry without `serfHealth` never had an agent, and is no dead host for lack of a member. It is in question
        # only if it carries an instance's id, and is known by its node id or, if it has none, by its name.
        for name in sorted(catalog.keys() - lost - members.keys()):
            entry = catalog[name]
            if instance_in((entry.get("Meta") or {}).get("instance-id"), name) and entry["ID"] not in by_id:
                roster.nodes.append(Node(entry["ID"] or name, name, entry["Address"], False, NO_AGENT, agentless=True))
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
            if node.agentless and meta.get("external-node") == "true" and not self._named_by_a_person():
                roster.verdicts[node.id] = Verdict(
                    "keep", "consul-esm's nodes are spared unless --instance-id names them"
                )
            if not node.alive and not node.agentless and node.name not in lost and self._passes(node.name):
                node.alive, node.status = True, "passing in the catalog"
        return roster

    def _named_by_a_person(self) -> bool:
        return bool(self.request.instance_ids) and self.request.trigger == "person"

    def _passes(self, name: str) -> bool:
        """A member that has left can keep an entry with no `serfHealth`, which is no sign of life."""
        return not addressable(name) or _has_a_live_agent(self.consul.get(f"health/node/{name}") or ())

    def observe(self) -> tuple[Roster, Survey | None]:
        roster, survey = super().observe()
        if survey is None:
            return roster, None
        self._ask_kubernetes(roster, survey)
        doomed = [n for n in survey.nodes if survey.in_question(n) and self.verdict(roster, survey, n).removes]
        for node, copy in zip(doomed, each(lambda node: self.consul.node(node.name), doomed), strict=True):
            node.data |= {"address": node.address, "catalog": copy}
            if spared := [s["ID"] for s in (copy["services"] if copy else ()) if service_exempt(s)]:
                roster.verdicts[node.id] = Verdict("keep", f"its service {spared[0]} is exempt by fleetmend=ignore")
            elif node.agentless and copy and _has_a_live_agent(copy["checks"]):
                roster.verdicts[node.id] = Verdict("keep", "it is not in gossip here, but its serfHealth passes")
        return roster, survey

    def _ask_kubernetes(self, roster: Roster, survey: Survey) -> None:
        """A sweep asks while all agents are alive too, so that their pods are remembered."""
        clusters = self.consul.config.kubernetes
        claims = agent_claims(survey, [network for cluster in clusters for network in cluster.pod_networks])
        needed = any(map(survey.in_question, survey.nodes))
        if not clusters or not claims or (survey.named and not needed):
            return
        ledger = PodLedger(self.context.store, f"{self.name}/{self.cluster}")
        asked = self.context.clock()
        listings, failure = read_listings(clusters, self.context.references)
        answered = self.context.clock()
        witness = PodWitness(listings, claims, asked=asked, answered=answered, known=ledger.known, failure=failure)
        ledger.save(witness.learnt)
        survey.pods = AgentPods(witness)
        roster.problem = failure if needed else ""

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
        if not errors and self.consul.node(action.target) == entry:
            return Outcome("failed", NO_EFFECT)
        if self.consul.allows("node", "write") is False:
            return Outcome("failed", f"the token lacks node:write: {'; '.join(errors.values())}")
        return Outcome("waiting", "its catalog entry changed")


def _same(entry: Json, identity: str, address: str) -> bool:
    return (entry["ID"] or entry["Node"], entry["Address"]) == (identity, address)


def _has_a_live_agent(checks: Sequence[Json]) -> bool:
    return any(check["CheckID"] == "serfHealth" and check["Status"] != "critical" for check in checks)


def _objection(entry: Json | None, action: Action) -> Outcome | None:
    if entry is None:
        return None
    if not _same(entry["node"], action.key, action.data["address"]):
        return Outcome("kept", "another node has taken its name")
    if _has_a_live_agent(entry["checks"]):
        return Outcome("kept", "it came back")
    meta = entry["node"].get("Meta") or {}
    if exempt(meta) or any(map(service_exempt, entry["services"])):
        return Outcome("kept", "it has been made exempt by fleetmend=ignore")
    if instance_in(meta.get("instance-id"), action.target) not in ("", action.host):
        return Outcome("kept", "it now carries the id of another instance")
    return None


def build(context: Context, request: Request) -> list[ConsulHosts]:
    return [ConsulHosts(Consul(cluster, context.references), context, request) for cluster in context.config.consul]
