"""A rolling restart that the release began, with what its script left on the members."""

from tests.compat import worlds
from tests.compat.etcd_hosts import repeat_released_commands
from tests.compat.upgrade import in_dynamodb


@in_dynamodb
def test_it_is_finished_and_no_member_restarts_twice(upgrade, own_lab):
    world = worlds.Etcd(own_lab)
    upgrade.open("etcd-second-member", world.config(restart="always"), world.identities)
    repeat_released_commands(own_lab, world.etcd, upgrade.fixture)
    restarted = {command["host"] for command in upgrade.fixture["commands"]}

    assert upgrade.go_on("etcd-restart")["status"] == "done"

    (last,) = (host for host in world.etcd.members if host.id not in restarted)
    assert [host for host, _ in own_lab.ssm.restarts] == [last]
    assert upgrade.actions == {"restart-member", "clean-up"}
    world.etcd.settle()
