"""The longer upgrades: a wake-up after one that the release ended."""

from tests.compat import worlds
from tests.compat.upgrade import in_sqlite


@in_sqlite
def test_a_minion_that_the_release_restarted_is_not_restarted_again_within_the_window(upgrade, own_lab, cli):
    world = worlds.Minions(own_lab)
    upgrade.open("salt-ended", world.config, world.identities(), age=600)
    assert cli("apply", "salt-wake").code == 0
    world.db.kill()

    (result,) = cli("apply", "salt-wake", **world.restarting()).report["results"]
    assert result["groups"]["running_but_silent"] == ["db"]
    assert own_lab.ssm.restarts == []

    ran = cli("apply", "salt-wake", **world.restarting(), limits={"window": "5m"})
    assert "restart-minion" in {action["action"] for action in ran.actions()}
    assert own_lab.ssm.restarts == [(world.db, "salt-minion")]
