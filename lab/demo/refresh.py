from lab.clusters.mixed_fleet import MixedFleet


def play(lab, stage):
    stage.say("Starting three real hosts that are each a Consul and a Nomad server, in an Auto Scaling group")
    fleet = MixedFleet(lab, clients=0)
    group, old = fleet.servers, fleet.nomad.leader()
    group.outdate(old)

    stage.say("An instance refresh terminates the host of Nomad's leader, and launches another. The hooks hold both:")
    with fleet.deployed() as stack, fleet.watched() as watch:
        group.start_refresh(skip_matching=True)
        fleet.come_to_rest(stack)
    stage.results(stack)
    stage.check(old.terminated, "the host is replaced")
    stage.check(all(min(raft.voters) >= 3 for raft in watch.rafts.values()), "both always had three healthy voters")
    written = sum(len(writer.acknowledged) for writer in watch.writers.values())
    stage.check(not any(writer.lost() for writer in watch.writers.values()), f"none of {written} writes is lost")
    stage.check(not fleet.leftovers(), "nothing is left behind")
