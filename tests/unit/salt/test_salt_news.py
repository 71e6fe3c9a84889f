"""A minion that stays silent is news once, as the notifier reads the reports."""

import pytest

from fleetmend.app.news import news_in
from fleetmend.core.config import Config
from fleetmend.core.model import Request
from lab.simulation.minions.world import World

SETTINGS = {"rate": 1e9, "deadline": 20}
CONFIG = Config(salt=[SETTINGS])


class Reader:
    """Gets a run's last report if it has news, and never forgets a piece of news."""

    def __init__(self, world):
        self.world, self.told = world, set()

    def after_a_wake_up(self, config=CONFIG, **request):
        """The text that it is sent."""
        self.world.now += 1800
        report = self.world.wake(config, **{"trigger": "schedule"} | request)[-1].public()
        fresh = news_in(report, ended=True).keys() - self.told
        self.told |= fresh
        return " ".join(line for result in report["results"] for line in _lines(result)) if fresh else ""


def _lines(result):
    return [result["message"], *result["warnings"]]


def fleet(masters=1):
    world = World(masters)
    minions = {name: world.add(name) for name in ("steady", "web", "db")}
    reader = Reader(world)
    assert reader.after_a_wake_up() == ""
    return world, minions, reader


@pytest.mark.parametrize("later", ["schedule", "event", "person"])
def test_a_silent_minion_is_news_once(later):
    _, minions, reader = fleet()
    minions["web"].master = None
    assert "Newly silent: 'web' (last heard 2027-" in reader.after_a_wake_up()
    assert reader.after_a_wake_up(trigger=later) == ""


def test_it_is_still_listed_in_every_report():
    world, minions, reader = fleet()
    minions["web"].master = None
    reader.after_a_wake_up()
    (result,) = world.wake(CONFIG)[-1].results
    assert [skip.target for skip in result.skipped] == ["web"]
    assert result.warnings == []


def test_another_minions_silence_and_return_do_not_tell_it_again():
    world, minions, reader = fleet()
    minions["web"].master = None
    reader.after_a_wake_up()
    minions["db"].master = None
    text = reader.after_a_wake_up()
    assert "'db'" in text
    assert "'web'" not in text
    minions["db"].master = world.masters[0]
    world.add("new")
    assert reader.after_a_wake_up() == ""


def test_nor_does_the_end_of_its_host():
    world, minions, reader = fleet()
    minions["web"].master = None
    reader.after_a_wake_up()
    world.terminate(minions["web"].machine)
    assert reader.after_a_wake_up() == ""


def test_nor_does_a_key_file_that_was_bad_for_a_while():
    world, minions, reader = fleet()
    minions["web"].master = None
    reader.after_a_wake_up()
    world.masters[0].empty_files = {"web"}
    reader.after_a_wake_up()
    world.masters[0].empty_files = set()
    assert world.wake(CONFIG)[-1].results[0].warnings == []


@pytest.mark.parametrize("ends", [True, False], ids=["a whole wake-up", "a wake-up that starts again"])
def test_it_is_news_again_if_it_answered_in_between(ends):
    world, minions, reader = fleet()
    minions["web"].master = None
    reader.after_a_wake_up()
    minions["web"].master = world.masters[0]
    if ends:
        reader.after_a_wake_up()
    else:
        world.one_pass(CONFIG, Request(mode="apply"), world.new_run())
    minions["web"].master = None
    assert "'web'" in reader.after_a_wake_up()


def test_a_minion_that_never_answered_is_news_once_too():
    world, _, reader = fleet()
    world.add("mute").master = None
    assert "'mute' (last heard never)" in reader.after_a_wake_up()
    assert reader.after_a_wake_up() == ""


def test_a_deletion_in_the_same_run_does_not_swallow_the_news():
    world, minions, reader = fleet()
    minions["web"].master = None
    world.terminate(minions["db"].machine)
    assert "Newly silent: 'web'" in reader.after_a_wake_up(Config(salt=[SETTINGS | {"delete_keys": True}]))


def test_two_masters_tell_it_once_between_them():
    _, minions, reader = fleet(masters=2)
    minions["web"].master = None
    assert reader.after_a_wake_up().count("'web'") == 1
    assert reader.after_a_wake_up() == ""


def test_a_refusal_is_not_news_again_when_another_minion_is_slow():
    _, minions, reader = fleet()
    capped = Config(salt=[SETTINGS | {"restart_minions": True}], limits={"count": 0, "share": "0%"})
    minions["web"].master = None
    assert "--approve" in reader.after_a_wake_up(capped)
    minions["db"].misses = 1
    assert reader.after_a_wake_up(capped) == ""


def test_a_thousand_silent_minions_make_one_short_warning():
    world, _, reader = fleet()
    for number in range(1000):
        world.add(f"mute-{number}").master = None
    assert reader.after_a_wake_up().endswith("and 990 more")
    assert reader.after_a_wake_up() == ""
