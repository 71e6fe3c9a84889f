"""What fleetmend does about a server that misbehaves."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from fleetmend.app import notifications
from fleetmend.cli.stack import Stack
from fleetmend.core.config import ConsulCluster, KubernetesCluster, NomadCluster, VaultCluster
from fleetmend.core.errors import RemoteError
from fleetmend.systems.aws import Aws
from fleetmend.systems.consul import Consul
from fleetmend.systems.kubernetes import read_listing
from fleetmend.systems.nomad import Nomad
from fleetmend.systems.references import References
from fleetmend.systems.vault.api import Api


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


SIGN_IN = b"<!DOCTYPE html>\n<html><title>Sign in</title><script>let a = {};</script></html>"


def ask(system, address, tmp_path):
    references = References(Aws())
    if system == "kubernetes":
        kubeconfig = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": address}}],
            "users": [{"name": "a", "user": {"token": "hunter2"}}],
        }
        (path := tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        read_listing(KubernetesCluster(kubeconfig=str(path)), references)
    elif system == "a list from consul":
        next(Consul(ConsulCluster(address=address), references).items("health/state/any"))
    elif system == "consul":
        Consul(ConsulCluster(address=address), references).call("get", "status/leader")
    elif system == "nomad":
        Nomad(NomadCluster(address=address), references).call("get", "status", "leader")
    else:
        context = SimpleNamespace(references=references, clock=time.time)
        Api(VaultCluster(address=address, token="hunter2"), context).call("get", "sys/leader")


@pytest.mark.parametrize("status", [200, 302, 403])
@pytest.mark.parametrize("system", ["kubernetes", "consul", "a list from consul", "nomad", "vault"])
def test_a_sign_in_page_gives_its_cause_in_a_line_with_no_markup(server, tmp_path, system, status):
    server.statuses, server.body = [status], SIGN_IN
    with pytest.raises(RemoteError, match=r"^[^<\n]*(web page|the answer is not)[^<\n]*\?$"):
        ask(system, f"http://127.0.0.1:{server.server_port}", tmp_path)


def test_a_sign_in_page_in_the_place_of_aws_gives_its_cause(server, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
    server.statuses, server.body = [200], b"<html><br></html>"
    with pytest.raises(RemoteError, match="the answer is not AWS's"):
        Aws(region="eu-west-1").call("ec2", "describe_instances")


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
