from lab.aws.events import about, sample
from lab.aws.stack import Stack
from lab.clusters.etcd_fleet import EtcdFleet


def play(lab, stage):
    stage.say("Starting a real three-member etcd with client and peer mTLS, on emulated EC2")
    etcd = EtcdFleet(lab)
    stack = Stack(lab, {"etcd": [etcd.settings()]})
    stack.emit(sample("schedule-peers"))
    stack.drain("etcd-members")

    stage.say("A host is terminated. Its member keeps its seat, so etcd would refuse a replacement")
    dead, live = etcd.follower(), etcd.leader()
    dead.terminate()
    stage.check(etcd.seat_of(dead), f"{etcd.names[dead]} is still a member")

    stage.say("Two events arrive, one of them falsely about the leader's host:")
    for host in (dead, live):
        stack.emit(about(host))
    stack.drain("etcd-members")
    stage.results(stack)
    stage.check(not etcd.seat_of(dead), "the terminated host's seat is free")
    stage.check(etcd.seat_of(live), "the leader has kept its own")

    stage.say("A new host adds itself as a learner, and is promoted")
    new = etcd.join()
    stage.check(etcd.seat_of(new) and len(etcd.seats()) == 3, "etcd has three members again")
