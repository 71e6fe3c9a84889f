"""Consul's HTTP API. Only python-consul2's transport is used: its client reads the environment and hides headers."""

import json
import re
import secrets
import ssl
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypedDict

import requests
from consul.std import HTTPClient

from fleetmend.core.config import ConsulCluster
from fleetmend.core.context import ReferenceReader
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import exempt
from fleetmend.core.model import Json
from fleetmend.systems import http
from fleetmend.systems.calls import each
from fleetmend.systems.gossip import Member, Peer, host_of, peers_from

TXN_OPERATIONS = 64
HIDDEN = "the token hides part of the catalog; it needs to read every node and service"
NOT_CONSUL = "the write was answered, but not as Consul answers; is there a gateway in between?"
NO_EFFECT = "the write was accepted, but had no effect; is there a gateway in between?"

_FILTERED = "X-Consul-Results-Filtered-By-ACLs"
_STATUSES = {0: "none", 1: "alive", 2: "leaving", 3: "left", 4: "failed"}


def addressable(name: str) -> bool:
    """Whether a name survives as the end of a URL. Consul rewrites `//`, `/./` and `/../`, and refuses a line break."""
    *inner, last = name.split("/")
    return bool(name) and name.isprintable() and not {"", ".", ".."} & set(inner) and last not in (".", "..")


def service_exempt(service: Json) -> bool:
    return exempt(service.get("Meta")) or "fleetmend=ignore" in map(str.lower, service.get("Tags") or ())


def delete_check(check: Json) -> Json:
    keys = ("Node", "CheckID", "ModifyIndex", "Namespace", "Partition")
    return {"Check": {"Verb": "delete-cas", "Check": {key: check[key] for key in keys if key in check}}}


def delete_service(node: str, service: Json) -> Json:
    keys = ("ID", "Service", "ModifyIndex", "Namespace", "Partition")
    identity = {key: service[key] for key in keys if key in service}
    return {"Service": {"Verb": "delete-cas", "Node": node, "Service": identity}}


def delete_node(node: Json) -> Json:
    keys = ("Node", "ID", "ModifyIndex", "Partition")
    return {"Node": {"Verb": "delete-cas", "Node": {key: node[key] for key in keys if key in node}}}


def transactions_for(groups: Sequence[Sequence[Json]]) -> list[list[int]]:
    """Packs groups of operations into transactions. Each is given as the indexes of its groups."""
    transactions: list[list[int]] = []
    room = 0
    for index, group in enumerate(groups):
        if len(group) > room:
            transactions.append([])
            room = TXN_OPERATIONS
        transactions[-1].append(index)
        room -= len(group)
    return transactions


class NodeRecord(TypedDict):
    """All that the catalog has of one node. It is also stored, as the copy of a removed host."""

    node: Json
    services: list[Json]
    checks: list[Json]


class Consul:
    """A client of one Consul cluster, or of one of its agents."""

    def __init__(self, config: ConsulCluster, references: ReferenceReader) -> None:
        self.config = config
        self._references = references
        self._what = f"consul {config.name}"
        self._filtered: set[str] = set()
        """The paths whose answers have said that the token's policy left something out."""
        self._agents: dict[tuple[str, float], Consul] = {}
        self._retries = True

    @cached_property
    def _token(self) -> str:
        what = f"{self._what}: token"
        return http.header(self._references.secret(self.config.token, what), what)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return http.endpoint_tls(self.config, self._references, self._what)

    @cached_property
    def _transport(self) -> Any:
        transport = HTTPClient(timeout=self.config.timeout)
        transport.base_uri = self.config.address
        secure = self.config.address.startswith("https:")
        transport.session = http.session(self._tls if secure else None, self.config.server_name, retries=self._retries)
        return transport

    def agent(self, address: str, timeout: float, *, server: bool = False) -> "Consul":
        """One agent of this cluster, with the same token and authority."""
        if (address, timeout) not in self._agents:
            name = self.config.zombies.agent_server_name or self.config.server_name
            if server and name and name.startswith("client."):
                name = f"server.{name.removeprefix('client.')}"
            changes = {"address": address, "timeout": timeout, "server_name": name}
            agent = self._agents[address, timeout] = Consul(self.config.model_copy(update=changes), self._references)
            agent._token = self._token
            agent._retries = False  # An agent reports a sick service with the statuses that ask for a retry.
            if address.startswith("https:"):
                agent._tls = self._tls
        return self._agents[address, timeout]

    @contextmanager
    def _request(self, method: str, path: str, query: dict[str, str]) -> Iterator[tuple[str, dict[str, str]]]:
        what = f"{self._what}: {method.upper()} {self.config.address}/v1/{path}"
        if not addressable(path):
            raise RemoteError(f"{what}: that name cannot be part of a URL")
        if self.config.partition:
            query.setdefault("partition", self.config.partition)
        try:
            yield what, {"X-Consul-Token": self._token} if self._token else {}
        except requests.RequestException as error:
            raise http.unreachable(what, error) from None

    def call(self, method: str, path: str, body: object = None, allow: Sequence[int] = (), **query: str) -> Any:
        """The decoded answer. A status in `allow` gives its JSON body, or None if it has none."""
        data = {} if body is None else {"data": json.dumps(body)}
        with self._request(method, path, query) as (what, headers):
            send = getattr(self._transport, method)
            answer = send(lambda raw: raw, f"/v1/{path}", params=query, headers=headers, **data)
        if answer.code != 200 and answer.code not in allow:
            raise http.rejected(what, answer.code, answer.body, self._token)
        self._note_filtering(path, answer.headers)
        try:
            return json.loads(answer.body) if answer.body else None
        except ValueError:
            if answer.code in allow:
                return None
            raise RemoteError(f"{what}: the answer is not JSON; is this Consul's HTTP port?") from None

    def items(self, path: str, **query: str) -> Iterator[tuple[Json, str]]:
        """A list of any length: each item, and its text."""
        transport = self._transport
        with self._request("get", path, query) as (what, headers):
            url = transport.uri(f"/v1/{path}", query)
            with transport.session.get(url, headers=headers, timeout=self.config.timeout, stream=True) as answer:
                if answer.status_code != 200:
                    raise http.rejected(what, answer.status_code, answer.text, self._token)
                self._note_filtering(path, answer.headers)
                yield from http.array_items(answer)

    def _note_filtering(self, path: str, headers: Mapping[str, str]) -> None:
        if headers.get(_FILTERED) == "true":
            self._filtered.add(path)

    def get(self, path: str, **query: str) -> Any:
        return self.call("get", path, body=None, allow=(), **query)

    def leader(self) -> str:
        """Ask this first: without a leader, other reads hang."""
        return str(self.get("status/leader") or "")

    def allows(self, resource: str, access: str) -> bool | None:
        """Whether the token has this right over a name that nobody would list. None if Consul does not say."""
        segment = "" if resource == "operator" else f"fleetmend-{secrets.token_hex(4)}"
        question = [{"Resource": resource, "Segment": segment, "Access": access}]
        answer = self.call("post", "internal/acl/authorize", question, allow=(400, 401, 404, 405, 501))
        return bool(answer[0]["Allow"]) if answer else None

    def hides_results(self) -> bool:
        """A weak token gets 200 and a shorter list. Ask after the reads, whose headers may have said so."""
        return bool(self._filtered) or any(self.allows(resource, "read") is False for resource in ("node", "service"))

    def hides_members(self) -> bool:
        """The same for `members` alone, which no rule about services shortens."""
        return "agent/members" in self._filtered or self.allows("node", "read") is False

    def members(self) -> dict[str, Member]:
        """Those of every network segment. Only the default partition has segments."""
        segments = {"segment": "_all"} if self.config.partition in (None, "default") else {}
        # A server is in every segment, and its member of the default one comes last and stands.
        listed = sorted(self.get("agent/members", **segments) or (), key=lambda raw: not raw["Tags"].get("segment"))
        return {raw["Name"]: _member(raw) for raw in listed}

    def force_leave(self, name: str, *, prune: bool) -> None:
        query = {"prune": "true"} if prune else {}  # `prune=false` prunes too.
        if self.call("put", f"agent/force-leave/{name}", body=None, allow=(), **query):
            raise RemoteError(f"{self._what}: {NOT_CONSUL}")

    def servers(self) -> set[str]:
        """The addresses of the raft peers."""
        return {host_of(peer) for peer in self.get("status/peers") or ()}

    def autopilot(self) -> list[Json]:
        """The leader's report on each server."""
        report = self.call("get", "operator/autopilot/health", allow=(429,))
        return list((report or {}).get("Servers") or ())

    def peers(self, *, health: bool = True) -> list[Peer]:
        reports = self.autopilot() if health else []
        return peers_from(self.get("operator/raft/configuration")["Servers"], reports)

    def remove_peer(self, peer: str) -> None:
        if self.call("delete", "operator/raft/peer", id=peer):
            raise RemoteError(f"{self._what}: {NOT_CONSUL}")

    def transfer_leader(self, to: str) -> None:
        """`to` is a raft id. Consul has this since 1.15, and answers 404 before."""
        self.call("post", "operator/raft/transfer-leader", id=to)

    def node(self, name: str) -> NodeRecord | None:
        found = self.get(f"catalog/node/{name}")
        if not found:
            return None
        services = list((found["Services"] or {}).values())
        return NodeRecord(node=found["Node"], services=services, checks=self.get(f"health/node/{name}") or [])

    def node_services(self, name: str, **query: str) -> dict[str, Json]:
        found = self.get(f"catalog/node-services/{name}", **query)
        if found is not None and "Node" not in found:
            raise RemoteError(f"{self._what}: the answer about node {name} is not Consul's")
        return {service["ID"]: service for service in (found or {}).get("Services") or ()}

    def some_services(self, node: str, ids: Collection[str], **query: str) -> dict[str, Json]:
        """Those of a node's services that have these ids. Consul filters them if no id needs quoting."""
        if all(re.fullmatch(r"[\w.:@-]{1,200}", service_id, re.ASCII) for service_id in ids):
            query["filter"] = " or ".join(f'ID == "{service_id}"' for service_id in ids)
        services = self.node_services(node, **query)
        return {service_id: service for service_id, service in services.items() if service_id in ids}

    def transact(self, operations: Sequence[Json]) -> dict[int, str]:
        """Apply all of the operations or none. Returns why not, by the index of the operation."""
        answer = self.call("put", "txn", operations, allow=(409,))
        if not isinstance(answer, dict):
            raise RemoteError(f"{self._what}: {NOT_CONSUL}")
        return {error["OpIndex"]: error["What"] for error in answer.get("Errors") or ()}

    def transact_each(self, groups: Sequence[Sequence[Json]]) -> dict[int, str]:
        """Apply each group whole or not at all, in few transactions. Returns why not, by the index of the group."""
        refused: dict[int, str] = {}

        def send(pending: list[int]) -> None:
            """One refused group fails its whole transaction, so the others are sent again without it."""
            while pending:
                group_of_operation = [index for index in pending for _ in groups[index]]
                try:
                    errors = self.transact([operation for index in pending for operation in groups[index]])
                except RemoteError as error:
                    if error.status != 413:  # One group alone is more than a transaction takes.
                        raise
                    errors = dict.fromkeys(range(len(group_of_operation)), str(error))
                if not errors:
                    return
                refused.update({group_of_operation[operation]: why for operation, why in errors.items()})
                pending = [index for index in pending if index not in refused]

        each(send, transactions_for(groups))
        return refused


def _member(raw: Json) -> Member:
    return Member(
        id=raw["Tags"].get("id") or raw["Name"],
        name=raw["Name"],
        address=raw["Addr"],
        status=_STATUSES[raw["Status"]],
        tags=raw["Tags"],
    )
