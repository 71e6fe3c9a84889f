"""A raft without gossip that removes whatever it is told to, and its hosts. The peers are a, b and c, and a leads."""

from dataclasses import replace
from ipaddress import IPv4Network

from fleetmend.core.config import Config
from fleetmend.core.engine import Engine
from fleetmend.core.hosts import Instance, Interface, Subnet
from fleetmend.core.model import Request, new_run
from fleetmend.fixes.shared.peers.fix import PeerFix
from fleetmend.fixes.shared.peers.participant import PeerParticipant
from fleetmend.systems.peers import PeerCluster, RaftPeer, Reading
from lab.simulation.context import context_over
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW
from tests.unit.builders.nomad_api import Ec2

SILENT = {"life": "", "doubt": "does not answer"}
HEALTHY = {"life": "healthy", "doubt": ""}


def instance_of(name):
    return f"i-{name.encode().hex():0>17}"


class Vpc(Ec2):
    def subnets(self):
        return [Subnet(IPv4Network("10.0.0.0/24"), "vpc-1", "me")]

    def interfaces(self):
        return {host.address: [Interface("eni", "vpc-1", "me", host.since)] for host in self.instances.values()}


class CleanUp(PeerFix):
    name = "vault-peers"
    action = "remove-peer"


class Cluster(PeerCluster):
    system = "vault"

    def __init__(self, names="abc", **settings):
        self.whole_config = Config(vault=[{"address": "vault"} | settings])
        (self.config,) = self.whole_config.vault
        self.now, self.store, self.ec2 = NOW, MemoryStore(), Vpc()
        self.peers, self.facts, self.calls = {}, {}, []
        self.fail_the_probe, self.possible_hosts, self.stays_because = set(), None, ""
        self.after_the_plan = lambda: None
        for name in names:
            self.join(name, self.launch(name), leader=name == names[0])

    # What a test does

    def launch(self, name, address=None, **fields):
        address = address or f"10.0.0.{len(self.ec2.instances) + 1}"
        self.ec2.instances[name] = Instance(instance_of(name), "running", address, since=self.now, **fields)
        return address

    def join(self, peer, address, **fields):
        self.peers[peer] = RaftPeer(
            **{"id": peer, "name": peer, "host": address, "address": address} | HEALTHY | fields
        )

    def change(self, peer, **fields):
        self.peers[peer] = replace(self.peers[peer], **fields)

    def change_host(self, name, **fields):
        self.ec2.instances[name] = replace(self.ec2.instances[name], **fields)

    def terminate(self, name, **peer):
        self.change_host(name, state="terminated", address="", tags={})
        self.change(name, **SILENT | peer)

    def forget(self, name):
        self.change(name, **SILENT)
        del self.ec2.instances[name]

    def context(self):
        context = context_over(self.whole_config, self.store, provider=self.ec2, clock=lambda: self.now)
        context.run_id = self.run_id = new_run(self.now)
        return context

    def run(self, *named, mode="apply", **request):
        def progress(text):
            if ": 0 of " in text:
                self.after_the_plan()

        context, request = self.context(), Request(mode=mode, instance_ids=list(map(instance_of, named)), **request)
        engine = Engine(context.config, self.store, self.now + 180, context.clock, progress)
        return engine.run(context.run_id, request, [CleanUp(self, context, request)]).results[0]

    def swept(self):
        self.run(mode="plan")
        self.now += 1
        return self

    def participant(self):
        return PeerParticipant(self, CleanUp, self.context())

    def look(self, *names, leaving=False, shared=()):
        hosts = [self.ec2.instances[name] for name in names]
        return self.participant().look(hosts, leaving=[hosts[0].id] if leaving else [], shared=shared)

    # The adapter

    def read(self):
        self.calls.append("read")
        return Reading(peers=list(self.peers.values()), **self.facts)

    def probe(self, reading):
        doubted = [replace(peer, doubt="fails") if peer.id in self.fail_the_probe else peer for peer in reading.peers]
        return replace(reading, peers=doubted)

    def remove_seat(self, peer):
        return bool(self.peers.pop(peer.id))

    def hand_over(self, leader, successor):
        if not self.stays_because:
            self.change(leader.id, leader=False)
            self.change(successor.id, leader=True)
        return self.stays_because

    def removal_command(self, peer):
        return f"vault operator raft remove-peer {peer.id}"

    def instances(self):
        self.calls.append("instances")
        return self.possible_hosts
