"""A timeout covers the whole call. Each reply here would arrive whole and valid, if its reader waited long enough."""

import base64
import json
import socketserver
import ssl
import threading
from contextlib import suppress

import pytest
import trustme

from fleetmend.app import notifications
from fleetmend.core.config import ConsulCluster, KubernetesCluster, NomadCluster
from fleetmend.core.errors import RemoteError
from fleetmend.systems import http, kubernetes, time_limit
from fleetmend.systems.aws import Aws
from fleetmend.systems.consul import Consul
from fleetmend.systems.nomad import Nomad
from fleetmend.systems.references import References

LIMIT = 0.2
PAUSE = 0.02
"""Between two pieces of a reply: far too short for a timeout that starts again with each."""
OK = b"HTTP/1.1 200 OK\r\n"
TRICKLES = {
    "headers": [OK + b"X-Slow: ", *[b"."] * 200, b"\r\nContent-Length: 2\r\n\r\n[]"],
    "body": [OK + b"Content-Length: 202\r\n\r\n[", *[b" "] * 200, b"]"],
    "chunks": [OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\n[\r\n", *[b"1\r\n \r\n"] * 200, b"1\r\n]\r\n0\r\n\r\n"],
    "body with no length": [OK + b"Connection: close\r\n\r\n[", *[b" "] * 200, b"]"],
}


class Trickle(socketserver.BaseRequestHandler):
    """Sends the server's `pieces`, with a pause after each."""

    def handle(self):
        with suppress(OSError):
            peer = self.server.tls.wrap_socket(self.request, server_side=True) if self.server.tls else self.request
            with peer:
                peer.recv(65536)
                self.server.calls += 1
                for piece in self.server.pieces:
                    peer.sendall(piece)
                    if self.server.over.wait(PAUSE):
                        return


@pytest.fixture
def server():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Trickle) as made:
        made.calls, made.tls, made.over = 0, None, threading.Event()
        made.address = f"127.0.0.1:{made.server_address[1]}"
        threading.Thread(target=made.serve_forever, args=(0.01,)).start()
        yield made
        made.over.set()
        made.shutdown()


def consul(address, timeout=LIMIT, **settings):
    return Consul(ConsulCluster(address=address, timeout=timeout, **settings), References(Aws()))


def nomad(address):
    return Nomad(NomadCluster(address=address, timeout=LIMIT), References(Aws()))


CALLS = {
    "a read of Consul": lambda address: consul(address).get("thing"),
    "a write to Consul": lambda address: consul(address).call("put", "thing"),
    "a listing of Consul": lambda address: list(consul(address).items("thing")),
    "Nomad": lambda address: nomad(address).call("get", "thing"),
}


@pytest.mark.parametrize("trickle", TRICKLES)
@pytest.mark.parametrize("call", CALLS)
def test_a_reply_that_trickles_times_out_and_is_not_asked_for_again(server, call, trickle):
    server.pieces = TRICKLES[trickle]
    with pytest.raises(RemoteError, match="timed out"):
        CALLS[call](server.address)
    assert server.calls <= 1


@pytest.mark.parametrize("trickle", ["headers", "body"])
def test_a_webhook_that_trickles(server, monkeypatch, trickle):
    server.pieces = TRICKLES[trickle]
    monkeypatch.setattr(notifications, "WEBHOOK_TIMEOUT", LIMIT)
    with pytest.raises(RemoteError, match="the webhook"):
        notifications._post(f"http://{server.address}/hook", "news")


@pytest.mark.parametrize("trickle", ["headers", "body"])
def test_kubernetes_that_trickles_over_tls(server, monkeypatch, tmp_path, trickle):
    server.pieces, server.tls = TRICKLES[trickle], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").configure_cert(server.tls)
    trusted = base64.b64encode(authority.cert_pem.bytes()).decode()
    cluster = {"server": f"https://{server.address}", "certificate-authority-data": trusted}
    kubeconfig = {
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": "lab"}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    monkeypatch.setattr(kubernetes, "TIMEOUT", LIMIT)
    with pytest.raises(RemoteError, match="timed out"):
        kubernetes.read_listing(KubernetesCluster(kubeconfig=str(tmp_path / "kubeconfig")), References(Aws()))


def test_retries_share_the_limit(server):
    """Each refusal takes 0.3 s of the 0.5, so there is no time for a third try."""
    server.pieces = [b"HTTP/1.1 503 Busy\r\nX-Slow: ", *[b"."] * 14, b"\r\nConnection: close\r\n\r\n"]
    with pytest.raises(RemoteError):
        consul(server.address, timeout=0.5).get("thing")
    assert server.calls <= 2


@pytest.fixture
def catalog(server, monkeypatch):
    """A listing that takes twice its limit, and arrives a thousand times faster than it must."""
    item = json.dumps({"filler": "x" * 10_000}).encode()
    server.pieces = [OK + b"Connection: close\r\n\r\n[", *[item + b","] * 50, item + b"]"]
    monkeypatch.setattr(time_limit, "STREAM_RATE", 500)
    return consul(server.address, timeout=0.5)


def test_a_large_listing_earns_the_time_that_it_needs(catalog):
    assert len(list(catalog.items("thing"))) == 51


def test_a_listing_cannot_earn_time_for_ever(catalog, monkeypatch):
    monkeypatch.setattr(time_limit, "STREAM_EXTRA", 0.1)
    with pytest.raises(RemoteError, match="timed out"):
        list(catalog.items("thing"))


def test_a_reply_that_is_read_whole_earns_none(catalog):
    with pytest.raises(RemoteError, match="timed out"):
        catalog.get("thing")


def test_a_call_with_no_timeout_still_works(server):
    server.pieces = [OK + b"Content-Length: 2\r\n\r\n[]"]
    with http.session(None) as session:
        assert session.get(f"http://{server.address}").json() == []
