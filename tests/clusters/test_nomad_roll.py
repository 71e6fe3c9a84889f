"""nomad-roll on real Nomad, where the emulated groups start and kill real agents. Each test has its own fleet."""

import signal

import pytest

from fleetmend.fixes.lifecycle.roll.nomad_roll import NomadRoll
from lab.aws.events import sample
from lab.aws.stack import Crash, Stack
from lab.clusters.fleet import Fleet
from lab.clusters.nomad import REGION
from lab.process import until


def names(hosts):
    return {host.nomad_name for host in hosts}


@pytest.mark.quick("nomad-roll")
def test_a_console_invoke_replaces_an_old_client_and_its_work_moves(own_lab):
    fleet = Fleet(own_lab, servers=1, clients=1)
    nomad, (old,) = fleet.nomad, fleet.clients.hosts
    nomad.run_job("web")
    fleet.clients.new_image()
    stack = Stack(own_lab, {"nomad": [fleet.settings()]})

    assert stack.invoke("nomad-roll", sample("console-roll"))["results"][0]["totals"]["outcomes"] == {"planned": 1}
    assert fleet.clients.hosts == [old]
    stack.invoke("nomad-roll", sample("console-roll") | {"mode": "apply"})

    assert stack.finished() == ["SUCCEEDED"]
    assert old.terminated
    (new,) = fleet.clients.hosts
    assert nomad.nodes() == {new.nomad_name: "ready"}
    assert [found["NodeName"] for found in nomad.running("web")] == [new.nomad_name]


def test_a_roll_that_is_killed_at_every_kind_of_step_replaces_every_old_host_safely(own_lab, cli, monkeypatch):
    fleet = Fleet(own_lab)
    nomad, cli.config = fleet.nomad, {"nomad": [fleet.settings()]}
    nomad.run_job("web", 3)
    stack = Stack(own_lab, {"nomad": [fleet.settings(roll={"batch": 2})]}, swapped=True)
    groups, leader = (fleet.servers, fleet.clients), nomad.leader()
    follower, up_to_date = (host for host in fleet.servers.hosts if host is not leader)
    old = [follower, leader, *fleet.clients.hosts]
    options = ["nomad-roll", *(f"--group={group.name}" for group in groups)]
    assert cli("apply", *options).actions() == []
    for group in groups:
        group.new_image()
    fleet.servers.versions[up_to_date] = fleet.servers.version  # A second follower takes the first one's steps.
    order = [action["host"] for action in cli("plan", *options).actions("planned")]
    assert order[1] == leader.id
    assert set(order) == {host.id for host in old}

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
        first = stack.invoke("nomad-roll", sample("console-roll") | {"mode": "apply"})
        assert "instance refresh" in first["results"][0]["message"]
        assert fleet.servers.desired == 3
        fleet.servers.refresh = "Successful"
        assert stack.finished(400) == ["SUCCEEDED"]

    assert len({kind for kind, when in crashes if when == "after"} - {"remove-server"}) == 8
    assert all(host.terminated for host in old)
    assert not up_to_date.terminated
    assert [(group.desired, group.maximum, len(group.hosts)) for group in groups] == [(3, 3, 3)] * 2
    assert min(watch.running) >= 2
    assert min(watch.voters) == 3
    assert len(watch.leaders) == 2
    # The new leader may have missed the prunes that its predecessor gossiped. The last prune was its own.
    missed = {(nomad.member(host), "left") for host in old if host != leader}
    assert nomad.members().items() - missed == {(nomad.member(host), "alive") for host in fleet.servers.hosts}
    assert nomad.nodes() == dict.fromkeys(names(fleet.clients.hosts), "ready")
    assert len(nomad.running("web")) == 3
    assert len(nomad.api("GET", "job/web/allocations")) == 6


@pytest.mark.parametrize("trouble", ["never joined", "cannot be placed"])
def test_a_roll_that_cannot_go_on_says_why_and_leaves_things_as_it_found_them(own_lab, cli, monkeypatch, trouble):
    fleet = Fleet(own_lab, servers=1)
    nomad, group, before = fleet.nomad, fleet.clients, fleet.clients.hosts
    nomad.run_job("web", 3)
    group.outdate(before[0])
    nomad.set_eligibility(before[1], "ineligible")
    if trouble == "never joined":
        monkeypatch.setattr(group, "boot", lambda host: None)
    else:
        nomad.run_job(
            "pinned", Constraints=[{"LTarget": "${node.unique.name}", "RTarget": before[0].nomad_name, "Operand": "="}]
        )
    roll = {"join_timeout": 2 if trouble == "never joined" else 60, "place_timeout": 4}

    ran = cli("apply", "nomad-roll", "--group", group.name, nomad=[fleet.settings(roll=roll)])

    assert ran.code == 1
    assert trouble in ran.message
    assert group.hosts == before
    assert group.desired == 3
    assert group.maximum == 3
    assert nomad.eligible() == names([before[0], before[2]])
    until(lambda: len(nomad.running("web")) == 3 and (trouble == "never joined" or nomad.running("pinned")), "the jobs")


def test_a_pause_stops_a_roll_and_a_wrong_group_is_refused(own_lab, cli):
    fleet = Fleet(own_lab, servers=1, clients=1)
    cli.config = {"nomad": [fleet.settings()]}
    fleet.clients.new_image()
    cli("pause", "freeze")
    assert cli("apply", "nomad-roll", "--group", fleet.clients.name).code == 3
    assert fleet.clients.desired == 1
    assert "no Auto Scaling group" in cli("plan", "nomad-roll", "--group", "typo").message
    other = type(fleet.clients)(fleet.scaling, "other", [own_lab.launch()], None)
    other.new_image()
    assert "is the group right" in cli("plan", "nomad-roll", "--group", "other").message
    assert cli("apply", "nomad-roll").code == cli("apply", "nomad-drain").code == 2


def test_a_nomad_too_old_to_transfer_or_prune_still_rolls_and_says_so(own_lab, cli):
    old = Fleet(own_lab, clients=0, binary="old-nomad")
    leader = old.nomad.leader()
    old.servers.signal = signal.SIGINT
    old.servers.outdate(leader)

    ran = cli("apply", "nomad-roll", "--group", old.servers.name, nomad=[old.settings()])

    (result,) = ran.report["results"]
    assert ran.code == 0
    assert leader.terminated is True
    assert len(old.nomad.healthy_voters()) == 3
    assert len(old.nomad.peers()) == 3
    assert ["handed over" in result["warnings"][0], "prune" in result["warnings"][1]] == [True, True]
    sweep = cli("apply", "nomad-servers", grace=0, nomad=[old.settings()])
    assert sweep.code == 0
    assert "too old to prune" in sweep.skipped[f"{leader.nomad_name}.{REGION}"]
