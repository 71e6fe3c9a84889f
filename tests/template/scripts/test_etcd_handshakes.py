"""Only a lasting TLS alert is a refusal. A port of our own plays what a real etcd cannot be made to do."""

import socket
import ssl
import struct
import threading
from contextlib import contextmanager, suppress
from itertools import chain, repeat

import pytest

from fleetmend.systems.etcd import Handshake
from tests.template.scripts.etcd_host import NEW, OLD


def tls(connection, trusting):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    OLD.issue_cert("etcd.internal").configure_cert(context)
    trusting.configure_trust(context)
    return context.wrap_socket(connection.dup(), server_side=True)


def drain(connection):
    """A close with unread data would be a reset."""
    while connection.recv(4096):
        pass


def answer(connection):
    with tls(connection, trusting=OLD) as secured:
        secured.recv(4096)
        secured.sendall(b"HTTP/1.0 200 OK\r\n\r\n")


def alert(connection):
    with suppress(ssl.SSLError):
        tls(connection, trusting=NEW)
    drain(connection)


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def close(connection):
    with tls(connection, trusting=OLD) as secured:
        secured.unwrap()


def internal_error(connection):
    connection.sendall(bytes([21, 3, 3, 0, 2, 2, 80]))
    drain(connection)


def plain_http(connection):
    connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
    drain(connection)


def silence(connection):
    drain(connection)


@contextmanager
def port(behaviours):
    """The first connection reads the served certificate. Each other gets the next behaviour; the last one lasts."""

    def serve():
        for behave in chain([answer], behaviours, repeat(behaviours[-1])):
            try:
                connection, _ = server.accept()
            except OSError:
                return
            with connection, suppress(OSError):
                behave(connection)

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield server.getsockname()[1]
        finally:
            server.shutdown(socket.SHUT_RDWR)
            thread.join()


@pytest.mark.parametrize(
    ("behaviours", "expected"),
    [
        ([answer], Handshake.ACCEPTED),
        ([reset, answer], Handshake.ACCEPTED),
        ([alert, alert, alert, answer], Handshake.ACCEPTED),
        ([alert], Handshake.REFUSED),
        ([reset, reset, alert], Handshake.REFUSED),
        ([alert, alert, alert, reset], Handshake.UNKNOWN),
        ([reset], Handshake.UNKNOWN),
        ([close], Handshake.UNKNOWN),
        ([silence], Handshake.UNKNOWN),
        ([internal_error], Handshake.UNKNOWN),
        ([plain_http], Handshake.UNKNOWN),
    ],
    ids=lambda value: ", ".join(behave.__name__ for behave in value) if isinstance(value, list) else value.name,
)
def test_what_a_port_s_behaviour_counts_as(etcd_host, behaviours, expected):
    with port(behaviours) as number:
        etcd_host.configure(peer_port=number)
        assert etcd_host.inspect().sides["peer"].handshake == expected
