"""nomad-clients: purges down client nodes whose host is gone."""

from collections.abc import Mapping, Sequence

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Node, exempt, instance_in
from fleetmend.core.ledger import Binding, Survey
from fleetmend.core.model import DONE, Action, Json, Outcome, Request
from fleetmend.core.testimony import Verdict
from fleetmend.fixes.context import Context
from fleetmend.fixes.hosts import NO_LEADER, HostFix, Roster
from fleetmend.systems.http import each
from fleetmend.systems.nomad import Nomad

LOST = ("down", "disconnected")


class NomadHostFix(HostFix):
    def __init__(self, nomad: Nomad, context: Context, request: Request) -> None:
        super().__init__("nomad", nomad.config.name, context, request)
        self.nomad = nomad


class NomadClients(NomadHostFix):
    name = "nomad-clients"
    action = "purge-node"
    batch = 32

    def roster(self, known: Mapping[str, Binding]) -> Roster:
        if not self.nomad.leader():
            return Roster(refusal=NO_LEADER)
        nodes = [
            Node(n["ID"], n["Name"], n["Address"], n["Status"] not in LOST, n["Status"]) for n in self.nomad.nodes()
        ]
        # The list lacks the instance id and the meta, and a GET for every node would not scale.
        named = set(self.request.instance_ids)

        def unread(node: Node) -> bool:
            if (was := known.get(node.id)) is None or was.address != node.address:
                return True
            return not node.alive and (not named or was.instance in named)

        each(self._complete, filter(unread, nodes))
        servers = [] if all(node.alive for node in nodes) else self.nomad.members().values()
        return Roster(nodes, neighbours=[server.address for server in servers if server.alive])

    def _complete(self, node: Node) -> None:
        if (full := self.nomad.node(node.id)) is None:
            return
        carried = (full.get("Attributes") or {}).get("unique.platform.aws.instance-id")
        node.instance = instance_in(carried, (full.get("Meta") or {}).get("instance-id"), node.name)
        node.ignored, node.status, node.alive = exempt(full.get("Meta")), full["Status"], full["Status"] not in LOST
        if not node.alive:
            node.died, node.data = full["StatusUpdatedAt"], {"node": full}

    def verdict(self, roster: Roster, survey: Survey, node: Node) -> Verdict:
        verdict = super().verdict(roster, survey, node)
        if verdict.kind == "weak" and node.status == "disconnected":
            return Verdict("keep", "a job asks Nomad to wait for this node; only a proven termination ends that")
        return verdict

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        return each(lambda action: purge(self.nomad, action.key, action.data.get("node")), actions)


def purge(nomad: Nomad, node: str, judged: Json | None) -> Outcome:
    """Nomad purges a ready node as readily as a down one, and stops its work. So look again first."""
    now = nomad.node(node)
    if now is None:
        return DONE
    if now["Status"] not in LOST:
        return Outcome("kept", "it came back")
    if judged is None or any(now[key] != judged[key] for key in ("Status", "StatusUpdatedAt")):
        return Outcome("waiting", "it changed since the plan")
    problem = "Nomad still lists it"
    try:
        nomad.purge(node)
    except RemoteError as error:
        problem = str(error)
    return DONE if nomad.node(node) is None else Outcome("failed", problem)


def build(context: Context, request: Request) -> list[NomadClients]:
    return [NomadClients(Nomad(cluster, context.references), context, request) for cluster in context.config.nomad]
