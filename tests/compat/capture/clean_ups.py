"""Captures what the release's clean-ups store, through the command."""

import shutil
import time
from types import SimpleNamespace
from unittest import mock

from fleetmend.core.hosts import Instance, Node
from fleetmend.core.ledger import Ledger
from fleetmend.fixes.consul_zombies import ConsulZombies
from fleetmend.store.sqlite import SqliteStore
from lab.clusters.consul import ConsulCluster
from tests.compat import FIXTURES, stored, worlds
from tests.compat.capture import save
from tests.compat.capture.state import save_state


def hosts(lab, cli):
    world = worlds.Hosts(lab)
    assert cli("plan", **world.config).code == 0
    save_state("hosts", stored.read_sqlite(cli.state), world.identities)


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
    save_state(
        "zombies", stored.read_sqlite(cli.state), {}, runs={what: ran.report["run"] for what, ran in runs.items()}
    )

    # The file itself also gets a record in several parts, without the 300 kB that it takes otherwise.
    with mock.patch("fleetmend.core.journal._PART", 150):
        cli("plan", "consul-zombies", "--critical-for", "0s")
    shutil.copyfile(cli.state, stored.STATE_FILE)
    save("history", {"written": int(time.time()), "history": cli("history").report["history"]})


def bindings(lab, cli):
    """A binding is stored as a list. In these, no two of its fields have the same values throughout."""
    carried, tagged, gone = (f"i-0000000{number}" for number in "123")
    instances = [
        Instance(carried, "running", "10.0.0.1"),
        Instance(tagged, "running", "10.0.0.2", tags={"fleetmend": "ignore"}),
        Instance(gone, "terminated"),
    ]
    nodes = [
        Node("carried", "carried", "10.0.0.1", alive=True, status="alive", instance=carried),
        Node("tagged", "tagged", "10.0.0.2", alive=True, status="alive"),
        Node("marked", "marked", "10.0.0.4", alive=True, status="alive", ignored=True),
        Node("gone", "gone", "10.0.0.3", alive=False, status="failed", instance=gone, died=1_800_000_000),
    ]
    provider = SimpleNamespace(by_id=lambda ids: instances, by_address=lambda addresses: instances[:2])
    survey = Ledger(SqliteStore(cli.state), "consul/lab").survey(nodes, (), provider, 1_800_000_060)
    meaning = {node: binding._asdict() for node, binding in survey.bindings.items()}
    save_state("bindings", stored.read_sqlite(cli.state), {}, bindings=meaning)


def emptied_node(lab, cli):
    """During the removal of an empty synthetic node, when the lease is held, and after it."""
    consul, apply = ConsulCluster(lab), ConsulZombies.apply
    consul.register("last", "critical", node="k8s-2-virtual")
    consul.api("PUT", "catalog/deregister", {"Node": "k8s-2-virtual", "ServiceID": "last"})

    def saving_first(fix, actions):
        during.extend(stored.read_sqlite(cli.state))
        return apply(fix, actions)

    during = []
    with mock.patch.object(ConsulZombies, "apply", saving_first):
        ran = cli("apply", "consul-zombies", consul=[consul.settings()])
    assert ran.targets() == {"k8s-2-virtual"}
    save_state("lease", during, {})
    save_state("emptied-node", stored.read_sqlite(cli.state), {}, run=ran.report["run"])


SCENARIOS = (hosts, zombies, bindings, emptied_node)
