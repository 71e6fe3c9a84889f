"""The time from etcd's noticing a terminated member to that member's seat being free."""

import time

from benchmarks import figure, spread
from lab.aws.events import about, sample
from lab.aws.stack import Stack
from lab.clusters.etcd_fleet import EtcdFleet


def measure(lab, built):
    """A killed process resets its connections, so the others notice at once, and the clock starts at the kill."""
    etcd, seconds = EtcdFleet(lab), []
    stack = Stack(lab, {"etcd": [etcd.settings()]})
    for _ in range(5):
        stack.emit(sample("schedule-peers"))
        stack.drain("etcd-members")
        dead = etcd.follower()
        started = time.monotonic()
        dead.terminate()
        stack.emit(about(dead))
        stack.drain("etcd-members")
        seconds.append(time.monotonic() - started)
        assert etcd.seat_of(dead) is None
        etcd.join()
    figure("From the death of one of three etcd members to the end of the run that frees its seat", spread(seconds))
