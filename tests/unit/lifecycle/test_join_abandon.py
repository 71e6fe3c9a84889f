"""With `join.abandon`, which late hosts are given up. In each test the host is missing from the cluster `two`."""

from dataclasses import replace

import pytest

from fleetmend.app.commands import commands_in
from fleetmend.core.config import Config, FixSettings
from fleetmend.core.model import new_run
from fleetmend.core.state import Lease, Pause
from fleetmend.fixes.lifecycle.join.plan import ABANDON_LEASE, TIME_AFTER_DOUBT
from fleetmend.fixes.lifecycle.participants import participants
from fleetmend.fixes.nomad.participant import NomadView
from fleetmend.fixes.shared.raft import Departures, released_in
from lab.simulation.context import context_over
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW
from tests.unit.builders.drain import client, cluster
from tests.unit.builders.join import CLIENT, TIMEOUT, VOTER, Launch, server
from tests.unit.builders.windows import closed_at

THREE = [VOTER] * 3
NO_ROOM = {"limits": {"count": 0, "share": 0}}


def late(abandon=True, **hosts):
    launch = Launch(abandon=abandon, **hosts)
    launch.two.members = dict.fromkeys(launch.old, CLIENT)
    launch.step()
    return launch


def nothing(launch):
    pass


def pause(launch):
    Pause(launch.store).set("freeze", "today")


def close_the_window(launch):
    fixes = {"host-join": FixSettings(window=closed_at(launch.now))}
    launch.config = launch.config.model_copy(update={"fixes": fixes})


def silence(launch):
    launch.two.silent = True


def throttle(launch):
    launch.cloud.failing.add("describe_auto_scaling_groups")


def tag(launch):
    launch.cloud.tags[launch.host]["fleetmend"] = "ignore"


def give_work(launch):
    launch.one.busy.add(launch.host)


def raise_the_floor(launch):
    launch.one.min_voters = 4


SICK = server("is sick", doubt="is sick")
HOSTS = {
    "in no cluster": ({}, nothing, None),
    "an idle client": ({"new": CLIENT}, nothing, None),
    "a fourth voter": ({"old": THREE, "new": VOTER}, nothing, None),
    "not opted in": ({"abandon": False}, nothing, "It stays held"),
    "a pause": ({}, pause, "host-join is paused"),
    "a closed window": ({}, close_the_window, "window of host-join is closed"),
    "a silent cluster": ({}, silence, "there is no answer"),
    "a silent AWS": ({}, throttle, "there is no answer"),
    "exempt by its tag": ({}, tag, "it is exempt"),
    "exempt by its meta": ({"new": replace(CLIENT, exempt=True)}, nothing, "it is exempt"),
    "ambiguous": ({"new": replace(CLIENT, ambiguous=True)}, nothing, "cannot tell it from another"),
    "at work": ({"new": CLIENT}, give_work, "at work in Nomad one"),
    "at work where its group is not": ({"old": [None], "new": CLIENT}, give_work, "at work in Nomad one"),
    "the leader": ({"old": THREE, "new": server(leader=True)}, nothing, "it leads"),
    "the third healthy voter": ({"old": [VOTER, VOTER], "new": VOTER}, nothing, "left with 2 healthy voters"),
    "min_voters": ({"old": THREE, "new": VOTER}, raise_the_floor, "left with 3 healthy voters"),
    "the majority needs it": ({"old": [*THREE, SICK, SICK], "new": VOTER}, nothing, "no majority"),
}


@pytest.mark.parametrize(("hosts", "change", "objection"), HOSTS.values(), ids=HOSTS)
def test_whether_a_late_host_is_abandoned(hosts, change, objection):
    launch = late(**hosts)
    change(launch)
    result = launch.step(TIMEOUT)
    assert launch.cloud.answers == ([] if objection else ["ABANDON"])
    assert (objection or "has not joined in time") in result.message
    assert bool(result.retry_after) == bool(objection)


def test_no_host_is_abandoned_before_the_timeout_however_old_its_event_is():
    launch = Launch(abandon=True)
    launch.step(5 * TIMEOUT)
    assert launch.step(TIMEOUT - 1).status == "waiting"


@pytest.mark.parametrize("doubt", [pause, silence])
def test_a_host_gets_time_to_join_after_a_doubt(doubt):
    launch = late()
    doubt(launch)
    launch.step(TIMEOUT)
    launch.two.silent = False
    Pause(launch.store).clear()
    launch.step(TIME_AFTER_DOUBT - 1)
    assert launch.cloud.answers == []
    launch.step(1)
    assert launch.cloud.answers == ["ABANDON"]


def test_the_tag_is_read_again_just_before_a_host_is_abandoned():
    launch = late()
    launch.step(TIMEOUT - 1)
    tag(launch)
    launch.step(1)
    assert launch.cloud.answers == []


def test_an_abandoned_voter_counts_as_dead():
    launch = late(old=THREE, new=VOTER)
    launch.step(TIMEOUT)
    assert released_in(Departures(launch.store, lambda: launch.now, "nomad", "one").read()) == {launch.host}


@pytest.mark.parametrize("lease", [ABANDON_LEASE, "nomad/one"])
def test_a_host_is_abandoned_under_the_caps_lease_and_its_rafts(lease):
    launch = late(old=THREE, new=VOTER)
    Lease(launch.store, lease, lambda: launch.now).take(launch.now + 2 * TIMEOUT)
    assert launch.step(TIMEOUT).status == "waiting"
    assert launch.cloud.answers == []


def test_a_bad_image_is_abandoned_only_as_often_as_the_cap_allows():
    launch = late(limits={"count": 2, "share": 0})
    for _ in range(3):
        launch.until_overdue()
        launch.launch()
    assert launch.cloud.answers == ["ABANDON"] * 2


def approve(launch):
    return launch.step(run=new_run(launch.now), approve=launch.run, trigger="person")


def test_past_the_cap_a_host_stays_held_until_it_is_approved():
    launch = late(**NO_ROOM)
    result = launch.step(TIMEOUT)
    assert launch.cloud.answers == []
    assert result.retry_after == 60
    assert commands_in(result.message) == [f"fleetmend apply --approve {launch.run}"]
    assert approve(launch).status == "done"
    assert launch.cloud.answers == ["ABANDON"]
    assert launch.step(60, notice="lapsed").retry_after == 0


def test_an_approval_abandons_no_host_that_has_joined_since():
    launch = late(**NO_ROOM)
    launch.step(TIMEOUT)
    launch.one.members[launch.host] = launch.two.members[launch.host] = CLIENT
    approve(launch)
    assert launch.cloud.answers == ["CONTINUE"]


def test_an_approval_that_a_guard_refuses_does_not_wait_for_a_later_chance():
    launch = late(new=CLIENT, **NO_ROOM)
    launch.step(TIMEOUT)
    give_work(launch)
    result = approve(launch)
    assert result.status == "refused"
    assert result.retry_after == 0
    assert launch.cloud.answers == []


@pytest.mark.parametrize(
    ("host", "expected"),
    [(client(), False), (client(jobs=["web"]), True), (client(hides_allocations=True), True)],
    ids=["idle", "an allocation", "a token that hides some"],
)
def test_nomad_says_whether_a_client_may_be_at_work(host, expected):
    context = context_over(Config(nomad=[{"address": "nomad"}]), MemoryStore(), clock=lambda: NOW)
    (nomad,) = participants(context)
    assert nomad.runs_work(host.host.instance.id, NomadView(cluster(host))) is expected
