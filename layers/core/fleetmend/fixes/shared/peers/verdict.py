"""Whether a seat goes. The rules for every host apply, and those here can only keep more."""

from collections.abc import Mapping, Sequence

from fleetmend.core.hosts import Instance, Node
from fleetmend.core.ledger import Survey
from fleetmend.core.testimony import Testimony, Verdict, alive, unheard, weigh
from fleetmend.core.witness import EXEMPT, exempted, testimony_about
from fleetmend.systems.peers import RaftPeer


def verdict_on(
    peer: RaftPeer, node: Node, survey: Survey, holders: Mapping[str, Sequence[Instance]], grace: float
) -> Verdict:
    """`holders` has the instances at the address that each suspect's host leads to now."""
    if exempted(survey, node):
        return weigh([EXEMPT])
    if peer.spared:
        return Verdict("keep", peer.spared)
    heard = testimony_about(survey, node, grace)
    verdict = weigh(heard)
    if verdict.kind == "weak" and not peer.voter:
        return Verdict("keep", "it has no vote, so it may still be joining, and no termination is proven")
    if verdict.kind == "keep":
        return verdict
    return weigh([*_from_its_successors(peer, node, survey, holders.get(peer.address, ())), *heard])


def _from_its_successors(peer: RaftPeer, node: Node, survey: Survey, holders: Sequence[Instance]) -> list[Testimony]:
    """A replacement can take over a peer's id with its address or name, and then be stopped or frozen."""
    if peer.replaced:
        return []
    own = survey.bindings[node.id].instance
    if others := [holder for holder in holders if holder.id != own]:
        return [alive(f"{others[0].id} now holds {peer.host}, and may have taken over this seat")]
    goes_by_a_name = peer.host != peer.address
    if goes_by_a_name and peer.address and peer.address != node.address:
        return [unheard(f"{peer.host} now leads to {peer.address}, where another host may have taken over this seat")]
    return []
