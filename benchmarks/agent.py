"""Zombies that one agent owns, at two sizes, to show how the time and the reads grow."""

import time

from benchmarks import figure
from benchmarks.zombies import Catalog, passes
from lab.aws.stack import Stack
from lab.clusters.consul import ConsulCluster


def crash_loop(catalog, count):
    """Leaves critical ids at the address and port of a newer one that passes."""
    for n in range(count + 1):
        check = {"TTL": "1h", "Status": "passing" if n == count else "critical"}
        service = {"ID": f"owned-{count}-{n}", "Name": f"owned-{count}", "Address": "10.9.0.2", "Port": 80}
        catalog.put("agent/service/register", service | {"Check": check})


def bare_loop(catalog, count):
    """The least that Consul allows: one call for each, with the list given. An agent's own work grows with its size."""
    crash_loop(catalog, count)
    started = time.perf_counter()
    for n in range(count + 1):
        catalog.put(f"agent/service/deregister/owned-{count}-{n}", None)
    return time.perf_counter() - started


def measure(lab, built):
    consul = ConsulCluster(lab)
    catalog, stack = Catalog(consul), Stack(lab, {"consul": [consul.settings()]})
    for owned in (1250, 5000):
        floor = bare_loop(catalog, owned)
        crash_loop(catalog, owned)
        runs = passes(built, stack)
        assert catalog.count("critical") == 0
        seconds, read = (sum(ran[key] for ran in runs) for key in ("seconds", "tls_bytes"))
        figure(f"{owned:,} on one agent, by a bare loop", f"{floor:.1f} s")
        figure("By `consul-zombies`", f"{seconds:.1f} s, {seconds / floor:.1f} times that; {read / 1e6:.1f} MB read")
        catalog.put(f"agent/service/deregister/owned-{owned}-{owned}", None)
