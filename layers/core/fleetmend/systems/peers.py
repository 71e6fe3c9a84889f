"""How to talk to a raft that has no gossip beside it, as etcd's and Vault's. One adapter serves every fix."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fleetmend.core.config import PeerSettings
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance


@dataclass(frozen=True, kw_only=True)
class RaftPeer:
    """One seat, and what is known of whoever has it.

    | Its fields            | The seat is kept | It is bound to its host | Others may count on its vote |
    | `life`                | yes              | yes                     | yes                          |
    | `life` and `doubt`    | yes              | yes                     | no                           |
    | `life` and `presumed` | yes              | no                      | no                           |
    | no `life`, `spared`   | yes              | no                      | no                           |
    | no `life`             | EC2 decides      | no                      | no                           |
    """

    id: str
    """As the system's own command takes it."""
    name: str
    host: str
    """The address or the DNS name that raft has for it, without the port."""
    address: str
    """The IP address that `host` leads to now. Empty if a name leads to none, or to several."""
    moved: bool = False
    """It runs elsewhere than at `host`. Then `address` is where, or is empty if that is not known."""
    instance: Instance | None = None
    """Where it was seen running in this very reading. Without that, its address says where it runs."""
    voter: bool = True
    leader: bool = False
    life: str = ""
    """Any sign of life, however weak or old, as the end of "it is ...": `healthy`, `sealed`. Empty if there is none."""
    presumed: bool = False
    """The cluster only presumes that life, as after an election. It keeps the seat, and binds it to no host."""
    doubt: str = ""
    """Why nobody may count on it, as the end of "its server ...": `has not caught up`. Never empty without `life`."""
    spared: str = ""
    """Why it must not be removed, whatever has become of its host."""
    replaced: bool = False
    """Something has answered at `address`, and has shown that it is not this peer."""

    @property
    def is_seen_alive(self) -> bool:
        return bool(self.life) and not self.presumed

    @property
    def is_healthy_voter(self) -> bool:
        return self.voter and bool(self.life) and not self.doubt


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A cluster's seats at one moment."""

    peers: Sequence[RaftPeer] = ()
    unseated: Sequence[str] = ()
    """The addresses of live servers that may have any of the seats."""
    no_raft: str = ""
    """Why it has no seats at all, such as another kind of storage."""
    cannot_grow: str = ""
    """Why a new host could not join by itself, beside those that run now. It ends with what to do about that."""

    @property
    def leader(self) -> RaftPeer | None:
        return next((peer for peer in self.peers if peer.leader), None)

    def peer(self, peer_id: str) -> RaftPeer | None:
        return next((peer for peer in self.peers if peer.id == peer_id), None)


class NotYet(RemoteError):
    """A check just before a change has held it back. It may work a little later."""


class PeerCluster(ABC):
    """One cluster. A call that gets no usable answer raises `RemoteError`. Nothing here ever adds a peer."""

    system: str
    config: PeerSettings
    removal_is_off: str = ""
    """Why the config lets no seat be removed. A dead peer is then only reported."""
    seconds_between_hand_overs: float = 0
    grows_only_while_all_answer: bool = False
    """It refuses a new peer while one that it has is silent."""

    @abstractmethod
    def read(self) -> Reading:
        """No peer is the leader unless a majority follows it now."""

    @abstractmethod
    def probe(self, reading: Reading) -> Reading:
        """Takes a reading that was just made. Each voter without a first-hand, fresh sign of health gets a `doubt`."""

    @abstractmethod
    def remove_seat(self, peer: RaftPeer) -> bool:
        """Removes a peer of the last reading. True once a list that was read afterwards lacks it.

        An error from the call itself does not mean that nothing happened, so the list is read all the same.
        """

    @abstractmethod
    def hand_over(self, leader: RaftPeer, successor: RaftPeer) -> str:
        """Why the leader stayed. Empty once another voter leads, which need not be the `successor`."""

    @abstractmethod
    def removal_command(self, peer: RaftPeer) -> str:
        """What a person would type, quoted for a shell."""

    def instances(self) -> Collection[str] | None:
        """The ids of all instances that may run a peer, where that is much cheaper to learn than a reading."""
        return None
