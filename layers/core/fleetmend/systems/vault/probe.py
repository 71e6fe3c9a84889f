"""Gets a fresh sign of health from each voter, because autopilot calls a killed node healthy for 8 s more.

A voter is asked at its own address. One that gives no answer has either just died, or is out of this caller's reach.
The leader can tell which: each unsealed standby sends it an echo every few seconds, and it lists the time of the last.
"""

from collections.abc import Sequence

from fleetmend.core.errors import RemoteError
from fleetmend.systems.calls import each, settle
from fleetmend.systems.peers import RaftPeer
from fleetmend.systems.vault.api import Api
from fleetmend.systems.vault.nodes import Nodes, host_in

HA_STATUS = "sys/ha-status"
ECHO_EVERY = 5
"""Seconds. No setting changes it."""
ECHO_WITHIN = ECHO_EVERY + 1


def doubts_about(voters: Sequence[RaftPeer], leader: RaftPeer, nodes: Nodes, api: Api) -> dict[str, str]:
    """By id, for each of these voters that gives no fresh sign of following this leader."""

    def follows(voter: RaftPeer) -> bool | None:
        try:
            return nodes.leader_of(voter.host, voter.address) == leader.host if voter.address else None
        except RemoteError:
            return None

    def ask(asked: Sequence[RaftPeer]) -> dict[RaftPeer, bool | None]:
        return dict(zip(asked, each(follows, asked), strict=True))

    answers = ask(voters)
    if silent := [voter for voter in voters if answers[voter] is None]:
        heard = _heard_by_the_leader(silent, leader, api)
        answers |= ask([voter for voter in voters if answers[voter]])  # Their answers are seconds old by now.
        answers |= dict.fromkeys(heard, True)
    return {
        voter.id: "did not answer a probe" if answer is None else "is sealed, or does not follow the leader"
        for voter, answer in answers.items()
        if not answer
    }


def _heard_by_the_leader(voters: Sequence[RaftPeer], leader: RaftPeer, api: Api) -> list[RaftPeer]:
    before = _last_echoes(leader, api)
    if before is None:
        return []

    def read_heard() -> list[RaftPeer]:
        now = _last_echoes(leader, api)
        if now is None:
            return []
        echoed = {host for host, when in now.items() if when and when != before.get(host)}
        return [voter for voter in voters if voter.leader or voter.host in echoed]  # Only the leader gives this list.

    return settle(read_heard, lambda heard: len(heard) == len(voters), ECHO_WITHIN)


def _last_echoes(leader: RaftPeer, api: Api) -> dict[str, str | None] | None:
    """By host. None if another node leads by now, since its list shows nothing about who follows this one."""
    nodes = api.call("get", HA_STATUS).get("nodes") or ()
    by_host = {host_in(node["cluster_address"]): node for node in nodes}
    if not by_host.get(leader.host, {}).get("active_node"):
        return None
    return {host: node.get("last_echo") for host, node in by_host.items()}
