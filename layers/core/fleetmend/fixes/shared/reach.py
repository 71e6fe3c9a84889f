"""Gets a fresh sign of life from each voter, because gossip and autopilot can be 42 s late in noticing a death.

A voter is asked at its own address. One that gives no answer has either just died, or is out of this caller's reach.
The leader can tell which: every two seconds it asks each server for its figures, and a dead one's stay as they were.
"""

from collections.abc import Callable, Collection, Sequence

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.systems.calls import each, settle
from fleetmend.systems.gossip import Peer, host_of

PROBE_TIMEOUT = 2
FIGURES_CHANGE_WITHIN = 5
"""Seconds, which are enough for two of the leader's rounds."""


def doubted_voters(
    peers: Sequence[Peer],
    *,
    ask_for_leader: Callable[[str], str],
    read_leader: Callable[[], str],
    read_autopilot: Callable[[], Sequence[Json]],
) -> set[str]:
    """The ids of the voters that name another leader, or answer neither this caller nor the leader.

    `ask_for_leader` asks one server. The two readers ask at the cluster's address.
    """
    leader, leader_id = next(((peer.address, peer.id) for peer in peers if peer.leader), ("", ""))
    voters = [peer for peer in peers if peer.voter]

    def answer(peer: Peer) -> str | None:
        try:
            return host_of(ask_for_leader(peer.address))
        except RemoteError:
            return None

    def ask(asked: Sequence[Peer]) -> dict[Peer, str | None]:
        return dict(zip(asked, each(answer, asked), strict=True))

    answers = ask(voters)
    heard: set[str] = set()
    if maybe_out_of_reach := [voter for voter in voters if answers[voter] is None and voter.healthy]:
        heard = _heard_by_the_leader(maybe_out_of_reach, leader_id, read_autopilot)
        if host_of(read_leader()) != leader:
            heard = set()  # For a moment, a new leader can give out a report of its own that still names the old one.
        answers |= ask([voter for voter in voters if answers[voter] == leader])  # Their answers are seconds old by now.
    return {voter.id for voter in voters if answers[voter] != leader} - heard


def _heard_by_the_leader(
    voters: Collection[Peer], leader_id: str, read_autopilot: Callable[[], Sequence[Json]]
) -> set[str]:
    """`LastContact` is a time in nanoseconds, so each answer of a follower changes it."""
    before = {report["ID"]: report for report in read_autopilot()}
    term = before.get(leader_id, {}).get("LastTerm")

    def is_heard(voter: Peer, report: Json | None) -> bool:
        if report is None or not report["Healthy"] or voter.id not in before:
            return False
        if voter.leader:
            return True  # Only the leader gives out this report.
        return report.get("LastContact") != before[voter.id].get("LastContact")

    def read_heard() -> set[str]:
        reports = {report["ID"]: report for report in read_autopilot()}
        leader = reports.get(leader_id, {})
        if not leader.get("Leader") or leader.get("LastTerm") != term:
            return set()  # After an election the figures start afresh, so a change in them shows nothing.
        return {voter.id for voter in voters if is_heard(voter, reports.get(voter.id))}

    return settle(read_heard, lambda heard: len(heard) == len(voters), FIGURES_CHANGE_WITHIN)
