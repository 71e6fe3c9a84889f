"""nomad-servers: removes dead servers from raft and from the member list."""

from collections.abc import Mapping, Sequence

from fleetmend.core.ledger import Binding
from fleetmend.core.model import DONE, Action, Outcome, Request
from fleetmend.core.testimony import Verdict
from fleetmend.fixes.context import Context
from fleetmend.fixes.hosts import NO_LEADER, Roster
from fleetmend.fixes.nomad.clients import NomadHostFix
from fleetmend.systems.gossip import erase, nodes_of, quorum_of
from fleetmend.systems.nomad import PRUNES_SINCE, Nomad, oldest_build

CANNOT_PRUNE = "this Nomad is too old to prune a member; it stays `left` until Nomad forgets it, after 24 hours"


class NomadServers(NomadHostFix):
    name = "nomad-servers"
    action = "remove-server"
    batch = 8

    def roster(self, known: Mapping[str, Binding]) -> Roster:
        if not self.nomad.leader():
            return Roster(refusal=NO_LEADER)
        members, peers = self.nomad.members(), self.nomad.peers()
        roster = Roster(nodes_of(members, peers), quorum_of(members, peers))
        if oldest_build(members) < PRUNES_SINCE:
            left = [node for node in roster.nodes if node.status == "left" and "peer" not in node.data]
            roster.verdicts = {node.id: Verdict("keep", CANNOT_PRUNE) for node in left}
        return roster

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        prune = oldest_build(self.nomad.members()) >= PRUNES_SINCE
        outcomes = erase(self.nomad, [action.data for action in actions], prune=prune)
        return [Outcome("done", CANNOT_PRUNE) if outcome == DONE and not prune else outcome for outcome in outcomes]


def build(context: Context, request: Request, *, manage: bool = True) -> list[NomadServers]:
    clusters = [Nomad(cluster, context.references, manage=manage) for cluster in context.config.nomad]
    return [NomadServers(nomad, context, request) for nomad in clusters]
