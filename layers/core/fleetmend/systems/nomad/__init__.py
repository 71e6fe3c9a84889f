"""Nomad's HTTP API, through python-nomad's requester, which reaches the endpoints that its client lacks."""

import uuid
from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

import requests
from nomad.api.base import Requester
from nomad.api.exceptions import BaseNomadException

from fleetmend.core.config import NomadCluster
from fleetmend.core.context import ReferenceReader
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.systems import http
from fleetmend.systems.gossip import Member, Peer, host_of, peers_from, version_in

PRUNES_SINCE = (1, 6, 3)
INSTANCE_ID = "unique.platform.aws.instance-id"
"""The attribute in which a client on EC2 names its instance."""


def oldest_build(members: Mapping[str, Member]) -> tuple[int, ...]:
    return min((version_in(member.tags.get("build", "")) for member in members.values() if member.alive), default=())


class Federation(NamedTuple):
    """The member list, which spans all federated regions, by the members' names."""

    region: str
    own: dict[str, Member]
    foreign: dict[str, Member]


class Nomad:
    """One region of a Nomad cluster."""

    def __init__(self, config: NomadCluster, references: ReferenceReader, *, manage: bool = False) -> None:
        """Only a client that may `manage` ever reads the management token."""
        self.config = config
        self._references = references
        self._manage = manage
        self._what = f"nomad {config.name}"

    @cached_property
    def _token(self) -> str:
        what = f"{self._what}: token"
        return http.header(self._references.secret(self.config.token, what), what)

    @cached_property
    def _raft_token(self) -> str:
        management = self.config.management_token if self._manage else None
        what = f"{self._what}: management_token"
        return http.header(self._references.secret(management, what), what) or self._token

    @cached_property
    def _session(self) -> requests.Session:
        secure = self.config.address.startswith("https:")
        context = http.endpoint_tls(self.config, self._references, self._what) if secure else None
        return http.session(context, self.config.server_name)

    def call(self, method: str, *path: str, body: object = None, via: str = "", **query: str) -> Any:
        token = self._raft_token if path[:2] == ("operator", "raft") else self._token
        address = via or self.config.address
        what = f"{self._what}: {method.upper()} {address}/v1/{'/'.join(path)}"
        requester = Requester(address, token=token, region=self.config.region, session=self._session)
        requester.ENDPOINT, *rest = (quote(part, safe="") for part in path)
        try:
            answer = requester.request(*rest, method=method, params=query, json=body, timeout=self.config.timeout)
        except BaseNomadException as error:
            answer = error.nomad_resp
            if not isinstance(answer, requests.Response):
                raise http.unreachable(what, error) from None
        # Autopilot's report on an unhealthy cluster comes with 429.
        if answer.status_code != 200 and (answer.status_code, path[-1]) != (429, "health"):
            raise http.rejected(what, answer.status_code, answer.text, token)
        try:
            return answer.json() if answer.content else None
        except ValueError:
            raise RemoteError(f"{what}: the answer is not JSON; is this Nomad's HTTP port?") from None

    def optional(self, missing: tuple[int, ...], *path: str, **query: str) -> Any:
        try:
            return self.call("get", *path, body=None, **query)
        except RemoteError as error:
            if error.status in missing:
                return None
            raise

    def find(self, kind: str, *path: str, **query: str) -> Json | None:
        """None only on Nomad's own words. A gateway answers 404 too, and so does Nomad for what a token may not see."""
        try:
            found = self.call("get", *path, body=None, **query)
        except RemoteError as error:
            if error.status == 404 and str(error).endswith(f"{kind} not found"):
                return None
            raise
        if not isinstance(found, dict):
            raise self._not_nomads("get", path)
        return found

    def command(self, method: str, *path: str, via: str = "", **query: str) -> None:
        """A write that Nomad answers with no body. So an answer that has one is somebody else's."""
        if self.call(method, *path, body=None, via=via, **query) is not None:
            raise self._not_nomads(method, path)

    def _not_nomads(self, method: str, path: tuple[str, ...]) -> RemoteError:
        what = f"{self._what}: {method.upper()} /v1/{'/'.join(path)}"
        return RemoteError(f"{what}: the answer is not Nomad's; does a gateway answer in its place?")

    def leader(self) -> str:
        """Ask this first: without a leader, other reads hang."""
        return str(self.call("get", "status", "leader", stale="true") or "")

    def leader_known_to(self, server: str, timeout: float) -> str:
        """Asks one server at its own address."""
        direct = copy(self)
        direct.config = self.config.model_copy(update={"timeout": timeout})
        return str(direct.call("get", "status", "leader", via=self._url_of(server), stale="true") or "")

    def _url_of(self, server: str) -> str:
        return f"{self.config.address.partition(':')[0]}://{http.bracketed(server)}:{self.config.server_port}"

    def nodes(self) -> list[Json]:
        return list(self.call("get", "nodes"))

    def node(self, node: str) -> Json | None:
        found = self.find("node", "node", node)
        if found:
            found.pop("SecretID", None)
        return found

    def purge(self, node: str) -> None:
        self.call("put", "node", node, "purge")

    def job(self, namespace: str, name: str) -> Json | None:
        return self.find("job", "job", name, namespace=namespace)

    def allocations_of(self, namespace: str, job: str) -> list[Json]:
        return list(self.call("get", "job", job, "allocations", namespace=namespace))

    def allocations(self) -> dict[str, str]:
        """The status of each allocation that the token may see."""
        found = self.call("get", "allocations", namespace="*", task_states="false")
        return {allocation["ID"]: allocation["ClientStatus"] for allocation in found}

    def allocations_on(self, node: str) -> list[Json]:
        """Each with its job. Nomad leaves out, without a word, those that the token may not see."""
        return list(self.call("get", "node", node, "allocations") or ())

    def reads_every_namespace(self) -> bool:
        """Only a rule for `*` lets a token read a namespace whose name is made up."""
        return self.optional((403,), "allocations", namespace=str(uuid.uuid4())) is not None

    def lacks_allocation(self, allocation: str) -> bool:
        """One that the token may not see is answered with an error too, so only these words count as absence."""
        try:
            self.call("get", "allocation", allocation)
        except RemoteError as error:
            if error.status not in (403, 404, 500):
                raise
            return error.status == 404 and str(error).endswith("alloc not found")
        return False

    def members(self) -> dict[str, Member]:
        """This region's servers."""
        return self.federation().own

    def federation(self) -> Federation:
        answer = self.call("get", "agent", "members")
        federation = Federation(self.config.region or answer["ServerRegion"], own={}, foreign={})
        for found in answer["Members"]:
            tags = found["Tags"]
            if not tags.get("region"):
                continue
            members = federation.own if tags["region"] == federation.region else federation.foreign
            # Before raft protocol 3, a peer's id is its address.
            by_address = int(tags.get("raft_vsn", 3)) < 3
            identity = f"{found['Addr']}:{tags['port']}" if by_address else tags["id"]
            members[found["Name"]] = Member(
                id=identity, name=found["Name"], address=found["Addr"], status=found["Status"], tags=tags
            )
        return federation

    def force_leave(self, name: str, *, prune: bool, at_leader: bool = False) -> None:
        """A client agent does not pass this call on, and a live server refutes its own. The leader does neither."""
        query = {"node": name} | ({"prune": "true"} if prune else {})
        server = self._url_of(host_of(self.leader())) if at_leader else ""
        try:
            self.command("put", "agent", "force-leave", via=server, **query)
        except RemoteError as error:
            if at_leader and error.code == "unreachable":
                self.command("put", "agent", "force-leave", **query)
            elif error.status == 501 and not at_leader:
                self.force_leave(name, prune=prune, at_leader=True)
            else:
                raise

    def autopilot(self) -> list[Json]:
        return list((self.optional((400, 500), "operator", "autopilot", "health") or {}).get("Servers") or ())

    def peers(self, *, health: bool = True) -> list[Peer]:
        if configuration := self.optional((403,), "operator", "raft", "configuration"):
            return peers_from(configuration["Servers"], self.autopilot() if health else ())
        # Without a management token: the peers' addresses are public, and autopilot knows the rest, a little late.
        known = {server["Address"]: server for server in self.autopilot()}
        leader = self.leader()
        servers = [
            {"ID": address, "Voter": True} | known.get(address, {}) | {"Address": address, "Leader": address == leader}
            for address in self.call("get", "status", "peers")
        ]
        return peers_from(servers, list(known.values()))

    def transfer_leadership(self, peer: str) -> None:
        self.call("put", "operator", "raft", "transfer-leadership", id=peer)

    def remove_peer(self, peer: str) -> None:
        try:
            self.command("delete", "operator", "raft", "peer", id=peer)
        except RemoteError as error:
            if error.status == 403:
                raise RemoteError(f"{error}; set management_token, or turn on autopilot's clean-up") from None
            raise
