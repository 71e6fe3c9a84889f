"""`make soak`: each simulation for 100,000 steps, and then random faults against real Consul and Nomad."""

import argparse
import logging
import random
import signal
import time
from collections import Counter
from contextlib import suppress

from fleetmend.core.errors import FleetmendError
from lab.aws.events import about, sample
from lab.aws.stack import Stack
from lab.clusters.consul import ConsulCluster
from lab.clusters.nomad import NomadCluster
from lab.simulation import etcd, fleet
from lab.simulation.hosts import run as hosts
from lab.simulation.hosts.run import SWEEPS
from lab.simulation.minions import run as minions
from lab.simulation.peers import run as peers
from lab.simulation.services import run as services
from lab.world import Lab

LIFETIME = 500
"""Steps in one simulated world."""
STEPS_IN_A_SALT_RUN = 50
"""The minions' world counts whole runs of salt-wake, each with its changes and up to 40 passes."""
SIMULATIONS = {
    "hosts": hosts.simulate,
    "services": services.simulate,
    "minions": lambda seeds, steps: minions.simulate(seeds, max(steps // STEPS_IN_A_SALT_RUN, 1)),
    "fleet": fleet.simulate,
    "fleet-with-peers": fleet.simulate_with_peers,
    "etcd": etcd.simulate,
    "peers": peers.simulate,
}


def simulated(name, seed, steps):
    """Each world has a seed of its own, so the one that a failure names repeats it as the first."""
    began, lifetime = time.monotonic(), min(steps, LIFETIME)
    tally = SIMULATIONS[name](range(seed, seed + steps // lifetime), lifetime)
    rows = [f"{count:8} {what}" for what, count in sorted(tally.items())]
    print(f"{name}: {steps} steps in {time.monotonic() - began:.0f} s", *rows, sep="\n", flush=True)


def real(lab, chance, rounds):
    consul, nomad, tally = ConsulCluster(lab, servers=3), NomadCluster(lab, servers=3), Counter()
    consul.autopilot(False)
    stack = Stack(
        lab, {"consul": [consul.settings()], "nomad": [nomad.settings()], "grace": 0, "limits": {"count": 999}}
    )
    workers, frozen, dead = [], set(), []

    def launch(address=None):
        host = nomad.add(consul.add(lab.launch(address), name=f"worker-{len(lab.hosts)}"))
        workers.append(host)
        stack.invoke("ledger", {})

    def terminate():
        host = workers.pop(chance.randrange(len(workers)))
        frozen.discard(host)
        host.terminate(forget=chance.random() < 0.3)
        dead.append(host)
        consul.noticed(host)
        nomad.noticed(host)
        launch(host.address if chance.random() < 0.5 else None)

    def freeze():
        host = chance.choice(workers)
        frozen.symmetric_difference_update({host})
        host.freeze(host in frozen)
        if host in frozen:
            consul.noticed(host)
            nomad.noticed(host)

    def replace_server():
        consul.add(server=True)
        consul.settle()
        stack.invoke("ledger", {})
        host = chance.choice([server for server in consul.servers[1:] if not server.terminated])
        host.terminate(chance.choice((signal.SIGKILL, signal.SIGINT)))
        dead.append(host)
        consul.noticed(host)
        consul.autopilot(True)
        consul.settle()
        consul.autopilot(False)

    def fail_aws():
        lab.cloud.faults[chance.choice(("ec2", "ec2:DescribeNetworkInterfaces", "dynamodb:PutItem"))] = "AccessDenied"

    for _ in range(4):
        launch()
    for _ in range(rounds):
        fault = chance.choice((terminate, terminate, freeze, freeze, replace_server, fail_aws))
        tally[fault.__name__] += 1
        fault()
        for event in (about(chance.choice(workers + dead)), sample("schedule")):
            for fix in chance.sample(SWEEPS, 2):
                with suppress(FleetmendError):
                    stack.invoke(fix, event)
        lab.cloud.faults.clear()
        assert {host.consul_name for host in workers} <= consul.members().keys() & consul.catalog()
        assert all(map(nomad.status, workers))
        assert consul.api("GET", "status/leader") and nomad.leader()
        assert {server.consul_id for server in consul.servers if not server.terminated} <= consul.peers()

    # As in the simulation, a leftover may be kept for as long as its address has an older holder.
    for host in workers:
        host.terminate()
    consul.noticed(*workers)
    nomad.noticed(*workers)
    stack.emit(sample("schedule"))
    stack.drain(*SWEEPS, seconds=300)
    servers = {server.consul_name for server in consul.servers if not server.terminated}
    assert (consul.members().keys(), consul.catalog(), nomad.nodes()) == (servers, servers, {})
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.SystemRandom().randrange(10**6))
    parser.add_argument("--steps", type=int, default=100_000, help="of each simulation")
    parser.add_argument("--rounds", type=int, default=30, help="on real clusters; with 0, only the simulations run")
    parser.add_argument("--only", choices=SIMULATIONS, nargs="+", help="run these simulations, and nothing else")
    args = parser.parse_args()
    if args.steps < 0 or args.rounds < 0:
        parser.error("--steps and --rounds cannot be negative")
    print(f"seed {args.seed}", flush=True)
    logging.disable(logging.WARNING)  # Injected faults cause thousands.
    for name in (args.only or SIMULATIONS) if args.steps else ():
        simulated(name, args.seed, args.steps)
    logging.disable(logging.NOTSET)
    if args.rounds and not args.only:
        with Lab() as lab:
            print(f"{args.rounds} rounds on real clusters: {dict(real(lab, random.Random(args.seed), args.rounds))}")


if __name__ == "__main__":
    main()
