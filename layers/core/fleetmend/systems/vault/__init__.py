"""Vault's raft storage. Nothing here reads or writes a secret, or handles an unseal key.

`api` and `login` reach the cluster's address, and `nodes` and `names` each node's own. `autopilot` reads the cluster's
opinion of its peers, and `probe` checks that opinion. `moves` finds a node that is not where raft says.
"""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from fleetmend.core.config import VaultCluster
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.systems.calls import each, settle
from fleetmend.systems.peers import PeerCluster, RaftPeer, Reading
from fleetmend.systems.vault.api import REDIRECTED, Api
from fleetmend.systems.vault.autopilot import Autopilot, Opinion
from fleetmend.systems.vault.moves import with_moves
from fleetmend.systems.vault.names import addresses_of
from fleetmend.systems.vault.nodes import Found, Nodes, host_in
from fleetmend.systems.vault.probe import doubts_about

CONFIGURATION = "sys/storage/raft/configuration"
REMOVE_PEER = "sys/storage/raft/remove-peer"
STEP_DOWN = "sys/step-down"
READ_BACK_SECONDS = 2
HAND_OVER_SECONDS = 10
SHAMIR = (
    "it has a Shamir seal, so a new node stays sealed until somebody gives it the keys. Use auto-unseal, or set "
    "`joins_unattended: true` for this cluster if something unseals new nodes"
)
SEATS_STAY = "each old node would keep its seat, and count as a dead voter. Set `peers: remove`"
_SIGNS_OF_LIFE = {
    Found.SEALED: Opinion(life="sealed", doubt="is sealed"),
    Found.UNSEALED: Opinion(life="unsealed", doubt="is out of touch with the leader"),
    Found.LISTENER: Opinion(life="accepting connections", doubt="is not answering"),
}


class Vault(PeerCluster):
    """One Vault or OpenBao cluster."""

    system = "vault"
    config: VaultCluster
    seconds_between_hand_overs = 20
    """A step-down 4 s after another stalls writes for 7 s. One that comes 19 s later does not."""

    def __init__(self, config: VaultCluster, context: Context) -> None:
        self.config = config
        self.removal_is_off = "the cluster's config has `peers: report`" if config.peers == "report" else ""
        self.api = Api(config, context)
        self.nodes = Nodes(config, self.api)

    def leader(self) -> str:
        """Its host, as the node at `address` knows it. Empty if there is none."""
        return host_in(self.api.public("sys/leader").get("leader_cluster_address", ""))

    def other_storage(self) -> str:
        """Empty if it is raft."""
        return _other_storage(self.api.public("sys/seal-status"))

    def read(self) -> Reading:
        seal = self.api.public("sys/seal-status")
        if storage := _other_storage(seal):
            return Reading(no_raft=f"its storage is {storage}, which has no raft seats")
        try:
            reading = with_moves(self._peers(), self.api)
        except RemoteError as error:
            if error.status in (REDIRECTED, 500, 503) and not seal.get("sealed") and not self.leader():
                return Reading()
            raise
        # Some versions give an auto-unseal the type of its recovery keys.
        needs_keys = seal.get("type") == "shamir" and not seal.get("recovery_seal")
        if needs_keys and not self.config.joins_unattended:
            return replace(reading, cannot_grow=SHAMIR)
        return replace(reading, cannot_grow=SEATS_STAY if self.removal_is_off else "")

    def _servers(self) -> Sequence[Json]:
        servers: Sequence[Json] = self.api.call("get", CONFIGURATION).get("config", {}).get("servers")
        if not servers:
            raise RemoteError(f"vault {self.config.name}: {CONFIGURATION} lists no server, not even the one that leads")
        return servers

    def _peers(self) -> list[RaftPeer]:
        servers = self._servers()
        addresses = addresses_of([host_in(server["address"]) for server in servers])
        autopilot = Autopilot(self.api, leader=next((one["node_id"] for one in servers if one["leader"]), ""))
        opinions = {server["node_id"]: autopilot.opinion_of(server) for server in servers}
        peers = each(
            lambda server: self._peer(server, opinions[server["node_id"]], addresses.get(host_in(server["address"]))),
            servers,
        )
        return [_unless_another_answers(peer, peers) for peer in peers]

    def _peer(self, server: Json, opinion: Opinion, addresses: Sequence[str] | None) -> RaftPeer:
        host = host_in(server["address"])
        peer = RaftPeer(
            id=server["node_id"],
            name=server["node_id"],
            host=host,
            address=addresses[0] if addresses and len(addresses) == 1 else "",
            voter=server["voter"],
            leader=server["leader"],
            life=opinion.life,
            doubt=opinion.doubt,
            presumed=opinion.presumed,
        )
        if peer.life:
            return peer
        if addresses is None:
            return replace(peer, spared=f"DNS gave no answer about {host}, which may lead to a live node")
        if len(addresses) > 1:
            return replace(peer, spared=f"{host} leads to several addresses, and any of them may be a live node")
        found = self.nodes.found_at(host, peer.address) if peer.address else Found.NOTHING
        if sign := _SIGNS_OF_LIFE.get(found):
            # Whatever answers there gives no node id, so it may be a stranger that has the peer's name or address.
            return replace(peer, life=sign.life, doubt=sign.doubt, presumed=True)
        return replace(peer, replaced=found is Found.WITHOUT_RAFT_DATA)

    def probe(self, reading: Reading) -> Reading:
        if reading.leader is None:
            return reading
        voters = [peer for peer in reading.peers if peer.is_healthy_voter]
        doubts = doubts_about(voters, reading.leader, self.nodes, self.api)
        return replace(reading, peers=[replace(peer, doubt=doubts.get(peer.id, peer.doubt)) for peer in reading.peers])

    def remove_seat(self, peer: RaftPeer) -> bool:
        """Vault answers 204 for an id that it does not know, and may answer 500 for a removal that it has applied."""
        failure = None
        try:
            self.api.call("post", REMOVE_PEER, {"server_id": peer.id})
        except RemoteError as error:
            failure = error

        def is_gone() -> bool:
            return all(server["node_id"] != peer.id for server in self._servers())

        gone = settle(is_gone, bool, READ_BACK_SECONDS)
        if failure and not gone:
            raise failure
        return gone

    def hand_over(self, leader: RaftPeer, successor: RaftPeer) -> str:
        """Vault picks the successor itself, and answers before anything has moved."""
        why = f"no other node led within {HAND_OVER_SECONDS} s of the step-down"
        try:
            # Sent once: a redirect means a failover, and a second call would unseat the new leader.
            self.api.call("put", STEP_DOWN, patience=0)
        except RemoteError as error:
            why = str(error)
            if 400 <= error.status < 500:
                return why

        def has_moved() -> bool:
            try:
                return self.leader() not in ("", leader.host)
            except RemoteError:
                return False

        return "" if settle(has_moved, bool, HAND_OVER_SECONDS) else why

    def removal_command(self, peer: RaftPeer) -> str:
        end_of_flags = ["--"] if peer.id.startswith("-") else []
        return shlex.join(["vault", "operator", "raft", "remove-peer", *end_of_flags, peer.id])


def _unless_another_answers(peer: RaftPeer, peers: Sequence[RaftPeer]) -> RaftPeer:
    """A dead peer's DNS name may still lead to an address that a healthy peer has been given since."""
    is_shared = any(other.is_healthy_voter and other.address == peer.address for other in peers)
    if is_shared and peer.life == _SIGNS_OF_LIFE[Found.UNSEALED].life:
        return replace(peer, life="", doubt="is not answering", replaced=True)
    return peer


def _other_storage(seal: Json) -> str:
    storage = str(seal.get("storage_type") or "raft")
    return "" if storage == "raft" else storage
