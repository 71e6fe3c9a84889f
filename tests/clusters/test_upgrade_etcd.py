"""The longer upgrades: a replacement of etcd's CA that the release left half done, in trouble, or ended."""

from lab.aws.events import sample
from lab.clusters.etcd import FILES, PUPPET
from tests.compat import worlds
from tests.compat.etcd_hosts import repeat_released_commands
from tests.compat.upgrade import in_dynamodb, in_sqlite


@in_dynamodb
def test_a_replacement_of_the_ca_is_finished_and_nothing_restarts_needlessly(upgrade, own_lab):
    world = worlds.NewCa(own_lab)
    upgrade.open("etcd-after-dependant", world.config(), world.identities)
    repeat_released_commands(own_lab, world.etcd, upgrade.fixture)

    assert upgrade.go_on("etcd-restart")["status"] == "done"

    assert world.etcd.accepts(world.new_ca) == world.etcd.members
    assert world.etcd.accepts(world.etcd.ca) == []
    # Only the stored state says that the dependant has had its restart.
    assert sorted(host.id for host, _ in own_lab.ssm.restarts) == sorted(host.id for host in world.etcd.members)


@in_sqlite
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


@in_dynamodb
def test_once_the_dependant_has_moved_a_failure_does_not_bring_the_old_certificates_back(upgrade, own_lab):
    """The dependant moves in this run. test_each_stored_roll_has_a_phase has the roll in which it had moved before."""
    world = worlds.NewCa(own_lab)
    upgrade.open("etcd-before-dependant", world.config(timeout=5), world.identities)
    repeat_released_commands(own_lab, world.etcd, upgrade.fixture)
    world.break_every_restart()

    assert upgrade.go_on("etcd-restart")["status"] == "failed"

    assert upgrade.actions >= {"restart-dependant", "restore-files"}
    for host in world.etcd.members:
        assert (host.directory / FILES["cert"]).read_bytes() == (host.directory / PUPPET["cert"]).read_bytes()


@in_sqlite
def test_a_restart_that_was_backing_out_does_not_go_forward_again(upgrade, own_lab):
    world = worlds.NewCa(own_lab)
    before = world.etcd.files()
    upgrade.open("etcd-backing-out", world.config(), world.identities)
    repeat_released_commands(own_lab, world.etcd, upgrade.fixture)

    result = upgrade.go_on("etcd-restart")

    (work,) = (item["value"] for item in upgrade.fixture["items"] if item["space"] == "work")
    assert result["status"] == "failed"
    assert work["failure"] in result["message"]
    assert world.etcd.files() == before


@in_dynamodb
def test_a_sweep_does_not_try_the_certificates_that_failed_again(upgrade, own_lab):
    world = worlds.NewCa(own_lab)
    upgrade.open("etcd-failed", world.config(), world.identities, age=3600)
    assert upgrade.invoke("etcd-restart", sample("schedule-etcd")).report["status"] == "refused"


@in_sqlite
def test_certificates_that_the_release_had_loaded_need_no_restart_and_newer_ones_get_it(upgrade, own_lab, cli):
    world = worlds.Etcd(own_lab)
    upgrade.open("etcd-ended", world.config(restart="always"), world.identities, age=3600)

    assert cli("apply", "etcd-restart").code == 0
    assert own_lab.ssm.restarts == []

    world.etcd.issue(world.etcd.members[0], world.etcd.ca)
    assert cli("apply", "etcd-restart").code == 0
    assert {host for host, _ in own_lab.ssm.restarts} == set(world.etcd.members)
