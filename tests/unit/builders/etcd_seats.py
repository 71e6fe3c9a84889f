"""etcd's hosts as seats.sh shows them, with no process: `Hosts().read()`."""

import json
from dataclasses import replace
from types import SimpleNamespace

from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import NO_SUCH_HOST, Instance
from fleetmend.systems.etcd.seats import EtcdSeats
from lab.simulation.context import context_over
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW

IDS = {"a": "ffffffffffffff01", "b": "b2", "c": "c3"}
"""A float would round the first."""
ADDRESSES = {"a": "10.0.0.1", "b": "10.0.0.2", "c": "10.0.0.3"}
INSTANCES = {name: f"i-{name * 17}" for name in IDS}


def peer_url(name):
    return f"http://{ADDRESSES[name]}:2380"


class Hosts:
    """Three healthy members, of which `a` leads. It stands in for EC2 and for the transport."""

    def __init__(self, **settings):
        self.instances = {name: Instance(INSTANCES[name], "running", ADDRESSES[name]) for name in IDS}
        self.members = {name: {"id": int(IDS[name], 16), "name": name, "peerURLs": [peer_url(name)]} for name in IDS}
        self.own = {name: f"healthy led id={IDS[name]}" for name in IDS}
        self.own["a"] += " leads"
        self.clusters, self.processes = dict.fromkeys(IDS, "ours"), set(IDS)
        self.more = {name: [] for name in IDS}
        """Further lines in each host's reading."""
        self.errors, self.sent = {}, []
        self.change = lambda: "accepted"
        """Gives what a removal or a hand-over prints."""
        config = Config(etcd=[{"members": "remove"} | settings])
        context = context_over(config, MemoryStore(), clock=lambda: NOW, provider=self._provider())
        self.context = replace(context, transport=lambda script: self)
        self.seats = EtcdSeats(config.etcd[0], self.context)

    def read(self):
        return {peer.name: peer for peer in self.seats.read().peers}

    def stop_etcd(self, name):
        self.own[name] = ""
        self.processes.discard(name)

    def terminate(self, name):
        self.stop_etcd(name)
        del self.instances[name]

    def exempt(self, name):
        self.instances[name] = replace(self.instances[name], tags={"fleetmend": "ignore"})

    def listing(self):
        return f"members {json.dumps({'members': list(self.members.values())})}"

    def unreachable(self, hosts):
        return {}

    def run(self, instance, parameters):
        name = instance[-1]
        self.sent.append((name, parameters))
        if name in self.errors:
            raise self.errors[name]
        process = f"process {7 if name in self.processes else ''}"
        match parameters["Operation"]:
            case "locate":
                running = int(name in self.processes)
                lines = [f"address {ADDRESSES[name]}", f"sockets {running}", f"etcds {running}", process]
                return "\n".join(lines + ["pid 7"] * running)
            case "read" if self.own[name]:
                lines = [f"own {self.own[name]}", f"cluster {self.clusters[name]}", self.listing()]
                return "\n".join(lines + self.more[name])
            case "read":
                return process
        return f"{self.change()}\n{self.listing()}"

    def _provider(self):
        def select(ids, tags):
            if not self.instances:
                raise RemoteError("no instance", code=NO_SUCH_HOST)
            return list(self.instances.values())

        return SimpleNamespace(select=select, own=lambda ids: [one for one in self.instances.values() if one.id in ids])
