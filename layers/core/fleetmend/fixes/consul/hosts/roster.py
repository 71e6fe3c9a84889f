"""Makes one list of Consul's nodes out of its three: gossip's members, raft's peers and the catalog."""

from collections.abc import Iterable, Sequence

from fleetmend.core.hosts import Node, exempt, instance_in
from fleetmend.core.listing import pod_in
from fleetmend.core.model import Json
from fleetmend.core.testimony import Verdict
from fleetmend.fixes.shared.dead_members import nodes_of, quorum_of
from fleetmend.fixes.shared.host_fix import NO_LEADER, Roster
from fleetmend.systems.consul import HIDDEN, Consul, addressable

NO_AGENT = "without an agent"
ODD_NAME = Verdict("keep", "its name cannot be part of a URL; rename the node")
EXTERNAL = Verdict("keep", "consul-esm's nodes are spared unless --instance-id names them")


def read_roster(consul: Consul, *, named_by_a_person: bool) -> Roster:
    if not consul.leader():
        return Roster(refusal=NO_LEADER)
    members = consul.members()
    catalog = {entry["Node"]: entry for entry in consul.get("catalog/nodes") or ()}
    lost = {check["Node"] for check in consul.get("health/state/critical", filter="CheckID == serfHealth") or ()}
    if not members or consul.hides_results():
        return Roster(refusal=HIDDEN)
    peers = consul.peers()

    roster = Roster(nodes=nodes_of(members, peers), quorum=quorum_of(members, peers))
    _add_from_the_catalog(roster, [catalog[name] for name in sorted(catalog.keys() - members.keys())], lost)
    for node in roster.nodes:
        if not addressable(node.name):
            roster.verdicts[node.id] = ODD_NAME
        entry = catalog.get(node.name)
        if entry is None:
            continue
        if not is_same_node(entry, node.id, node.address):
            # Consul would take the entry along with the member, by name.
            why = f"its name now belongs to another node, at {entry['Address']}; gossip forgets the old one"
            roster.verdicts[node.id] = Verdict("keep", why)
            continue
        meta = entry.get("Meta") or {}
        node.instance = instance_of(entry, node.name)
        node.ignored = exempt(meta)
        node.pod = pod_in(meta)
        if node.agentless and meta.get("external-node") == "true" and not named_by_a_person:
            roster.verdicts[node.id] = EXTERNAL
        if not node.alive and not node.agentless and node.name not in lost and _passes(consul, node.name):
            node.alive = True
            node.status = "passing in the catalog"
    return roster


def _add_from_the_catalog(roster: Roster, not_in_gossip: Sequence[Json], lost: set[str]) -> None:
    """`lost` has the names of the nodes whose `serfHealth` is critical."""
    by_id = {node.id: node for node in roster.nodes}
    for entry in (entry for entry in not_in_gossip if entry["Node"] in lost):
        name = entry["Node"]
        known = by_id.get(entry["ID"])
        if known is None:
            roster.nodes.append(_node(entry, status="not in gossip", instance=instance_in(name)))
        elif not known.alive and "member" not in known.data:
            known.name = name  # A raft peer that gossip has forgotten has its name only here.

    # An entry without `serfHealth` never had an agent, and is no dead host for lack of a member. It is in question
    # only if it carries an instance's id.
    for entry in (entry for entry in not_in_gossip if entry["Node"] not in lost):
        if instance_of(entry, entry["Node"]) and entry["ID"] not in by_id:
            roster.nodes.append(_node(entry, status=NO_AGENT, agentless=True))


def _node(entry: Json, *, status: str, instance: str = "", agentless: bool = False) -> Node:
    return Node(
        id=_identity(entry),
        name=entry["Node"],
        address=entry["Address"],
        alive=False,
        status=status,
        instance=instance,
        agentless=agentless,
    )


def _passes(consul: Consul, name: str) -> bool:
    """A member that has left can keep an entry with no `serfHealth`, which is no sign of life."""
    return not addressable(name) or has_a_live_agent(consul.get(f"health/node/{name}") or ())


def _identity(entry: Json) -> str:
    """A node that was registered by hand may have no id."""
    return str(entry["ID"] or entry["Node"])


def is_same_node(entry: Json, node_id: str, address: str) -> bool:
    return (_identity(entry), entry["Address"]) == (node_id, address)


def instance_of(entry: Json, name: str) -> str:
    """The instance id that a node carries, in its meta or its name."""
    return instance_in((entry.get("Meta") or {}).get("instance-id"), name)


def has_a_live_agent(checks: Iterable[Json]) -> bool:
    return any(check["CheckID"] == "serfHealth" and check["Status"] != "critical" for check in checks)
