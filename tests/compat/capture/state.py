"""Captures what the release stores: the clean-ups' state through the command, and each workflow's in a stack."""

import json
import shutil
import time
from unittest import mock

from lab.consul import ConsulCluster
from lab.events import sample
from lab.stack import Stack
from tests.compat import FIXTURES, stored, worlds
from tests.compat.capture import save


def _save(name, items, identities, **more):
    rows = list(map(stored.decoded, items))
    assert list(map(stored.encoded, rows)) == items, "a fixture must give back the very bytes"
    save(f"state/{name}", {"written": int(time.time()), "identities": identities, **more, "items": rows})


def hosts(lab, cli):
    world = worlds.Hosts(lab)
    assert cli("plan", **world.config).code == 0
    _save("hosts", stored.read_sqlite(cli.state), world.identities)


def zombies(lab, cli):
    """Stored keys hold Consul's own indexes, so a snapshot of its catalog is saved too."""
    consul, pod = ConsulCluster(lab), {"pod-name": "web-0", "k8s-namespace": "default"}
    consul.register("web-new", "passing", address="10.9.0.1", meta=pod)
    consul.register("web-old", "critical", address="10.9.0.2", meta=pod, Tags=["v1"], Port=8080)
    for network, (service, failing) in enumerate({"api": 3, "batch": 3, "slow": 1}.items(), 1):
        for number in range(failing + 1):
            status = "critical" if number else "passing"
            consul.register(f"{service}-{number}", status, service, f"10.9.{network}.{number + 1}")
    (FIXTURES / "state/zombies.snapshot").write_bytes(consul.snapshot())
    consul.restore((FIXTURES / "state/zombies.snapshot").read_bytes())  # A restore gives every entry a new index.
    cli.config = {"consul": [consul.settings()]}
    runs = {
        "removed web-old": cli("apply", "consul-zombies"),
        "spent the cap on api": cli("apply", "consul-zombies", "--service", "api", "--critical-for", "0s"),
        "refused batch": cli("apply", "consul-zombies", "--service", "batch", "--critical-for", "0s"),
    }
    assert [ran.code for ran in runs.values()] == [0, 0, 3]
    cli("pause", "network maintenance")
    _save("zombies", stored.read_sqlite(cli.state), {}, runs={what: ran.report["run"] for what, ran in runs.items()})

    # The file itself also gets a record in several parts, without the 300 kB that it takes otherwise.
    with mock.patch("fleetmend.core.journal._PART", 150):
        cli("plan", "consul-zombies", "--critical-for", "0s")
    shutil.copyfile(cli.state, stored.STATE_FILE)
    save("history", {"written": int(time.time()), "history": cli("history").report["history"]})


def _under_way(stack, fix, event, reached):
    """Plays the state machine until the work has `reached` a point. Returns the execution's input at that point."""
    inputs = []

    def start_execution(body, path):
        inputs.append(json.loads(json.loads(body)["input"]))
        return "{}", {}

    def work():
        items = stored.read_table(stack.cloud.client("dynamodb"), stack.table)
        own = [item for item in items if item.space == "work" and item.key.startswith(fix)]
        return stored.decoded(own[0])["value"] if own else {}

    stack.cloud.stand_ins["states:StartExecution"] = start_execution
    stack.invoke(fix, event)
    (state,) = inputs
    while not reached(work()):
        time.sleep(state["retry_after"])
        state = stack.invoke(fix, state)
        assert "step" in state, f"the work ended first: {state}"
    return state


def _save_stack(name, stack, identities, **more):
    items = stored.read_table(stack.cloud.client("dynamodb"), stack.table)
    _save(name, items, identities | {"stack": stack.name}, **more)


def drain(lab, cli):
    world = worlds.Clients(lab)
    stack = Stack(lab, world.config)
    execution = _under_way(stack, "nomad-drain", world.scale_in(), lambda work: work.get("drained"))
    _save_stack("drain", stack, world.identities, execution=execution)


def roll(lab, cli):
    """`idle` is terminated and not yet purged, and `busy` has been told to drain."""
    world = worlds.Clients(lab, heartbeat_grace="1m")  # So that the purge cannot come first.
    world.group.new_image()
    stack = Stack(lab, world.config)

    def second_drain(work):
        return work["batch"] == [world.busy.id] and work.get("jobs")

    execution = _under_way(stack, "nomad-roll", {"group": world.group.name}, second_drain)
    assert world.idle.terminated and world.nomad.status(world.idle) and world.nomad.node(world.busy)["LastDrain"]
    _save_stack("roll", stack, world.identities, execution=execution)


def _etcd(name, lab, reached):
    world = worlds.NewCa(lab)
    stack = Stack(lab, world.config(), EtcdBucket="certificates")
    execution = _under_way(stack, "etcd-restart", sample("s3-certificate"), reached)
    changes = [
        {"host": host.id, "parameters": sent} for host, sent, _ in lab.ssm.sent if sent["Operation"] != "inspect"
    ]
    _save_stack(name, stack, world.identities, execution=execution, commands=changes)


def etcd_first_member(lab, cli):
    _etcd("etcd-first-member", lab, lambda work: work.get("touched"))


def etcd_after_dependant(lab, cli):
    _etcd("etcd-after-dependant", lab, lambda work: work.get("dependants"))


def salt(lab, cli):
    """An earlier wake-up has seen `old` alive. In this one's first round, only web has answered."""
    world = worlds.Minions(lab)
    (old,) = world.salt.add("old")
    stack = Stack(lab, world.config)
    stack.emit(sample("schedule-salt"))
    assert stack.finished() == ["SUCCEEDED"]
    old.terminate()
    world.db.kill()
    execution = _under_way(stack, "salt-wake", world.salt.rotate(world.web), lambda work: work.get("round") == 2)
    key = (world.salt.keys / "old").read_text()
    _save_stack("salt", stack, world.identities(old), execution=execution, public_key_of_old=key)


SCENARIOS = (hosts, zombies, drain, roll, etcd_first_member, etcd_after_dependant, salt)
