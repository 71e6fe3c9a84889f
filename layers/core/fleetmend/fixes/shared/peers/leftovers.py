"""The seats of the hosts that a roll has terminated. The clean-up judges and removes them, by all of its rules."""

from collections.abc import Sequence

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.guards import quorum_objection
from fleetmend.core.hosts import Node
from fleetmend.core.ledger import Survey
from fleetmend.core.model import Action, Outcome, Request
from fleetmend.core.steps import Step
from fleetmend.core.testimony import Verdict
from fleetmend.fixes.shared.leftovers import Leftover, Trace
from fleetmend.fixes.shared.peers.fix import PeerFix, PeerRoster
from fleetmend.fixes.shared.peers.steps import KeepSeat, RemoveSeat
from fleetmend.systems.peers import PeerCluster


def find(clean_up: type[PeerFix], raft: PeerCluster, traces: Sequence[Trace], context: Context) -> list[Leftover]:
    fix = clean_up(raft, context, Request(instance_ids=tuple(trace.instance for trace in traces)))
    roster, survey = fix.observe()
    if why := roster.refusal or roster.problem:
        raise RemoteError(f"{raft.system} {raft.config.name}: {why}")
    if survey is None or not isinstance(roster, PeerRoster):
        return []
    return [
        Leftover(trace=trace, removal=_step(fix, roster, survey, node, trace), has_seat=True, quorum=roster.quorum)
        for trace in traces
        for node in survey.nodes
        if _was_on(node, trace, survey)
    ]


def _was_on(node: Node, trace: Trace, survey: Survey) -> bool:
    if bound := survey.bindings[node.id].instance:
        return bound == trace.instance
    return node.address in trace.addresses and not node.alive


def _step(fix: PeerFix, roster: PeerRoster, survey: Survey, node: Node, trace: Trace) -> Step | None:
    """None while the cluster has yet to notice the death, or its quorum is in doubt."""
    peer = roster.peers[node.id]
    verdict = Verdict("keep", peer.spared or f"it was never seen alive on {trace.instance}")
    if survey.in_question(node):
        verdict = fix.verdict(roster, survey, node)
    if verdict.kind == "wait" or node.alive:
        return None
    about = {"system": fix.raft.system, "cluster": fix.cluster, "host": trace.instance, "target": node.name}
    if verdict.kind != "proven":
        return KeepSeat(**about, why=verdict.why, command=fix.raft.removal_command(peer))
    step = RemoveSeat(**about, why=verdict.why, key=node.id, voter=node.id if node.voter else "", record=node.data)
    return None if quorum_objection(roster.quorum, step.action()) else step


def remove(clean_up: type[PeerFix], raft: PeerCluster, step: RemoveSeat, context: Context) -> Outcome:
    removal = Action(clean_up.action, step.target, evidence=step.why, key=step.key, host=step.host, data=step.record)
    (outcome,) = clean_up(raft, context, Request()).apply([removal])
    if outcome.state == "kept":
        return Outcome("kept", f"{step.target} keeps its seat, for {clean_up.name} to judge: {outcome.detail}")
    return outcome
