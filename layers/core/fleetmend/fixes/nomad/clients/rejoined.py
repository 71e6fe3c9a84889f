"""The record that a client leaves behind when it loses its state and joins again under a new id.

Its host lives, so EC2 can never call it gone. The question here is about the record alone.
"""

from collections.abc import Mapping, Sequence

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Node
from fleetmend.core.ledger import Survey
from fleetmend.core.model import Json
from fleetmend.core.testimony import Testimony, alive, gone, unheard, unknown
from fleetmend.core.values import stamp
from fleetmend.core.witness import exempted
from fleetmend.fixes.nomad.clients.claims import claims_on
from fleetmend.systems.calls import each
from fleetmend.systems.gossip import host_of
from fleetmend.systems.nomad import Nomad


def successors(nomad: Nomad, down: Sequence[Json], listed: Sequence[Json]) -> dict[str, Json]:
    """The ready node that has taken each down node's place, if one has. Only a likely one costs a call."""
    ready = sorted((stub for stub in listed if stub["Status"] == "ready"), key=lambda stub: stub.get("CreateIndex", 0))
    newest = {_place(stub): stub["ID"] for stub in ready}
    likely = [old for old in down if _place(old) in newest]
    read = each(lambda old: nomad.node(newest[_place(old)]), likely)
    return {old["ID"]: new for old, new in zip(likely, read, strict=True) if new and replaces(new, old)}


def replaces(new: Json, old: Json) -> bool:
    """In one network, two agents cannot listen at one `HTTPAddr`. Another datacenter or pool may be another network."""
    if any(new.get(key) != old.get(key) for key in ("Datacenter", "NodePool")):
        return False
    same_agent = _place(new) == _place(old) and bool(old.get("HTTPAddr")) and new["HTTPAddr"] == old["HTTPAddr"]
    in_order = (old["Status"], new["Status"]) == ("down", "ready")
    return same_agent and in_order and new["CreateIndex"] > old["CreateIndex"]


def on_one_host(survey: Survey, old: str, new: str) -> bool:
    """Networks that overlap can give two instances one name and address."""
    return len({survey.bindings[old].instance, survey.bindings[new].instance} - {""}) <= 1


def from_its_successor(survey: Survey, node: Node, successor: Node, grace: float) -> Testimony:
    # The ledger may never have seen the old record alive, and then it knows nothing of its host.
    tagged = any(holder.ignored for holder in survey.holders.get(node.address, ()))
    if tagged or exempted(survey, successor):
        return alive("its host is exempt by fleetmend=ignore")
    why = f"down, and the newer node {successor.id} is ready with the same name and HTTP address"
    if survey.now < (end := survey.died(node) + grace):
        return unknown(f"{why}; it stays for `grace`, until {stamp(end)}")
    return gone(why, weak=True)


def still_needed(nomad: Nomad, nodes: Sequence[Json]) -> Mapping[str, list[Testimony]]:
    """What each old record's allocations and claims say, by its id."""
    if not nodes:
        return {}
    claims = claims_on(nomad, nodes)
    try:
        sees_all = nomad.reads_every_namespace()
        allocations = each(lambda node: _from_its_allocations(nomad.allocations_on(node["ID"]), sees_all), nodes)
    except RemoteError as error:
        allocations = [unheard(f"its allocations cannot be read: {error}")] * len(nodes)
    return {node["ID"]: [testimony, claims[node["ID"]]] for node, testimony in zip(nodes, allocations, strict=True)}


def _from_its_allocations(allocations: Sequence[Json], sees_all: bool) -> Testimony:
    for allocation in allocations:
        if allocation["ClientStatus"] == "unknown":
            return alive(f"its allocation {allocation['ID']} is `unknown`: a job asks Nomad to wait for it")
    if not sees_all:
        return unheard('it may have an `unknown` allocation: the token lacks read-job in the namespace "*"')
    return unknown("it has no `unknown` allocation")


def _place(node: Json) -> tuple[str, str]:
    """The list has a node's address as `Address`, and a single node's record has it only inside `HTTPAddr`."""
    return node["Name"], node.get("Address") or host_of(node.get("HTTPAddr", ""))
