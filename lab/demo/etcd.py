import trustme

from lab.aws.events import sample
from lab.aws.stack import Stack
from lab.clusters.etcd import EtcdCluster


def play(lab, stage):
    stage.say("Starting a real three-member etcd with client and peer mTLS")
    etcd, new = EtcdCluster(lab), trustme.CA()
    stack = Stack(lab, {"etcd": [etcd.settings()]}, EtcdBucket="certificates")

    stage.say("Puppet's CA is replaced, and each node gets a new certificate")
    for host in etcd.members:
        etcd.issue(host, new)
    stage.check(etcd.accepts(new) == [], "no member lets in a client of the new CA")

    stage.say("The upload's event starts the state machine, while a client keeps writing:")
    with etcd.writing(etcd.ca, new) as writes:
        stack.emit(sample("s3-certificate"))
        stack.finished()
    stage.results(stack)
    stage.check(etcd.accepts(new) == etcd.members, "every member lets in a client of the new CA")
    stage.check(not writes.lost, f"all {len(writes.keys)} acknowledged writes are there")
