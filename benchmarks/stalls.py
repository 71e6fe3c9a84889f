"""The longest gap between acknowledged writes while three servers are replaced. Consul has its default timings."""

from contextlib import suppress

from benchmarks import figure
from lab import LabError
from lab.clusters.consul import DEFAULT_TIMINGS
from lab.clusters.mixed_fleet import MixedFleet
from lab.process import until

WARMUPS = (45, 5)
"""Seconds that a refresh gives each new host. The first is enough to get both votes, and the second only to start."""
RECOVERY = 60
"""Seconds that the clusters get, after a refresh, to take writes again."""


def report(during, watch, stalled=()):
    for system, writer in watch.writers.items():
        raft = watch.rafts[system]
        if not raft.leaders:  # An earlier refresh has cost it its quorum.
            continue
        stall = f"{writer.stall:.1f} s{', and it had not ended' if system in stalled else ''}"
        lost = "unknown" if system in stalled else len(writer.lost())
        counts = f"fewest healthy voters {min(raft.voters)}, changes of leader {len(raft.leaders) - 1}, lost {lost}"
        figure(f"Longest write stall of {system.title()} in {during}", f"{stall}; {counts}")


def roll(fleet):
    old = fleet.servers.hosts
    fleet.servers.new_image()
    with fleet.deployed() as stack, fleet.watched() as watch:
        stack.invoke("host-roll", {"mode": "apply", "group": [fleet.servers.name]})
        assert set(stack.finished(600)) == {"SUCCEEDED"}
    assert all(host.terminated for host in old)
    report("a roll", watch)


def refresh_without_hooks(fleet, warmup):
    def stalled():
        return [system for system, writer in watch.writers.items() if writer.silent_for > 2]

    with fleet.watched() as watch:
        fleet.servers.start_refresh(warmup=warmup)
        until(lambda: not fleet.servers.refreshing, "the refresh", seconds=4 * warmup + 30)
        with suppress(LabError):
            until(lambda: not stalled(), "writes", RECOVERY)
        unrecovered = stalled()
    report(f"a refresh without hooks, with {warmup} s of warm-up", watch, unrecovered)


def measure(lab, built):
    lab.pace = 0.2
    fleet = MixedFleet(lab, clients=0, **DEFAULT_TIMINGS)
    roll(fleet)
    for warmup in WARMUPS:
        refresh_without_hooks(fleet, warmup)
