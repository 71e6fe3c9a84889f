"""How large an Auto Scaling group is meant to be, and which hosts make that up. It takes one call and one right."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fleetmend.core.context import AwsApi
from fleetmend.systems.autoscaling import Template, template_of

GROUP_TAG = "aws:autoscaling:groupName"
"""Auto Scaling puts it on each of its instances, and nobody else can set or remove it."""


class GroupHost(NamedTuple):
    """One instance of a group."""

    template: Template
    stays: bool = True
    """It is in service, or on its way into it."""
    weight: int = 1


@dataclass(frozen=True)
class Capacity:
    """One look at a group. `desired` is a sum of weights."""

    group: str
    desired: int
    hosts: Mapping[str, GroupHost]

    def staying_beside(self, instance: str) -> dict[str, GroupHost]:
        return {other: host for other, host in self.hosts.items() if host.stays and other != instance}


def capacity_of(aws: AwsApi, group: str) -> Capacity | None:
    """None if the caller's account and region have no such group."""
    found = aws.call("autoscaling", "describe_auto_scaling_groups", AutoScalingGroupNames=[group])["AutoScalingGroups"]
    if not found:
        return None
    hosts = {
        instance["InstanceId"]: GroupHost(
            template=template_of(instance),
            stays=instance["LifecycleState"].startswith(("InService", "Pending")),
            weight=int(instance.get("WeightedCapacity", 1)),
        )
        for instance in found[0]["Instances"]
    }
    return Capacity(group, desired=found[0]["DesiredCapacity"], hosts=hosts)
