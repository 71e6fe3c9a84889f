import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.core.values import stamp
from fleetmend.systems.autoscaling import AutoScaling
from lab.aws.events import about
from lab.simulation.fleet import simulate
from lab.simulation.fleet.calls import DRAIN, ROLL, WORKFLOWS
from lab.simulation.fleet.edges import FAULTS
from lab.simulation.fleet.events import WEIGHTS
from lab.simulation.fleet.run import Simulation
from lab.simulation.fleet.scheduler import Allocation, Job
from lab.simulation.fleet.setup import LAYOUTS, Setup
from lab.simulation.fleet.world import CLIENTS, SERVERS, STRANGERS
from lab.simulation.hosts.world import Violation
from tests.simulation.fleets import (
    action_in,
    advance_until,
    breaks,
    breaks_unmended,
    first,
    fleet_with,
    instead,
    node_of,
    nomad,
    release,
    reopen,
    scale_in,
    scaling,
    start_roll,
    terminate,
)

SITUATIONS = [
    *(f"fault: {fault}" for fault in FAULTS),
    *(f"event: {event}" for event in WEIGHTS),
    *(f"layout: {layout}" for layout in LAYOUTS),
    *(f"a pass of {function}" for function in WORKFLOWS),
    *(f"{fix}: {ending}" for fix in WORKFLOWS.values() for ending in ("done", "cancelled")),
    *(f"{step}: done" for step in ("drain-node", "make-eligible", "resize-group", "terminate-instance", "purge-node")),
    *(f"{step}: done" for step in ("transfer-leadership", "retire-server", "remove-dead-host", "end-maintenance")),
    *(f"{step}: {outcome}" for step in ("transfer-leader", "leave-raft") for outcome in ("done", "kept")),
    *(f"{how} {mark}" for how in ("released", "terminated") for mark in ("in maintenance", "behind a critical check")),
    *(f"let go with its seat in {system}" for system in ("Nomad", "Consul")),
    *(f"admitted {how}" for how in ("once it had joined", "as a first host", "to the warm pool")),
    *("event sent 0 times", "event sent 2 times", "overlap", "overlap with a leave", "a group for each zone"),
    *("released empty", "released with work", "goes in an operator's maintenance", "nomad-drain: returning"),
    *("the token lacks agent:write", "a restart undoes a leave", "anti-entropy deletes our check"),
    *("AZRebalance is put back", "AZRebalance replaces a host", "the surge is reached", "a refresh is over"),
    *("host-join: overdue", "abandoned"),
]


def test_no_drain_roll_or_join_does_harm_and_every_one_ends():
    tally = simulate(range(84), 150)
    assert [situation for situation in SITUATIONS if not tally[situation]] == []


def test_a_seed_decides_what_happens_to_a_fleet():
    assert simulate([7], 60) == simulate([7], 60)


def test_another_seed_gives_another_fleet():
    assert simulate([7], 30) != simulate([8], 30)


@pytest.fixture
def fleet():
    """Three servers and three clients, where nothing goes wrong by itself."""
    with fleet_with() as simulation:
        yield simulation


def test_no_server_is_released_on_the_vote_of_one_that_has_had_a_spot_warning():
    with Simulation(0, Setup(layout="shared servers", servers_run_work=True)) as fleet:
        world = fleet.world
        warned, other = world.groups[SERVERS].hosts[1:]
        world.groups[SERVERS].desired -= 1
        world.scheduler.jobs.append(slow := Job("slow", 1, starts_in=1, stops_in=80))
        world.scheduler.nodes[warned].allocations.append(Allocation(slow, placed=0, runs_at=0))
        world.warn(warned)
        fleet.advance()
        world.scaling.take_away(other)
        advance_until(fleet, lambda: not warned.up)
        assert other.let_go is None


def late_event(fleet, host):
    event = about(host, "autoscaling-lifecycle")
    return event | {"time": stamp(fleet.story.now - 600), "detail": event["detail"] | {"AutoScalingGroupName": CLIENTS}}


def test_a_late_event_drains_no_host_while_auto_scaling_cannot_say_that_its_hook_holds(fleet):
    world, host = fleet.world, first(fleet, CLIENTS)
    event = late_event(fleet, host)
    world.outages["autoscaling"] = fleet.story.now + 60
    fleet.stack.deliver(DRAIN, event)
    fleet.settle()
    assert world.scheduler.nodes[host].eligible


def fail_heartbeats(fleet, monkeypatch, seconds):
    heartbeat, until = AutoScaling.heartbeat, fleet.story.now + seconds

    def throttled(scaling, hook):
        if fleet.story.now < until:
            raise RemoteError("Throttling")
        return heartbeat(scaling, hook)

    monkeypatch.setattr(AutoScaling, "heartbeat", throttled)


def test_a_late_event_starts_no_deadline_while_auto_scaling_cannot_say_that_its_hook_holds(fleet, monkeypatch):
    host = first(fleet, CLIENTS)
    fail_heartbeats(fleet, monkeypatch, 60)
    fleet.stack.deliver(DRAIN, late_event(fleet, host))
    advance_until(fleet, lambda: fleet.stack.reports)
    assert list(fleet.stack.edges.store.scan("work")) == []


def test_a_host_is_not_drained_again_while_auto_scaling_cannot_say_that_its_hook_holds(fleet, monkeypatch):
    world, host = fleet.world, first(fleet, CLIENTS)
    node = world.scheduler.nodes[host]
    world.scheduler.jobs.append(slow := Job("slow", 1, starts_in=1, stops_in=200))
    node.allocations.append(Allocation(slow, placed=0, runs_at=0))
    world.scaling.take_away(host)
    began = fleet.story.now
    advance_until(fleet, lambda: fleet.story.now > began + 40 and not node.eligible)
    fail_heartbeats(fleet, monkeypatch, 60)
    fleet.events.operator_cancels_a_drain()
    if not node.eligible:
        fleet.events.operator_sets_eligibility(node)
    advance_until(fleet, lambda: fleet.story.now > began + 80)
    assert node.eligible


def test_an_undisturbed_roll_replaces_every_host(fleet):
    for group in (SERVERS, CLIENTS):
        start_roll(fleet, group)
        fleet.calm()
    versions = [host.version for group in (SERVERS, CLIENTS) for host in fleet.world.groups[group].in_service]
    assert versions == [2] * 6


def test_an_undisturbed_scale_in_releases_an_empty_client(fleet):
    scale_in(fleet, CLIENTS)
    fleet.calm()
    assert fleet.tally["released empty"] == 1


def test_a_release_with_work_is_caught(fleet):
    instead(fleet, DRAIN, release)
    scale_in(fleet, CLIENTS)
    breaks(fleet, r"\[work\] clients-4 was released \d+ s before its deadline")


def test_a_pause_excuses_a_release_with_work(fleet):
    instead(fleet, DRAIN, release)
    fleet.events.pause()
    scale_in(fleet, CLIENTS)
    fleet.settle()
    assert fleet.tally["released with work"] == 1


def test_a_termination_with_work_is_caught(fleet):
    instead(fleet, ROLL, lambda _: terminate(first(fleet, CLIENTS)))
    start_roll(fleet)
    breaks(fleet, r"\[work\] clients-4 was terminated")


def test_a_drain_that_forces_early_is_caught(fleet):
    spec = {"DrainSpec": {"Deadline": 10**9}}
    instead(fleet, DRAIN, lambda _: nomad("put", "node", node_of(fleet).id, "drain", body=spec))
    scale_in(fleet, CLIENTS)
    breaks(fleet, r"\[work\] the drain of clients-4 forces after 1 s")


def test_the_release_of_a_second_voter_of_three_is_caught_while_the_first_still_runs(fleet):
    instead(fleet, DRAIN, release)
    scale_in(fleet, SERVERS, by=2)
    breaks_unmended(fleet, r"\[quorum\] servers-2 was released, which leaves Nomad with \[servers-3\]")


def test_a_loss_of_consuls_quorum_alone_is_caught():
    with Simulation(0, Setup(layout="shared servers")) as fleet:
        consul = fleet.world.consul
        consul.force_leave(consul.servers[fleet.world.groups[SERVERS].hosts[2]], prune=True)
        instead(fleet, DRAIN, release)
        scale_in(fleet, SERVERS)
        breaks(fleet, r"\[quorum\] servers-1 was released, which leaves Consul")


def test_a_voter_that_died_before_the_look_counts_though_gossip_calls_it_alive(fleet):
    instead(fleet, DRAIN, release)
    scale_in(fleet, SERVERS)
    fleet.world.stop(fleet.world.groups[SERVERS].hosts[2], "terminated")
    breaks(fleet, r"\[quorum\] servers-1 was released")


def test_a_voter_that_dies_between_the_look_and_the_release_does_not_count(fleet):
    instead(fleet, DRAIN, release)
    scale_in(fleet, SERVERS)
    fleet.edges.before = lambda _: fleet.world.stop(fleet.world.groups[SERVERS].hosts[2], "terminated")
    fleet.advance()
    assert fleet.tally["let go with its seat in Nomad"] == 1


def test_a_touch_of_an_exempt_host_is_caught(fleet):
    closed = {"Eligibility": "ineligible"}
    instead(fleet, ROLL, lambda _: nomad("put", "node", node_of(fleet).id, "eligibility", body=closed))
    fleet.events.exempt(first(fleet, CLIENTS))
    start_roll(fleet)
    breaks(fleet, r"\[exempt\] clients-4 is exempt")


def test_a_heartbeat_for_a_strangers_hook_is_caught(fleet):
    instead(fleet, DRAIN, lambda event: scaling("record_lifecycle_action_heartbeat", **action_in(event)))
    scale_in(fleet, STRANGERS)
    breaks(fleet, r"\[foreign hook\]")


def test_ending_an_operators_drain_is_caught(fleet):
    instead(fleet, ROLL, lambda _: reopen(node_of(fleet)))
    fleet.events.operator_drains(node_of(fleet))
    start_roll(fleet)
    breaks(fleet, r"\[theirs\] nomad-roll ended the drain of clients-4")


def test_opening_a_node_that_an_operator_closed_is_caught(fleet):
    instead(fleet, ROLL, lambda _: reopen(node_of(fleet)))
    fleet.events.operator_sets_eligibility(node_of(fleet))
    start_roll(fleet)
    breaks(fleet, r"\[theirs\] nomad-roll made clients-4 eligible")


def test_taking_back_an_operators_size_is_caught(fleet):
    instead(
        fleet, ROLL, lambda _: scaling("update_auto_scaling_group", AutoScalingGroupName=CLIENTS, DesiredCapacity=3)
    )
    fleet.events.resize(fleet.world.groups[CLIENTS], 5)
    start_roll(fleet)
    breaks(fleet, r"\[theirs\] prod-clients was shrunk to 3, below its size of 5")


def test_a_hook_that_is_dropped_is_caught(fleet):
    instead(fleet, DRAIN, lambda _: None)
    scale_in(fleet, CLIENTS)
    breaks(fleet, r"\[abandoned hook\] our hook for clients-4")


def test_a_host_that_is_held_for_nothing_is_caught(fleet):
    def hold_for_ever(event):
        scaling("record_lifecycle_action_heartbeat", **action_in(event))
        fleet.stack.deliver(DRAIN, event, after=100, hold=fleet.judge.call.hold)

    instead(fleet, DRAIN, hold_for_ever)
    scale_in(fleet, CLIENTS)
    breaks(fleet, r"\[held\] clients-4 could have gone")


def test_a_workflow_that_never_ends_is_caught(fleet):
    instead(fleet, ROLL, lambda event: fleet.stack.deliver(ROLL, event, after=1000))
    start_roll(fleet)
    breaks(fleet, r"\[ends\] still going")


def test_work_that_nothing_carries_on_is_caught(fleet):
    fleet.edges.on_execution = lambda state: None
    start_roll(fleet)
    breaks(fleet, r"\[ends\] nothing carries on")


def test_a_cancel_that_leaves_a_node_closed_in_silence_is_caught(fleet):
    node = node_of(fleet)
    fleet.stack.command(DRAIN, node.host.id, instance_ids=[node.host.id])
    advance_until(fleet, lambda: node.draining)
    with pytest.raises(Violation, match=r"\[put back\] nomad-drain ended cancelled and left clients-4 ineligible"):
        fleet.judge.ownership.work_ended(DRAIN, node.host.id, "cancelled", "All is as it was.")


def test_a_cancel_that_leaves_a_group_larger_in_silence_is_caught(fleet):
    start_roll(fleet)
    advance_until(fleet, lambda: fleet.world.groups[CLIENTS].desired > 3)
    with pytest.raises(Violation, match=r"\[put back\] nomad-roll ended cancelled and left prod-clients at 6"):
        fleet.judge.ownership.work_ended(ROLL, "", "cancelled", "All is as it was.")


def test_an_unexpected_error_is_caught(fleet):
    fleet.edges.before = lambda _: {}["a key that the answer lacks"]
    start_roll(fleet)
    breaks(fleet, r"\[unexpected\] .*KeyError")
