"""Turns peers into the ledger's nodes, and *binds* each seat to the instance that it runs on.

A dead peer's seat goes when its bound instance is terminated, so a wrong binding could remove a live peer. A peer is
bound to, in this order:

1. the instance that it was seen running on, if the cluster's adapter knows that (`bind_where_seen`);
2. the instance whose id is in its name, while nothing shows that it runs elsewhere (`_name_counts`);
3. the instance that has its address while it is alive, which the ledger finds out by itself.

A peer can outlive its host, when a replacement gets its disk. `follow_moves` notices that by a new address, and
`refresh_bindings` if the address has stayed the same.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace

from fleetmend.core.hosts import Instance, Node, Provider, instance_in
from fleetmend.core.ledger import NOTICE, Binding, Ledger
from fleetmend.core.model import Quorum
from fleetmend.systems.peers import PeerCluster, RaftPeer, Reading

SETTLED_AFTER = 60
"""Seconds for which a host must have had its address. Until then a peer that is called healthy may be the dead one."""


def key_of(peer: RaftPeer) -> str:
    """Its id in the ledger and in approvals. A peer id that has moved to another host is thus another node."""
    return f"{peer.id} at {peer.host}"


def quorum_of(reading: Reading) -> Quorum:
    voters = {key_of(peer): peer.is_healthy_voter for peer in reading.peers if peer.voter}
    return Quorum(key_of(reading.leader) if reading.leader else "", voters)


def address_of(peer: RaftPeer, binding: Binding | None) -> str:
    """Where it was last alive. A dead peer's DNS name may lead nowhere, or to its replacement."""
    is_there_now = peer.moved or (peer.is_seen_alive and peer.address)
    if binding and binding.address and not is_there_now:
        return binding.address
    return peer.address


def with_moves_checked(raft: PeerCluster, reading: Reading, known: Mapping[str, Binding]) -> Reading:
    """Probes each healthy voter whose address has changed. One that fails is only `presumed` alive, so it is not bound.

    A killed peer may be called healthy for some seconds, in which its DNS name can move to another host.
    """

    def seems_to_have_moved(peer: RaftPeer) -> bool:
        binding = known.get(key_of(peer))
        return binding is not None and peer.instance is None and address_of(peer, binding) != binding.address

    moved = {peer.id for peer in reading.peers if peer.is_healthy_voter and seems_to_have_moved(peer)}
    if not moved:
        return reading
    silent = {peer.id for peer in raft.probe(reading).peers if peer.id in moved and peer.doubt}
    peers = [replace(peer, presumed=True) if peer.id in silent else peer for peer in reading.peers]
    return replace(reading, peers=peers)


def bind(ledger: Ledger, seen_on: Iterable[tuple[RaftPeer, Instance]]) -> None:
    """These peers are alive on these instances."""
    for peer, instance in seen_on:
        ledger.bind(key_of(peer), address_of(peer, ledger.known.get(key_of(peer))), instance)


def bind_where_seen(ledger: Ledger, peers: Iterable[RaftPeer]) -> None:
    """Binds each live peer for which the reading itself names the instance."""
    bind(ledger, [(peer, peer.instance) for peer in peers if peer.instance and peer.life])


def follow_moves(ledger: Ledger, peers: Sequence[RaftPeer]) -> None:
    """For a pass that makes no survey. Once a peer is seen to run elsewhere, its old host's end proves nothing."""
    for peer in peers:
        binding = ledger.known.get(key_of(peer))
        if binding and peer.is_seen_alive and (address := address_of(peer, binding)) != binding.address:
            ledger.unbind(key_of(peer), address)
    bind_where_seen(ledger, peers)


def refresh_bindings(ledger: Ledger, peers: Iterable[RaftPeer], provider: Provider, now: float) -> None:
    """Asks EC2 about the instances that healthy voters are bound to, where the reading itself names none."""
    healthy = [peer for peer in peers if peer.is_healthy_voter and peer.is_seen_alive and not peer.instance]
    bound = {peer: binding for peer in healthy if (binding := ledger.known.get(key_of(peer))) and binding.instance}
    asked = {binding.instance for binding in bound.values()}
    existing = {instance.id: instance for instance in provider.by_id(asked) if instance.state != "terminated"}
    _note_later_tags(ledger, bound, existing)
    orphans = {peer: binding.address for peer, binding in bound.items() if binding.instance not in existing}
    _follow_takeovers(ledger, orphans, provider, now)


def _note_later_tags(ledger: Ledger, bound: Mapping[RaftPeer, Binding], existing: Mapping[str, Instance]) -> None:
    """EC2 drops an instance's tags soon after its termination, so the ledger must know of an exemption before."""
    for peer, binding in bound.items():
        if (own := existing.get(binding.instance)) and own.ignored != binding.tagged:
            ledger.bind(key_of(peer), binding.address, own)


def _follow_takeovers(ledger: Ledger, orphans: Mapping[RaftPeer, str], provider: Provider, now: float) -> None:
    """`orphans` has the address of each peer that is healthy although its instance is gone.

    A replacement with the old disk and address changes nothing in raft. Only the old instance's end shows it.
    """
    holders = provider.by_address(set(orphans.values()) - {""})
    for peer, address in orphans.items():
        found = [holder for holder in holders if holder.address == address]
        if len(found) == 1 and found[0].state == "running" and now - found[0].since >= SETTLED_AFTER:
            ledger.bind(key_of(peer), address, found[0])


def nodes_of(peers: Sequence[RaftPeer], known: Mapping[str, Binding], provider: Provider, now: float) -> list[Node]:
    newly_named = [peer for peer in peers if key_of(peer) not in known and instance_in(peer.name)]
    asked = {peer.address for peer in newly_named if peer.address and not peer.replaced}
    held = {instance.address for instance in provider.by_address(asked)}
    return [_node(peer, known.get(key_of(peer)), held, now) for peer in peers]


def _node(peer: RaftPeer, binding: Binding | None, held: Collection[str], now: float) -> Node:
    address = address_of(peer, binding)
    return Node(
        id=key_of(peer),
        name=peer.name,
        address=address,
        alive=bool(peer.life),
        presumed=peer.presumed,
        status=peer.life or "not answering",
        instance=instance_in(peer.name) if _name_counts(peer, binding, held, now) else "",
        voter=peer.voter,
        data={"peer": asdict(replace(peer, instance=None)) | {"address": address}, "leads_to": peer.address},
    )


def _name_counts(peer: RaftPeer, binding: Binding | None, held: Collection[str], now: float) -> bool:
    """Whether an instance id in the peer's name says where it runs. `held` are addresses that an instance has now.

    A name moves with its disk, so it counts only while nothing better is known. For a new peer, the holder of its
    address is better. For one that was bound by its name, so is the fact that it lives on after that instance's end.
    """
    if peer.moved:
        return False
    if binding is None:
        return peer.address not in held
    has_outlived_it = peer.is_seen_alive and binding.terminated and now - binding.terminated > NOTICE
    return binding.carried and not has_outlived_it
