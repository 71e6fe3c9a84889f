"""Puts a simulated cluster under the real adapter: at Vault's sockets and name lookups, or at etcd's transport."""

import socket
from types import SimpleNamespace

from fleetmend.systems import http
from fleetmend.systems.remote.ssm import Ssm
from fleetmend.systems.vault import names, nodes
from lab.simulation.peers.etcd_script import EtcdScript
from lab.simulation.peers.setup import VAULT
from lab.simulation.peers.vault_api import VaultApi


def patches_for(world, cross):
    """Each as an object, a name and a value. `cross(what, effect, writes=...)` makes one call, and may add a fault."""
    if world.setup.system != VAULT:
        script = EtcdScript(world, cross)
        return [(Ssm, "run", script.run), (Ssm, "unreachable", script.unreachable)]
    api = VaultApi(world, cross)
    sockets = SimpleNamespace(**vars(socket) | {"create_connection": api.connect, "getaddrinfo": api.look_up})
    return [
        (http, "session", lambda *_, **__: api),
        (nodes, "socket", sockets),
        (names, "socket", sockets),
        (names, "threading", SimpleNamespace(Thread=_at_once)),
    ]


def _at_once(target, args, daemon):
    return SimpleNamespace(start=lambda: target(*args), join=lambda seconds: None)
