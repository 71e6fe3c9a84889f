"""What the fixes that remove dead hosts have in common."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from fleetmend.core.context import Context
from fleetmend.core.hosts import Node
from fleetmend.core.ledger import Binding, Ledger, Survey
from fleetmend.core.model import Fix, Plan, Quorum, Request
from fleetmend.core.testimony import Verdict
from fleetmend.core.witness import judge, look_for_absence, plan_removals
from fleetmend.fixes.shared.server_list import ServerList

NO_LEADER = "the cluster has no leader, so its answers cannot be trusted"


def no_leader_in(system: str, cluster: str) -> str:
    """For work that spans several clusters."""
    return f"{system} {cluster}: {NO_LEADER}"


@dataclass
class Roster:
    """What a cluster says about its own nodes, alive and dead."""

    nodes: list[Node] = field(default_factory=list)
    quorum: Quorum | None = None
    refusal: str = ""
    """Why the cluster's answers cannot be used. Nothing is removed then."""
    problem: str = ""
    """A failure that left the other evidence standing."""
    neighbours: Collection[str] = ()
    """Addresses of the cluster's other live members."""
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """What the cluster's own rules say about a node. They replace a verdict to remove it."""
    nothing_to_do: str = field(default="", kw_only=True)
    """Why it has no nodes to show. Unlike a refusal, that is no reason to try again."""


HostsSeen = tuple[Roster, Survey | None]
"""The cluster's word on its nodes, and the provider's on their hosts. A roster that only gives a reason has none."""


class HostFix(Fix[HostsSeen]):
    """Removes a cluster's nodes whose host is gone. A subclass reads the `roster` and does the removals."""

    action: ClassVar[str]
    """What reports call one removal."""
    ledger: Ledger
    """Each survey reads it anew."""

    def __init__(self, system: str, cluster: str, context: Context, request: Request) -> None:
        super().__init__(system, cluster)
        self.context = context
        self.request = request

    @abstractmethod
    def roster(self, known: Mapping[str, Binding]) -> Roster:
        """`known` is the ledger's binding for each node's id, as the last pass left it."""

    def survey(self) -> HostsSeen:
        """Reads the roster, and binds its nodes to their instances in the ledger."""
        self.ledger = ledger = Ledger(self.context.store, f"{self.name}/{self.cluster}")
        roster = self.roster(ledger.known)
        if roster.refusal or roster.nothing_to_do:
            return roster, None
        bindings = ledger.known
        try:
            survey = ledger.survey(roster.nodes, self.request.instance_ids, self.context.provider, self.context.clock())
            bindings = survey.bindings
        finally:  # A new server goes on record even if EC2 fails.
            if roster.quorum:
                ServerList(self.context.store, self.raft_lease).update(roster.nodes, bindings)
        survey.live = {*survey.live, *roster.neighbours}
        return roster, survey

    def observe(self) -> HostsSeen:
        roster, survey = self.survey()
        if survey:
            look_for_absence(survey, self.context.provider, self.context.config.grace)
        return roster, survey

    def plan(self, seen: HostsSeen) -> Plan:
        roster, survey = seen
        if roster.nothing_to_do:
            return Plan(message=f"nothing to do: {roster.nothing_to_do}")
        if survey is None:
            return Plan().refuse(roster.refusal, retry_after=15)
        plan = plan_removals(survey, self.action, lambda node: self.verdict(roster, survey, node))
        plan.quorum = roster.quorum
        if roster.problem:
            plan.end("failed", roster.problem)
        return plan

    def verdict(self, roster: Roster, survey: Survey, node: Node) -> Verdict:
        verdict = judge(survey, node, self.context.config.grace)
        return roster.verdicts.get(node.id, verdict) if verdict.removes else verdict
