"""A host is let go while no cluster knows it. Another hook keeps it running, and its server gets a vote."""

from dataclasses import replace

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.state import Cell
from fleetmend.core.work import Ended, Work
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.shared.raft import RELEASED_FOR
from tests.unit.builders.consul_api import ADDRESS, host_of, server
from tests.unit.builders.drain import HOOK
from tests.unit.builders.drain_passes import Drains
from tests.unit.builders.roll import World


class Pair(Drains):
    """The host of s1 has been let go, and that of s3 is the second to go."""

    def __init__(self, monkeypatch, *, votes_at_its_release):
        super().__init__(monkeypatch, server())
        nodes = self.consul.nodes
        self.second = Instance(host_of(nodes["s3"]), "running", nodes["s3"].address)
        self.consul.context.provider.by_address = self._holders
        if not votes_at_its_release:
            del nodes["s1"]
        self.notify("leaving", hook=HOOK)
        self.go_on_for(5)
        assert self.released
        nodes["s1"] = server()

    def _instances(self, ids):
        return [host for host in (self.consul.instance, self.second) if host.id in ids]

    def _holders(self, addresses):
        return [host for host in (self.consul.instance, self.second) if host.address in addresses]

    def drain_the_second(self):
        self.released = False
        return self.ask(instance_ids=[self.second.id])


@pytest.fixture
def late(monkeypatch):
    return Pair(monkeypatch, votes_at_its_release=False)


def test_no_drain_counts_on_a_vote_that_came_after_the_release(late):
    result = late.drain_the_second()
    assert result.actions == []
    assert f"{ADDRESS} has been let go" in result.message


def test_while_ec2_cannot_say_whose_the_other_seats_are_no_voter_goes(late):
    def throttled(addresses):
        if ADDRESS in addresses:
            raise RemoteError("EC2 is throttling")
        return []

    late.consul.context.provider.by_address = throttled
    result = late.drain_the_second()
    assert result.actions == []
    assert "EC2 is throttling" in result.message


@pytest.mark.parametrize("change", ["it is started again", "another host has its address", "two hours pass"])
def test_the_vote_counts_once_its_host_is_no_longer_going(late, change):
    late.consul.now += 60
    match change:
        case "it is started again":
            late.ec2_says(started=late.consul.now)
        case "another host has its address":
            late.consul.instance = replace(late.consul.instance, id="i-000000000000000ff")
        case "two hours pass":
            late.consul.now += RELEASED_FOR
    assert late.drain_the_second().status == "waiting"


def test_a_voter_that_its_drain_knew_counts_again_when_its_host_returns(monkeypatch):
    drains = Pair(monkeypatch, votes_at_its_release=True)
    drains.notify("back")
    drains.go_on_for(3)
    assert drains.drain_the_second().status == "waiting"


def test_no_roll_counts_on_such_a_vote(monkeypatch):
    made = World(monkeypatch, servers=3)
    ended = Ended(at=made.now, run="earlier", status="done", message="")
    drain = DrainState(phase="done", since=made.now, deadline=made.now, hook=HOOK)
    work = Work(run="earlier", since=made.now, started_by="a hook", state=drain, ended=ended)
    Cell(made.store, "work", f"nomad-drain/default/{made['s3'].id}").write(work.model_dump(mode="json"))

    made.apply(until=lambda: made.result.message.startswith("s2 stays"))

    assert "would be left with 2 healthy voters" in made.result.message
    assert made.targets("retire-server") == []
