"""A replacement of etcd's CA that the release began, with what its script left on the members."""

from tests.compat import worlds
from tests.compat.etcd_hosts import repeat_released_commands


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
    world.break_every_restart()

    assert upgrade.go_on("etcd-restart")["status"] == "failed"

    assert upgrade.actions >= {"restart-member", "restore-files"}
    assert world.etcd.files() == before
