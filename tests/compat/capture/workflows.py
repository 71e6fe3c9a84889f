"""Captures what the release's workflows store, in a stack: under way, while backing out, and ended."""

from lab.aws.events import sample
from lab.aws.stack import Stack
from tests.compat import worlds
from tests.compat.capture.state import Execution


def drain(lab, cli):
    world = worlds.Clients(lab)
    execution = Execution(Stack(lab, world.config), "nomad-drain", world.scale_in())
    execution.go_until(lambda work: work.get("drained"))
    execution.save("drain", world.identities)
    execution.end("done")
    execution.save("drain-ended", world.identities)


def server_drain(lab, cli):
    """The leader has handed over, and still has its seat."""
    world = worlds.Servers(lab)
    execution = Execution(Stack(lab, world.config), "nomad-drain", world.scale_in(world.leader))
    execution.go_until(lambda work: world.nomad.leader() is not world.leader)
    execution.save("server-drain", world.identities)


def server_released(lab, cli):
    """With no management token, the leader is let go with its seat. Its host has yet to die."""
    world = worlds.Servers(lab)
    stack = Stack(lab, {"nomad": [world.fleet.settings(management_token=None)]})
    execution = Execution(stack, "nomad-drain", {"instance_id": world.leader.id, "mode": "apply"})
    execution.end("done")
    assert len(world.nomad.peers()) == 3
    execution.save("server-released", world.identities)


def roll(lab, cli):
    """`idle` is terminated and not yet purged, and `busy` has been told to drain."""
    world = worlds.Clients(lab, heartbeat_grace="1m")  # So that the purge cannot come first.
    world.group.new_image()
    execution = Execution(Stack(lab, world.config), "nomad-roll", {"group": world.group.name})
    execution.go_until(lambda work: work["batch"] == [world.busy.id] and work.get("jobs"))
    assert world.idle.terminated and world.nomad.status(world.idle) and world.nomad.node(world.busy)["LastDrain"]
    execution.save("roll", world.identities)
    execution.end("done")
    execution.save("roll-ended", world.identities)


def stalled_roll(lab, cli):
    """`busy` is empty, and its job can run nowhere else. Then the roll gives up, and has yet to put anything back."""
    world = worlds.Clients(lab)
    world.pin_a_job_and_outdate_busy()
    stack = Stack(lab, {"nomad": [world.fleet.settings(roll={"place_timeout": 10})]})
    execution = Execution(stack, "nomad-roll", {"group": world.group.name})
    execution.go_until(lambda work: work.get("jobs") and world.is_empty(world.busy))
    execution.save("roll-stalled", world.identities)
    execution.go_until(lambda work: work.get("undo"))
    execution.save("roll-backing-out", world.identities)


def server_roll(lab, cli):
    """The follower has left raft, and is not yet terminated."""
    world = worlds.Servers(lab)
    world.group.outdate(world.follower)
    execution = Execution(Stack(lab, world.config), "nomad-roll", {"group": world.group.name})
    execution.go_until(lambda work: work["retired"])
    execution.save("server-roll", world.identities)


def _etcd(lab, config):
    del config["etcd"][0]["stable_for"]  # The release does not know this key.
    return Execution(Stack(lab, config, EtcdBucket="certificates"), "etcd-restart", sample("s3-certificate"))


def _changes(lab):
    return [{"host": host.id, "parameters": sent} for host, sent, _ in lab.ssm.sent if sent["Operation"] != "inspect"]


def etcd_new_ca(lab, cli):
    world = worlds.NewCa(lab)
    execution = _etcd(lab, world.config())
    points = {
        "etcd-first-member": lambda work: work.get("touched"),
        "etcd-before-dependant": lambda work: work["moves"] == 2 * len(world.etcd.members),
        "etcd-after-dependant": lambda work: work.get("dependants"),
    }
    for name, reached in points.items():
        execution.go_until(reached)
        execution.save(name, world.identities, commands=_changes(lab))


def etcd_failure(lab, cli):
    """The first member does not come back. Its files have been put back."""
    world = worlds.NewCa(lab)
    world.break_every_restart()
    execution = _etcd(lab, world.config(timeout=3))
    execution.go_until(lambda work: work.get("restored"))
    execution.save("etcd-backing-out", world.identities, commands=_changes(lab))
    execution.end("failed")
    assert execution.work()["failed"] == world.identities["generation"]
    execution.save("etcd-failed", world.identities)


def etcd_restarts(lab, cli):
    world = worlds.Etcd(lab)
    execution = _etcd(lab, world.config(restart="always"))
    execution.go_until(lambda work: len(work.get("restarted", ())) == 2)
    execution.save("etcd-second-member", world.identities, commands=_changes(lab))
    execution.end("done")
    assert execution.work()["generation"] == world.identities["generation"]
    execution.save("etcd-ended", world.identities)


def salt(lab, cli):
    """An earlier wake-up has seen `old` alive. In this one's first round, only web has answered."""
    world = worlds.Minions(lab)
    (old,) = world.salt.add("old")
    stack = Stack(lab, world.config)
    Execution(stack, "salt-wake", sample("schedule-salt")).end("done")
    old.terminate()
    world.db.kill()
    execution = Execution(stack, "salt-wake", world.salt.rotate(world.web))
    execution.go_until(lambda work: work.get("round") == 2)
    execution.save("salt", world.identities(old), public_key_of_old=(world.salt.keys / "old").read_text())


def salt_ended(lab, cli):
    """db was silent, and has been restarted."""
    world = worlds.Minions(lab)
    stack = Stack(lab, world.restarting())
    Execution(stack, "salt-wake", sample("schedule-salt")).end("done")
    world.db.kill()
    execution = Execution(stack, "salt-wake", sample("schedule-salt"))
    execution.end("done")
    assert lab.ssm.restarts == [(world.db, "salt-minion")]
    execution.save("salt-ended", world.identities())


SCENARIOS = (drain, server_drain, server_released, roll, stalled_roll, server_roll)
SCENARIOS += (etcd_new_ca, etcd_failure, etcd_restarts, salt, salt_ended)
