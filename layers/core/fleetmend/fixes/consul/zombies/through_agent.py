"""Has agents drop the service instances that they own. An agent takes no condition, so each is read once more first."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import DONE, Json, Outcome
from fleetmend.fixes.consul.zombies.removal import CHANGED, Removal
from fleetmend.systems.calls import each
from fleetmend.systems.consul import Consul, by_hand, service_exempt
from fleetmend.systems.consul.agents import AGENT_BUDGET, Agents, knows, service_on
from fleetmend.systems.consul.catalog import NODE_MAINTENANCE, SERVICE_MAINTENANCE, own_checks, owns


class ThroughAgents:
    """Removes instances from their agents. An agent that did not answer is not called again."""

    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self._silent: dict[str, RemoteError] = {}
        """By the agent's URL."""

    def drop(self, removals: Sequence[Removal]) -> None:
        """Sets the outcome of each. Agents are called side by side, and each gets one removal at a time."""
        by_address = defaultdict(list)
        for removal in removals:
            by_address[removal.node_address].append(removal)
        agents = {address: self._agents.at(address) for address in by_address}
        give_up = time.monotonic() + AGENT_BUDGET

        def drop_at(address: str) -> None:
            for removal in by_address[address]:
                if time.monotonic() < give_up:
                    removal.outcome = self._try_to_drop(agents[address], removal)
                else:
                    removal.outcome = Outcome("waiting", "its agent's turn has not come")

        each(drop_at, by_address)

    def _try_to_drop(self, agent: Consul, removal: Removal) -> Outcome:
        url = agent.config.address
        if url not in self._silent:
            try:
                return _drop(agent, removal)
            except RemoteError as error:
                if error.status:
                    command = by_hand.through_its_agent(removal.item, self._agents.url(removal.node_address))
                    return Outcome("failed", f"{error}; to do it by hand: {command}")
                self._silent[url] = error
        return Outcome("refused", out_of_reach(removal.item, str(self._silent[url])))


def out_of_reach(item: Json, error: str) -> str:
    return (
        f"its agent is out of reach, and may listen on 127.0.0.1 only ({error}). "
        f"To do it by hand, run on {item['Node']['Node']}: {by_hand.on_its_host(item)}"
    )


class _Owned(NamedTuple):
    """An instance or sidecar that the agent has: the `item` that the plan saw, and its `service` and `checks` now."""

    item: Json
    service: Json
    checks: list[Json]

    @property
    def id(self) -> str:
        return str(self.item["Service"]["ID"])


def _drop(agent: Consul, removal: Removal) -> Outcome:
    query = removal.node_scope.query
    on_the_agent = []
    for item in removal.group:
        if now := service_on(agent, item["Service"]["ID"], query):
            on_the_agent.append(_Owned(item, now.service, now.checks))
    has_the_instance = any(owned.item is removal.item for owned in on_the_agent)

    if removal.forgotten and has_the_instance:
        return Outcome("kept", "its agent knows it again")
    if any(check["Node"] != removal.node for owned in on_the_agent for check in owned.checks):
        return Outcome("kept", f"another agent now answers at {removal.node_address}")
    if any(_has_changed(owned, is_sidecar=owned.item is not removal.item) for owned in on_the_agent):
        return CHANGED

    for owned in reversed(on_the_agent):  # Sidecars first.
        # For an id that has just gone, the answer differs between versions. The read-back decides.
        agent.call("put", f"agent/service/deregister/{owned.id}", body=None, allow=(404, 500), **query)
        for check in owned.checks:
            if owns(owned.id, check) and not check["ServiceID"]:
                agent.call("put", f"agent/check/deregister/{check['CheckID']}", body=None, allow=(404,), **query)
    if any(knows(agent, owned.id, query) for owned in on_the_agent):
        raise RemoteError("the agent still has it", status=200)
    removal.dropped = has_the_instance
    return DONE


def _has_changed(owned: _Owned, *, is_sidecar: bool) -> bool:
    """Whether it has become exempt, was registered anew, went into maintenance or has recovered."""
    planned, now = owned.item["Service"], owned.service
    if service_exempt(now):
        return True
    if any((now.get(key) or None) != (planned.get(key) or None) for key in ("Service", "Address", "Port", "Meta")):
        return True
    if any(check["CheckID"] in (NODE_MAINTENANCE, SERVICE_MAINTENANCE + owned.id) for check in owned.checks):
        return True
    if is_sidecar:  # It goes for its instance's sake, whatever its own checks say.
        return False
    return not _critical(own_checks(owned.item)) <= _critical(owned.checks)


def _critical(checks: Sequence[Json]) -> set[str]:
    return {check["CheckID"] for check in checks if check["Status"] == "critical"}
