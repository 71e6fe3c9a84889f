"""When a group's size, or `min_voters`, keeps a voter. The server s2 is the one that leaves."""

from types import SimpleNamespace

import pytest

from fleetmend.systems.capacity import capacity_of
from tests.unit.builders.drain import (
    BY_HAND,
    SPOT,
    client,
    datacenter,
    drain,
    group,
    scenarios,
    server,
    state_after,
    summary,
    unjoined,
)

RETIRES, HELD = "retiring: waiting, retire-server", "retiring: refused"
LEADER, S2, S3, S4 = server("s1", leader=True), server("s2"), server("s3"), server("s4")
REPLACED = group(3, "s1", "s3", "s4", leaving=["s2"], new=["s4"])


def leaving(*others, capacity, **seen):
    return drain(S2, LEADER, S3, *others, capacity=capacity, **seen)


FLOORS = {
    "no group": (lambda: leaving(capacity=None), RETIRES),
    "a deliberate scale-in": (lambda: leaving(capacity=group(2, "s1", "s3", leaving=["s2"])), RETIRES),
    "no replacement has been launched": (lambda: leaving(capacity=group(3, "s1", "s3", leaving=["s2"])), HELD),
    "the replacement has not joined": (lambda: leaving(unjoined("s4"), capacity=REPLACED), HELD),
    "it has no vote yet": (lambda: leaving(server("s4", voter=False), capacity=REPLACED), HELD),
    "a new image joins as a client": (lambda: leaving(client("s4"), capacity=REPLACED), HELD),
    "it is a healthy voter": (lambda: leaving(S4, capacity=REPLACED), RETIRES),
    "it is one in Nomad, and not in Consul": (
        lambda: leaving(S4, capacity=REPLACED, consul=datacenter("s2", "s3", "s1")),
        HELD,
    ),
    "Consul's floor counts after it has left Nomad": (
        lambda: drain(
            unjoined("s2"),
            LEADER,
            S3,
            S4,
            capacity=REPLACED,
            consul=datacenter("s2", "s3", "s1", withdrawn="maintenance"),
        ),
        HELD,
    ),
    "a group of one waits for its own replacement": (
        lambda: leaving(unjoined("s4"), capacity=group(1, "s4", leaving=["s2"])),
        HELD,
    ),
    "and for nothing else": (lambda: leaving(S4, capacity=group(1, "s4", leaving=["s2"])), RETIRES),
    "two that leave do not count on each other": (
        lambda: leaving(S4, capacity=group(3, "s1", "s4", leaving=["s2", "s3"])),
        HELD,
    ),
    "a group has clients by design": (
        lambda: leaving(client("c1"), capacity=group(3, "s1", "s3", "c1", leaving=["s2"])),
        RETIRES,
    ),
    "its clients run a new image that has made a voter": (
        lambda: leaving(S4, client("c1"), capacity=group(4, "s1", "s3", "s4", "c1", leaving=["s2"], new=["s4", "c1"])),
        RETIRES,
    ),
    "the leaver is dead": (
        lambda: drain(server("s2", gossip="failed"), LEADER, S3, capacity=REPLACED, min_voters=3),
        RETIRES,
    ),
    "the leaver is out of our reach": (lambda: leaving(capacity=None, silent=["s2"], min_voters=3), HELD),
    "the leaver lags": (lambda: drain(server("s2", autopilot=False), LEADER, S3, capacity=REPLACED), HELD),
    "the leaver is counted out, and still votes": (
        lambda: leaving(capacity=REPLACED, released=["s2"], min_voters=3),
        HELD,
    ),
    "the leaver is out of raft": (
        lambda: drain(unjoined("s2"), LEADER, S3, capacity=REPLACED, min_voters=3),
        "releasing: done, release-host",
    ),
    "Auto Scaling is silent": (lambda: leaving(capacity=None, capacity_problem="throttled"), "looking: waiting"),
    "it is silent to a person": (
        lambda: leaving(capacity=None, capacity_problem="AccessDenied", request=BY_HAND),
        "no work: refused",
    ),
    "min_voters": (lambda: leaving(capacity=None, min_voters=3), HELD),
    "min_voters is met": (lambda: leaving(S4, capacity=None, min_voters=3), RETIRES),
    "no floor keeps a Spot host": (lambda: leaving(capacity=REPLACED, min_voters=3, request=SPOT), RETIRES),
}


@scenarios(FLOORS)
def test_a_floor(decide, expected):
    assert summary(decide()) == expected


def test_a_hold_has_the_numbers_the_cause_and_what_to_do():
    replacement = unjoined("s4")
    assert leaving(replacement, capacity=REPLACED).message == (
        "s2 is held: Nomad default would be left with 2 healthy voters in the group servers, which is meant to have 3 "
        f"({replacement.host.instance.id} has not joined); "
        "see that the group's other hosts join as voters, or lower its desired capacity"
    )


def test_a_person_is_told_how_to_get_a_replacement_first():
    assert "Standby" in leaving(capacity=group(3, "s1", "s2", "s3"), request=BY_HAND).message


@pytest.mark.parametrize(("min_voters", "warnings"), [(None, 1), (2, 0)])
def test_the_release_warns_of_fewer_than_three_voters_unless_min_voters_allows_that(min_voters, warnings):
    retired = state_after(leaving(capacity=None, min_voters=min_voters))
    assert len(drain(unjoined("s2"), LEADER, S3, state=retired).warnings) == warnings


def test_only_hosts_in_service_or_on_their_way_there_make_up_a_group():
    states = ["InService", "Pending:Wait", "Terminating:Wait", "Standby", "Warmed:Pending:Wait"]
    instances = [{"InstanceId": state, "LifecycleState": state, "WeightedCapacity": "2"} for state in states]
    aws = SimpleNamespace(call=lambda *_, **__: {"AutoScalingGroups": [{"DesiredCapacity": 4, "Instances": instances}]})

    staying = capacity_of(aws, "servers").staying_beside("i-leaving")

    assert {instance: host.weight for instance, host in staying.items()} == {"InService": 2, "Pending:Wait": 2}
