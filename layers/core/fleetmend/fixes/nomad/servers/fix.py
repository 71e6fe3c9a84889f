"""nomad-servers: removes dead servers from raft and from the member list, and prunes those of retired regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.context import Context
from fleetmend.core.hosts import Node
from fleetmend.core.ledger import Binding, Survey
from fleetmend.core.model import DONE, Action, Outcome, Plan, Request
from fleetmend.core.testimony import Testimony, Verdict, weigh
from fleetmend.core.witness import testimony_about
from fleetmend.fixes.nomad.host_fix import NomadHostFix
from fleetmend.fixes.nomad.servers.regions import erase_foreign, from_its_region, from_the_config, servers_by_region
from fleetmend.fixes.shared.dead_members import erase, nodes_of, quorum_of
from fleetmend.fixes.shared.host_fix import NO_LEADER, Roster
from fleetmend.systems.nomad import PRUNES_SINCE, Nomad, oldest_build

CANNOT_PRUNE = "this Nomad is too old to prune a member; it stays `left` until Nomad forgets it, after 24 hours"


@dataclass
class ServerRoster(Roster):
    """The servers. Those of other regions have a `region` in their data, and are here for the ledger to bind."""

    regions: dict[str, list[Node]] = field(default_factory=dict)
    """The servers of each other region."""
    configured: dict[str, list[Testimony]] = field(default_factory=dict)
    """What the config's other entries say about each region that may be retired."""


class NomadServers(NomadHostFix):
    """Removes the servers whose host is gone."""

    name = "nomad-servers"
    action = "remove-server"
    batch = 8

    def roster(self, known: Mapping[str, Binding]) -> Roster:
        if not self.nomad.leader():
            return Roster(refusal=NO_LEADER)
        federation = self.nomad.federation()
        peers = self.nomad.peers()
        regions = servers_by_region(federation.foreign)
        roster = ServerRoster(
            nodes=nodes_of(federation.own, peers) + [node for nodes in regions.values() for node in nodes],
            quorum=quorum_of(federation.own, peers),
            regions=regions,
        )
        if oldest_build(federation.own) < PRUNES_SINCE:
            left = [node for node in roster.nodes if node.status == "left" and "peer" not in node.data]
            roster.verdicts = {node.id: Verdict("keep", CANNOT_PRUNE) for node in left}
        return roster

    def observe(self) -> tuple[Roster, Survey | None]:
        roster, survey = super().observe()
        if isinstance(roster, ServerRoster) and survey:
            regions = [region for region, nodes in roster.regions.items() if any(map(survey.in_question, nodes))]
            others = [entry for entry in self.context.config.nomad if entry.name != self.cluster]
            roster.configured = from_the_config(regions, [Nomad(entry, self.context.references) for entry in others])
        return roster, survey

    def plan(self, seen: tuple[Roster, Survey | None]) -> Plan:
        plan = super().plan(seen)
        roster, _ = seen
        plan.population = len([node for node in roster.nodes if "region" not in node.data])
        return plan

    def verdict(self, roster: Roster, survey: Survey, node: Node) -> Verdict:
        verdict = super().verdict(roster, survey, node)
        region = node.data.get("region")
        if verdict.kind == "keep" or not region or not isinstance(roster, ServerRoster):
            return verdict
        grace = self.context.config.grace
        others = [other for other in roster.regions[region] if other is not node]
        retirement = [*roster.configured[region], *from_its_region(survey, region, others, grace)]
        return weigh([*retirement, *testimony_about(survey, node, grace)])

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        prune = oldest_build(self.nomad.members()) >= PRUNES_SINCE
        own = [action for action in actions if "region" not in action.data]
        foreign = [action for action in actions if "region" in action.data]
        outcomes: dict[str, Outcome] = {}
        if own:
            outcomes |= _by_key(own, erase(self.nomad, [action.data for action in own], prune=prune))
        if foreign:
            outcomes |= _by_key(foreign, erase_foreign(self.nomad, [action.data for action in foreign], prune=prune))
        done = DONE if prune else Outcome("done", CANNOT_PRUNE)
        return [done if outcomes[action.key] == DONE else outcomes[action.key] for action in actions]


def _by_key(actions: Sequence[Action], outcomes: Sequence[Outcome]) -> dict[str, Outcome]:
    return {action.key: outcome for action, outcome in zip(actions, outcomes, strict=True)}


def build(context: Context, request: Request, *, manage: bool = True) -> list[NomadServers]:
    clusters = [Nomad(cluster, context.references, manage=manage) for cluster in context.config.nomad]
    return [NomadServers(nomad, context, request) for nomad in clusters]


def build_for_reading(context: Context, request: Request) -> list[NomadServers]:
    return build(context, request, manage=False)
