"""Which peer runs on each of some live hosts."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance, instance_in
from fleetmend.core.ledger import Binding
from fleetmend.fixes.shared.peers.nodes import address_of, key_of
from fleetmend.systems.peers import RaftPeer, Reading


class Placed(NamedTuple):
    """A peer on its host."""

    peer: RaftPeer
    instance: Instance
    ambiguous: bool
    """Only its name puts it there, or an address that another instance has too. It is counted, and not touched."""


def place(
    reading: Reading, instances: Sequence[Instance], known: Mapping[str, Binding], shared: Collection[str]
) -> dict[str, Placed]:
    """By instance id. Raises if a host that seems to have no seat may have one."""
    peers = reading.peers
    placed = {}
    for instance in instances:
        found = [one for peer in peers if (one := _on(instance, peer, known.get(key_of(peer)), shared))]
        if len([one for one in found if one.peer.life]) > 1:
            raise RemoteError(f"{instance.id} runs several of its servers, and only one to a host can be counted")
        if found:
            placed[instance.id] = max(found, key=lambda one: bool(one.peer.life))
        elif not set(instance.addresses).isdisjoint(reading.unseated):
            raise RemoteError(f"{instance.id} runs a server, and nothing says which of the seats is its own")
    nowhere = [
        peer
        for peer in peers
        if peer.life and not (peer.instance or peer.moved or address_of(peer, known.get(key_of(peer))))
    ]
    if nowhere and len(placed) < len(instances):
        raise RemoteError(f"{nowhere[0].host} does not lead to one address from here, so any host may be that server")
    return placed


def _on(instance: Instance, peer: RaftPeer, binding: Binding | None, shared: Collection[str]) -> Placed | None:
    if peer.instance:
        return Placed(peer, instance, ambiguous=False) if peer.instance.id == instance.id else None
    address = address_of(peer, binding)
    bound_to = binding.instance if binding and binding.address == address else ""
    if bound_to == instance.id:
        return Placed(peer, instance, ambiguous=False)
    is_a_predecessor = bound_to and not peer.life
    if address in instance.addresses and not is_a_predecessor:
        return Placed(peer, instance, ambiguous=address in shared)
    if peer.presumed and peer.address in instance.addresses:
        return Placed(peer, instance, ambiguous=True)
    if not bound_to and instance_in(peer.name) == instance.id:
        return Placed(peer, instance, ambiguous=True)
    return None
