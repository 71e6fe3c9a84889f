"""A replacement of etcd's CA that the release began, with what its script left on the members."""

import base64
import gzip
import re
import time

from lab.process import USER
from tests.compat import released, worlds

SCRIPT = released("template")["etcd script"]


def run_released_script(lab, host, parameters):
    values = parameters | {"Deadline": str(int(time.time()) + 30), "User": USER}
    done = lab.ssm.execute(host, re.sub(r"\{\{(\w+)\}\}", lambda found: values[found[1]], SCRIPT))
    assert done.returncode == 0, done.stderr
    return done.stdout


def repeat_released_commands(lab, etcd, fixture):
    """The members' staged files, backups and markers hold keys, so the released script makes them anew."""
    hosts = {host.id: host for host in lab.hosts}
    for command in fixture["commands"]:
        host, parameters = hosts[command["host"]], command["parameters"]
        if host in etcd.members:
            report = run_released_script(lab, host, parameters | {"Operation": "inspect"})
            parameters["Expect"] = re.search(r"digest (\w+)", gzip.decompress(base64.b64decode(report)).decode())[1]
        run_released_script(lab, host, parameters)
        etcd.settle()
    (work,) = (item["value"] for item in fixture["items"] if item["space"] == "work")
    etcd.advance(work["pending"]["index"])
    lab.ssm.reset()


def test_it_is_finished_and_nothing_restarts_needlessly(upgrade, own_lab):
    world = worlds.NewCa(own_lab)
    upgrade.open("etcd-after-dependant", world.config(), world.identities)
    repeat_released_commands(own_lab, world.etcd, upgrade.fixture)

    assert upgrade.go_on("etcd-restart")["status"] == "done"

    assert world.etcd.accepts(world.new_ca) == world.etcd.members
    assert world.etcd.accepts(world.etcd.ca) == []
    # Only the stored state says that the dependant has had its restart.
    assert sorted(host.id for host, _ in own_lab.ssm.restarts) == sorted(host.id for host in world.etcd.members)


def test_a_failure_also_puts_back_the_files_that_the_release_had_changed(upgrade, own_lab):
    world = worlds.NewCa(own_lab)
    before = world.etcd.files()
    upgrade.open("etcd-first-member", world.config(timeout=3), world.identities)
    repeat_released_commands(own_lab, world.etcd, upgrade.fixture)
    assert world.etcd.files() != before
    for host in world.etcd.members:
        host.processes["etcd"].command.append("--broken")

    assert upgrade.go_on("etcd-restart")["status"] == "failed"

    assert len(own_lab.ssm.restarts) > 0
    assert world.etcd.files() == before
