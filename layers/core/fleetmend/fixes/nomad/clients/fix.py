"""nomad-clients: purges the records of clients that are gone, and removes registrations that outlived their work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.context import Context
from fleetmend.core.errors import NoRegion, RemoteError
from fleetmend.core.hosts import Node, exempt, instance_in
from fleetmend.core.ledger import Binding, Ledger, Survey
from fleetmend.core.model import DONE, Action, Json, Outcome, Plan, Request
from fleetmend.core.testimony import Testimony, Verdict, alive, gone, unheard, unknown, weigh
from fleetmend.core.witness import exempted, testimony_about
from fleetmend.fixes.nomad.clients import registrations, rejoined
from fleetmend.fixes.nomad.clients.claims import claims_at_risk
from fleetmend.fixes.nomad.clients.registrations import Registrations
from fleetmend.fixes.nomad.host_fix import NomadHostFix
from fleetmend.fixes.shared.host_fix import NO_LEADER, Roster
from fleetmend.fixes.shared.host_spec import hosts_may_be_on_ec2
from fleetmend.systems.calls import each
from fleetmend.systems.nomad import INSTANCE_ID, Nomad

LOST = ("down", "disconnected")
AWAITED = unknown("a job asks Nomad to wait for this node; only a proven termination ends that")
CLIENTS_LEFT_OUT = (
    "Only service registrations were looked at, because AWS is not set up. "
    "To have down clients purged, set AWS_REGION, or `accounts: []` in the config if no host is on EC2"
)


@dataclass
class ClientRoster(Roster):
    """The clients, and what else Nomad says about the lost ones. Each mapping goes by the lost node's id."""

    successors: dict[str, Node] = field(default_factory=dict)
    """The ready node that has taken its place."""
    still_needed: Mapping[str, list[Testimony]] = field(default_factory=dict)
    """For a node with a successor: what its allocations and claims say."""
    claims: Mapping[str, Testimony] = field(default_factory=dict)
    """For a node whose purge would strand a claim: what the volumes say."""
    registrations: Registrations = field(default_factory=Registrations)


class NomadClients(NomadHostFix):
    """Purges lost clients, and removes the service registrations of allocations that have ended."""

    name = "nomad-clients"
    action = "purge-node"
    batch = 32

    def roster(self, known: Mapping[str, Binding]) -> Roster:
        if not self.nomad.leader():
            return Roster(refusal=NO_LEADER)
        stubs = self.nomad.nodes()
        nodes = {stub["ID"]: _node_of(stub) for stub in stubs}
        named = set(self.request.instance_ids)

        def must_be_read(node: Node) -> bool:
            """The list lacks the instance id and the meta, and a GET for every node would not scale."""
            binding = known.get(node.id)
            if binding is None or binding.address != node.address:
                return True
            return not node.alive and (not named or binding.instance in named)

        each(lambda node: _fill_in(node, self.nomad.node(node.id)), filter(must_be_read, nodes.values()))
        servers = [] if all(node.alive for node in nodes.values()) else self.nomad.members().values()
        roster = ClientRoster(list(nodes.values()), neighbours=[server.address for server in servers if server.alive])
        for old, new in rejoined.successors(self.nomad, _records(roster.nodes), stubs).items():
            roster.successors[old] = nodes[new["ID"]]
            _fill_in(roster.successors[old], new)
        return roster

    def observe(self) -> tuple[Roster, Survey | None]:
        roster, survey = super().observe()
        if isinstance(roster, ClientRoster) and survey:
            lost = _records(list(filter(survey.in_question, roster.nodes)))
            roster.claims = claims_at_risk(self.nomad, lost)
            replaced = [record for record in lost if record["ID"] in roster.successors]
            roster.still_needed = rejoined.still_needed(self.nomad, replaced)
            if not survey.named:
                roster.registrations = registrations.observe_registrations(self.nomad)
        return roster, survey

    def plan(self, seen: tuple[Roster, Survey | None]) -> Plan:
        plan = super().plan(seen)
        roster, survey = seen
        if isinstance(roster, ClientRoster) and survey:
            for action in plan.actions:
                if action.weak and (successor := _successor(roster, survey, action.key)):
                    action.data = action.data | {"successor": successor.id}
            exempt_nodes = {node.id for node in survey.nodes if exempted(survey, node)}
            registrations.plan_registrations(plan, roster.registrations, exempt_nodes)
        return plan

    def verdict(self, roster: Roster, survey: Survey, node: Node) -> Verdict:
        """A record goes if its host is gone, or if a newer record has taken its place on a host that lives.

        The two are weighed apart, because the host's `alive` would end the question about the record.
        """
        if exempted(survey, node):
            return super().verdict(roster, survey, node)
        grace = self.context.config.grace
        clients = roster if isinstance(roster, ClientRoster) else ClientRoster()
        about_the_host = testimony_about(survey, node, grace)
        if node.status == "disconnected":
            about_the_host = [AWAITED if testimony.weak else testimony for testimony in about_the_host]
        proven = weigh(about_the_host).kind == "proven"
        if not proven and (successor := _successor(clients, survey, node.id)):
            return weigh([rejoined.from_its_successor(survey, node, successor, grace), *clients.still_needed[node.id]])
        if node.id in clients.claims:
            return weigh([*about_the_host, clients.claims[node.id]])
        return weigh(about_the_host)

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        """The engine gives it one kind of action at a time."""
        if actions and actions[0].action == registrations.REMOVE:
            return registrations.remove_registrations(self.nomad, actions)
        return self._purge_after_a_last_look(actions)

    def _purge_after_a_last_look(self, actions: Sequence[Action]) -> list[Outcome]:
        """An action's data has the `node` as it was judged, and the id of its `successor` if that is the evidence."""
        records = [action.data["node"] for action in actions if "node" in action.data]
        claims = claims_at_risk(self.nomad, records)
        replaced = [action.data["node"] for action in actions if "successor" in action.data]
        needed = rejoined.still_needed(self.nomad, replaced)

        def purge_one(action: Action) -> Outcome:
            testimony = [gone(action.evidence), *needed.get(action.key, ())]
            if action.key in claims:
                testimony.append(claims[action.key])
            if "successor" in action.data:
                successor = self.nomad.node(action.data["successor"])
                if successor is None or not rejoined.replaces(successor, action.data["node"]):
                    testimony.append(alive("the node that took its place is no longer ready"))
            return _purge(self.nomad, action.key, judged=action.data.get("node"), verdict=weigh(testimony))

        return each(purge_one, actions)


class RegistrationsOnly(NomadClients):
    """What is left of the fix where EC2 cannot be asked. It purges no client, and only reads the ledger."""

    def observe(self) -> tuple[Roster, None]:
        if not self.nomad.leader():
            return Roster(refusal=NO_LEADER), None
        seen = registrations.observe_registrations(self.nomad)
        known = Ledger(self.context.store, f"{self.name}/{self.cluster}").known
        clients = list({suspect.registration["NodeID"] for suspect in seen.suspects})
        instances = each(lambda client: self._instance_of(client, known.get(client)), clients)
        instance_of = dict(zip(clients, instances, strict=True))
        for registration, testimony in seen.suspects:
            if instance := instance_of[registration["NodeID"]]:
                testimony.append(unheard(f"its client runs on {instance}, and only EC2 knows whether that is exempt"))
        return ClientRoster(registrations=seen), None

    def _instance_of(self, client: str, binding: Binding | None) -> str:
        if binding and binding.instance:
            return binding.instance
        record = self.nomad.node(client)
        return _carried_instance(record, record["Name"]) if record else ""

    def plan(self, seen: tuple[Roster, Survey | None]) -> Plan:
        roster, _ = seen
        if not isinstance(roster, ClientRoster):
            return super().plan(seen)
        plan = Plan(message=CLIENTS_LEFT_OUT)
        registrations.plan_registrations(plan, roster.registrations, exempt_nodes=())
        return plan


def purge(nomad: Nomad, node: str, judged: Json | None) -> Outcome:
    """Purge a node that the caller has judged gone, unless that would strand a CSI claim."""
    claims = claims_at_risk(nomad, [judged] if judged else [])
    verdict = weigh([gone("its caller has judged it"), *claims.values()])
    return _purge(nomad, node, judged=judged, verdict=verdict)


def _purge(nomad: Nomad, node: str, *, judged: Json | None, verdict: Verdict) -> Outcome:
    """Nomad purges a ready node as readily as a down one, and stops its work. So look again first."""
    now = nomad.node(node)
    if now is None:
        return DONE
    if now["Status"] not in LOST:
        return Outcome("kept", "it came back")
    if judged is None or any(now[key] != judged[key] for key in ("Status", "StatusUpdatedAt")):
        return Outcome("waiting", "it changed since the plan")
    if not verdict.removes:
        return Outcome("kept", verdict.why)
    problem = "Nomad still lists it"
    try:
        nomad.purge(node)
    except RemoteError as error:
        problem = str(error)
    return DONE if nomad.node(node) is None else Outcome("failed", problem)


def _node_of(stub: Json) -> Node:
    status = stub["Status"]
    return Node(id=stub["ID"], name=stub["Name"], address=stub["Address"], alive=status not in LOST, status=status)


def _fill_in(node: Node, record: Json | None) -> None:
    """Adds what only the node's whole record says."""
    if record is None:
        return
    node.instance = _carried_instance(record, node.name)
    node.ignored = exempt(record.get("Meta"))
    node.status = record["Status"]
    node.alive = node.status not in LOST
    if not node.alive:
        node.died = record["StatusUpdatedAt"]
        node.data = {"node": record}


def _carried_instance(record: Json, name: str) -> str:
    fingerprinted = (record.get("Attributes") or {}).get(INSTANCE_ID)
    return instance_in(fingerprinted, (record.get("Meta") or {}).get("instance-id"), name)


def _records(nodes: Sequence[Node]) -> list[Json]:
    """Nomad's whole record of each lost node that has been read."""
    return [node.data["node"] for node in nodes if "node" in node.data]


def _successor(roster: ClientRoster, survey: Survey, node: str) -> Node | None:
    successor = roster.successors.get(node)
    return successor if successor and rejoined.on_one_host(survey, node, successor.id) else None


def build(context: Context, request: Request) -> list[NomadClients]:
    lacks_ec2 = context.without_aws and hosts_may_be_on_ec2(context.config)
    if lacks_ec2 and request.instance_ids:
        raise NoRegion("nomad-clients needs AWS to look at an instance, and none is set up: set AWS_REGION")
    kind = RegistrationsOnly if lacks_ec2 else NomadClients
    return [kind(Nomad(cluster, context.references), context, request) for cluster in context.config.nomad]
