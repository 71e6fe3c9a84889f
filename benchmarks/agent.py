"""Zombies that one agent owns, at two sizes, to show how the time and the reads grow."""

from benchmarks import figure
from benchmarks.zombies import Catalog, passes
from lab.consul import ConsulCluster
from lab.stack import Stack


def crash_loop(catalog, count):
    """Leaves critical ids at the address and port of a newer one that passes."""
    for n in range(count + 1):
        check = {"TTL": "1h", "Status": "passing" if n == count else "critical"}
        service = {"ID": f"owned-{count}-{n}", "Name": f"owned-{count}", "Address": "10.9.0.2", "Port": 80}
        catalog.put("agent/service/register", service | {"Check": check})


def measure(lab, built):
    consul = ConsulCluster(lab)
    catalog, stack = Catalog(consul), Stack(lab, {"consul": [consul.settings()]})
    for owned in (1250, 5000):
        crash_loop(catalog, owned)
        runs = passes(built, stack)
        assert catalog.count("critical") == 0
        seconds, read = (sum(ran[key] for ran in runs) for key in ("seconds", "tls_bytes"))
        each = f"{seconds / owned * 1000:.1f} ms and {read / owned:,.0f} bytes each"
        figure(f"{owned:,} on one agent", f"{seconds:.1f} s, {read / 1e6:.1f} MB read; {each}")
        catalog.put(f"agent/service/deregister/owned-{owned}-{owned}", None)
