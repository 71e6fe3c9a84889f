"""Asks a node about itself, at its own address. Anybody may have that address by now, so no token is sent."""

import socket
from enum import Enum, auto
from urllib.parse import urlsplit

import requests

from fleetmend.core.config import VaultCluster
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.systems import http
from fleetmend.systems.vault.api import Api, object_in

CONNECT_SECONDS = 0.5
"""A terminated host refuses nothing, so each look at one takes this long."""
ANSWER_SECONDS = 2


class Found(Enum):
    """What is at a node's address."""

    NOTHING = auto()
    LISTENER = auto()
    """It accepts a connection, and gives no answer that can be trusted: it is frozen, say, or has another CA."""
    SEALED = auto()
    UNSEALED = auto()
    WITHOUT_RAFT_DATA = auto()
    """A Vault that is not initialised, or that knows that it was removed."""


def host_in(url: str) -> str:
    """Of a URL, or of raft's `host:port`."""
    return urlsplit(url if "//" in url else f"//{url}").hostname or ""


class Nodes:
    """The nodes of one cluster. Each is given by the `host` that raft has for it, and the `address` of that."""

    def __init__(self, config: VaultCluster, api: Api) -> None:
        self._config = config
        self._api = api

    def found_at(self, host: str, address: str) -> Found:
        try:
            health = self._ask(host, address, "sys/health")
        except RemoteError as error:
            return Found.NOTHING if error.code == "closed" else Found.LISTENER
        if not isinstance(health.get("sealed"), bool):
            return Found.LISTENER
        if health.get("initialized") is False or health.get("removed_from_cluster") is True:
            return Found.WITHOUT_RAFT_DATA
        return Found.SEALED if health["sealed"] else Found.UNSEALED

    def leader_of(self, host: str, address: str) -> str:
        """The host that it follows. Empty if it is sealed or knows no leader. Raises if it is out of reach."""
        answer = self._ask(host, address, "sys/leader")
        if "ha_enabled" not in answer and "Vault is sealed" not in str(answer.get("errors")):
            raise RemoteError(f"{host}: port {self._config.node_port} does not answer as Vault does")
        return host_in(answer.get("leader_cluster_address", ""))

    def _ask(self, host: str, address: str, path: str) -> Json:
        """The body, whatever the status."""
        config, tls = self._config, self._api.tls
        what = f"{host}: port {config.node_port}"
        try:
            socket.create_connection((address, config.node_port), CONNECT_SECONDS).close()
        except OSError as error:
            raise RemoteError(f"{what}: {error}", code="closed") from None
        url = f"{'https' if tls else 'http'}://{http.bracketed(address)}:{config.node_port}/v1/{path}"
        # A node's certificate has the cluster's name, or its own.
        for name in dict.fromkeys((config.server_name or host_in(config.address), host)):
            try:
                with http.session(tls, name, retries=False) as session:
                    return object_in(session.get(url, timeout=ANSWER_SECONDS))
            except requests.RequestException as error:
                failure = http.unreachable(what, error)
            if failure.code != "tls":
                break
        raise failure
