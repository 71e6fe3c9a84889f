"""The clean-up: removes the seats whose hosts are terminated, one at a time."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.guards import quorum_objection
from fleetmend.core.hosts import Instance, Node
from fleetmend.core.ledger import Binding, Ledger, Survey
from fleetmend.core.model import DONE, NEEDS_APPROVAL, REVIEW_THE_LIST, Action, Outcome, Plan, Request, Skip
from fleetmend.core.testimony import Verdict
from fleetmend.core.witness import exempted
from fleetmend.fixes.shared.host_fix import NO_LEADER, HostFix, HostsSeen, Roster
from fleetmend.fixes.shared.peers.nodes import (
    bind_where_seen,
    key_of,
    nodes_of,
    quorum_of,
    refresh_bindings,
    with_moves_checked,
)
from fleetmend.fixes.shared.peers.verdict import verdict_on
from fleetmend.fixes.shared.raft import Departures
from fleetmend.systems.peers import NotYet, PeerCluster, RaftPeer, Reading

NOTICED_WITHIN = 15
"""Seconds after a termination for which the cluster is asked every second whether it has noticed."""


@dataclass
class PeerRoster(Roster):
    """The seats, also as the cluster gave them."""

    peers: Mapping[str, RaftPeer] = field(default_factory=dict)
    """By node id."""
    holders: Mapping[str, Sequence[Instance]] = field(default_factory=dict)


class PeerFix(HostFix):
    """One cluster's clean-up. A subclass gives it a `name` and an `action`."""

    def __init__(self, raft: PeerCluster, context: Context, request: Request) -> None:
        super().__init__(raft.system, raft.config.name, context, request)
        self.raft = raft

    def roster(self, known: Mapping[str, Binding]) -> Roster:
        try:
            if self._is_about_other_hosts(known):
                return Roster(nothing_to_do="none of these instances has been seen in this cluster")
            reading = with_moves_checked(self.raft, self.raft.read(), known)
        except (RemoteError, UsageError) as error:
            if not self.raft.removal_is_off:
                raise
            return self._unread(str(error))
        if reading.no_raft:
            return Roster(nothing_to_do=reading.no_raft)
        if not reading.leader:
            return self._unread(NO_LEADER)
        bind_where_seen(self.ledger, reading.peers)
        return PeerRoster(
            nodes=nodes_of(reading.peers, self.ledger.known, self.context.provider, self.context.clock()),
            quorum=quorum_of(reading),
            peers={key_of(peer): peer for peer in reading.peers},
        )

    def _unread(self, why: str) -> Roster:
        """A fix that nobody has turned on only warns, and is not tried again before the next sweep."""
        if self.raft.removal_is_off:
            return Roster(nothing_to_do="its members could not be read", problem=why)
        return Roster(refusal=why)

    def _is_about_other_hosts(self, known: Mapping[str, Binding]) -> bool:
        """Every instance of the account sends events. The next sweep finds whatever this passes over."""
        named = set(self.request.instance_ids)
        bound = {binding.instance for binding in known.values()}
        if self.request.trigger != "event" or not named or not bound or "" in bound or named & bound:
            return False
        possible = self.raft.instances()
        return possible is not None and named.isdisjoint(possible)

    def survey(self) -> HostsSeen:
        roster, survey = super().survey()
        if survey and isinstance(roster, PeerRoster):
            # Whoever has such an address has shown that it is not the peer.
            cleared = {peer.address for peer in roster.peers.values() if peer.replaced}
            survey.holders = {address: found for address, found in survey.holders.items() if address not in cleared}
            ledger = ledger_of(type(self), self.raft, self.context)  # As the survey has left it.
            refresh_bindings(ledger, roster.peers.values(), self.context.provider, survey.now)
        return roster, survey

    def observe(self) -> HostsSeen:
        roster, survey = super().observe()
        if survey and isinstance(roster, PeerRoster):
            suspects = [roster.peers[node.id] for node in survey.nodes if survey.in_question(node)]
            roster.holders = self._holders_of({peer.address for peer in suspects} - {""})
        return roster, survey

    def _holders_of(self, addresses: Collection[str]) -> dict[str, list[Instance]]:
        holders = defaultdict(list)
        for instance in self.context.provider.by_address(addresses):
            for address in instance.addresses:
                holders[address].append(instance)
        return holders

    def verdict(self, roster: Roster, survey: Survey, node: Node) -> Verdict:
        assert isinstance(roster, PeerRoster)
        verdict = verdict_on(roster.peers[node.id], node, survey, roster.holders, self.context.config.grace)
        if verdict.removes and self.raft.removal_is_off:
            return Verdict("keep", f"{verdict.why}; {self.raft.removal_is_off}")
        return verdict

    def plan(self, seen: HostsSeen) -> Plan:
        roster, survey = seen
        if roster.nothing_to_do and roster.problem:
            return Plan(warnings=[f"dead members could not be looked for: {roster.problem}"])
        plan = super().plan(seen)
        if survey and isinstance(roster, PeerRoster):
            self._add_commands(plan, roster, survey)
            self._ask_for_approval(plan)
            if plan.status == "waiting" and _is_about_to_notice(survey):
                plan.retry_after = 1
        return plan

    def _add_commands(self, plan: Plan, roster: PeerRoster, survey: Survey) -> None:
        """A seat that stays although its host seems to be gone gets the command for a person."""
        for node in survey.nodes:
            binding = survey.bindings[node.id]
            verdict = self.verdict(roster, survey, node)
            kept = Skip(node.name, verdict.why, binding.instance)
            if verdict.kind != "keep" or kept not in plan.skipped or not _seems_abandoned(node, survey):
                continue
            command = self.raft.removal_command(roster.peers[node.id])
            reason = f"{kept.reason}. If it is gone for good, run: {command}"
            plan.skipped[plan.skipped.index(kept)] = kept._replace(reason=reason)
            plan.commands[node.name] = command
            if binding.terminated:
                plan.warnings.append(f"{node.name} keeps its seat, although {binding.instance} is terminated: {reason}")

    def _ask_for_approval(self, plan: Plan) -> None:
        weak = [action for action in plan.actions if action.weak]
        if not weak or self.request.approve:
            return
        for action in weak:
            action.outcome, action.detail = NEEDS_APPROVAL
        plan.refuse(
            f"the removal of {', '.join(action.target for action in weak)} needs your approval: no termination is "
            f"proven, and a removal cannot be undone. {REVIEW_THE_LIST}fleetmend apply {self.name} --approve "
            f"{self.context.run_id}"
        )

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        return [self._remove(action) for action in actions]

    def _remove(self, action: Action) -> Outcome:
        reading = self.raft.probe(self.raft.read())
        if not reading.leader:
            return Outcome("waiting", NO_LEADER)
        peer = reading.peer(action.data["peer"]["id"])
        if peer is None:
            return DONE
        if outcome := _last_look(action, peer, reading):
            return outcome
        try:
            is_gone = self.raft.remove_seat(peer)
        except NotYet as error:
            return Outcome("waiting", str(error))
        except RemoteError as error:
            return Outcome("failed", str(error))
        if not is_gone:
            return Outcome("waiting", "it still has its seat")
        Departures(self.context.store, self.context.clock, self.raft.system, self.cluster).forget(peer.id)
        return DONE


def _last_look(action: Action, peer: RaftPeer, reading: Reading) -> Outcome | None:
    """None if the peer may go. Neither etcd nor Vault would reliably refuse the removal of a live one."""
    if peer.life or peer.leader:
        return Outcome("kept", f"it is {peer.life or 'the leader'}")
    if key_of(peer) != action.key:
        return Outcome("kept", f"a replacement at {peer.host} has taken its id")
    if peer.address != action.data["leads_to"] or (action.data["peer"]["replaced"] and not peer.replaced):
        return Outcome("waiting", f"what is at {peer.host} has just changed")
    if peer.spared:
        return Outcome("kept", peer.spared)
    if objection := quorum_objection(quorum_of(reading), replace(action, voter=action.key)):
        return Outcome("waiting", f"the voters were probed, and {objection}")
    return None


def _seems_abandoned(node: Node, survey: Survey) -> bool:
    if node.is_seen_alive or exempted(survey, node):
        return False
    binding = survey.bindings[node.id]
    host_exists = binding.instance in survey.instances or node.alive or survey.holders.get(node.address)
    return binding.terminated is not None or not host_exists


def _is_about_to_notice(survey: Survey) -> bool:
    ended = [survey.bindings[node.id].terminated for node in survey.nodes if node.alive]
    return any(when is not None and survey.now - when < NOTICED_WITHIN for when in ended)


def ledger_of(fix: type[PeerFix], raft: PeerCluster, context: Context) -> Ledger:
    return Ledger(context.store, f"{fix.name}/{raft.config.name}")
