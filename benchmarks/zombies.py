"""Superseded zombies among four times as many instances, beside three other ways to remove them."""

import subprocess
import time

import requests

from benchmarks import figure
from fleetmend.core.values import chunks
from lab.aws.stack import Stack
from lab.clusters.consul import ConsulCluster
from lab.programs import program

SERVICES, NODES, CLI_SAMPLE = 20, 200, 100


class Catalog:
    def __init__(self, consul):
        self.url, self.session = f"http://{consul.servers[0].address}:8500", requests.Session()
        self.session.trust_env, self.session.headers["X-Consul-Token"] = False, consul.root_token
        self.transact(
            [{"Node": {"Verb": "set", "Node": {"Node": f"n{n}", "Address": "10.0.0.1"}}} for n in range(NODES)]
        )

    def put(self, path, body):
        self.session.put(f"{self.url}/v1/{path}", json=body).raise_for_status()

    def transact(self, operations):
        for chunk in chunks(operations, 64):
            self.put("txn", chunk)

    def fill(self, count, status):
        operations = []
        for n in range(count):
            node, instance, meta = f"n{n % NODES}", f"{status}-{n}", {"pod-name": f"p{n}", "k8s-namespace": "default"}
            address = f"10.{10 * (status == 'passing') + (n >> 16)}.{n >> 8 & 255}.{n & 255}"
            service = {"ID": instance, "Service": f"s{n % SERVICES}", "Address": address, "Meta": meta}
            check = {"Node": node, "CheckID": instance, "Name": "ready", "Status": status, "ServiceID": instance}
            operations.append({"Service": {"Verb": "set", "Node": node, "Service": service}})
            operations.append({"Check": {"Verb": "set", "Check": check}})
        self.transact(operations)

    def count(self, status):
        return sum(
            bool(check["ServiceID"]) for check in self.session.get(f"{self.url}/v1/health/state/{status}").json()
        )

    def supersede(self, count):
        """Zombies, and then their successors, which must be the newer entries."""
        self.fill(count, "critical")
        self.transact(deletions(count, "passing"))
        self.fill(count, "passing")

    def timed(self, zombies, remove):
        self.supersede(zombies)
        started = time.perf_counter()
        result = remove()
        seconds = time.perf_counter() - started
        assert (self.count("critical"), self.count("passing")) == (0, 3 * zombies)
        return seconds, result


def deletions(count, status):
    services = ({"ID": f"{status}-{n}", "Service": f"s{n % SERVICES}"} for n in range(count))
    return [
        {"Service": {"Verb": "delete", "Node": f"n{n % NODES}", "Service": service}}
        for n, service in enumerate(services)
    ]


def cli_loop(consul, catalog, zombies):
    """The command reaches only services that an agent owns, so a sample of those is timed and scaled."""
    for n in range(CLI_SAMPLE):
        catalog.put("agent/service/register", {"ID": f"cli-{n}", "Name": "cli"})
    env, started = {"CONSUL_HTTP_ADDR": catalog.url, "CONSUL_HTTP_TOKEN": consul.root_token}, time.perf_counter()
    for n in range(CLI_SAMPLE):
        command = [program("consul"), "services", "deregister", f"-id=cli-{n}"]
        subprocess.run(command, env=env, check=True, capture_output=True)
    return (time.perf_counter() - started) * zombies / CLI_SAMPLE


def passes(built, stack, lifetime=None):
    runs = [built.invoke(stack, "consul-zombies", {}, lifetime)]
    while runs[-1]["reply"]["status"] == "waiting":
        runs.append(built.invoke(stack, "consul-zombies", {}, lifetime))
    assert runs[-1]["reply"]["status"] == "done", runs[-1]["reply"]
    return runs


def measure(lab, built):
    consul = ConsulCluster(lab)
    catalog, stack = Catalog(consul), Stack(lab, {"consul": [consul.settings()]})

    def cost(lifetime=None):
        runs = passes(built, stack, lifetime)
        return sum(ran["seconds"] for ran in runs), max(ran["megabytes"] for ran in runs), len(runs)

    size = 5000
    targets = [(f"n{n % NODES}", f"critical-{n}") for n in range(size)]
    unguarded = deletions(size, "critical")
    loop = cli_loop(consul, catalog, size)
    catalog.fill(3 * size, "passing")
    serial, _ = catalog.timed(
        size, lambda: [catalog.put("catalog/deregister", {"Node": n, "ServiceID": i}) for n, i in targets]
    )
    floors, ours = [], []
    for _ in range(3):
        floors.append(catalog.timed(size, lambda: catalog.transact(unguarded))[0])
        ours.append(catalog.timed(size, cost)[1])
    floor, (seconds, memory, _) = sorted(floors)[1], sorted(ours)[1]
    figure(f"`consul` CLI loop, scaled from {CLI_SAMPLE}", f"{loop:.0f} s")
    figure("Serial HTTP loop", f"{serial:.1f} s")
    figure("Unguarded transactions, with the list given", f"{floor:.2f} s")
    ratios = f"{loop / seconds:.0f} times faster than the CLI loop, {seconds / floor:.1f} times the floor"
    figure("`consul-zombies`, 5,000 of 20,000", f"{seconds:.2f} s, {memory:.0f} MB; {ratios}")

    catalog.fill(30 * size, "passing")
    large, memory, count = catalog.timed(10 * size, cost)[1]
    figure("50,000 of 200,000", f"{large:.1f} s ({large / seconds:.1f} times), {memory:.0f} MB, {count} pass")
    large, memory, count = catalog.timed(10 * size, lambda: cost(30 + 0.7 * large))[1]
    figure("The same, in a function with too little time", f"{large:.1f} s, {memory:.0f} MB, {count} passes")
