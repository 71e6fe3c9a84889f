"""Takes service instances out of Consul by the way that lasts: through their agent, or by a guarded transaction."""

from collections.abc import Collection, Sequence

from fleetmend.core.hosts import exempt
from fleetmend.core.model import DONE, Json, Outcome
from fleetmend.fixes.consul.zombies.by_transaction import delete_from_catalog
from fleetmend.fixes.consul.zombies.removal import CHANGED, RawGroup, Removal
from fleetmend.fixes.consul.zombies.through_agent import ThroughAgents
from fleetmend.systems.consul import NO_EFFECT, Consul, addressable, by_hand, delete_node
from fleetmend.systems.consul.agents import Agents
from fleetmend.systems.consul.catalog import NODE_MAINTENANCE, SERVICE_MAINTENANCE, agent_status, namespace_query


class Deregister:
    """Removes instances and empty nodes, each after a last look, and reads the result back."""

    def __init__(self, consul: Consul) -> None:
        self._consul = consul
        self.agents = Agents(consul)
        self._through_agents = ThroughAgents(self.agents)

    def agent_url(self, address: str) -> str:
        return self.agents.url(address)

    def obstacle(self, group: RawGroup, servers: Collection[str] = ()) -> str:
        """Why the agent that owns these cannot be asked to drop them."""
        address = group[0]["Node"]["Address"]
        if not all(addressable(item["Service"]["ID"]) for item in group):
            return "an agent takes no such id in a URL"
        if not self.agents.may_call(address, servers):
            return f"its agent at {address} is outside zombies.agent_networks"
        return ""

    def command(self, item: Json) -> str:
        """What an operator would run, with their own token."""
        if agent_status(item) != "passing":
            return by_hand.from_the_catalog(item, self._consul.config.address)
        return by_hand.through_its_agent(item, self.agent_url(item["Node"]["Address"]))

    def instances(self, groups: Sequence[RawGroup], forgotten: Collection[int] = ()) -> list[Outcome]:
        """`forgotten` has the index of each group that goes only because its agent does not know it."""
        removals = [Removal(group, forgotten=index in forgotten) for index, group in enumerate(groups)]
        self._look_at_their_nodes(removals)
        owned = [removal for removal in _unopposed(removals) if agent_status(removal.item) == "passing"]
        self._through_agents.drop(owned)
        # Also for what an agent has dropped, since it may not be able to sync.
        delete_from_catalog(self._consul, _unopposed(removals), self.command)
        return [removal.outcome for removal in removals]

    def empty_node(self, node: Json) -> Outcome:
        name = node["Node"]
        checks = {check["CheckID"] for check in self._consul.get(f"health/node/{name}") or ()}
        if checks & {"serfHealth", NODE_MAINTENANCE}:
            return Outcome("kept", "it has an agent or is in maintenance")
        all_namespaces = {"ns": "*"} if self._consul.config.namespace or node.get("Partition") else {}
        if self._consul.node_services(name, **all_namespaces):
            return Outcome("kept", "it still has services")
        errors = self._consul.transact([delete_node(node)])
        record = self._consul.node(name)
        if record is None:
            return DONE
        if record["node"]["ModifyIndex"] != node["ModifyIndex"]:
            return CHANGED
        return Outcome("failed", errors.get(0, NO_EFFECT))

    def _look_at_their_nodes(self, removals: Sequence[Removal]) -> None:
        """A transaction notices no new maintenance check, no exemption of the node, and no agent that has come back."""
        wanted = 'CheckID == "serfHealth" or CheckID contains "_maintenance"'
        query = namespace_query(self._consul.config.namespace)
        checks = self._consul.get("health/state/critical", filter=wanted, **query) or ()
        critical = {(check["Node"], check["CheckID"]) for check in checks}
        labelled = self._consul.get("catalog/nodes", filter='"fleetmend" in Meta') or ()
        exempt_nodes = {node["Node"] for node in labelled if exempt(node["Meta"])}
        for removal in removals:
            maintenance = [NODE_MAINTENANCE, *(SERVICE_MAINTENANCE + item["Service"]["ID"] for item in removal.group)]
            if any((removal.node, check) in critical for check in maintenance):
                removal.outcome = Outcome("kept", "it went into maintenance")
            elif removal.node in exempt_nodes:
                removal.outcome = Outcome("kept", "its node has been made exempt by fleetmend=ignore")
            elif agent_status(removal.item) == "critical" and (removal.node, "serfHealth") not in critical:
                removal.outcome = Outcome("kept", "its agent came back")


def _unopposed(removals: Sequence[Removal]) -> list[Removal]:
    return [removal for removal in removals if removal.outcome == DONE]
