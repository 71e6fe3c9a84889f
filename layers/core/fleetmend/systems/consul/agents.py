"""Talks to single agents. Each is called at its node's own address, and only where the token may be sent."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlsplit

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.core.values import within
from fleetmend.systems.consul import Consul
from fleetmend.systems.http import bracketed

AGENT_TIMEOUT = 2
AGENT_BUDGET = 15
"""Seconds in one step after which no further agent is called, so that silent ones cannot use up the lease."""
LEAVE_TIMEOUT = 30
"""A server answers a leave only once it is out of raft and has drained its connections: after 13 s, by default."""
_ALIVE = 1


class AgentService(NamedTuple):
    """A service instance as its agent has it now."""

    service: Json
    checks: list[Json]
    """Its own and its node's."""


class Agents:
    """The agents of one cluster."""

    def __init__(self, consul: Consul) -> None:
        self._consul = consul
        self._config = consul.config.zombies
        self._cluster_url = urlsplit(consul.config.address)

    @cached_property
    def servers(self) -> set[str]:
        """From raft, and not from the catalog, where any registrar could list an address as a server's."""
        return self._consul.servers()

    def may_call(self, address: str, servers: Collection[str]) -> bool:
        """Whether the token may be sent to this address."""
        return (
            address == self._cluster_url.hostname or address in servers or within(address, self._config.agent_networks)
        )

    def url(self, address: str) -> str:
        scheme = self._config.agent_scheme or self._cluster_url.scheme
        same_port = self._cluster_url.port if address == self._cluster_url.hostname else None
        port = self._config.agent_port or same_port or (8501 if scheme == "https" else 8500)
        return f"{scheme}://{bracketed(address)}:{port}"

    def at(self, address: str, timeout: float = AGENT_TIMEOUT, *, server: bool = False) -> Consul:
        """`server` is for one that may have no seat. It decides which name its certificate must have."""
        return self._consul.agent(self.url(address), timeout, server=server or address in self.servers)


def knows(agent: Consul, service_id: str, query: Mapping[str, str]) -> bool:
    """An agent answers 404 for an id that it lacks, and 403 for one that the token may not read."""
    try:
        agent.get(f"agent/service/{service_id}", **query)
    except RemoteError as error:
        if error.status == 404:
            return False
        raise
    return True


def service_on(agent: Consul, service_id: str, query: Mapping[str, str]) -> AgentService | None:
    """None if the agent lacks it."""
    found = agent.call("get", f"agent/health/service/id/{service_id}", body=None, allow=(404, 429, 503), **query)
    if not isinstance(found, dict) or not found.get("Service"):
        if knows(agent, service_id, query):  # Those statuses are also a busy agent's.
            raise RemoteError("the agent does not say how the service is", status=429)
        return None
    # Some versions decode the path twice, and would then act on another id.
    if found["Service"]["ID"] != service_id:
        raise RemoteError("the agent reads that id as another service's", status=200)
    return AgentService(found["Service"], found["Checks"] or [])


def is_agent_of(agent: Consul, node: str, address: str) -> bool:
    """`agent/self` would say so, but needs a right that lets a token read every agent's config."""
    if names := {check.get("Node") for check in _objects(agent.get("agent/checks"))}:
        return names == {node}
    alive = [member for member in _objects(agent.get("agent/members")) if member.get("Status") == _ALIVE]
    return [member["Name"] for member in alive if member["Addr"] == address] == [node]


def checks_on(agent: Consul) -> dict[str, Json]:
    """By id. Each names the agent's node."""
    return {check.get("CheckID", ""): check for check in _objects(agent.get("agent/checks"))}


def node_id_of(agent: Consul) -> str:
    """It needs `agent:read`. Empty if what answers is not Consul."""
    answer = agent.get("agent/self")
    config = answer.get("Config") if isinstance(answer, dict) else None
    return str(config.get("NodeID", "")) if isinstance(config, dict) else ""


def start_maintenance(agent: Consul, reason: str) -> None:
    """A maintenance that is on already keeps its own reason."""
    agent.call("put", "agent/maintenance", enable="true", reason=reason)


def end_maintenance(agent: Consul) -> None:
    agent.call("put", "agent/maintenance", enable="false")


def leave_cluster(agent: Consul) -> None:
    """The agent leaves raft and gossip, and its process ends. Consul does not ask whether the quorum can spare it."""
    agent.call("put", "agent/leave")


def _objects(answer: object) -> list[Json]:
    """The objects in a map or a list. What answers may not be Consul, so anything else has none."""
    if isinstance(answer, dict):
        answer = list(answer.values())
    return [value for value in answer if isinstance(value, dict)] if isinstance(answer, list) else []
