"""The steps by which a live host leaves Nomad: a client is drained, and a server hands over and leaves raft."""

from dataclasses import replace
from typing import get_args

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import DONE, Action, Json, Outcome
from fleetmend.core.steps import Step
from fleetmend.fixes.nomad.region import RegionReader
from fleetmend.fixes.shared.participant import SeatStep
from fleetmend.systems.calls import settle
from fleetmend.systems.gossip import Peer
from fleetmend.systems.nomad import Nomad
from fleetmend.systems.nomad.drains import end_drain, make_ineligible, start_drain

NO_TRANSFER = "leadership could not be handed over, so the leader's exit causes an election"
NO_PRUNE = "this Nomad is too old to prune, so a retired server stays `left` in the member list for 24 hours"


class DrainNode(Step):
    """Has Nomad move a client's work away. That also makes it ineligible."""

    name = "drain-node"
    node: str
    seconds: float
    """With 0, the drain has no deadline and forces nothing."""
    label: str = ""
    """Nomad keeps it with the drain, which tells ours from somebody else's."""


class MakeIneligible(Step):
    """The client keeps its work, and gets no more."""

    name = "make-ineligible"
    node: str


class MakeEligible(Step):
    """Opens a client to work again, and ends its drain."""

    name = "make-eligible"
    node: str


class StopDrain(Step):
    """Ends a drain. The client stays ineligible."""

    name = "stop-drain"
    node: str


class TransferLeadership(Step):
    """Makes another voter the leader. Its outcome is `kept` where Nomad or the token cannot."""

    name = "transfer-leadership"
    server: str
    to: str

    def action(self) -> Action:
        return replace(super().action(), voter=self.server)


class RetireServer(SeatStep):
    """Takes a live server out of raft and, if `lasting`, prunes it. Its target is the member's name.

    Until it is pruned the server counts as dead, even if it gets a seat again. Its outcome is `kept` if the token may
    not prune.
    """

    name = "retire-server"
    lasting: bool
    """Only a prune keeps a live server out. Any other may be seated again, so the rest must outnumber it."""

    def action(self) -> Action:
        return replace(super().action(), voter=self.server, returns=not self.lasting)


NomadStep = DrainNode | MakeIneligible | MakeEligible | StopDrain | TransferLeadership | RetireServer
STEPS: tuple[type[Step], ...] = get_args(NomadStep)


def last_drain(node: Json) -> str:
    """Tells one drain of a node from the next. Empty if it has had none, and before Nomad 1.1."""
    return str((node.get("LastDrain") or {}).get("StartedAt", ""))


def drained_by_another(node: Json, *, label: str, before: str) -> bool:
    """Whether somebody else has begun or cancelled a drain, since `last_drain` was `before`."""
    if "LastDrain" not in node:  # Before 1.1, Nomad does not say, and our own record must do.
        return False
    if last_drain(node) == before and not node["Drain"]:
        return False
    drain = node.get("LastDrain") or {}
    return drain.get("Status") == "canceled" or (drain.get("Meta") or {}).get("message", "") != label


def cordoned_since_its_drain(node: Json) -> bool:
    """Whether it was made eligible, and then ineligible again. Only the node's last ten events show that."""
    messages = [event["Message"] for event in node.get("Events") or ()]
    changes = [message for message in messages if message.startswith(("Node drain", "Node marked as"))]
    return changes[-1:] == ["Node marked as ineligible for scheduling"]


def take(reader: RegionReader, step: NomadStep) -> Outcome:
    nomad = reader.nomad
    match step:
        case DrainNode():
            start_drain(nomad, step.node, seconds=step.seconds, label=step.label)
        case MakeIneligible():
            make_ineligible(nomad, step.node)
        case MakeEligible():
            end_drain(nomad, step.node, eligible=True)
        case StopDrain():
            end_drain(nomad, step.node, eligible=False)
        case TransferLeadership():
            return _transfer(nomad, step)
        case RetireServer():
            return _retire(reader, step)
    return DONE


def _transfer(nomad: Nomad, step: TransferLeadership) -> Outcome:
    try:
        nomad.transfer_leadership(step.to)
    except RemoteError as error:
        if error.status not in (403, 404, 405):
            raise
        return Outcome("kept", "it needs management_token" if error.status == 403 else "this Nomad cannot")
    return DONE


def _retire(reader: RegionReader, step: RetireServer) -> Outcome:
    nomad = reader.nomad
    if step.lasting and (peer := _peer_of(nomad, step)) and peer.leader:
        return Outcome("waiting", "it has become the leader")
    reader.departures.count_as_dead(step.server, may_stay=step.may_stay)
    try:
        nomad.remove_peer(step.server)
    except RemoteError as error:  # Without a management token, the prune alone makes the leader drop it.
        if not step.lasting:
            return Outcome("done", f"it counts as dead, and may keep its seat: {error}")
    return _prune(reader, step) if step.lasting else DONE


def _prune(reader: RegionReader, step: RetireServer) -> Outcome:
    nomad = reader.nomad
    problem = ""
    try:
        nomad.force_leave(step.target, prune=True, at_leader=True)
    except RemoteError as error:  # Unless it is a denial, the read-back decides.
        if error.status == 403:
            return Outcome("kept", "the token needs agent:write to prune it, so it will get its seat back")
        problem = f": {error}"
    if settle(lambda: _peer_of(nomad, step), lambda peer: peer is None):
        return Outcome("waiting", f"still a raft peer{problem}")
    if settle(lambda: _is_alive(nomad, step), lambda alive: not alive):
        return Outcome("waiting", f"still in the member list{problem}")
    reader.server_list.note_retired(step.server)
    reader.departures.forget(step.server)  # Only a new start of its agent can bring it back. Then it counts.
    return DONE


def _peer_of(nomad: Nomad, step: RetireServer) -> Peer | None:
    return next((peer for peer in nomad.peers(health=False) if peer.id == step.server), None)


def _is_alive(nomad: Nomad, step: RetireServer) -> bool:
    member = nomad.members().get(step.target)
    return bool(member and member.id == step.server and member.alive)
