"""What fleetmend does about a server that misbehaves."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fleetmend.app import notifications
from fleetmend.cli.stack import Stack
from fleetmend.core.config import ConsulCluster, NomadCluster
from fleetmend.core.errors import RemoteError
from fleetmend.systems.aws import Aws
from fleetmend.systems.consul import Consul
from fleetmend.systems.nomad import Nomad
from fleetmend.systems.references import References


class Scripted(BaseHTTPRequestHandler):
    """Answers with the server's `statuses` in turn, and repeats the last. None stands for no answer."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self.command)
        status = self.server.statuses[min(len(self.server.seen), len(self.server.statuses)) - 1]
        if status is None:
            self.server.over.wait()
            return
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(self.server.body)

    do_GET = do_PUT = do_POST = answer


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as made:
        made.seen, made.over = [], threading.Event()
        made.body = b'"bad token hunter2"'
        threading.Thread(target=made.serve_forever, args=(0.01,)).start()
        yield made
        made.over.set()
        made.shutdown()


@pytest.fixture(params=[(Consul, ConsulCluster), (Nomad, NomadCluster)], ids=["consul", "nomad"])
def client(request, server, monkeypatch):
    for name in ("CONSUL_HTTP_ADDR", "NOMAD_ADDR", "HTTP_PROXY"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    adapter, config = request.param
    return adapter(config(address=f"127.0.0.1:{server.server_port}", token="hunter2", timeout=30), References(Aws()))


@pytest.mark.parametrize(
    ("method", "status", "sent", "cause"),
    [
        ("put", 301, 1, "HTTP 301"),
        ("get", 307, 1, "HTTP 307"),
        ("get", 503, 3, "HTTP 503"),
        ("put", 503, 1, "HTTP 503"),
        ("get", 403, 1, r"HTTP 403 .bad token \[token\]"),
        ("get", None, 1, "timed out"),
        ("put", None, 1, "timed out"),
    ],
)
def test_no_redirect_is_followed_no_write_is_repeated_and_no_wait_is_endless(
    server, client, method, status, sent, cause
):
    server.statuses = [status]
    if status is None:  # The limit covers the retries too, so it is short only where it is meant to pass.
        client.config = client.config.model_copy(update={"timeout": 0.3})
    with pytest.raises(RemoteError, match=cause):
        client.call(method, "thing")
    assert server.seen == [method.upper()] * sent


def test_a_throttled_read_is_tried_again(server, client):
    server.statuses = [429, 200]
    assert client.call("get", "thing") == "bad token hunter2"


def test_a_webhook_is_not_followed_elsewhere_and_its_url_stays_secret(server):
    server.statuses = [307]
    with pytest.raises(RemoteError, match=r"^the webhook: HTTP 307$"):
        notifications._post(f"http://127.0.0.1:{server.server_port}/hunter2", "news")
    assert server.seen == ["POST"]


def test_a_call_of_a_stacks_function_is_not_repeated(server, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
    outputs = [{"OutputKey": "Table", "OutputValue": "table"}, {"OutputKey": "Fixes", "OutputValue": "fixes: ledger"}]
    with monkeypatch.context() as cloudformation:
        cloudformation.setattr(Aws, "call", lambda *_, **__: {"Stacks": [{"StackName": "main", "Outputs": outputs}]})
        stack = Stack("main")
    server.statuses, server.body = [503], b"{}"
    with pytest.raises(RemoteError, match="503"):
        stack.invoke("ledger", {})
    assert server.seen == ["POST"]
