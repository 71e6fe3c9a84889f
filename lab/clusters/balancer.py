"""A TCP load balancer, so that a cluster's address outlives its servers."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


def balancer(lab, target):
    """Returns its address. `target()` gives the host and port for each new connection."""

    class Relay(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(target()) as far:
                while True:
                    for side in select.select([self.request, far], [], [])[0]:
                        if not (data := side.recv(65536)):
                            return
                        (far if side is self.request else self.request).sendall(data)

    server = ThreadingTCPServer(("127.0.0.1", 0), Relay)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    lab.closing.callback(server.server_close)
    lab.closing.callback(server.shutdown)
    return f"127.0.0.1:{server.server_address[1]}"
