"""An entry's own agent as a witness: row 1 of the table in docs/consul-zombies.md."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fleetmend.core.errors import RemoteError
from fleetmend.fixes.consul.zombies.entries import Entry
from fleetmend.systems.calls import each
from fleetmend.systems.consul import Consul, addressable
from fleetmend.systems.consul.agents import AGENT_BUDGET, Agents, is_agent_of, knows
from fleetmend.systems.consul.catalog import namespace_query


@dataclass
class AgentAnswers:
    """What the agents that were asked have said."""

    forgotten: set[str] = field(default_factory=set)
    """The targets of the entries that their own agent does not know."""
    out_of_reach: dict[str, str] = field(default_factory=dict)
    """Why a node's agent could not be asked, by the node's name."""
    servers: Collection[str] = ()
    """The addresses of the cluster's servers."""


def ask_agents(agents: Agents, entries_by_node: Mapping[str, Sequence[Entry]]) -> AgentAnswers:
    """Asks the agent of each of these nodes whether it knows its entries."""
    answers = AgentAnswers(servers=agents.servers)
    give_up = time.monotonic() + AGENT_BUDGET

    def ask(entries: Sequence[Entry]) -> None:
        node, address = entries[0].node, entries[0].node_address
        if not agents.may_call(address, answers.servers) or time.monotonic() >= give_up:
            return
        try:
            answers.forgotten.update(entry.target for entry in _forgotten(agents.at(address), entries, give_up))
        except RemoteError as error:
            answers.out_of_reach[node] = str(error)

    servers_first = sorted(entries_by_node.values(), key=lambda entries: entries[0].node_address not in answers.servers)
    each(ask, servers_first)
    return answers


def _forgotten(agent: Consul, entries: Sequence[Entry], give_up: float) -> list[Entry]:
    """Those of one node's entries that its agent denies twice: in its list, and then by id.

    The list alone would not do, because it hides what the token cannot read.
    """
    node, address = entries[0].node, entries[0].node_address
    namespaces = {entry.namespace for entry in entries}
    listed = {namespace: agent.get("agent/services", **namespace_query(namespace)) for namespace in namespaces}
    if not all(isinstance(services, dict) for services in listed.values()):
        raise RemoteError(f"what answers at {agent.config.address} is not a Consul agent")
    missing = [entry for entry in entries if entry.id not in listed[entry.namespace] and addressable(entry.id)]
    if missing and not is_agent_of(agent, node, address):
        raise RemoteError(f"what answers at {agent.config.address} is not the agent of {node}")
    return [
        entry
        for entry in missing
        if time.monotonic() < give_up and not knows(agent, entry.id, namespace_query(entry.namespace))
    ]
