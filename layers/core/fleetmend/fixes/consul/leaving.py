"""Takes a live server out of Consul's raft.

Only its own leave does that. The leader seats a removed peer again, which can depose it, and a force-leave either does
nothing or erases a member that goes on running. So neither is ever tried on a live server.
"""

from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import DONE, Outcome
from fleetmend.fixes.consul.reading import DatacenterReader
from fleetmend.fixes.consul.steps import LeaveRaft, TransferLeader, why_not
from fleetmend.fixes.shared.raft import Raft, Seat, latest_host, released_in
from fleetmend.systems.calls import settle
from fleetmend.systems.consul import Consul
from fleetmend.systems.consul.agents import LEAVE_TIMEOUT, leave_cluster, node_id_of
from fleetmend.systems.gossip import Peer

RESTARTS_WITHIN = 60
"""Seconds after a leave in which a supervisor may be about to start the server again."""


def hand_over(consul: Consul, step: TransferLeader) -> Outcome:
    if _leader(consul) not in ("", step.server):
        return DONE
    why = "Consul took the request, and the leader stayed"
    try:
        consul.transfer_leader(step.to)
    except RemoteError as error:
        if not error.status:
            raise
        why = "that needs Consul 1.15" if error.status in (404, 405) else why_not(error, "operator:write")
        leader = _leader(consul)
    else:
        leader = settle(lambda: _leader(consul), lambda leader: leader not in ("", step.server))
    if leader == step.server:
        election = f"Consul {step.cluster} could not hand over its leadership, so the leader's exit causes an election"
        return Outcome("kept", f"{election}: {why}")
    return DONE if leader else Outcome("waiting", "a new leader is being elected")


def leave(reader: DatacenterReader, step: LeaveRaft, context: Context) -> Outcome:
    consul = reader.consul
    members = consul.members()
    member = members.get(step.target)
    if member is None or (member.id, member.status) != (step.server, "alive"):
        return _read_back(consul, step)
    if "left_at" in reader.departures.read().get(step.server, {}):
        return _with_its_seat(step, "it was told to leave, and is back; does systemd have Restart=always for Consul?")
    if urlsplit(consul.config.address).hostname == step.address:
        return _with_its_seat(step, "after its leave nothing would answer at `address`; use a name for all servers")
    try:
        if node_id_of(step.agent(consul, server=True)) != step.server:
            return _with_its_seat(step, f"what answers at {step.address} is not its agent")
    except RemoteError as error:
        return _with_its_seat(step, why_not(error, "agent:write"))
    if objection := _last_look(reader, reader.raft(members, probed=True), step, context):
        return Outcome("waiting", objection)
    return _tell_to_leave(reader, step)


def _last_look(reader: DatacenterReader, raft: Raft, step: LeaveRaft, context: Context) -> str:
    """Consul's leave has no guard of its own."""
    if not step.leads and raft.quorum().leader == step.server:
        return "it has become the leader"
    if objection := raft.objection(step.server, keeps_seat=True):
        return objection
    may_return = _just_left(reader, raft, context.clock())
    if not _objection_if_back(may_return, raft, step):
        return ""
    # Only they stand in the way, so it is worth a call to EC2.
    terminated = {instance.id for instance in context.provider.by_id(may_return) if instance.state == "terminated"}
    return _objection_if_back({host: may_return[host] for host in may_return.keys() - terminated}, raft, step)


def _just_left(reader: DatacenterReader, raft: Raft, now: float) -> dict[str, str]:
    """The raft ids of the servers that a supervisor may be about to restart, by instance."""
    seated = {seat.id for seat in raft.seats}
    return {
        latest_host(departure): server
        for server, departure in reader.departures.read().items()
        if server not in seated and "left_at" in departure and now - departure["left_at"] < RESTARTS_WITHIN
    }


def _objection_if_back(servers: Mapping[str, str], raft: Raft, step: LeaveRaft) -> str:
    """They count as dead voters: all may be restarted, get their votes, and be terminated together."""
    back = [Seat(id=servers[host], address=host, doubt="has just left, and may restart") for host in sorted(servers)]
    return replace(raft, seats=[*raft.seats, *back]).objection(step.server, keeps_seat=True)


def _tell_to_leave(reader: DatacenterReader, step: LeaveRaft) -> Outcome:
    """It counts as dead from before the call, whose answer can be lost. That lasts, since a restart undoes a leave."""
    consul = reader.consul
    departures = reader.departures
    agent = step.agent(consul, LEAVE_TIMEOUT, server=True)
    was_released = step.server in released_in(departures.read())
    departures.count_as_dead(step.server, may_stay=step.may_stay)
    try:
        leave_cluster(agent)
    except RemoteError as error:
        if error.status == 403 and not was_released:
            departures.forget(step.server)
        if error.status == 403 or _read_back(consul, step) != DONE:
            return _with_its_seat(step, why_not(error, "agent:write"))
    departures.note_leave(step.server, step.host)
    return _read_back(consul, step)


def _read_back(consul: Consul, step: LeaveRaft) -> Outcome:
    def is_out() -> bool:
        peers = _peers(consul)
        return bool(peers) and all(peer.id != step.server for peer in peers)

    return DONE if settle(is_out, bool) else Outcome("waiting", "no leader has said yet that it is out of raft")


def _with_its_seat(step: LeaveRaft, why: str) -> Outcome:
    goes = f"{step.target} goes with its seat in Consul {step.cluster}, and only if the quorum can bear that"
    return Outcome("kept", f"{goes}: {why}")


def _peers(consul: Consul) -> list[Peer]:
    """Empty during an election, and if the server that was asked is the one that has just left."""
    try:
        return consul.peers(health=False) if consul.leader() else []
    except RemoteError:
        return []


def _leader(consul: Consul) -> str:
    """Its raft id. Empty if none is known."""
    return next((peer.id for peer in _peers(consul) if peer.leader), "")
