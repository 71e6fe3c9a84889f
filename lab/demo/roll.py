from lab.aws.events import sample
from lab.aws.stack import Stack
from lab.clusters.fleet import Fleet


def play(lab, stage):
    stage.say("Starting three real Nomad servers and two clients, in Auto Scaling groups, with a service job")
    fleet = Fleet(lab, clients=2)
    nomad, old = fleet.nomad, fleet.servers.hosts + fleet.clients.hosts
    nomad.run_job("web", 3)
    stack = Stack(lab, {"nomad": [fleet.settings()]})

    stage.say("Both launch templates get a new image, and a console invoke starts the roll. This takes two minutes:")
    fleet.servers.new_image()
    fleet.clients.new_image()
    with fleet.watched("web") as watch:
        stack.invoke("nomad-roll", sample("console-roll") | {"mode": "apply"})
        stack.finished(600)
    stage.results(stack)
    stage.check(all(host.terminated for host in old), "every host is replaced")
    stage.check(min(watch.running) >= 2 and min(watch.voters) >= 3, "two allocations and three voters always ran")
    stage.check(len(watch.leaders) == 2, "the leadership changed once")
    stage.check({*nomad.members().values(), *nomad.nodes().values()} == {"alive", "ready"}, "nothing is left behind")
