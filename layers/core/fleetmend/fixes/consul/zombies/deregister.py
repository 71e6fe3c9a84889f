"""Takes service instances out of Consul by the way that lasts: through their agent, or by a guarded transaction."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import DONE, Json, Outcome
from fleetmend.systems.consul import (
    NO_EFFECT,
    Consul,
    addressable,
    by_hand,
    delete_check,
    delete_node,
    service_exempt,
    transactions_for,
)
from fleetmend.systems.consul.agents import AGENT_BUDGET, Agents, knows, service_on
from fleetmend.systems.consul.catalog import MAINTENANCE, owns, scope
from fleetmend.systems.http import each

Group = Sequence[Json]
"""An instance and then its sidecars, each as Consul's health endpoint gave it."""
Place = tuple[str, tuple[tuple[str, str], ...]]
"""A node's name, and the query for a namespace and partition."""

CHANGED = Outcome("kept", "it changed since the plan")


def agent_status(item: Json) -> str:
    return next((check["Status"] for check in item["Checks"] or () if check["CheckID"] == "serfHealth"), "")


@dataclass(slots=True)
class _Removal:
    group: Group
    forgotten: bool
    """The evidence is that its agent does not know it."""
    outcome: Outcome = DONE
    """DONE for as long as nothing has stood in its way."""
    dropped: bool = False
    """Its agent had it, and has it no longer. The agent then clears the catalog itself."""

    @property
    def id(self) -> str:
        return str(self.group[0]["Service"]["ID"])

    @property
    def place(self) -> Place:
        return self.group[0]["Node"]["Node"], tuple(scope(self.group[0]["Service"]).items())


class Deregister:
    """Removes instances and empty nodes, each after a last look, and reads the result back."""

    def __init__(self, consul: Consul) -> None:
        self._consul, self.agents = consul, Agents(consul)
        self._silent: dict[str, RemoteError] = {}

    def agent_url(self, address: str) -> str:
        return self.agents.url(address)

    def obstacle(self, group: Group, servers: Collection[str] = ()) -> str:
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

    def instances(self, groups: Sequence[Group], forgotten: Collection[int] = ()) -> list[Outcome]:
        """`forgotten` has the index of each group that goes only because its agent does not know it."""
        removals = [_Removal(group, number in forgotten) for number, group in enumerate(groups)]
        self._look_at_their_nodes(removals)
        self._ask_their_agents([removal for removal in removals if removal.outcome == DONE])
        # Also for what an agent has dropped, since it may not be able to sync.
        self._delete([removal for removal in removals if removal.outcome == DONE])
        return [removal.outcome for removal in removals]

    def empty_node(self, node: Json) -> Outcome:
        name, everywhere = node["Node"], {"ns": "*"} if self._consul.config.namespace or node.get("Partition") else {}
        checks = {check["CheckID"] for check in self._consul.get(f"health/node/{name}") or ()}
        if checks & {"serfHealth", MAINTENANCE[0]}:
            return Outcome("kept", "it has an agent or is in maintenance")
        if self._consul.node_services(name, **everywhere):
            return Outcome("kept", "it still has services")
        errors = self._consul.transact([delete_node(node)])
        if (now := self._consul.node(name)) is None:
            return DONE
        unchanged = now["node"]["ModifyIndex"] == node["ModifyIndex"]
        return Outcome("failed", errors.get(0, NO_EFFECT)) if unchanged else CHANGED

    def _look_at_their_nodes(self, removals: Sequence[_Removal]) -> None:
        """A transaction notices no new maintenance check, no exemption of the node, and no agent that has come back."""
        wanted = 'CheckID == "serfHealth" or CheckID contains "_maintenance"'
        query = {"ns": space} if (space := self._consul.config.namespace) else {}
        checks = self._consul.get("health/state/critical", filter=wanted, **query) or ()
        critical = {(check["Node"], check["CheckID"]) for check in checks}
        exempt = {node["Node"] for node in self._consul.get("catalog/nodes", **{"node-meta": "fleetmend:ignore"}) or ()}
        for removal in removals:
            group, node = removal.group, removal.group[0]["Node"]["Node"]
            holds = [MAINTENANCE[0], *(MAINTENANCE[1] + item["Service"]["ID"] for item in group)]
            if any((node, check) in critical for check in holds):
                removal.outcome = Outcome("kept", "it went into maintenance")
            elif node in exempt:
                removal.outcome = Outcome("kept", "its node has been made exempt by fleetmend=ignore")
            elif agent_status(group[0]) == "critical" and (node, "serfHealth") not in critical:
                removal.outcome = Outcome("kept", "its agent came back")

    def _ask_their_agents(self, removals: Sequence[_Removal]) -> None:
        owned = defaultdict(list)
        for removal in removals:
            if agent_status(removal.group[0]) == "passing":
                owned[removal.group[0]["Node"]["Address"]].append(removal)
        agents = {address: self.agents.at(address) for address in owned}
        give_up = time.monotonic() + AGENT_BUDGET

        def ask(address: str) -> None:
            for removal in owned[address]:
                if time.monotonic() < give_up:
                    removal.outcome = self._try(agents[address], removal)
                else:
                    removal.outcome = Outcome("waiting", "its agent's turn has not come")

        each(ask, owned)

    def _try(self, agent: Consul, removal: _Removal) -> Outcome:
        item, url = removal.group[0], agent.config.address
        try:
            if url not in self._silent:
                return _drop(agent, removal)
        except RemoteError as error:
            if error.status:
                return Outcome("failed", f"{error}; to do it by hand: {self.command(item)}")
            self._silent[url] = error
        return Outcome("refused", out_of_reach(item, str(self._silent[url])))

    def _delete(self, removals: Sequence[_Removal]) -> None:
        deletions = [_deletion(removal.group) for removal in removals]
        errors = self._consul.transact_each(deletions)
        doubtful = {number for number in errors if not removals[number].dropped}
        believed = [[removals[n] for n in numbers if n not in doubtful] for numbers in transactions_for(deletions)]
        if not self._took_effect(believed):
            doubtful = set(range(len(removals)))

        services = cache(lambda place: self._consul.node_services(place[0], **dict(place[1])))
        checks = cache(lambda place: _by_id(self._consul.get(f"health/node/{place[0]}", **dict(place[1]))))
        for number in doubtful:
            # A conflict means gone, changed or denied, and its text differs between versions.
            removal = removals[number]
            if removal.id not in services(removal.place):
                continue
            if _as_judged(removal.group, services(removal.place), checks(removal.place)):
                why = errors.get(number, NO_EFFECT)
                removal.outcome = Outcome("failed", f"{why}; to do it by hand: {self.command(removal.group[0])}")
            else:
                removal.outcome = CHANGED

    def _took_effect(self, transactions: Sequence[Sequence[_Removal]]) -> bool:
        """A transaction is applied whole or not at all, so one entry of each is read back, from few nodes."""
        samples: dict[Place, list[str]] = defaultdict(list)
        for removals in filter(None, transactions):
            sample = next((removal for removal in removals if removal.place in samples), removals[-1])
            samples[sample.place].append(sample.id)
        left = each(lambda place: self._consul.some_services(place[0], samples[place], **dict(place[1])), samples)
        return not any(left)


def out_of_reach(item: Json, error: str) -> str:
    return (
        f"its agent is out of reach, and may listen on 127.0.0.1 only ({error}). "
        f"To do it by hand, run on {item['Node']['Node']}: {by_hand.on_its_host(item)}"
    )


def _drop(agent: Consul, removal: _Removal) -> Outcome:
    group, query = removal.group, dict(removal.place[1])
    known = [(item, *found) for item in group if (found := service_on(agent, item["Service"]["ID"], query))]
    knows_the_instance = any(item is group[0] for item, _, _ in known)
    if removal.forgotten and knows_the_instance:
        return Outcome("kept", "its agent knows it again")
    if any(check["Node"] != group[0]["Node"]["Node"] for _, _, checks in known for check in checks):
        return Outcome("kept", f"another agent now answers at {group[0]['Node']['Address']}")
    if not all(_unchanged(item, now, checks, item is group[0]) for item, now, checks in known):
        return CHANGED
    for item, _, checks in reversed(known):
        # For an id that has just gone, the answer differs between versions. The read-back decides.
        agent.call("put", f"agent/service/deregister/{item['Service']['ID']}", None, (404, 500), **query)
        for check in checks:
            if owns(item["Service"]["ID"], check) and not check["ServiceID"]:
                agent.call("put", f"agent/check/deregister/{check['CheckID']}", None, (404,), **query)
    if any(knows(agent, item["Service"]["ID"], query) for item, _, _ in known):
        raise RemoteError("the agent still has it", status=200)
    removal.dropped = knows_the_instance
    return DONE


def _own(item: Json) -> list[Json]:
    return [check for check in item["Checks"] or () if owns(item["Service"]["ID"], check)]


def _by_id(checks: Sequence[Json] | None) -> dict[str, Json]:
    return {check["CheckID"]: check for check in checks or ()}


def _deletion(group: Group) -> list[Json]:
    """A service's index does not move with its checks, so each check is guarded too."""
    operations: list[Json] = []
    for item in group:
        keys = ("ID", "Service", "ModifyIndex", "Namespace", "Partition")
        service = {key: item["Service"][key] for key in keys if key in item["Service"]}
        operations += map(delete_check, _own(item))
        operations.append({"Service": {"Verb": "delete-cas", "Node": item["Node"]["Node"], "Service": service}})
    return operations


def _as_judged(group: Group, services: Json, checks: Json) -> bool:
    """Whether the catalog still has every service and check of the group at the index that the plan saw."""
    pairs = [(item["Service"], services.get(item["Service"]["ID"], {})) for item in group]
    pairs += [(check, checks.get(check["CheckID"], {})) for item in group for check in _own(item)]
    return all(was["ModifyIndex"] == now.get("ModifyIndex") for was, now in pairs)


def _unchanged(item: Json, now: Json, checks: Sequence[Json], judged: bool) -> bool:
    was = item["Service"]
    if service_exempt(now) or any(
        (now.get(k) or None) != (was.get(k) or None) for k in ("Service", "Address", "Port", "Meta")
    ):
        return False
    if any(check["CheckID"] in (MAINTENANCE[0], MAINTENANCE[1] + was["ID"]) for check in checks):
        return False
    failing = {check["CheckID"] for check in checks if check["Status"] == "critical"}
    return not judged or all(check["CheckID"] in failing for check in _own(item) if check["Status"] == "critical")
