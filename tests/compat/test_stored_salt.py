"""A wake-up that the release began, and its ledger of minions."""

import pytest

from lab.process import hand_over
from tests.compat import worlds


@pytest.fixture(scope="module")
def world(lab):
    return worlds.Minions(lab)


def test_it_is_finished_and_the_ledger_still_names_the_terminated_host(upgrade, world, lab):
    old = lab.launch()
    old.terminate()
    upgrade.open("salt", world.config, world.identities(old))
    (world.salt.keys / "old").write_text(upgrade.fixture["public_key_of_old"])
    hand_over(world.salt.keys)

    result = upgrade.go_on("salt-wake")

    groups = result["groups"]
    assert result["status"] == "done"
    assert groups["host_terminated"] == ["old"]
    assert groups["running_but_silent"] == groups["silent_otherwise"] == []
    assert sorted(groups["answered_at_once"] + groups["woke_after_retry"]) == ["db", "web"]
    if upgrade.stack:  # A new command starts a wake-up again, but the execution goes on with the second round.
        assert groups["woke_after_retry"] == ["db"]
