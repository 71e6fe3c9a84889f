"""nomad-roll and nomad-drain on real Nomad, where the emulated groups start and kill real agents."""

import signal
from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.core.errors import UsageError
from fleetmend.fixes.nomad_roll import NomadRoll
from lab.fleet import Fleet
from lab.nomad import REGION
from lab.process import until
from lab.stack import Crash, Stack, about, sample


@pytest.fixture(scope="module")
def fleet(lab):
    made = Fleet(lab)
    made.nomad.run_job("web", 3)
    return made


@pytest.fixture
def nomad(fleet, cli):
    cli.config = {"nomad": [fleet.settings()]}
    return fleet.nomad


@pytest.fixture(scope="module")
def stack(lab, fleet):
    return Stack(lab, {"nomad": [fleet.settings(roll={"batch": 2})]}, swapped=True)


def node(nomad, host):
    return nomad.api("GET", f"node/{nomad.node_id(host)}")


def eligible(nomad):
    return {found["Name"] for found in nomad.api("GET", "nodes") if found["SchedulingEligibility"] == "eligible"}


def names(hosts):
    return {host.nomad_name for host in hosts}


def busiest(fleet):
    return next(host for host in fleet.clients.hosts if host.nomad_name == fleet.nomad.running("web")[0]["NodeName"])


def test_a_roll_that_is_killed_at_every_kind_of_step_replaces_everything_safely(fleet, nomad, stack, cli, monkeypatch):
    groups, old, leader = (fleet.servers, fleet.clients), fleet.servers.hosts + fleet.clients.hosts, nomad.leader()
    options = ["nomad-roll", *(f"--group={group.name}" for group in groups)]
    assert cli("apply", *options).actions() == []
    for group in groups:
        group.new_image()
    order = [action["host"] for action in cli("plan", *options).actions("planned")]
    assert (order[2], set(order)) == (leader.id, {host.id for host in old})

    apply, crashes = NomadRoll.apply, set()

    def crashing(fix, actions):
        kind = actions[0].action
        if (kind, "before") not in crashes:
            crashes.add((kind, "before"))
            raise Crash
        outcomes = apply(fix, actions)
        if (kind, "after") not in crashes:
            crashes.add((kind, "after"))
            raise Crash
        return outcomes

    monkeypatch.setattr(NomadRoll, "apply", crashing)
    fleet.servers.refresh = "InProgress"
    with fleet.watched("web") as watch:
        first = stack.invoke("nomad-roll", sample("console-roll"))
        assert ("instance refresh" in first["results"][0]["message"], fleet.servers.desired) == (True, 3)
        fleet.servers.refresh = "Successful"
        assert stack.finished(400) == ["SUCCEEDED"]

    assert len({kind for kind, when in crashes if when == "after"} - {"remove-server"}) == 8
    assert all(host.terminated for host in old)
    assert [(group.desired, group.maximum, len(group.hosts)) for group in groups] == [(3, 3, 3)] * 2
    assert min(watch.running) >= 2
    assert (min(watch.voters), len(watch.leaders)) == (3, 2)
    assert nomad.members() == {f"{name}.{REGION}": "alive" for name in names(fleet.servers.hosts)}
    assert nomad.nodes() == dict.fromkeys(names(fleet.clients.hosts), "ready")
    assert (len(nomad.running("web")), len(nomad.api("GET", "job/web/allocations"))) == (3, 6)


@pytest.mark.parametrize("trouble", ["never joined", "cannot be placed"])
def test_a_roll_that_cannot_go_on_says_why_and_leaves_things_as_it_found_them(fleet, nomad, cli, monkeypatch, trouble):
    group, before = fleet.clients, fleet.clients.hosts
    group.new_image()
    for host in before[1:]:
        group.versions[host] = group.version
    nomad.api("PUT", f"node/{nomad.node_id(before[1])}/eligibility", {"Eligibility": "ineligible"})
    if trouble == "never joined":
        monkeypatch.setattr(group, "boot", lambda host: None)
    else:
        nomad.run_job(
            "pinned", Constraints=[{"LTarget": "${node.unique.name}", "RTarget": before[0].nomad_name, "Operand": "="}]
        )
    roll = {"join_timeout": 2 if trouble == "never joined" else 60, "place_timeout": 4}

    ran = cli("apply", "nomad-roll", "--group", group.name, nomad=[fleet.settings(roll=roll)])

    assert (ran.code, trouble in ran.message) == (1, True)
    assert (group.hosts, group.desired, group.maximum) == (before, 3, 3)
    assert eligible(nomad) == names([before[0], before[2]])
    until(lambda: len(nomad.running("web")) == 3 and (trouble == "never joined" or nomad.running("pinned")), "the jobs")
    nomad.api("PUT", f"node/{nomad.node_id(before[1])}/eligibility", {"Eligibility": "eligible"})
    nomad.api("DELETE", "job/pinned")


def test_a_pause_stops_a_roll_and_a_wrong_group_is_refused(fleet, nomad, cli, lab):
    fleet.clients.new_image()
    cli("pause", "freeze")
    assert (cli("apply", "nomad-roll", "--group", fleet.clients.name).code, fleet.clients.desired) == (3, 3)
    assert "no Auto Scaling group" in cli("plan", "nomad-roll", "--group", "typo").message
    other = type(fleet.clients)(fleet.scaling, "other", [lab.launch()], None)
    other.new_image()
    assert "is the group right" in cli("plan", "nomad-roll", "--group", "other").message
    assert cli("apply", "nomad-roll").code == cli("apply", "nomad-drain").code == 2


def test_a_client_is_drained_before_its_hook_completes_and_is_eligible_when_it_returns(fleet, nomad, stack):
    host = busiest(fleet)
    early = about(host, "ec2-running")
    event = fleet.clients.scale_in(host, destination="WarmPool")
    stack.emit(event)
    assert (fleet.scaling.completed, node(nomad, host)["SchedulingEligibility"]) == ([], "ineligible")
    stack.finished()
    assert (fleet.scaling.completed, fleet.scaling.heartbeats.count(host) > 1) == ([(host, "CONTINUE")], True)
    assert len([found for found in nomad.running("web") if found["NodeName"] != host.nomad_name]) == 3

    stack.emit(early)
    assert host.nomad_name not in eligible(nomad)
    stack.emit(about(host, "autoscaling-returned", now=True))
    stack.emit(event)
    assert host.nomad_name in eligible(nomad)


def test_a_spot_warning_drains_within_its_two_minutes_and_an_old_one_does_nothing(fleet, nomad, stack):
    host = busiest(fleet)
    stack.emit(about(host, "spot-warning"))
    assert host.nomad_name in eligible(nomad)
    stack.emit(about(host, "spot-warning", now=True))
    forced = datetime.fromisoformat(node(nomad, host)["DrainStrategy"]["ForceDeadline"])
    assert timedelta(seconds=60) < forced - datetime.now(UTC) <= timedelta(seconds=90)
    stack.finished()
    stack.emit(about(host, "ec2-running", now=True))
    assert host.nomad_name in eligible(nomad)


@pytest.mark.parametrize("case", ["plan mode", "paused", "Nomad is down", "bad config", "unknown host", "another hook"])
def test_a_scale_in_is_never_held_up_and_no_other_hook_is_completed(fleet, nomad, lab, cli, case):
    settings = {"Nomad is down": fleet.settings() | {"address": "127.0.0.1:1"}, "bad config": {"adress": "x"}}
    stack = Stack(
        lab, {"nomad": [settings.get(case, fleet.settings())]}, Mode="plan" if case == "plan mode" else "apply"
    )
    host = lab.launch() if case == "unknown host" else fleet.servers.hosts[0]
    event = fleet.servers.scale_in(host, "backup" if case == "another hook" else "fleetmend-drain", "WarmPool")
    if case == "paused":
        cli.env = {"FLEETMEND_TABLE": stack.table}
        cli("pause", "freeze")
    fleet.scaling.completed.clear()
    try:
        stack.invoke("nomad-drain", event)
    except Exception as error:
        assert (case, isinstance(error, UsageError)) in (("Nomad is down", False), ("bad config", True))
    assert fleet.scaling.completed == ([] if case == "another hook" else [(host, "CONTINUE")])
    assert (len(nomad.peers()), stack.executions()) == (3, [])
    fleet.servers.held.clear()


def test_a_scale_in_of_two_of_three_servers_keeps_a_leader_and_the_last_is_held(fleet, nomad, stack):
    leader = nomad.leader()
    follower, survivor = (host for host in fleet.servers.hosts if host is not leader)
    seated = []
    fleet.scaling.before_exit = lambda host: seated.append(f"{host.nomad_name}.{REGION}" in nomad.peers())
    for event in [fleet.servers.scale_in(host) for host in (leader, follower)]:
        stack.emit(event)
    stack.finished()
    assert (seated, fleet.servers.hosts, nomad.leader()) == ([False, False], [survivor], survivor)
    assert nomad.run_job("still-works")

    stack.emit(fleet.servers.scale_in(survivor))
    until(lambda: "no majority" in stack.logged()[-1]["message"], "the danger to be reported")
    assert (survivor.terminated, len(fleet.servers.held)) == (False, 1)
    fleet.servers.held.clear()
    stack.finished()


def test_a_nomad_too_old_to_transfer_or_prune_still_rolls_and_says_so(fleet, lab, cli):
    fleet.stop()
    old = Fleet(lab, clients=0, binary="old-nomad")
    leader = old.nomad.leader()
    old.servers.signal = signal.SIGINT
    old.servers.new_image()
    for host in old.servers.hosts:
        old.servers.versions[host] += host is not leader

    ran = cli("apply", "nomad-roll", "--group", old.servers.name, nomad=[old.settings()])

    (result,) = ran.report["results"]
    assert (ran.code, leader.terminated, len(old.nomad.healthy_voters()), len(old.nomad.peers())) == (0, True, 3, 3)
    assert ["handed over" in result["warnings"][0], "prune" in result["warnings"][1]] == [True, True]
    sweep = cli("apply", "nomad-servers", grace=0, nomad=[old.settings()])
    assert (sweep.code, "too old to prune" in sweep.skipped[f"{leader.nomad_name}.{REGION}"]) == (0, True)
