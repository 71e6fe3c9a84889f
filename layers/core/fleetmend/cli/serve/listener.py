"""Answers /healthz and /metrics. It is handed nothing with which a request could change anything."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Self

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from fleetmend.core.errors import UsageError
from fleetmend.systems.http import bracketed

_TEXT = "text/plain; charset=utf-8"


class Listener(ThreadingTCPServer):
    """`health` says what is wrong with the process, or nothing."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, address: tuple[str, int], *, health: Callable[[], str], registry: CollectorRegistry) -> None:
        self.health = health
        self.registry = registry
        host, port = address
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            where = f"{bracketed(host)}:{port}"
            raise UsageError(f"cannot listen on {where}: {error.strerror}. Give --listen another address") from None

    @property
    def address(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"{bracketed(host)}:{port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.2,), name="listener", daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    """Any method but these two gets HTTP 501."""

    server: Listener
    timeout = 5

    def handle(self) -> None:
        with suppress(ConnectionError):  # The client has gone.
            super().handle()

    def do_GET(self) -> None:
        status, content_type, body = self._answer()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _answer(self) -> tuple[HTTPStatus, str, bytes]:
        match self.path.partition("?")[0]:
            case "/healthz":
                if objection := self.server.health():
                    return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, f"{objection}\n".encode()
                return HTTPStatus.OK, _TEXT, b"ok\n"
            case "/metrics":
                encode, content_type = choose_encoder(self.headers.get("Accept", ""))
                return HTTPStatus.OK, content_type, encode(self.server.registry)
        return HTTPStatus.NOT_FOUND, _TEXT, b"there are only /healthz and /metrics\n"

    def version_string(self) -> str:
        return "fleetmend"

    def log_message(self, format: str, *arguments: object) -> None:
        """A probe is not worth a line."""
