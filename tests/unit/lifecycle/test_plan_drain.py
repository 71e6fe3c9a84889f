"""The next step of a drain with Nomad, as tables of named scenarios."""

from dataclasses import replace

import pytest

from fleetmend.core.model import HOOK_LIMIT, Outcome
from tests.unit.builders import NOW
from tests.unit.builders.drain import (
    BY_HAND,
    HOOK,
    SCALE_IN,
    SPOT,
    client,
    consul,
    drain,
    scenarios,
    server,
    state_after,
    summary,
    unjoined,
)

DRAINS, WAITS = "draining: waiting, drain-node", "draining: waiting"
RELEASED, HELD, RETRIED = "releasing: done, release-host", "retiring: refused", "looking: waiting"
RETIRES, NOTHING = "retiring: waiting, retire-server", "no work: done"

BUSY, DRAINING, EMPTY = client(jobs=["web"]), client(jobs=["web"], drain="draining"), client(drain="complete")
ALL_RUN, ONE_SHORT = {"web": (2, 2)}, {"web": (1, 2)}
LEADER, S2, S3 = server("s1", leader=True), server("s2"), server("s3")
ANOTHER_RUN = "20270115T090000Z-00000002"
DOWN = "connection refused"
BACK = {"notice": "back", "noticed": NOW + 3600, "trigger": "event"}
LAPSED = SCALE_IN | {"notice": "lapsed"}


def begun(request=SCALE_IN, host=BUSY):
    """The state once Nomad has been told to drain the client."""
    return state_after(drain(host, request=request, running=ALL_RUN))


def down():
    machine = client()
    machine.host.node, machine.host.down_node = None, machine.host.node
    return machine


def retiring_by_hand():
    return drain(S2, LEADER, S3, request=BY_HAND).state


def held():
    """The state of a server that is held for the quorum."""
    return drain(S2, LEADER, server("s3", gossip="failed")).state


def ended(host=BUSY):
    return state_after(drain(EMPTY, state=begun(host=host)))


CLIENTS = {
    "a busy client": (lambda: drain(BUSY), DRAINS),
    "an empty one that could still get work": (lambda: drain(client()), DRAINS),
    "while it drains": (lambda: drain(DRAINING, state=begun()), WAITS),
    "system tasks are still stopping": (
        lambda: drain(client(stopping=["csi"], drain="complete"), state=begun()),
        WAITS,
    ),
    "its job does not run elsewhere yet": (lambda: drain(EMPTY, state=begun(), running=ONE_SHORT), WAITS),
    "empty, and its job runs elsewhere": (lambda: drain(EMPTY, state=begun(), running=ALL_RUN), RELEASED),
    "the token hides namespaces": (
        lambda: drain(client(drain="complete", hides_allocations=True), state=begun()),
        WAITS,
    ),
    "the deadline has passed": (lambda: drain(EMPTY, state=begun(), running=ONE_SHORT, after=900), RELEASED),
    "Nomad is forcing it, at the deadline": (lambda: drain(DRAINING, state=begun(), after=900), WAITS),
    "Nomad is still forcing it, a minute later": (lambda: drain(DRAINING, state=begun(), after=960), RELEASED),
    "an operator ends the drain of a scale-in": (
        lambda: drain(client(jobs=["web"], drain="canceled"), state=begun()),
        DRAINS,
    ),
    "an operator ends a drain by hand": (
        lambda: drain(client(jobs=["web"], drain="canceled"), request=BY_HAND, state=begun(BY_HAND)),
        "failed: failed",
    ),
    "an operator ends a drain by hand whose answer was lost": (
        lambda: drain(
            client(jobs=["web"], drain="canceled"), request=BY_HAND, state=drain(BUSY, request=BY_HAND).state
        ),
        "failed: failed",
    ),
    "a drain by hand never reached Nomad": (
        lambda: drain(BUSY, request=BY_HAND, state=drain(BUSY, request=BY_HAND).state),
        DRAINS,
    ),
    "an ended drain by hand, and a scale-in a day later": (
        lambda: drain(
            client(jobs=["web"], drain="canceled"),
            request=SCALE_IN | {"noticed": NOW + 86400},
            state=begun(BY_HAND),
            after=86400,
        ),
        DRAINS,
    ),
    "an operator's drain that ends in time": (lambda: drain(client(drain="draining", label="", forced_in=60)), WAITS),
    "an operator's drain that would outlast the host": (lambda: drain(client(drain="draining", label="")), DRAINS),
    "an operator's drain, and one by hand": (lambda: drain(client(drain="draining", label=""), request=BY_HAND), WAITS),
    "an exempt client": (lambda: drain(client(jobs=["web"], exempt=True)), RELEASED),
    "it becomes exempt, and its drain is ended": (
        lambda: drain(client(jobs=["web"], drain="canceled", exempt=True), state=begun()),
        WAITS,
    ),
    "an exempt client, by hand": (lambda: drain(client(exempt=True), request=BY_HAND), NOTHING),
    "a host that no cluster knows": (lambda: drain(unjoined()), RELEASED),
    "a host that no cluster knows, by hand": (lambda: drain(unjoined(), request=BY_HAND), NOTHING),
    "its client is down": (lambda: drain(down()), RELEASED),
    "by hand, somebody's slower drain outlasts the deadline": (
        lambda: drain(
            client(jobs=["web"], drain="draining", label=""), request=BY_HAND, state=begun(BY_HAND), after=960
        ),
        "failed: failed",
    ),
    "by hand, its address is shared": (lambda: drain(client(ambiguous=True), request=BY_HAND), "no work: refused"),
    "by hand, Consul does not answer": (
        lambda: drain(EMPTY, request=BY_HAND, state=begun(BY_HAND), consul_problem=DOWN),
        RETRIED,
    ),
    "a person's nomad-drain, and Consul does not answer": (
        lambda: drain(EMPTY, request=BY_HAND, state=begun(BY_HAND), consul_problem=DOWN, nomad_only=True),
        "done: done",
    ),
    "a stopped host": (lambda: drain(BUSY, stopped=True), RELEASED),
    "a pause": (lambda: drain(BUSY, paused=True), RELEASED),
    "a drain by hand ends without a hook": (lambda: drain(EMPTY, request=BY_HAND, state=begun(BY_HAND)), "done: done"),
    "only the hook's own run releases": (lambda: drain(EMPTY, request=BY_HAND, state=begun()), NOTHING),
    "the hook has lapsed": (lambda: drain(DRAINING, request=LAPSED, state=begun()), "done: done"),
    "the event comes again after the release": (lambda: drain(BUSY, previous=ended()), NOTHING),
    "a Spot warning that is years old": (lambda: drain(BUSY, request=SPOT | {"noticed": 0}), NOTHING),
    "an old Spot warning during a drain": (
        lambda: drain(DRAINING, request=SPOT | {"noticed": 0}, state=begun()),
        NOTHING,
    ),
}


@scenarios(CLIENTS)
def test_a_client(decide, expected):
    assert summary(decide()) == expected


SERVERS = {
    "a follower": (lambda: drain(S2, LEADER, S3), RETIRES),
    "the leader": (lambda: drain(LEADER, S2, S3), "retiring: waiting, transfer-leadership"),
    "one that has left raft and gossip": (lambda: drain(unjoined("s2"), LEADER, S3, state=held()), RELEASED),
    "one that has left raft but not gossip": (lambda: drain(server("s2", seated=False), LEADER, S3), RETIRES),
    "the last one": (lambda: drain(LEADER), HELD),
    "another is dead in gossip": (lambda: drain(S2, LEADER, server("s3", gossip="failed")), HELD),
    "another is unhealthy to autopilot": (lambda: drain(S2, LEADER, server("s3", autopilot=False)), HELD),
    "autopilot does not answer": (lambda: drain(S2, LEADER, server("s3", autopilot=None)), HELD),
    "another fails its probe": (lambda: drain(S2, LEADER, S3, silent=["s3"]), HELD),
    "another has been released": (lambda: drain(S2, LEADER, S3, released=["s3"]), HELD),
    "a released one is about to be seated again": (
        lambda: drain(S2, LEADER, server("s3", seated=False), released=["s3"]),
        HELD,
    ),
    "a released one is seated again, and has no vote yet": (
        lambda: drain(S2, LEADER, server("s3", voter=False), released=["s3"]),
        HELD,
    ),
    "it is seated again itself, and another has died": (
        lambda: drain(server("s4", voter=False, version="1.3.0"), LEADER, S2, S3, released=["s4"], silent=["s3"]),
        HELD,
    ),
    "its own retirement was interrupted": (lambda: drain(S2, LEADER, released=["s2"]), RETIRES),
    "its own gossip flaps": (lambda: drain(server("s2", gossip="failed"), LEADER, S3, silent=["s3"]), HELD),
    "an old Nomad would seat it again": (lambda: drain(server("s2", version="1.3.0"), LEADER), HELD),
    "an exempt one goes with its seat": (
        lambda: drain(server("s2", exempt=True), LEADER, S3),
        "retiring: waiting, count-as-dead",
    ),
    "an exempt one of four, with another dead": (
        lambda: drain(server("s2", exempt=True), LEADER, S3, server("s4", gossip="failed")),
        HELD,
    ),
    "an exempt one that the quorum needs": (lambda: drain(server("s2", exempt=True), LEADER), HELD),
    "a pause": (lambda: drain(S2, LEADER, S3, paused=True), HELD),
    "by hand, the quorum cannot spare it": (
        lambda: drain(S2, LEADER, S3, silent=["s3"], request=BY_HAND),
        "no work: refused",
    ),
    "by hand, Consul does not answer": (
        lambda: drain(S2, LEADER, S3, consul_problem=DOWN, request=BY_HAND),
        "no work: refused",
    ),
    "by hand, a voter fails once it has begun": (
        lambda: drain(S2, LEADER, S3, silent=["s3"], request=BY_HAND, state=retiring_by_hand()),
        "retiring: waiting",
    ),
    "by hand, a pause outlasts its deadline": (
        lambda: drain(S2, LEADER, S3, request=BY_HAND, state=retiring_by_hand(), paused=True, after=7200),
        "no work: refused",
    ),
    "by hand, after that pause": (
        lambda: drain(S2, LEADER, S3, request=BY_HAND, state=retiring_by_hand().changed(wait=None), after=7200),
        RETIRES,
    ),
    "a pause and an error": (lambda: drain(S2, paused=True, problem=DOWN), HELD),
    "the deadline of a client has passed": (lambda: drain(LEADER, state=held(), after=3600), HELD),
    "the hook's own limit has passed": (lambda: drain(LEADER, state=held(), after=HOOK_LIMIT), "failed: failed"),
    "Consul can spare it": (
        lambda: drain(S2, LEADER, S3, consul=consul("s2", "s3", "s1")),
        "retiring: waiting, retire-server",
    ),
    "Consul has counted it out": (
        lambda: drain(S2, LEADER, S3, consul=consul("s2", "s3", "s1", released=["s2"])),
        RETIRES,
    ),
    "Consul cannot spare it": (lambda: drain(S2, LEADER, S3, consul=consul("s2", "s3", "s1", down=["s3"])), HELD),
    "Consul has released another": (
        lambda: drain(S2, LEADER, S3, consul=consul("s2", "s3", "s1", released=["s3"])),
        HELD,
    ),
    "a Nomad client that is a Consul server, in a pause": (
        lambda: drain(BUSY, consul=consul("c1", "s3", "s1"), paused=True),
        HELD,
    ),
}


@scenarios(SERVERS)
def test_a_server(decide, expected):
    assert summary(decide()) == expected


def elsewhere(state):
    return {"elsewhere": {"other": state}}


DOUBTS = {
    "Nomad does not answer": (lambda: drain(S2, problem=DOWN), RETRIED),
    "Consul does not answer": (lambda: drain(S2, LEADER, S3, consul_problem=DOWN), RETRIED),
    "an error that lasts is reported": (
        lambda: drain(S2, problem=DOWN, state=drain(S2, problem=DOWN).state, after=30),
        "looking: refused",
    ),
    "a client, before its deadline": (lambda: drain(BUSY, problem=DOWN, state=begun(), after=899), RETRIED),
    "a client, at its deadline": (lambda: drain(BUSY, problem=DOWN, state=begun(), after=900), RELEASED),
    "a client that only waits its turn to ask EC2": (
        lambda: drain(BUSY, problem=DOWN, waits_its_turn=True, state=begun(), after=900),
        RETRIED,
    ),
    "it does that even if an outage has kept it long past its deadline": (
        lambda: drain(BUSY, problem=DOWN, waits_its_turn=True, state=begun(), after=1500),
        RETRIED,
    ),
    "it does that for a minute at most": (
        lambda: drain(
            BUSY,
            problem=DOWN,
            waits_its_turn=True,
            state=drain(BUSY, problem=DOWN, waits_its_turn=True, state=begun(), after=900).state,
            after=960,
        ),
        RELEASED,
    ),
    "a server, past that deadline": (
        lambda: drain(S2, problem=DOWN, state=drain(S2, LEADER, S3).state, after=900),
        RETRIED,
    ),
    "nobody ever said what it is": (
        lambda: drain(S2, problem=DOWN, state=drain(S2, problem=DOWN).state, after=900),
        "looking: refused",
    ),
    "the sweeps knew it as a client": (
        lambda: drain(BUSY, problem=DOWN, state=drain(BUSY, problem=DOWN, was_client=True).state, after=900),
        RELEASED,
    ),
    "the sweeps knew a client as a Consul server": (
        lambda: drain(EMPTY, consul_problem=DOWN, was_server=True, state=begun(), after=900),
        RETRIED,
    ),
    "a client is drained while Consul does not answer": (lambda: drain(BUSY, consul_problem=DOWN), DRAINS),
    "an error, by hand": (lambda: drain(BUSY, request=BY_HAND, problem=DOWN), "no work: failed"),
    "an error after a Spot warning": (lambda: drain(BUSY, request=SPOT, problem=DOWN), RETRIED),
    "the Spot warning's time is up": (
        lambda: drain(BUSY, request=SPOT, problem=DOWN, state=begun(SPOT), after=181),
        "failed: failed",
    ),
    "another cluster has not looked yet": (lambda: drain(unjoined(), **elsewhere(None)), WAITS),
    "another cluster is draining it": (lambda: drain(unjoined(), **elsewhere(begun())), WAITS),
    "another cluster is done with it": (lambda: drain(unjoined(), **elsewhere(ended())), RELEASED),
    "a client here is a server there, in a pause": (
        lambda: drain(BUSY, paused=True, **elsewhere(held())),
        "releasing: waiting",
    ),
}


@scenarios(DOUBTS)
def test_what_is_not_known(decide, expected):
    assert summary(decide()) == expected


def before_1_1(machine):
    node = {key: value for key, value in machine.host.node.items() if key != "LastDrain"}
    return machine._replace(host=replace(machine.host, node=node))


def cancelled(host, state, **seen):
    return drain(host, request=BY_HAND, state=state, cancelling=True, **seen)


PUTTING_BACK = {
    "our drain is running": (lambda: cancelled(DRAINING, begun(BY_HAND)), "cancelling: waiting, make-eligible"),
    "it was ineligible before": (
        lambda: cancelled(DRAINING, begun(BY_HAND, client(eligible=False))),
        "cancelling: waiting, stop-drain",
    ),
    "somebody else has drained it since": (
        lambda: cancelled(client(drain="draining", label="patching"), begun(BY_HAND)),
        "cancelled: done",
    ),
    "somebody ended the drain and kept it ineligible": (
        lambda: cancelled(client(drain="canceled", eligible=False), begun(BY_HAND)),
        "cancelled: done",
    ),
    "a Nomad that does not say whose drain it is": (
        lambda: cancelled(before_1_1(DRAINING), begun(BY_HAND)),
        "cancelling: waiting, make-eligible",
    ),
    "the node is gone": (lambda: cancelled(unjoined(), begun(BY_HAND)), "cancelled: done"),
    "Nomad does not answer": (lambda: cancelled(BUSY, begun(BY_HAND), problem=DOWN), "cancelling: waiting"),
    "Nomad never answers": (
        lambda: cancelled(BUSY, cancelled(BUSY, begun(BY_HAND), problem=DOWN).state, problem=DOWN, after=300),
        "cancelled: done",
    ),
    "a seat counts as dead": (
        lambda: cancelled(S2, drain(S2, LEADER, S3, request=BY_HAND, consul=consul("s2", "s3", "s1")).state),
        "cancelling: waiting, count-again",
    ),
    "the host returns": (lambda: drain(EMPTY, request=BACK, previous=ended()), "returning: done, make-eligible"),
    "it returns, and was ineligible before": (
        lambda: drain(EMPTY, request=BACK, previous=ended(client(eligible=False))),
        "done: done",
    ),
    "the start is older than the drain": (
        lambda: drain(EMPTY, request=BACK | {"noticed": NOW - 1}, previous=ended()),
        NOTHING,
    ),
    "it starts while its hook holds it": (lambda: drain(S2, request=BACK, state=held(), still_held=True), NOTHING),
    "a host that was never drained starts": (lambda: drain(EMPTY, request=BACK), NOTHING),
}


@scenarios(PUTTING_BACK)
def test_putting_back(decide, expected):
    assert summary(decide()) == expected


DEADLINES = {
    "a scale-in": (lambda: drain(BUSY), 900),
    "a Spot warning": (lambda: drain(BUSY, request=SPOT), 90),
    "a Spot warning during a scale-in": (
        lambda: drain(DRAINING, request=SPOT | {"noticed": NOW + 60}, state=begun(), after=60, run=ANOTHER_RUN),
        90,
    ),
    "a scale-in after a Spot warning": (
        lambda: drain(BUSY, request=SCALE_IN | {"noticed": NOW + 10}, state=begun(SPOT), after=10, run=ANOTHER_RUN),
        80,
    ),
    "a person asks again, a day after an interruption": (
        lambda: drain(BUSY, request=BY_HAND, state=begun(BY_HAND), after=86400, run=ANOTHER_RUN),
        900,
    ),
    "a Spot warning, a day after an interruption": (
        lambda: drain(
            BUSY, request=SPOT | {"noticed": NOW + 86400}, state=begun(BY_HAND), after=86400, run=ANOTHER_RUN
        ),
        90,
    ),
}


@scenarios(DEADLINES)
def test_the_deadline_that_nomad_is_given(decide, expected):
    (step,) = decide().steps
    assert step.seconds == expected


def test_a_client_that_goes_at_its_deadline_names_what_was_left():
    decision = drain(EMPTY, state=begun(), running=ONE_SHORT, after=900)
    assert decision.warnings == ["the deadline passed before default/web ran elsewhere"]


def test_a_release_carries_its_hook_and_its_reason():
    (step,) = drain(EMPTY, state=begun(), running=ALL_RUN).steps
    assert step.hook == HOOK
    assert step.why == "it is empty, and its jobs run elsewhere"


def test_a_voter_is_released_under_the_lease_of_each_raft_that_it_is_in():
    old = [server(name, leader=name == "s1", version="1.3.0") for name in ("s2", "s1", "s3")]
    decision = drain(*old, released=["s2"], consul=consul("s2", "s3", "s1", released=["s2"]))
    assert summary(decision) == RELEASED
    assert set(decision.leases) == {"consul/dc1", "nomad/default"}


def test_a_leader_that_cannot_hand_over_retires_and_says_so():
    state = state_after(drain(LEADER, S2, S3), Outcome("kept", "this Nomad cannot"))
    assert summary(drain(LEADER, S2, S3, state=state)) == RETIRES
    (warning,) = drain(LEADER, S2, S3, state=state, released=["s1"]).warnings
    assert "could not be handed over" in warning


def test_a_hold_names_the_voter_that_is_in_doubt():
    assert "address-s3 does not answer" in drain(S2, LEADER, S3, silent=["s3"]).message


def test_a_cancel_says_whose_change_it_left():
    (warning,) = cancelled(client(drain="draining", label="patching"), begun(BY_HAND)).warnings
    assert "somebody else" in warning


@pytest.mark.parametrize("stopped", [False, True])
def test_the_engine_is_told_to_let_a_release_through_a_pause(stopped):
    decision = drain(BUSY, paused=True, stopped=stopped)
    assert summary(decision) == RELEASED
    assert decision.despite_pause


def test_a_cancel_names_a_server_whose_retirement_was_cut_short():
    intended = drain(S2, LEADER, S3, request=BY_HAND).state
    (warning,) = cancelled(S2, state_after(cancelled(S2, intended))).warnings
    assert "may have left Nomad's raft" in warning
    assert "keep its Nomad agent stopped for at least a minute" in warning


def test_a_new_drain_takes_over_what_the_last_one_has_not_put_back():
    last = drain(S2, LEADER, S3, consul=consul("s2", "s3", "s1")).state.changed(phase="done", hook=None)
    assert drain(LEADER, previous=last).state.dead_seats == last.dead_seats


def test_a_plan_lists_every_step_out():
    decision = drain(LEADER, S2, S3, request=BY_HAND, consul=consul("s1", "s2", "s3"))
    assert [step.name for step in decision.remaining] == ["transfer-leadership", "retire-server", "count-as-dead"]


def test_a_token_that_may_not_prune_is_not_tried_for_ever():
    state = state_after(drain(S2, LEADER, S3), Outcome("kept", "the token needs agent:write"))
    assert summary(drain(S2, LEADER, S3, state=state, released=["s2"])) == RELEASED


@pytest.mark.parametrize(("asked", "may_stay"), [(BY_HAND, True), (SCALE_IN, False)])
def test_only_a_server_that_aws_takes_counts_as_dead_for_long(asked, may_stay):
    (step,) = drain(S2, LEADER, S3, request=asked).steps
    assert step.may_stay is may_stay


def test_a_held_server_is_shown_with_the_hooks_own_limit():
    assert drain(LEADER, hook_ends=NOW + 30_000).state.wait.until == NOW + 30_000


def test_a_client_that_an_operator_has_taken_over_is_not_put_back_by_a_later_drain():
    failed = drain(client(jobs=["web"], drain="canceled"), request=BY_HAND, state=begun(BY_HAND))
    later = drain(EMPTY, request=BY_HAND, previous=failed.state)
    assert not later.state.drained.was_eligible


def test_a_client_that_an_operator_has_cordoned_since_is_not_put_back():
    cordoned = client(drain="complete")
    events = (
        "Node drain complete",
        "Node marked as eligible for scheduling",
        "Node marked as ineligible for scheduling",
    )
    cordoned.host.node["Events"] = [{"Message": message} for message in events]
    done = drain(EMPTY, request=BY_HAND, state=begun(BY_HAND)).state
    assert drain(EMPTY, previous=done).state.drained.was_eligible
    assert not drain(cordoned, previous=done).state.drained.was_eligible


@pytest.mark.parametrize(("asked", "counted_again"), [(SCALE_IN, ["s2"]), (BY_HAND, [])], ids=["scale-in", "by hand"])
def test_only_a_scale_in_takes_over_a_seat_that_a_roll_has_counted_as_dead(asked, counted_again):
    raft = consul("s2", "s3", "s1", released=["s2"])
    state = drain(S2, LEADER, S3, request=asked, consul=raft).state
    back = drain(S2, LEADER, S3, request=BACK, previous=state.changed(phase="done"))
    assert [step.server for step in back.steps if step.system == "consul"] == counted_again


def test_an_empty_client_is_held_while_nomad_calls_it_draining_and_the_wait_says_so():
    decision = drain(client(drain="draining"), state=begun())
    assert summary(decision) == WAITS
    assert "c1 shows no allocation, but Nomad has not ended its drain" in decision.message
