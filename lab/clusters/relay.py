"""An HTTP server between the product and a real one, for what the lab's programs cannot be made to say."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import requests


@dataclass
class Answer:
    status: int
    body: object
    """Text is sent as it is, None as nothing, and anything else as JSON."""
    headers: dict = field(default_factory=dict)


@dataclass
class Call:
    method: str
    path: str
    """As it was sent, less a leading /v1/."""
    query: dict
    body: object
    token: str

    def send_to(self, host, token=None):
        """The answer of the Consul agent on that host."""
        with requests.Session() as session:
            session.trust_env = False
            url = f"http://{host.address}:8500/v1/{self.path}"
            headers = {"X-Consul-Token": self.token if token is None else token}
            sent = session.request(self.method, url, params=self.query, json=self.body, headers=headers, timeout=30)
        is_json = sent.text.lstrip().startswith(("{", "["))
        return Answer(sent.status_code, sent.json() if is_json else sent.text or None)


class Relay:
    """`answer` turns each `Call` into an `Answer`, and may be replaced while the relay runs."""

    def __init__(self, lab, answer, address="127.0.0.1", port=0):
        self.answer, self.bytes_sent, relay = answer, 0, self

        class Handler(BaseHTTPRequestHandler):
            def handle_call(self):
                url, raw = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
                query, token = dict(parse_qsl(url.query)), self.headers.get("X-Consul-Token", "")
                call = Call(self.command, url.path.removeprefix("/v1/"), query, json.loads(raw or "null"), token)
                given = relay.answer(call)
                text = (
                    given.body if isinstance(given.body, str) else "" if given.body is None else json.dumps(given.body)
                )
                relay.bytes_sent += len(text)
                self.send_response(given.status)
                for name, value in given.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(text.encode())

            do_GET = do_PUT = do_POST = do_DELETE = handle_call

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((address, port), Handler, bind_and_activate=False)
        self._server.request_queue_size = 128  # The product calls from several threads at once.
        self._server.server_bind()
        self._server.server_activate()
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.address = f"{address}:{self._server.server_port}"
        lab.closing.callback(self.close)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
