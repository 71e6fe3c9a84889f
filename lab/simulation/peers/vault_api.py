"""What Vault answers, at the cluster's address and at each node's own. It stands in for an HTTP session."""

import io
import socket
from contextlib import nullcontext
from json import dumps
from types import SimpleNamespace
from urllib.parse import urlsplit

import requests

from fleetmend.core.errors import RemoteError
from lab.simulation.story import broken

HEALTHY_FOR = 8
"""Seconds for which autopilot still calls a killed node healthy."""
THRESHOLD = 10
ECHOES_EVERY = 5
ECHO_SHOWS_FOR = 11
RAFT = "sys/storage/raft"
NO_LEADER = 500, {"errors": ["local node not active but active cluster node not found"]}


class VaultApi(nullcontext):
    """To autopilot, a sealed, a frozen and a killed node look alike. A removal has no guard."""

    def __init__(self, world, cross):
        super().__init__(self)
        self._world = world
        self._raft = world.raft
        self._cross = cross

    def request(self, method, url, json=None, headers=None, timeout=None):
        parts = urlsplit(url)
        path = parts.path.removeprefix("/v1/")

        def answer():
            if parts.hostname == "vault":
                return self._from_the_cluster(method, path, json)
            return self._from_a_node(parts.hostname, path)

        try:
            status, body = self._cross(f"{parts.hostname} {path}", answer, writes=method != "get")
        except RemoteError as error:
            raise requests.ConnectionError(str(error)) from None
        request = SimpleNamespace(method=method.upper(), url=url)
        return SimpleNamespace(status_code=status, text=dumps(body), json=lambda: body, request=request)

    def get(self, url, timeout=None):
        return self.request("get", url)

    def connect(self, target, timeout):
        """A frozen node's kernel still accepts."""
        try:
            node = self._cross(f"connect to {target[0]}", lambda: self._node_at(target[0]))
        except RemoteError:
            node = None
        if node is None:
            raise TimeoutError("timed out")
        return io.BytesIO()

    def look_up(self, name, port, **_):
        if self._world.dns_is_out:
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        if address := self._world.resolve(name):
            return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, 0))]
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    def _node_at(self, address):
        nodes = self._raft.nodes if self._world.setup.in_reach else ()
        return next((node for node in nodes if node.host.address == address and node.listens), None)

    def _from_a_node(self, address, path):
        node = self._node_at(address)
        if node is None or not node.answers:
            raise RemoteError("timed out")
        sealed = node.process != "running" or not node.has_data
        if path == "sys/leader":
            return (503, {"errors": ["Vault is sealed"]}) if sealed else self._leader(self._raft.seat(node.id))
        if path != "sys/health":
            raise broken("nothing else", f"fleetmend asked the node at {address} for {path}")
        removed = node.process == "removed"
        status = 530 if removed else 501 if not node.has_data else 503 if sealed else 429
        return status, {"initialized": node.has_data, "sealed": sealed, "removed_from_cluster": removed}

    def _leader(self, follows):
        leader = follows and self._raft.leader
        return 200, {"ha_enabled": True, "leader_cluster_address": _url(leader) if leader else ""}

    def _from_the_cluster(self, method, path, body):
        if path == "sys/seal-status":
            return 200, {"type": "awskms", "recovery_seal": True, "sealed": False, "storage_type": "raft"}
        if path == "sys/leader":
            return self._leader(follows=True)
        routes = {
            ("get", f"{RAFT}/configuration"): self._configuration,
            ("get", f"{RAFT}/autopilot/state"): self._autopilot,
            ("get", f"{RAFT}/autopilot/configuration"): lambda: {"last_contact_threshold": f"{THRESHOLD}s"},
            ("get", "sys/ha-status"): self._echoes,
            ("post", f"{RAFT}/remove-peer"): lambda: self._remove(body["server_id"]),
            ("put", "sys/step-down"): self._step_down,
        }
        if (method, path) not in routes:
            raise broken("nothing else", f"fleetmend sent {method} {path}, and may only read, remove and hand over")
        if not self._raft.leader:
            return NO_LEADER
        data = routes[method, path]()
        return (204, {}) if data is None else (200, {"data": data})

    def _silence(self, seat):
        return 0 if seat.up else self._world.story.now - seat.contact

    def _configuration(self):
        leader = self._raft.leader
        servers = [
            {"node_id": seat.id, "address": _address(seat), "leader": seat.id == leader.id, "voter": seat.voter}
            for seat in self._raft.seats
        ]
        return {"config": {"servers": servers, "index": 0}}

    def _autopilot(self):
        """A new leader counts each silence from its own election."""
        in_office = self._world.story.now - self._raft.elected_at
        servers = {
            seat.id: {
                "address": _address(seat),
                "node_status": "alive",
                "healthy": self._silence(seat) < HEALTHY_FOR,
                "last_contact": f"{min(self._silence(seat) + THRESHOLD - HEALTHY_FOR, in_office):.3f}s",
            }
            for seat in self._raft.seats
        }
        return {"leader": self._raft.leader.id, "servers": servers}

    def _echoes(self):
        now, leader = self._world.story.now, self._raft.leader
        nodes = [
            {
                "cluster_address": _url(seat),
                "active_node": seat.id == leader.id,
                "last_echo": None if seat.id == leader.id else str((now if seat.up else seat.contact) // ECHOES_EVERY),
            }
            for seat in self._raft.seats
            if self._silence(seat) < ECHO_SHOWS_FOR
        ]
        return {"nodes": nodes}

    def _remove(self, seat_id):
        """An unknown id gets the same answer."""
        if seat := self._raft.seat(seat_id):
            self._raft.remove(seat)

    def _step_down(self):
        """It takes no successor."""
        leader = self._raft.leader
        if others := [seat for seat in self._raft.seats if seat.voter and seat.up and seat.id != leader.id]:
            self._raft.hand_over(others[0])


def _address(seat):
    return f"{seat.known_as}:8201"


def _url(seat):
    return f"https://{_address(seat)}"
