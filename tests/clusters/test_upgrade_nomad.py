"""The longer upgrades: drains and rolls that the release left with servers, in trouble, or ended."""

import pytest

from lab.aws.events import about
from lab.clusters.nomad import REGION
from lab.process import until
from tests.compat import worlds
from tests.compat.upgrade import in_dynamodb, in_sqlite


@in_sqlite
def test_a_host_that_the_release_drained_is_eligible_when_it_returns_even_after_another_drain(upgrade, own_lab, cli):
    world = worlds.Clients(own_lab)
    world.scale_in()
    world.nomad.drain(world.busy, seconds=900)
    upgrade.open("drain-ended", world.config, world.identities, age=3600)

    again = cli("apply", "nomad-drain", "--instance-id", world.busy.id)
    assert again.code == 0
    assert [action["action"] for action in again.actions()] == ["drain-node"]

    returned = upgrade.invoke("nomad-drain", about(world.busy, "autoscaling-returned", now=True))
    assert [action["action"] for action in returned.actions()] == ["make-eligible"]
    assert world.busy.nomad_name in world.nomad.eligible()


@in_dynamodb
def test_a_server_that_has_handed_over_is_retired(upgrade, own_lab):
    world = worlds.Servers(own_lab)
    nomad, going = world.nomad, world.leader
    world.scale_in(going)
    nomad.api("PUT", f"operator/raft/transfer-leadership?id={nomad.node_id(world.follower)}")
    until(lambda: nomad.leader() is world.follower, "the new leader")
    upgrade.open("server-drain", world.config, world.identities)

    assert upgrade.go_on("nomad-drain", "--instance-id", going.id)["status"] == "done"

    assert "retire-server" in upgrade.actions
    assert nomad.peers() == {f"{host.nomad_name}.{REGION}" for host in (world.follower, world.third)}
    assert world.fleet.scaling.completed == [(going, "CONTINUE")]


@in_sqlite
def test_a_voter_that_the_release_let_go_still_counts_as_dead(upgrade, own_lab, cli):
    world = worlds.Servers(own_lab)
    upgrade.deploy(world.config)
    assert cli("plan", "nomad-drain", "--instance-id", world.follower.id).code == 0

    upgrade.open("server-released", world.config, world.identities)

    assert cli("plan", "nomad-drain", "--instance-id", world.follower.id).code == 3


@in_sqlite
def test_a_roll_follows_one_that_the_release_finished(upgrade, own_lab, cli):
    world = worlds.Clients(own_lab)
    world.group.outdate(world.idle)
    upgrade.open("roll-ended", world.config, world.identities, age=3600)
    roll = ("nomad-roll", "--group", world.group.name)

    assert "replace-client" in {action["action"] for action in cli("plan", *roll).actions("planned")}
    ran = cli("apply", *roll)

    assert ran.code == 0
    assert "make-ineligible" in {action["action"] for action in ran.actions()}
    assert world.idle.terminated
    assert len(world.group.hosts) == 2


@pytest.mark.parametrize(("fixture", "place_timeout"), [("roll-stalled", "2s"), ("roll-backing-out", "1h")])
@in_dynamodb
def test_a_roll_whose_job_runs_nowhere_else_puts_everything_back(upgrade, own_lab, fixture, place_timeout):
    """The host is empty, so only the stored state knows of the job, or of the failure."""
    world = worlds.Clients(own_lab)
    nomad, group = world.nomad, world.group
    world.pin_a_job_and_outdate_busy()
    nomad.joined(*worlds.grow(own_lab, group, by=1))
    nomad.drain(world.busy)
    until(lambda: world.is_empty(world.busy), "the drain")
    upgrade.open(fixture, {"nomad": [world.fleet.settings(roll={"place_timeout": place_timeout})]}, world.identities)

    result = upgrade.go_on("nomad-roll", "--group", group.name)

    assert result["status"] == "failed"
    assert "pinned" in result["message"]
    assert set(group.hosts) == {world.idle, world.busy}
    assert group.desired == group.maximum == 2
    assert world.busy.nomad_name in nomad.eligible()


@in_dynamodb
def test_a_roll_terminates_the_server_that_the_release_took_out_of_raft(upgrade, own_lab):
    world = worlds.Servers(own_lab)
    nomad, group, old = world.nomad, world.group, world.follower
    group.outdate(old)
    (new,) = worlds.grow(own_lab, group, by=1)
    nomad.settle()
    nomad.api("DELETE", f"operator/raft/peer?id={nomad.node_id(old)}")
    nomad.api("PUT", f"agent/force-leave?node={old.nomad_name}.{REGION}&prune=1")
    upgrade.open("server-roll", world.config, world.identities)

    assert upgrade.go_on("nomad-roll", "--group", group.name)["status"] == "done"

    assert upgrade.stack.metrics("WaitSeconds")
    assert set(group.hosts) == {world.leader, world.third, new}
    assert group.desired == group.maximum == 3
    assert nomad.peers() == {f"{host.nomad_name}.{REGION}" for host in group.hosts}
