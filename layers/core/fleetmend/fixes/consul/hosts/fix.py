"""consul-hosts: removes a dead host's member, catalog entry, services, checks and raft peer."""

from collections.abc import Mapping, Sequence

from fleetmend.core.context import Context
from fleetmend.core.hosts import exempt
from fleetmend.core.ledger import Binding, Survey
from fleetmend.core.model import DONE, Action, Outcome, Request
from fleetmend.core.testimony import Verdict
from fleetmend.fixes.consul.hosts.agent_pods import AgentPods, agent_claims
from fleetmend.fixes.consul.hosts.roster import has_a_live_agent, instance_of, is_same_node, read_roster
from fleetmend.fixes.consul.pods.memory import PodLedger
from fleetmend.fixes.consul.pods.witness import PodWitness
from fleetmend.fixes.shared.dead_members import erase
from fleetmend.fixes.shared.host_fix import HostFix, HostsSeen, Roster
from fleetmend.systems.calls import each
from fleetmend.systems.consul import NO_EFFECT, Consul, NodeRecord, delete_check, delete_node, service_exempt
from fleetmend.systems.kubernetes import read_listings


class ConsulHosts(HostFix):
    """The fix for one Consul cluster."""

    name = "consul-hosts"
    action = "remove-host"
    batch = 16  # Each prune is gossiped to every agent, so a mass removal goes at a steady pace.

    def __init__(self, consul: Consul, context: Context, request: Request) -> None:
        super().__init__("consul", consul.config.name, context, request)
        self.consul = consul

    def roster(self, known: Mapping[str, Binding]) -> Roster:
        named_by_a_person = bool(self.request.instance_ids) and self.request.trigger == "person"
        return read_roster(self.consul, named_by_a_person=named_by_a_person)

    def observe(self) -> HostsSeen:
        roster, survey = super().observe()
        if survey is not None:
            self._ask_kubernetes(roster, survey)
            self._read_what_would_go(roster, survey)
        return roster, survey

    def _read_what_would_go(self, roster: Roster, survey: Survey) -> None:
        """A node's whole record is its stored copy, and may show a reason to keep it that no list does."""
        in_question = filter(survey.in_question, survey.nodes)
        doomed = [node for node in in_question if self.verdict(roster, survey, node).removes]
        records = each(lambda node: self.consul.node(node.name), doomed)
        for node, record in zip(doomed, records, strict=True):
            node.data |= {"address": node.address, "catalog": record}
            if record is None:
                continue
            if exempt_ids := [service["ID"] for service in record["services"] if service_exempt(service)]:
                roster.verdicts[node.id] = Verdict("keep", f"its service {exempt_ids[0]} is exempt by fleetmend=ignore")
            elif node.agentless and has_a_live_agent(record["checks"]):
                roster.verdicts[node.id] = Verdict("keep", "it is not in gossip here, but its serfHealth passes")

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
        """Each node gets a last look, and then leaves gossip, raft and the catalog, in that order."""
        objections = zip(actions, each(self._last_look, actions), strict=True)
        outcomes = {action.key: Outcome("kept", objection) for action, objection in objections if objection}
        still_dead = [action for action in actions if action.key not in outcomes]
        erased = erase(self.consul, [action.data for action in still_dead])
        for action, outcome in zip(still_dead, erased, strict=True):
            outcomes[action.key] = self._clear_catalog(action) if outcome == DONE else outcome
        return [outcomes[action.key] for action in actions]

    def _last_look(self, action: Action) -> str:
        """The objection to its removal, if there is one."""
        record = self.consul.node(action.target)
        return _objection(record, action) if record else ""

    def _clear_catalog(self, action: Action) -> Outcome:
        """The leader usually does this on seeing the member leave."""
        record = self.consul.node(action.target)
        if record is None or not is_same_node(record["node"], action.key, action.data["address"]):
            return DONE
        if objection := _objection(record, action):
            return Outcome("kept", objection)
        # The transaction fails if the node or its `serfHealth` has changed since this read.
        serf_health = [check for check in record["checks"] if check["CheckID"] == "serfHealth"]
        errors = self.consul.transact([*map(delete_check, serf_health), delete_node(record["node"])])
        if self.consul.node(action.target) is None:
            return DONE
        if not errors and self.consul.node(action.target) == record:
            return Outcome("failed", NO_EFFECT)
        if self.consul.allows("node", "write") is False:
            return Outcome("failed", f"the token lacks node:write: {'; '.join(errors.values())}")
        return Outcome("waiting", "its catalog entry changed")


def _objection(record: NodeRecord, action: Action) -> str:
    """Why the node must stay after all, by what the catalog has under its name now."""
    if not is_same_node(record["node"], action.key, action.data["address"]):
        return "another node has taken its name"
    if has_a_live_agent(record["checks"]):
        return "it came back"
    if exempt(record["node"].get("Meta")) or any(map(service_exempt, record["services"])):
        return "it has been made exempt by fleetmend=ignore"
    if instance_of(record["node"], action.target) not in ("", action.host):
        return "it now carries the id of another instance"
    return ""


def build(context: Context, request: Request) -> list[ConsulHosts]:
    return [ConsulHosts(Consul(cluster, context.references), context, request) for cluster in context.config.consul]
