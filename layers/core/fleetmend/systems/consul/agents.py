"""Talks to the agents that own services. Each is called at its node's own address, and only where the config allows."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import urlsplit

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.core.values import within
from fleetmend.systems.consul import Consul, addressable
from fleetmend.systems.consul.catalog import Entry
from fleetmend.systems.http import bracketed, each

AGENT_TIMEOUT = 2
AGENT_BUDGET = 15
"""Seconds in one step after which no further agent is called, so that silent ones cannot use up the lease."""


@dataclass
class AgentAnswers:
    """What the agents that were asked have said."""

    forgotten: set[str] = field(default_factory=set)
    """The targets of the entries that their own agent does not know."""
    out_of_reach: dict[str, str] = field(default_factory=dict)
    """Why a node's agent could not be asked, by the node's name."""
    servers: Collection[str] = ()
    """The addresses of the cluster's servers."""


class Agents:
    """The agents of one cluster."""

    def __init__(self, consul: Consul) -> None:
        self._consul, self._config = consul, consul.config.zombies
        self._own = urlsplit(consul.config.address)

    @cached_property
    def servers(self) -> set[str]:
        """From raft, and not from the catalog, where any registrar could list an address as a server's."""
        return self._consul.servers()

    def may_call(self, address: str, servers: Collection[str]) -> bool:
        """Whether the token may be sent to this address."""
        return address == self._own.hostname or address in servers or within(address, self._config.agent_networks)

    def url(self, address: str) -> str:
        scheme = self._config.agent_scheme or self._own.scheme
        same_port = self._own.port if address == self._own.hostname else None
        port = self._config.agent_port or same_port or (8501 if scheme == "https" else 8500)
        return f"{scheme}://{bracketed(address)}:{port}"

    def at(self, address: str) -> Consul:
        return self._consul.agent(self.url(address), AGENT_TIMEOUT, server=address in self.servers)

    def ask(self, entries_by_node: Mapping[str, Sequence[Entry]]) -> AgentAnswers:
        """Asks the agent of each of these nodes whether it knows its entries."""
        answers, give_up = AgentAnswers(servers=self.servers), time.monotonic() + AGENT_BUDGET

        def ask_one(entries: Sequence[Entry]) -> None:
            if self.may_call(entries[0].node_address, answers.servers) and time.monotonic() < give_up:
                try:
                    answers.forgotten.update(entry.target for entry in self._forgotten(entries, give_up))
                except RemoteError as error:
                    answers.out_of_reach[entries[0].node] = str(error)

        servers_first = sorted(entries_by_node.values(), key=lambda found: found[0].node_address not in self.servers)
        each(ask_one, servers_first)
        return answers

    def _forgotten(self, entries: Sequence[Entry], give_up: float) -> list[Entry]:
        """A list hides what the token cannot read, so each missing entry is asked for again by its id."""
        node, address = entries[0].node, entries[0].node_address
        agent = self.at(address)
        listed = {space: agent.get("agent/services", **_in(space)) for space in {e.namespace for e in entries}}
        if not all(isinstance(services, dict) for services in listed.values()):
            raise RemoteError(f"what answers at {agent.config.address} is not a Consul agent")
        missing = [entry for entry in entries if entry.id not in listed[entry.namespace] and addressable(entry.id)]
        if missing and not _is_node(agent, node, address):
            raise RemoteError(f"what answers at {agent.config.address} is not the agent of {node}")
        return [e for e in missing if time.monotonic() < give_up and not knows(agent, e.id, _in(e.namespace))]


def knows(agent: Consul, instance: str, query: Mapping[str, str]) -> bool:
    """An agent answers 404 for an id that it lacks, and 403 for one that the token may not read."""
    try:
        agent.get(f"agent/service/{instance}", **query)
    except RemoteError as error:
        if error.status == 404:
            return False
        raise
    return True


def service_on(agent: Consul, instance: str, query: Mapping[str, str]) -> tuple[Json, list[Json]] | None:
    """A service as its agent has it now, with its checks and its node's. None if the agent lacks it."""
    found = agent.call("get", f"agent/health/service/id/{instance}", None, (404, 429, 503), **query)
    if not isinstance(found, dict) or not found.get("Service"):
        if knows(agent, instance, query):  # Those statuses are also a busy agent's.
            raise RemoteError("the agent does not say how the service is", status=429)
        return None
    # Some versions decode the path twice, and would then act on another id.
    if found["Service"]["ID"] != instance:
        raise RemoteError("the agent reads that id as another service's", status=200)
    return found["Service"], found["Checks"] or []


def _is_node(agent: Consul, node: str, address: str) -> bool:
    """`agent/self` would say so, but needs a right that lets a token read every agent's config."""
    if names := {check.get("Node") for check in _objects(agent.get("agent/checks"))}:
        return names == {node}
    alive = [member for member in _objects(agent.get("agent/members")) if member.get("Status") == 1]
    return [member["Name"] for member in alive if member["Addr"] == address] == [node]


def _objects(answer: object) -> list[Json]:
    values = answer.values() if isinstance(answer, dict) else answer if isinstance(answer, list) else ()
    return [value for value in values if isinstance(value, dict)]


def _in(namespace: str) -> dict[str, str]:
    return {"ns": namespace} if namespace else {}
