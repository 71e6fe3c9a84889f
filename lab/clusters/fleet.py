"""A Nomad cluster in two Auto Scaling groups, behind a load balancer, and a watch on its health."""

import threading
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace

from lab import LabError
from lab.aws.scaling import Group, Scaling
from lab.clusters.balancer import balancer
from lab.clusters.nomad import NomadCluster


class Fleet:
    def __init__(self, lab, servers=3, clients=3, binary="nomad", **server_settings):
        # Nomad's own grace time: a client must outlast the exit of the server that it talks to.
        patience = {"heartbeat_grace": "10s"} if servers > 1 else {}
        self.nomad = nomad = NomadCluster(lab, servers, binary, **patience | server_settings)
        hosts = [nomad.add(wait=False) for _ in range(clients)]
        nomad.joined(*hosts)
        nomad.settle()
        self.scaling = Scaling(lab)
        self.servers = Group(
            self.scaling, f"{binary}-servers", nomad.servers, partial(nomad.add, server=True, wait=False)
        )
        self.clients = Group(self.scaling, f"{binary}-clients", hosts, partial(nomad.add, wait=False))
        self._address = balancer(lab, lambda: (nomad.seated().address, 4646))

    def settings(self, **changes):
        return self.nomad.settings(address=f"https://{self._address}", **changes)

    @contextmanager
    def watched(self, job):
        """Samples the job's running count, the healthy voters and the leader five times a second."""
        log, over, nomad = SimpleNamespace(running=[], voters=[], leaders=[]), threading.Event(), self.nomad

        def watch():
            while not over.wait(0.2):
                with suppress(OSError, LabError, StopIteration):
                    leader = nomad.leader()
                    log.leaders += [leader] * (log.leaders[-1:] != [leader])
                    peers = nomad.api("GET", "operator/raft/configuration", on=leader)["Servers"]
                    alive = {host.address for host in nomad.live_servers}
                    log.voters.append(sum(peer["Voter"] and peer["Address"].split(":")[0] in alive for peer in peers))
                    log.running.append(len(nomad.running(job)))

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield log
        finally:
            over.set()
            thread.join()
