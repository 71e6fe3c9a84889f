"""The longest gap between acknowledged writes, in a roll and in a restart of all members at once."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import trustme

from benchmarks import figure, spread
from lab.aws.stack import Stack
from lab.clusters.etcd import EtcdCluster


def restart(host):
    host.processes["etcd"].stop(signal.SIGTERM)
    host.processes["etcd"].start()


def measure(lab, built):
    etcd, rolled, together = EtcdCluster(lab), [], []
    stack = Stack(lab, {"etcd": [etcd.settings()]})
    for _ in range(3):
        old, etcd.ca = etcd.ca, trustme.CA()
        for host in etcd.members:
            etcd.issue(host, etcd.ca)
        with etcd.writing(old, etcd.ca) as writes:
            stack.invoke("etcd-restart", {})
            assert set(stack.finished()) == {"SUCCEEDED"}
        assert not writes.lost and etcd.accepts(etcd.ca) == etcd.members
        rolled.append(writes.stall)
        with etcd.writing() as writes, ThreadPoolExecutor() as pool:
            time.sleep(0.5)
            list(pool.map(restart, etcd.members))
            etcd.settle()
        together.append(writes.stall)
    figure("Longest write stall while `etcd-restart` replaces the CA (six restarts)", spread(rolled))
    figure("Longest write stall when all members restart at once", spread(together))
