"""Takes service instances out of Consul by the way that lasts: through their agent, or by a guarded transaction."""

import json
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from urllib.parse import quote, urlsplit

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import DONE, Json, Outcome
from fleetmend.core.values import chunks, within
from fleetmend.systems.consul import Consul, addressable, delete_check, delete_node, service_exempt
from fleetmend.systems.consul.catalog import MAINTENANCE, owns, scope
from fleetmend.systems.http import bracketed, each

Group = Sequence[Json]
"""An instance and then its sidecars, each as Consul's health endpoint gave it."""

AGENT_TIMEOUT = 2
AGENT_BUDGET = 15
"""Seconds in one batch after which no further agent is called, so that silent ones cannot use up the lease."""
CHANGED = Outcome("kept", "it changed since the plan")


def agent_status(item: Json) -> str:
    return next((check["Status"] for check in item["Checks"] or () if check["CheckID"] == "serfHealth"), "")


class Deregister:
    def __init__(self, consul: Consul) -> None:
        self._consul, self._config = consul, consul.config.zombies
        self._silent: dict[str, RemoteError] = {}

    def agent_url(self, address: str) -> str:
        own = urlsplit(self._consul.config.address)
        scheme = self._config.agent_scheme or own.scheme
        port = self._config.agent_port or (own.hostname == address and own.port) or (8500, 8501)[scheme == "https"]
        return f"{scheme}://{bracketed(address)}:{port}"

    def obstacle(self, group: Group) -> str:
        """Why the agent that owns these cannot be asked to drop them."""
        address = group[0]["Node"]["Address"]
        if not all(addressable(item["Service"]["ID"]) for item in group):
            return "an agent takes no such id in a URL"
        if address != urlsplit(self._consul.config.address).hostname and not within(
            address, self._config.agent_networks
        ):
            return f"its agent at {address} is outside zombies.agent_networks"
        return ""

    def command(self, item: Json) -> str:
        """What an operator would run, with their own token."""
        node, service = item["Node"], item["Service"]
        where = {key: service[key] for key in ("Namespace", "Partition") if key in service}
        base, query = self.agent_url(node["Address"]), "&".join(f"{k}={quote(v)}" for k, v in scope(service).items())
        body: Json = {}
        if agent_status(item) != "passing":
            url, body = f"{self._consul.config.address}/v1/catalog/deregister", {"Node": node["Node"]}
        elif addressable(service["ID"]):
            url = f"{base}/v1/agent/service/deregister/{quote(service['ID'])}{'?' * bool(query)}{query}"
        else:  # The agent then drops it by itself, within two minutes.
            url = f"{base}/v1/agent/check/register"
            body = {"Name": f"reap-{service['CreateIndex']}", "TTL": "1s", "DeregisterCriticalServiceAfter": "1m"}
        data = f" -d {shlex.quote(json.dumps(body | where | {'ServiceID': service['ID']}))}" if body else ""
        return f'curl -X PUT -H "X-Consul-Token: $CONSUL_HTTP_TOKEN"{data} {shlex.quote(url)}'

    def instances(self, groups: Sequence[Group]) -> list[Outcome]:
        outcomes = self._still_due(groups)
        owned = defaultdict(list)
        for number, group in enumerate(groups):
            if outcomes[number] == DONE and agent_status(group[0]) == "passing":
                owned[group[0]["Node"]["Address"]].append(number)
        give_up = time.monotonic() + AGENT_BUDGET

        def ask(address: str) -> None:
            for numbers in chunks(owned[address], 8):
                answers = [Outcome("waiting", "its agent's turn has not come")] * len(numbers)
                if time.monotonic() < give_up:
                    answers = self._through_agent(address, [groups[number] for number in numbers])
                for number, answer in zip(numbers, answers, strict=True):
                    outcomes[number] = answer

        each(ask, owned)
        # Also for what an agent has dropped: it may not have known the entry, or not be able to sync.
        due = [number for number, outcome in enumerate(outcomes) if outcome == DONE]
        errors = self._consul.transact_each([_deletion(groups[number]) for number in due])
        services = cache(lambda node, query: self._consul.node_services(node, **dict(query)))
        for position, error in errors.items():
            outcomes[due[position]] = self._after_conflict(groups[due[position]], error, services)
        return outcomes

    def empty_node(self, node: Json) -> Outcome:
        name, everywhere = node["Node"], {"ns": "*"} if self._consul.config.namespace or node.get("Partition") else {}
        checks = {check["CheckID"] for check in self._consul.get(f"health/node/{name}") or ()}
        if checks & {"serfHealth", MAINTENANCE[0]}:
            return Outcome("kept", "it has an agent or is in maintenance")
        if self._consul.node_services(name, **everywhere):
            return Outcome("kept", "it still has services")
        errors = self._consul.transact([delete_node(node)])
        if not errors or (now := self._consul.node(name)) is None:
            return DONE
        return Outcome("failed", errors[0]) if now["node"]["ModifyIndex"] == node["ModifyIndex"] else CHANGED

    def _still_due(self, groups: Sequence[Group]) -> list[Outcome]:
        """A transaction notices neither a new maintenance check nor an agent that has come back."""
        wanted = 'CheckID == "serfHealth" or CheckID contains "_maintenance"'
        query = {"ns": space} if (space := self._consul.config.namespace) else {}
        checks = self._consul.get("health/state/critical", filter=wanted, **query) or ()
        critical = {(check["Node"], check["CheckID"]) for check in checks}

        def look(group: Group) -> Outcome:
            node = group[0]["Node"]["Node"]
            holds = [MAINTENANCE[0], *(MAINTENANCE[1] + item["Service"]["ID"] for item in group)]
            if any((node, check) in critical for check in holds):
                return Outcome("kept", "it went into maintenance")
            returned = agent_status(group[0]) == "critical" and (node, "serfHealth") not in critical
            return Outcome("kept", "its agent came back") if returned else DONE

        return [look(group) for group in groups]

    def _through_agent(self, address: str, groups: Sequence[Group]) -> list[Outcome]:
        outcomes = []
        for group in groups:
            try:
                if address in self._silent:
                    raise self._silent[address]
                outcomes.append(self._drop(address, group))
            except RemoteError as error:
                if not error.status:
                    self._silent[address] = error
                outcomes.append(Outcome("failed", f"{error}; to do it by hand: {self.command(group[0])}"))
        return outcomes

    def _drop(self, address: str, group: Group) -> Outcome:
        agent = self._consul.agent(self.agent_url(address), AGENT_TIMEOUT)
        query = scope(group[0]["Service"])

        def service(item: Json) -> Json | None:
            found: Json | None = agent.call("get", f"agent/service/{item['Service']['ID']}", None, (404,), **query)
            # Some versions decode the path twice, and would then act on another id.
            if found and found["ID"] != item["Service"]["ID"]:
                raise RemoteError("the agent reads that id as another service's", status=200)
            return found

        known = [(item, now) for item in group if (now := service(item))]
        checks = list(agent.get("agent/checks", **query).values())
        if any(check["Node"] != group[0]["Node"]["Node"] for check in checks):
            return Outcome("kept", f"another agent now answers at {address}")
        if not all(_unchanged(item, now, checks, item is group[0]) for item, now in known):
            return CHANGED
        for item, _ in reversed(known):
            agent.call("put", f"agent/service/deregister/{item['Service']['ID']}", None, (404,), **query)
            for check in checks:
                if owns(item["Service"]["ID"], check) and not check["ServiceID"]:
                    agent.call("put", f"agent/check/deregister/{check['CheckID']}", None, (404,), **query)
        if any(service(item) for item, _ in known):
            raise RemoteError("the agent still has it", status=200)
        return DONE

    def _after_conflict(self, group: Group, error: str, services: Callable[..., Json]) -> Outcome:
        """A conflict means gone, changed or denied, and its text differs between versions."""
        node, wanted = group[0]["Node"]["Node"], group[0]["Service"]
        now = services(node, tuple(scope(wanted).items()))
        if wanted["ID"] not in now:
            return DONE
        checks = {c["CheckID"]: c for c in self._consul.get(f"health/node/{node}", **scope(wanted)) or ()}
        same = all(now.get(i["Service"]["ID"], {}).get("ModifyIndex") == i["Service"]["ModifyIndex"] for i in group)
        if same and all(
            checks.get(c["CheckID"], {}).get("ModifyIndex") == c["ModifyIndex"] for i in group for c in _own(i)
        ):
            return Outcome("failed", f"{error}; to do it by hand: {self.command(group[0])}")
        return CHANGED


def _own(item: Json) -> list[Json]:
    return [check for check in item["Checks"] or () if owns(item["Service"]["ID"], check)]


def _deletion(group: Group) -> list[Json]:
    """A service's index does not move with its checks, so each check is guarded too."""
    operations: list[Json] = []
    for item in group:
        keys = ("ID", "Service", "ModifyIndex", "Namespace", "Partition")
        service = {key: item["Service"][key] for key in keys if key in item["Service"]}
        operations += map(delete_check, _own(item))
        operations.append({"Service": {"Verb": "delete-cas", "Node": item["Node"]["Node"], "Service": service}})
    return operations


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
