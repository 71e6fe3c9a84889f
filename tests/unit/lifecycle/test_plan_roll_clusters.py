"""A roll of hosts that are in Consul, alone or beside Nomad."""

import json
import re
from functools import partial

import pytest

from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.state import Cell, Lease
from fleetmend.fixes.lifecycle.roll import fix
from fleetmend.systems.nomad import Nomad
from tests.unit.builders.roll import OLD, FakeGroup, World
from tests.unit.builders.roll_consul import NEW_BUILD, OLD_BUILD

TERMINATE = "terminate_instance_in_auto_scaling_group"


@pytest.fixture
def world(monkeypatch):
    return partial(World, monkeypatch, consul=OLD_BUILD)


def steps_of(made, name):
    return [action for action, target in made.taken if target.split()[0] == name]


def before_the_termination(monkeypatch, change):
    """Between the plan and its last look."""
    take = fix.HostRoll.take

    def changed(roll, steps):
        if steps[0].name == "terminate-instance":
            change()
        return take(roll, steps)

    monkeypatch.setattr(fix.HostRoll, "take", changed)


# ---- When all goes well


@pytest.mark.parametrize("nomad", [True, False], ids=["with Nomad", "Consul alone"])
def test_every_host_is_replaced_and_consul_keeps_nothing_of_the_old(world, nomad):
    made = world(servers=3, clients=2, nomad=nomad)
    voters = []
    result = made.apply(until=lambda: voters.append(len(made.consul.voters)))
    assert result.message == "replaced 5 instances"
    assert result.cluster == ("default" if nomad else "all")
    assert sorted(made.consul.nodes) == ["c3", "c4", "s4", "s5", "s6"]
    assert set(voters) == {3, 4}


def test_work_moves_and_then_the_services_are_withdrawn(world):
    made = world(clients=1)
    made.apply()
    assert steps_of(made, "c1")[:4] == ["make-ineligible", "drain-node", "start-maintenance", "terminate-instance"]


def test_a_server_of_both_leaves_consul_last(world):
    made = world(servers=3)
    made.take("terminate-instance")
    assert steps_of(made, "s2") == ["start-maintenance", "retire-server", "leave-raft", "terminate-instance"]


@pytest.mark.parametrize(
    ("consul_leader", "order"), [("s1", ["s2", "s3", "s1"]), ("s2", ["s3", "s1", "s2"])], ids=["one host", "two hosts"]
)
def test_each_leader_changes_once_and_the_election_comes_last(world, consul_leader, order):
    made = world(servers=3)
    made.consul.lead(consul_leader)
    planned = made.plan()
    made.apply()
    assert planned == [f"replace-server {name}" for name in order]
    assert made.targets("terminate-instance") == order
    assert made.targets("transfer-leadership") == ["s1"]
    assert made.consul.leaders == ["s4"]


def test_the_leader_that_can_be_steered_may_be_the_later_host(world):
    made = world(servers=3)
    made.leader = made["s3"]
    made.apply()
    assert made.targets("terminate-instance") == ["s2", "s3", "s1"]


def test_a_newer_consul_hands_over_to_a_new_host(world):
    made = world(servers=3, consul=NEW_BUILD)
    made.leader = made["s3"]
    assert made.apply().warnings == []
    assert made.targets("terminate-instance") == ["s2", "s1", "s3"]
    assert made.consul.leaders == ["s4"]


def test_an_old_nomads_leader_goes_after_a_newer_consuls(world):
    made = world(servers=3, consul=NEW_BUILD)
    made.nomad_build = "1.3.14"
    made.consul.lead("s3")
    assert made.plan() == ["replace-server s2", "replace-server s3", "replace-server s1"]


def test_the_followers_of_every_group_go_before_any_leader(world):
    made = world(servers=3)
    servers = made.groups["servers"]
    made.groups["two"] = FakeGroup("two", 0, 0, servers=True)
    made.resize("two", 2)
    for host in made.groups["two"].hosts:
        host.version = OLD
    made.names = (servers.name, "two")
    made.consul.lead("t1")
    planned = made.plan()
    made.apply()
    assert made.targets("terminate-instance") == ["s2", "s3", "t2", "s1", "t1"]
    assert planned == [f"replace-server {name}" for name in made.targets("terminate-instance")]


def test_a_failing_server_goes_first(world):
    made = world(servers=3, nomad=False)
    made.consul.kill("s3")
    assert made.apply().message == "replaced 3 instances"
    assert made.targets("terminate-instance") == ["s3", "s2", "s1"]


# ---- Joining


@pytest.mark.parametrize("held", [False, True], ids=["in service", "held by a launch hook"])
def test_new_hosts_that_join_nomad_but_not_consul_stop_the_roll(world, held):
    made = world(servers=3)
    vars(made.groups["servers"]).update(joins_consul=False, holds_launches=held)
    assert "never joined Consul default (it is not listed there)" in made.apply(pace=300).message
    assert steps_of(made, "s4")[:2] == ["retire-server", "terminate-instance"]
    assert [steps_of(made, name) for name in ("s1", "s2", "s3")] == [[], [], []]
    assert made.groups["servers"].size == (3, 3)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"is_server": False, "seat": ""}, "it is no server there"),
        ({"seat": "non-voter"}, "no vote yet"),
        ({"autopilot": {"LastIndex": 1}}, "has not caught up"),
    ],
    ids=["a client", "no voter", "behind"],
)
def test_a_replacement_must_be_a_voter_that_has_caught_up(world, changes, words):
    made = world(servers=3, nomad=False)
    made.take("resize-group")
    vars(made.consul["s4"]).update(changes)
    assert words in made.apply(pace=300).message
    assert made.terminated == ["s4"]


def test_no_old_host_leaves_while_a_launch_hook_holds_its_replacement(world):
    made = world(servers=3)
    made.groups["servers"].holds_launches = True
    made.apply(until=lambda: "Launching" in made.result.message)
    assert made.taken == [("resize-group", "servers")]


def test_a_state_without_roles_learns_them_from_the_hosts_that_it_found(world):
    made = world(servers=3)
    made.groups["servers"].joins_consul = False
    made.take("resize-group")
    stored = made.work.read()
    del stored["state"]["groups"][0]["roles"], stored["state"]["voters"]
    stored["state"]["consul_voters"] = {"default": 3}
    made.work.write(stored)
    assert "never joined Consul default" in made.apply(pace=300).message


# ---- What is refused


def test_nomad_roll_refuses_a_group_that_is_only_in_consul(world):
    made = world(clients=1)
    made["c1"].listed, made.fix = False, "nomad-roll"
    assert "no live server or client of Nomad default" in made.one_pass().message


def test_a_host_whose_nomad_client_is_down_is_refused(world):
    made = world(clients=1)
    made["c1"].status = "down"
    assert "no live server or client of Nomad default" in made.one_pass().message


def test_a_group_that_is_in_no_cluster_is_refused(world):
    made = world(clients=1, nomad=False)
    del made.consul.nodes["c1"]
    assert "of any configured cluster" in made.one_pass().message


def test_the_only_consul_server_is_refused(world):
    made = world(servers=1, nomad=False)
    assert "the only server of Consul default" in made.one_pass().message
    assert made.taken == []


def test_a_client_of_another_nomad_is_refused(world):
    made = world(clients=1, consul=None)
    made.config = Config(nomad=[{"address": "nomad"}, {"name": "other", "address": "other"}])
    assert "is a client of Nomad other" in made.one_pass(cluster="default").message
    assert made.taken == []


def test_in_another_nomad_a_server_only_counts_as_dead(world, monkeypatch):
    made = world(servers=3)
    made.config = Config(nomad=[{"address": "nomad"}, {"name": "other", "address": "other"}])
    call = Nomad.call

    def with_no_host_in_the_default(nomad, method, *path, **more):
        answer = call(nomad, method, *path, **more)
        if nomad.config.name == "other" or path[-1] not in ("members", "configuration", "health"):
            return answer
        return json.loads(re.sub(r'"s(\d)', r'"t\1', json.dumps(answer)))

    monkeypatch.setattr(Nomad, "call", with_no_host_in_the_default)
    made.apply(until=lambda: made.terminated, cluster="default")
    assert steps_of(made, "s2") == ["count-as-dead", "terminate-instance"]


# ---- Quorums


@pytest.mark.parametrize("system", ["consul", "nomad"])
def test_min_voters_holds_an_old_host_and_no_surplus(world, system):
    made = world(servers=3)
    made.take("resize-group")
    made.configure(system, min_voters=4)
    assert "its min_voters is 4" in made.apply(pace=300).message
    assert made.terminated == ["s4"]


@pytest.mark.parametrize("mode", ["plan", "apply"])
@pytest.mark.parametrize("system", ["consul", "nomad"])
def test_a_roll_that_min_voters_would_stop_does_not_start(world, system, mode):
    made = world(servers=3)
    made.configure(system, min_voters=4)
    assert "3 healthy voters at most, and its min_voters is 4" in made.one_pass(mode=mode).message
    assert made.result.status == "refused"


def test_a_roll_starts_with_just_its_min_voters(world):
    made = world(servers=3, nomad=False)
    made.configure("consul", min_voters=3)
    made.consul.kill("s3")
    assert made.apply().message == "replaced 3 instances"


def test_a_size_that_goes_up_and_comes_down_again_leaves_the_floor(world):
    made = world(servers=3, nomad=False)
    made.take("resize-group")
    made.groups["servers"].launches = False
    for size in (7, 4):
        made.resize("servers", size)
        made.one_pass()
    assert Cell(made.store, "work", "nomad-roll/all/").read()["state"]["voters"] == {"consul/default": 3}


def test_nothing_of_a_host_is_changed_while_one_quorum_cannot_spare_it(world):
    made = world(servers=3)
    made.reach("draining")
    made.consul["s3"].answers = False
    assert "in Consul default" in made.apply(pace=300).message
    assert steps_of(made, "s2") == []


def test_no_cluster_is_left_with_fewer_voters_than_it_began_with(world):
    made = world(servers=5, nomad=False)
    made.reach("draining")
    made.consul.kill("s5")
    result = made.apply(pace=300)
    assert "would be left with 4 healthy voters, and had 5" in result.message
    assert "servers stays larger by 1" in result.message
    assert made.terminated == []


def test_a_group_that_somebody_makes_smaller_may_end_with_fewer_voters(world):
    made = world(servers=5, nomad=False)
    made.take("resize-group")
    for name in ("s4", "s5", "s6"):
        made.kill(made[name])
        del made.consul.nodes[name]
    made.resize("servers", 3)
    assert made.apply().message == "replaced 3 instances"


def test_a_consul_server_is_terminated_only_under_consuls_lease(world):
    made = world(servers=3, nomad=False)
    made.consul.deny("agent/leave")
    made.take("count-as-dead")
    Lease(made.store, "consul/default", lambda: made.now).take(made.now + 100)
    assert "holds the lease" in made.one_pass().message
    assert made.terminated == []


def test_no_host_goes_while_consul_is_silent_and_nomad_is_put_back_at_once(world):
    made = world(clients=1)
    made.take("drain-node")
    made.consul.answers = False
    made.apply(until=lambda: made.phase == "restoring", pace=300)
    made.one_pass()
    assert made.closed == []
    assert "connection refused" in made.apply(pace=300).message
    assert made.terminated == []


def test_a_roll_does_not_go_on_under_a_config_that_lacks_one_of_its_clusters(world):
    made = world(servers=3)
    made.reach("draining")
    made.config = Config(nomad=[{"address": "nomad"}])
    assert "consul/default, which is not in this config" in made.apply(pace=300).message
    assert made.terminated == []


@pytest.mark.parametrize(
    "change",
    [
        lambda consul: consul.kill("s3"),
        lambda consul: consul["s2"].meta.update(fleetmend="ignore"),
    ],
    ids=["another voter dies", "it is exempted in Consul"],
)
def test_the_last_look_reads_consul(world, monkeypatch, change):
    made = world(servers=3, nomad=False)
    made.consul.deny("agent/leave")
    made.take("count-as-dead")
    before_the_termination(monkeypatch, lambda: change(made.consul))
    assert [action.outcome for action in made.one_pass().actions] == ["kept"]
    assert made.terminated == []


def test_the_last_look_spares_a_host_that_has_become_a_server(world, monkeypatch):
    made = world(servers=3, clients=1, nomad=False)
    made.names = ("clients",)
    made.take("start-maintenance")
    before_the_termination(monkeypatch, lambda: vars(made.consul["c1"]).update(is_server=True, seat="voter"))
    assert [action.detail for action in made.one_pass().actions] == ["it has a seat in raft again"]


# ---- A token of an earlier release


def test_without_agent_write_each_server_goes_with_its_seat_which_is_removed_before_the_next(world):
    made = world(servers=3, nomad=False)
    made.consul.deny("agent/leave")
    result = made.apply()
    assert result.message == "replaced 3 instances"
    assert len([warning for warning in result.warnings if "goes with its seat" in warning]) == 1
    assert steps_of(made, "s2")[1:] == ["count-as-dead", "terminate-instance", "remove-dead-host"]
    assert sorted(made.consul.nodes) == ["s4", "s5", "s6"]


def test_a_withdrawal_that_lapses_is_repeated_up_to_the_last_look(world, monkeypatch):
    made = world(clients=1)
    made.consul["c1"].answers = False
    made.take("add-critical-check")
    with monkeypatch.context() as patch:
        before_the_termination(patch, made.consul["c1"].catalog_checks.clear)
        assert [action.detail for action in made.one_pass().actions] == ["it is being sent requests again"]
    assert [action.action for action in made.one_pass().actions] == ["add-critical-check", "terminate-instance"]
    assert made.terminated == ["c1"]
    assert "out of reach" in made.apply().warnings[0]


def test_one_agent_out_of_reach_does_not_make_the_next_host_fall_back(world):
    made = world(clients=2)
    made.consul["c1"].answers = False
    made.apply()
    assert made.targets("start-maintenance") == ["c2"]


# ---- Cancels and crashes


def test_a_cancel_gives_a_host_its_services_back(world):
    made = world(clients=1)
    made.take("start-maintenance")
    made.cancel()
    assert made.terminated == ["c2"]
    assert made.consul.withdrawn == []


@pytest.mark.parametrize("scaled_in", [False, True], ids=["it stays", "it is scaled in"])
def test_a_consul_server_is_put_back_only_if_it_stays(world, scaled_in):
    made = world(servers=3, nomad=False)
    made.consul.deny("agent/leave")
    made.take("count-as-dead")
    if scaled_in:
        made.scale_in(made["s2"])
    made.cancel()
    assert ("id-s2" in made.counted_as_dead("consul")) is scaled_in
    assert ("s2" in made.consul.withdrawn) is scaled_in


@pytest.mark.parametrize(("step", "nomad"), [("retire-server", True), ("leave-raft", True), ("leave-raft", False)])
def test_a_cancel_finishes_a_host_that_has_left_any_raft(world, step, nomad):
    made = world(servers=3, nomad=nomad)
    made.take(step)
    made.cancel()
    assert made.terminated == ["s2"]
    assert sorted(made.consul.nodes) == ["s1", "s3", "s4"]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_crash_at_the_termination_leaves_nothing_in_consul(world, when):
    made = world(servers=3, nomad=False)
    made.crash(when, TERMINATE)
    assert made.apply().message == "replaced 3 instances"
    assert sorted(made.consul.nodes) == ["s4", "s5", "s6"]


# ---- What Consul keeps of a terminated host


def test_a_member_is_not_removed_until_ec2_calls_its_host_terminated(world):
    made = world(clients=1, nomad=False)
    made.take("terminate-instance")
    vars(made["c1"]).update(state="shutting-down", lifecycle="Terminating:Wait")
    made.apply(pace=300)
    assert "c1" in made.consul.nodes


def test_a_member_that_is_alive_is_left_to_the_sweep(world):
    made = world(clients=1, nomad=False)
    made.notices_deaths = False
    assert "the sweeps remove what is left" in made.apply(pace=300).warnings[0]
    assert not [call for call in made.consul.writes if "force-leave" in call]
    assert "remove-dead-host" not in [action.action for action in made.result.actions]


def test_a_member_at_an_address_that_another_instance_has_taken_stays(world):
    made = world(clients=1, nomad=False)
    made.take("terminate-instance")
    made.by_address = lambda addresses: [Instance("i-0000ffff", "running", "c1")]
    assert made.apply().status == "done"
    assert "c1" in made.consul.nodes


def test_a_member_that_the_token_may_not_remove_is_named(world):
    made = world(clients=1, nomad=False)
    made.consul.instead["agent/force-leave/c1"] = RemoteError("Permission denied", status=403)
    result = made.apply()
    assert result.status == "done"
    assert result.warnings == ["c1 stays in Consul default, for consul-hosts: Permission denied"]
