"""salt-wake outside its window: it pings as ever, and leaves the rest to a sweep inside."""

from fleetmend.core.config import Config
from lab.simulation.minions.world import World
from tests.unit.builders.windows import HOUR, closed_at


def test_a_dead_hosts_key_waits_for_the_window_and_holds_up_no_wake_up():
    world, master = World(), {"rate": 1e9, "delete_keys": True}
    world.add("alive")
    dead = world.add("dead")
    world.wake(Config(salt=[master]))
    world.terminate(dead.machine)
    config = Config(salt=[master], fixes={"salt-wake": {"window": closed_at(world.now)}})
    began = world.now

    outside = world.wake(config)[-1]
    assert "wait for the window" in outside.why
    assert world.now - began < HOUR
    assert "dead" in world.masters[0].keys

    world.now += 10.5 * HOUR
    world.wake(config)
    assert list(world.masters[0].keys) == ["alive"]
