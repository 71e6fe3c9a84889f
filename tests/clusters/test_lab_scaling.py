"""The lab's Auto Scaling does what AWS documents, since the workflows are judged by it. No agent runs here."""

import time
import uuid
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from lab.aws.group import ZONES
from lab.aws.hooks import DRAIN_HOOK, JOIN_HOOK, LAUNCHING, TERMINATING
from lab.aws.replacing import Rebalancing
from lab.aws.scaling import Group, Scaling
from lab.process import until

pytestmark = pytest.mark.no_cluster


@pytest.fixture(scope="module")
def scaling(lab):
    return Scaling(lab)


@pytest.fixture
def aws(lab):
    return lab.cloud.client("autoscaling")


@pytest.fixture
def group(lab, scaling):
    """Three hosts in three zones, with both hooks. Nobody answers them."""
    made = Group(scaling, uuid.uuid4().hex, [lab.launch() for _ in ZONES], lambda host: None, ZONES)
    made.heard = []
    made.attach(SimpleNamespace(name="stack", emit=made.heard.append))
    yield made
    with scaling.lock:
        del scaling.groups[made.name]


def complete(aws, group, host, hook, result="CONTINUE"):
    aws.complete_lifecycle_action(
        AutoScalingGroupName=group.name, LifecycleHookName=hook, InstanceId=host.id, LifecycleActionResult=result
    )


def resize(aws, group, size):
    aws.update_auto_scaling_group(AutoScalingGroupName=group.name, DesiredCapacity=size, MaxSize=9)


def states(aws, group):
    (found,) = aws.describe_auto_scaling_groups(AutoScalingGroupNames=[group.name])["AutoScalingGroups"]
    return [instance["LifecycleState"] for instance in found["Instances"]]


def routes(group, transition):
    group.scaling.bus.flush()
    details = [event["detail"] for event in group.heard if event["detail"].get("LifecycleTransition") == transition]
    return [(detail["Origin"], detail["Destination"]) for detail in details]


def test_a_launch_waits_for_its_hook_which_is_completed_once(aws, group):
    resize(aws, group, 4)
    new = group.hosts[-1]
    assert states(aws, group)[-1] == "Pending:Wait"
    assert routes(group, LAUNCHING) == [("EC2", "AutoScalingGroup")]

    complete(aws, group, new, JOIN_HOOK)

    assert states(aws, group) == ["InService"] * 4
    with pytest.raises(ClientError, match="No active Lifecycle Action"):
        complete(aws, group, new, JOIN_HOOK)


def test_an_abandoned_launch_meets_the_terminate_hook_and_is_replaced(aws, group):
    resize(aws, group, 4)
    complete(aws, group, group.hosts[-1], JOIN_HOOK, "ABANDON")
    assert states(aws, group)[3:] == ["Terminating:Wait", "Pending:Wait"]


def test_a_hook_that_hears_no_heartbeat_takes_its_default_result(aws, group):
    group.heartbeat_timeout = 0.2
    host = group.hosts[0]
    aws.terminate_instance_in_auto_scaling_group(InstanceId=host.id, ShouldDecrementDesiredCapacity=True)
    until(lambda: host.terminated, "the timeout", seconds=5)
    assert host in group.scaling.timed_out


def test_an_instance_names_its_group_and_its_zone(lab, aws, group):
    host = group.hosts[1]
    (listed,) = aws.describe_auto_scaling_instances(InstanceIds=[host.id])["AutoScalingInstances"]
    (instance,) = lab.cloud.client("ec2").describe_instances(InstanceIds=[host.id])["Reservations"][0]["Instances"]
    assert listed["AutoScalingGroupName"] == group.name
    assert listed["AvailabilityZone"] == instance["Placement"]["AvailabilityZone"] == ZONES[1]
    assert instance["Tags"] == [{"Key": "aws:autoscaling:groupName", "Value": group.name}]


def test_uneven_zones_are_rebalanced_under_the_hooks_unless_that_is_suspended(aws, group, monkeypatch):
    monkeypatch.setattr(Rebalancing, "delay", 0)
    process = {"AutoScalingGroupName": group.name, "ScalingProcesses": ["AZRebalance"]}
    aws.suspend_processes(**process)
    group.zone_of[group.hosts[2]] = ZONES[0]
    time.sleep(0.3)
    assert len(group.hosts) == 3

    aws.resume_processes(**process)
    until(lambda: "Pending:Wait" in states(aws, group), "the launch", seconds=5)
    complete(aws, group, group.hosts[3], JOIN_HOOK)

    until(lambda: states(aws, group)[0] == "Terminating:Wait", "the termination", seconds=5)
    assert group.spread == dict.fromkeys(ZONES, 1)


def test_a_warm_pool_is_drawn_first_and_takes_back_what_scales_in(aws, group):
    group.add_warm_pool(1, reuse=True)
    (warm,) = group.pool.hosts
    complete(aws, group, warm, JOIN_HOOK)
    group.new_image()

    resize(aws, group, 4)
    complete(aws, group, warm, JOIN_HOOK)
    assert group.versions[warm] == 1
    assert routes(group, LAUNCHING) == [("EC2", "WarmPool"), ("WarmPool", "AutoScalingGroup")]

    resize(aws, group, 3)
    (hold,) = group.held.values()
    complete(aws, group, hold.host, DRAIN_HOOK)
    assert routes(group, TERMINATING) == [("AutoScalingGroup", "WarmPool")]
    assert group.state(hold.host) == "Warmed:Stopped"
    assert not hold.host.terminated


def test_a_refresh_terminates_and_launches_at_once_and_waits_only_for_the_launch_hook(aws, group):
    aws.start_instance_refresh(AutoScalingGroupName=group.name)
    until(lambda: group.held, "the first replacement", seconds=5)
    time.sleep(0.3)
    assert states(aws, group) == ["Terminating:Wait", "InService", "InService", "Pending:Wait"]

    complete(aws, group, group.hosts[3], JOIN_HOOK)
    until(lambda: states(aws, group).count("Terminating:Wait") == 2, "the second replacement", seconds=5)

    aws.cancel_instance_refresh(AutoScalingGroupName=group.name)
    complete(aws, group, group.hosts[4], JOIN_HOOK)
    until(lambda: group.refresh == "Cancelled", "the cancel", seconds=5)
    assert states(aws, group)[2:] == ["InService"] * 3


def test_a_refresh_without_hooks_replaces_every_instance(aws, group):
    old, group.hooks = group.hosts, {}
    aws.start_instance_refresh(AutoScalingGroupName=group.name)
    until(lambda: group.refresh == "Successful", "the refresh", seconds=10)
    assert all(host.terminated for host in old)
    assert group.spread == dict.fromkeys(ZONES, 1)
