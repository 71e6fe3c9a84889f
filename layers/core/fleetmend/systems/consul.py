"""Consul's HTTP API. Only python-consul2's transport is used: its client reads the environment and hides headers."""

import json
import secrets
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import requests
from consul.std import HTTPClient

from fleetmend.core.config import ConsulCluster
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import exempt
from fleetmend.core.model import Json
from fleetmend.systems import http
from fleetmend.systems.gossip import Member, Peer, peers_from
from fleetmend.systems.references import References

TXN_OPERATIONS = 64
HIDDEN = "the token hides part of the catalog; it needs to read every node and service"

_STATUSES = {0: "none", 1: "alive", 2: "leaving", 3: "left", 4: "failed"}


def addressable(name: str) -> bool:
    """Whether a name survives as the end of a URL. Servers and clients rewrite `//`, `/./` and `/../`."""
    *inner, last = name.split("/")
    return bool(name) and not {"", ".", ".."} & set(inner) and last not in (".", "..")


def service_exempt(service: Json) -> bool:
    return exempt(service.get("Meta")) or "fleetmend=ignore" in map(str.lower, service.get("Tags") or ())


def delete_check(check: Json) -> Json:
    keys = ("Node", "CheckID", "ModifyIndex", "Namespace", "Partition")
    return {"Check": {"Verb": "delete-cas", "Check": {key: check[key] for key in keys if key in check}}}


def delete_node(node: Json) -> Json:
    keys = ("Node", "ID", "ModifyIndex", "Partition")
    return {"Node": {"Verb": "delete-cas", "Node": {key: node[key] for key in keys if key in node}}}


class Consul:
    def __init__(self, config: ConsulCluster, references: References) -> None:
        self.config, self._references = config, references
        self._what = f"consul {config.name}"
        self._filtered = False

    @cached_property
    def _token(self) -> str:
        return self._references.secret(self.config.token, f"{self._what}: token")

    @cached_property
    def _transport(self) -> Any:
        transport = HTTPClient(timeout=self.config.timeout)
        transport.base_uri = self.config.address
        context = http.endpoint_tls(self.config, self._references, self._what)
        transport.session = http.session(context, self.config.server_name)
        return transport

    def call(self, method: str, path: str, body: object = None, allow: Sequence[int] = (), **query: str) -> Any:
        """The decoded answer. A status in `allow` gives its JSON body, or None if it has none."""
        what = f"{self._what}: {method.upper()} {self.config.address}/v1/{path}"
        if not addressable(path):
            raise RemoteError(f"{what}: that name cannot be part of a URL")
        headers = {"X-Consul-Token": self._token} if self._token else {}
        data = {} if body is None else {"data": json.dumps(body)}
        try:
            send = getattr(self._transport, method)
            answer = send(lambda raw: raw, f"/v1/{path}", params=query, headers=headers, **data)
        except requests.RequestException as error:
            raise http.unreachable(what, error) from None
        if answer.code != 200 and answer.code not in allow:
            raise http.rejected(what, answer.code, answer.body, self._token)
        self._filtered |= answer.headers.get("X-Consul-Results-Filtered-By-ACLs") == "true"
        try:
            return json.loads(answer.body) if answer.body else None
        except ValueError:
            if answer.code in allow:
                return None
            raise RemoteError(f"{what}: the answer is not JSON; is this Consul's HTTP port?") from None

    def get(self, path: str, **query: str) -> Any:
        return self.call("get", path, None, (), **query)

    def leader(self) -> str:
        """Ask this first: without a leader, other reads hang."""
        return str(self.get("status/leader") or "")

    def allows(self, resource: str, access: str) -> bool | None:
        """Whether the token has this right over a name that nobody would list. None if Consul does not say."""
        segment = "" if resource == "operator" else f"fleetmend-{secrets.token_hex(4)}"
        question = [{"Resource": resource, "Segment": segment, "Access": access}]
        answer = self.call("post", "internal/acl/authorize", question, (400, 401, 404, 405, 501))
        return bool(answer[0]["Allow"]) if answer else None

    def hides_results(self) -> bool:
        """A weak token gets 200 and a shorter list. Ask after the reads, whose headers may have said so."""
        return self._filtered or any(self.allows(resource, "read") is False for resource in ("node", "service"))

    def members(self) -> dict[str, Member]:
        return {
            m["Name"]: Member(m["Tags"].get("id") or m["Name"], m["Name"], m["Addr"], _STATUSES[m["Status"]], m["Tags"])
            for m in self.get("agent/members") or ()
        }

    def force_leave(self, name: str, *, prune: bool) -> None:
        # `prune=false` prunes too.
        self.call("put", f"agent/force-leave/{name}", None, (), **({"prune": "true"} if prune else {}))

    def peers(self, *, health: bool = True) -> list[Peer]:
        report = self.call("get", "operator/autopilot/health", allow=(429,)) if health else None
        return peers_from(self.get("operator/raft/configuration")["Servers"], (report or {}).get("Servers") or ())

    def remove_peer(self, peer: str) -> None:
        self.call("delete", "operator/raft/peer", id=peer)

    def node(self, name: str) -> Json | None:
        """A node with its services and checks, or None."""
        found = self.get(f"catalog/node/{name}")
        if not found:
            return None
        services = list((found["Services"] or {}).values())
        return {"node": found["Node"], "services": services, "checks": self.get(f"health/node/{name}") or []}

    def transact(self, operations: Sequence[Json]) -> dict[int, str]:
        """Apply all of the operations or none. Returns why not, by the index of the operation."""
        answer = self.call("put", "txn", operations, (409,))
        if answer is None:
            raise RemoteError(f"{self._what}: the transaction got no answer")
        return {error["OpIndex"]: error["What"] for error in answer.get("Errors") or ()}
