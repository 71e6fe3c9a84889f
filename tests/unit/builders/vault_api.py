"""Three Vault nodes and their load balancer, as HTTP servers on loopback that answer from tables."""

import json
import threading
from collections import namedtuple
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from fleetmend.core.config import VaultCluster
from fleetmend.systems.aws import Aws
from fleetmend.systems.references import References
from fleetmend.systems.vault import CONFIGURATION, Vault
from fleetmend.systems.vault.autopilot import SETTINGS, STATE
from fleetmend.systems.vault.probe import HA_STATUS

TOKEN = "hvs.hunter2"
HOSTS = {"a": "127.0.9.1", "b": "127.0.9.2", "c": "127.0.9.3"}
FROZEN = object()
"""In place of an answer."""
Call = namedtuple("Call", "method path token body")


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(
            self.command, self.path.removeprefix("/v1/"), self.headers["X-Vault-Token"], json.loads(sent or "0")
        )
        self.server.calls.append(call)
        answer = self.server.answers[call.path]
        answer = answer(call) if callable(answer) else answer
        if answer is FROZEN:
            self.server.over.wait()
            return
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        self.send_response(status)
        self.send_header("Location", "/v1/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_):
        """Nothing is printed."""


class Server(ThreadingHTTPServer):
    """`answers` has a body for each path, or a status and a body, or a function of the call that gives either."""

    def __init__(self, host, port, answers):
        super().__init__((host, port), _Handler)
        self.answers, self.calls, self.over = answers, [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.002,)).start()

    def close(self):
        self.over.set()
        self.shutdown()
        self.server_close()

    def calls_to(self, path):
        return [call for call in self.calls if call.path == path]


def in_turn(*answers):
    """The last one is repeated."""
    left = list(answers)
    return lambda _call: left.pop(0) if len(left) > 1 else left[0]


def led_by(name):
    return {"ha_enabled": True, "leader_cluster_address": f"https://{HOSTS[name]}:8201" if name else ""}


def echoes(leader="a", **times):
    nodes = [
        {"cluster_address": f"https://{host}:8201", "active_node": name == leader, "last_echo": times.get(name)}
        for name, host in HOSTS.items()
    ]
    return {"data": {"nodes": nodes}}


class FakeVault(ExitStack):
    """It begins healthy, and `a` leads."""

    def __init__(self):
        super().__init__()
        self.now = 0
        self.seal = {"type": "awskms", "storage_type": "raft", "sealed": False}
        self.seats = {
            name: {"node_id": name, "address": f"{host}:8201", "voter": True, "leader": name == "a"}
            for name, host in HOSTS.items()
        }
        self.reports = {
            name: {"address": seat["address"], "healthy": True, "last_contact": "1.5s"}
            for name, seat in self.seats.items()
        }
        answers = {
            "sys/seal-status": self.seal,
            "sys/leader": led_by("a"),
            CONFIGURATION: lambda _call: {"data": {"config": {"servers": list(self.seats.values())}}},
            STATE: {"data": {"leader": "a", "servers": self.reports}},
            SETTINGS: {"data": {"last_contact_threshold": "10s"}},
            HA_STATUS: echoes(b="10:00:00", c="10:00:00"),
        }
        self.front = self._serve("127.0.0.1", 0, answers)
        unsealed = {"sys/health": (429, {"initialized": True, "sealed": False}), "sys/leader": led_by("a")}
        self.nodes = {name: self._serve(host, self.front.server_port, dict(unsealed)) for name, host in HOSTS.items()}

    def _serve(self, host, port, answers):
        server = Server(host, port, answers)
        self.callback(server.close)
        return server

    def miss(self, name):
        """Autopilot has not heard from it for too long."""
        self.reports[name] |= {"healthy": False, "last_contact": "1m0.5s"}

    def rename(self, name, host):
        self.seats[name]["address"] = self.reports[name]["address"] = f"{host}:8201"

    def context(self, **settings):
        port = self.front.server_port
        config = VaultCluster(**{"address": f"127.0.0.1:{port}", "token": TOKEN, "node_port": port} | settings)
        return SimpleNamespace(
            config=SimpleNamespace(vault=[config]), references=References(Aws()), clock=lambda: self.now
        )

    def adapter(self, **settings):
        context = self.context(**settings)
        return Vault(context.config.vault[0], context)
