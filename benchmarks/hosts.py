"""From a cold handler that gets one message of a quiet queue to a clean cluster, which has noticed the death."""

import json
import signal

from benchmarks import figure, spread
from lab.aws.events import about
from lab.aws.stack import Stack
from lab.clusters.consul import ConsulCluster
from lab.clusters.nomad import REGION, NomadCluster
from lab.process import until


def clean(built, stack, fix, host, listed):
    assert listed()
    message = {"messageId": "1", "receiptHandle": "1", "body": json.dumps(about(host))}
    ran = built.invoke(stack, fix, {"Records": [message]})
    assert ran["reply"] == {"batchItemFailures": []}, ran["reply"]
    until(lambda: not listed(), "gossip to carry the removal from the server that was asked to the others")
    return ran["seconds"]


def measure(lab, built):
    consul = ConsulCluster(lab, servers=3)
    hosts = [consul.add() for _ in range(5)]
    stack = Stack(lab, {"consul": [consul.settings()]})
    stack.invoke("consul-hosts", {})
    for host in hosts:
        host.terminate()
    consul.noticed(*hosts)
    times = [clean(built, stack, "consul-hosts", h, lambda h=h: h.consul_name in consul.members()) for h in hosts]
    figure("`consul-hosts`, one client", spread(times))
    for host in consul.servers:
        host.terminate()

    nomad = NomadCluster(lab, servers=4)
    nomad.autopilot(False)
    servers, clients = [nomad.add(server=True) for _ in range(3)], [nomad.add() for _ in range(5)]
    departed = [nomad.add(server=True) for _ in range(3)]
    stack = Stack(lab, {"nomad": [nomad.settings()]})
    stack.invoke("ledger", {})
    for host in departed:
        host.terminate(signal.SIGINT)
    for host in servers + clients:
        host.terminate()
    nomad.noticed(*servers, *clients)
    times = [clean(built, stack, "nomad-clients", h, lambda h=h: nomad.status(h)) for h in clients]
    figure("`nomad-clients`, one client", spread(times))

    def server(host):
        return clean(built, stack, "nomad-servers", host, lambda: f"{host.nomad_name}.{REGION}" in nomad.members())

    figure("`nomad-servers`, one failed server that is still a voter", spread([server(host) for host in servers]))
    figure("`nomad-servers`, one server that has left raft", spread([server(host) for host in departed]))
