"""The ledger, a drain and a roll that the release stored. Each test changes its clusters, so it has its own."""

from lab.aws.events import about
from lab.clusters.nomad import REGION
from tests.compat import worlds
from tests.compat.upgrade import in_dynamodb, in_sqlite


@in_dynamodb
def test_the_ledger_still_proves_terminations_and_keeps_its_clocks_and_exemptions(upgrade, own_lab, cli):
    world = worlds.Hosts(own_lab)
    world.terminate_the_rest()
    upgrade.open("hosts", world.config, world.identities, age=11 * 60)

    ran = cli("apply", "consul-hosts", "nomad-clients", "nomad-servers")

    assert {action["target"]: action["weak"] for action in ran.actions()} == {
        world.worker.consul_name: False,
        world.worker.nomad_name: False,
        f"{world.server.nomad_name}.{REGION}": False,
        world.unseen.consul_name: True,
    }
    assert {action["action"] for action in ran.actions()} == {"remove-host", "purge-node", "remove-server"}
    assert "fleetmend=ignore" in ran.skipped[world.exempt.consul_name]
    assert world.consul.members().keys() == {world.consul.servers[0].consul_name, world.exempt.consul_name}


def test_a_drain_is_finished_and_its_host_is_eligible_when_it_returns(upgrade, own_lab):
    world = worlds.Clients(own_lab)
    nomad, busy = world.nomad, world.busy
    world.scale_in()
    nomad.drain(busy, seconds=900)
    upgrade.open("drain", world.config, world.identities)

    assert upgrade.go_on("nomad-drain", "--instance-id", busy.id)["status"] == "done"

    assert [found["NodeName"] for found in nomad.running("web")] == [world.idle.nomad_name]
    assert world.fleet.scaling.completed == ([(busy, "CONTINUE")] if upgrade.stack else [])
    assert busy.nomad_name not in nomad.eligible()

    # Only the stored state says that it was eligible before the drain.
    upgrade.invoke("nomad-drain", about(busy, "autoscaling-returned", now=True))
    assert busy.nomad_name in nomad.eligible()


@in_sqlite
def test_a_roll_is_finished_and_the_group_returns_to_the_size_that_it_had(upgrade, own_lab):
    world = worlds.Clients(own_lab)
    nomad, group, scaling = world.nomad, world.group, own_lab.cloud.client("autoscaling")
    group.new_image()
    replacements = worlds.grow(own_lab, group, by=2)
    nomad.joined(*replacements)
    nomad.set_eligibility(world.idle, "ineligible")
    scaling.terminate_instance_in_auto_scaling_group(InstanceId=world.idle.id, ShouldDecrementDesiredCapacity=True)
    nomad.drain(world.busy)
    upgrade.open("roll", world.config, world.identities)

    assert upgrade.go_on("nomad-roll", "--group", group.name)["status"] == "done"

    assert upgrade.actions >= {"terminate-instance", "purge-node", "resize-group"}
    assert group.hosts == replacements
    assert group.desired == 2
    assert group.maximum == 2
    assert nomad.nodes() == {host.nomad_name: "ready" for host in replacements}
    assert len(nomad.running("web")) == 1
