import signal

from fleetmend.cli.render import plain
from lab.aws.events import about, sample
from lab.aws.stack import Stack
from lab.clusters.consul import ConsulCluster
from lab.clusters.nomad import NomadCluster


def play(lab, stage):
    stage.say("Starting real Consul and Nomad clusters, with ACLs and mTLS, on emulated EC2")
    consul, nomad = ConsulCluster(lab), NomadCluster(lab, servers=3)
    workers = [nomad.add(consul.add(wait=False), wait=False) for _ in range(4)]
    old_server = nomad.add(server=True)
    consul.joined(*workers)
    nomad.joined(*workers)
    stack = Stack(lab, {"consul": [consul.settings()], "nomad": [nomad.settings()]})
    stack.emit(sample("schedule"))
    stack.drain()

    def everything():
        lists = {"consul members": consul.members(), "nomad node status": nomad.nodes()}
        lists["nomad server members"] = nomad.members()
        return [(source, name, status) for source, found in lists.items() for name, status in sorted(found.items())]

    def leftovers():
        rows = [row for row in everything() if row[2] not in ("alive", "ready")]
        stage.show(("seen in", "name", "status"), [(a, b, plain(c, "red")) for a, b, c in rows])
        return {name for _, name, _ in rows}

    stage.say("Two workers and a Nomad server are terminated. A third worker is only stopped. All are still listed:")
    dead, stopped = workers[:2], workers[2]
    old_server.terminate(signal.SIGINT)
    for host in dead:
        host.terminate()
    stopped.stop()
    consul.noticed(*dead, stopped)
    nomad.noticed(*dead, stopped, old_server)
    leftovers()

    stage.say(
        "Events say that all four hosts are terminated, which is false for the stopped worker. "
        "fleetmend checks each with EC2, and removes what the dead ones left:"
    )
    for host in (*dead, old_server, stopped):
        stack.emit(about(host))
    stack.drain()
    stage.results(stack)

    stage.say("What is left:")
    stage.check(leftovers() == {stopped.consul_name, stopped.nomad_name}, "only the stopped worker, which may return")
    stage.check(len(nomad.healthy_voters()) == 3 == len(nomad.peers()), "Nomad has three peers, all healthy voters")
