"""Drives a simulated Vault or etcd by hand."""

from contextlib import contextmanager

from lab.simulation.peers.run import Simulation
from lab.simulation.peers.setup import GRACE, Setup


@contextmanager
def cluster_with(*, swept=True, **setup):
    """Nothing goes wrong by itself. Unless the setup says otherwise, it is a Vault of three that go by address."""
    with Simulation(0, Setup(**setup)) as cluster:
        if swept:
            cluster.invoke()
        yield cluster


def followers(cluster):
    raft = cluster.world.raft
    return [seat for seat in raft.seats if seat is not raft.leader]


def has_seat(cluster, seat):
    return seat in cluster.world.raft.seats


def terminated(cluster, *, noticed=True):
    """A follower's seat."""
    seat = followers(cluster)[0]
    cluster.events.terminate(seat.node)
    cluster.world.elapse(12 if noticed else 1)
    return seat


def forgotten(cluster):
    """EC2 has dropped its host before any sweep saw the termination, and the grace is over."""
    seat = terminated(cluster)
    cluster.world.elapse(4000)
    cluster.invoke()
    cluster.world.elapse(GRACE + 1)
    return seat


def replace(cluster, seat, **how):
    return cluster.world.replace(cluster.world.slots.index(seat.node), **how)


def started(cluster, node, process):
    """Without the chance that it starts otherwise."""
    node.starts_at = None
    node.process = process
    cluster.world.elapse(1)


def hold_an_election(cluster):
    cluster.world.raft.hand_over(next(seat for seat in followers(cluster) if seat.up))
