"""A host goes while no cluster knows it. It runs on for a while, and its server gets a vote."""

from dataclasses import replace
from functools import partial

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.fixes.shared.raft import NOTED_FOR, RELEASED_FOR, released_in
from fleetmend.fixes.shared.released_hosts import ReleasedHosts
from lab.simulation.context import context_over
from tests.unit.builders.consul_api import ADDRESS, host_of, server
from tests.unit.builders.drain import HOOK
from tests.unit.builders.drain_passes import Drains
from tests.unit.builders.roll import World


class LateVoter(Drains):
    """The host of s1 goes before s1 has joined. That of s3 is the second to go."""

    def __init__(self, monkeypatch):
        super().__init__(monkeypatch, server())
        del self.consul.nodes["s1"]
        s3 = self.consul.nodes["s3"]
        self.second = Instance(host_of(s3), "running", s3.address)

    def _instances(self, ids):
        return [host for host in (self.consul.instance, self.second) if host.id in ids]

    def is_released(self):
        self.notify("leaving", hook=HOOK)
        assert self.released
        self.joins()

    def is_held(self):
        self.consul.instead["status/leader"] = RemoteError("connection refused")
        self.notify("leaving", hook=HOOK)
        assert not self.released
        self.consul.instead.clear()

    def lapses(self):
        self.notify("lapsed", hook=HOOK)
        self.joins()

    def joins(self):
        self.consul.nodes["s1"] = server()

    def drain_the_second(self):
        self.released = False
        return self.ask(instance_ids=[self.second.id])


@pytest.fixture
def late(monkeypatch):
    return LateVoter(monkeypatch)


def assert_the_second_is_held(late):
    result = late.drain_the_second()
    assert result.actions == []
    assert f"{ADDRESS} has been let go" in result.message


@pytest.mark.parametrize("interface", ["first", "second"])
def test_no_drain_counts_on_a_vote_that_came_after_the_release(late, interface):
    if interface == "second":
        late.ec2_says(address="10.0.1.1", other_addresses=[ADDRESS])
    late.is_released()
    assert_the_second_is_held(late)


def test_no_drain_counts_on_a_vote_that_came_after_a_spot_warning(late):
    late.notify("spot")
    late.joins()
    assert_the_second_is_held(late)


def test_no_drain_counts_on_a_vote_that_came_after_the_hook_had_lapsed(late):
    late.is_held()
    late.lapses()
    assert_the_second_is_held(late)


def test_a_host_that_was_started_again_before_its_drain_learnt_of_the_lapse_counts(late):
    late.is_held()
    late.ec2_says(started=late.consul.now + 60)
    late.consul.now += 120
    late.lapses()
    assert late.drain_the_second().status == "waiting"


@pytest.mark.parametrize("then", [lambda late: late.ask(), lambda late: late.notify("spot")], ids=["by hand", "Spot"])
def test_a_later_drain_of_the_host_does_not_shorten_its_release(late, then):
    late.is_released()
    late.released = False
    then(late)
    late.go_on_for(5)
    late.joins()
    late.consul.now += NOTED_FOR
    assert_the_second_is_held(late)


def test_a_spot_warning_counts_for_a_host_that_was_released_and_started_again(late):
    late.is_released()
    late.ec2_says(started=late.consul.now + 60)
    late.consul.now += 120
    late.notify("spot")
    late.consul.departures.forget(server().id)  # As if the drain had seen no seat.
    assert_the_second_is_held(late)


def test_an_event_from_before_the_release_does_not_end_it(late):
    late.is_released()
    late.ask(notice="back", noticed=late.consul.now - 1, trigger="event")
    assert_the_second_is_held(late)


def test_while_ec2_cannot_say_whether_that_host_still_runs_no_voter_goes(late):
    def throttled(ids):
        if late.consul.instance.id in ids:
            raise RemoteError("EC2 is throttling")
        return late._instances(ids)

    late.is_released()
    late.consul.context.provider.by_id = throttled
    result = late.drain_the_second()
    assert result.actions == []
    assert "EC2 is throttling" in result.message


@pytest.mark.parametrize("change", ["it is started again", "it leaves a warm pool", "it is replaced", "two hours pass"])
def test_the_vote_counts_once_its_host_is_no_longer_going(late, change):
    late.is_released()
    late.consul.now += 60
    match change:
        case "it is started again":
            late.ec2_says(started=late.consul.now)
        case "it leaves a warm pool":
            late.notify("back")
        case "it is replaced":
            late.consul.instance = replace(late.consul.instance, id="i-000000000000000ff")
        case "two hours pass":
            late.consul.now += RELEASED_FOR
    assert late.drain_the_second().status == "waiting"


def test_no_roll_counts_on_such_a_vote_in_nomad(monkeypatch):
    made = World(monkeypatch, servers=3)
    context = context_over(made.config, made.store, clock=lambda: made.now)
    ReleasedHosts(context).note(made["s3"].id, ["s3"], since=made.now, until=made.now + RELEASED_FOR)

    made.apply(until=lambda: made.result.message.startswith("s2 stays"))

    assert "would be left with 2 healthy voters" in made.result.message
    assert made.targets("retire-server") == []


def right_after_the_next_read(monkeypatch, store, act):
    get = store.get

    def get_and_act(*key):
        monkeypatch.setattr(store, "get", get)
        value = get(*key)
        act()
        return value

    monkeypatch.setattr(store, "get", get_and_act)


def test_a_note_that_is_renewed_while_it_is_being_forgotten_stays(late, monkeypatch):
    context, host, now = late.consul.context, late.consul.instance.id, late.consul.now
    released = ReleasedHosts(context)
    released.note(host, [ADDRESS], since=now - 60, until=now + NOTED_FOR)
    renew = partial(released.note, host, [ADDRESS], since=now, until=now + NOTED_FOR)
    right_after_the_next_read(monkeypatch, context.store, renew)

    released.forget(host, [ADDRESS], back_at=now - 30)

    assert released.among([ADDRESS]) == {ADDRESS}


def test_a_short_note_does_not_replace_a_long_one_that_is_written_meanwhile(late, monkeypatch):
    context, host, now = late.consul.context, late.consul.instance.id, late.consul.now
    released = ReleasedHosts(context)
    release = partial(released.note, host, [ADDRESS], since=now, until=now + RELEASED_FOR)
    right_after_the_next_read(monkeypatch, context.store, release)

    released.note(host, [ADDRESS], since=now, until=now + NOTED_FOR)

    late.consul.now += NOTED_FOR + 1
    assert released.among([ADDRESS]) == {ADDRESS}


def test_a_spot_warning_names_the_seat_for_a_restart_of_etcd_which_reads_no_addresses(monkeypatch):
    drains = Drains(monkeypatch, server())

    result = drains.notify("spot")

    assert [action.action for action in result.actions] == ["start-maintenance"]
    assert released_in(drains.consul.departures.read()) == {"id-s1"}
