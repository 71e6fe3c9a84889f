"""Auto Scaling groups and lifecycle hooks, in the caller's own account and region."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from fleetmend.core.context import AwsApi
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.model import HOOK_LIMIT, Hook, Json

REBALANCING = "AZRebalance"
_REFRESHING = ("Pending", "InProgress", "Cancelling", "RollbackInProgress", "Baking")
_LEAVING = ("Terminat", "Warmed")
_ENDED = ("Successful", "Failed", "Cancelled")

Template = tuple[str, str]
"""A launch template's id and version number, or a launch configuration's name and nothing."""


@dataclass(frozen=True)
class Group:
    """One look at an Auto Scaling group."""

    name: str
    desired: int
    maximum: int
    instances: list[str]
    """Those in service or on their way into it."""
    stale: list[str]
    """Those of them that are not on the current launch template."""
    busy: str
    """What else is changing the group."""
    minimum: int = 0
    refreshing: bool = False
    leaving: Collection[str] = ()
    """Those that it is terminating, or sending to its warm pool. A hook may still hold them."""
    templates: Collection[Template] = ()
    """What it launches from, with `$Latest` and `$Default` resolved."""
    launched_from: Mapping[str, Template] = field(default_factory=dict)
    zones: Collection[str] = ()
    """The Availability Zones into which it launches."""
    zone_of: Mapping[str, str] = field(default_factory=dict)
    """The zone of each of its `instances`."""
    suspended: Collection[str] = ()
    """The names of its processes that are suspended."""
    pending: Collection[str] = ()
    """Those of its `instances` that are not in service yet. A launch hook may hold them."""
    warmed: Collection[str] = ()
    """Those of `leaving` that are in its warm pool, or on their way there."""


class AutoScaling:
    """The calls that a drain and a roll make to Auto Scaling."""

    def __init__(self, aws: AwsApi) -> None:
        self._aws = aws

    def _call(self, operation: str, **arguments: object) -> Json:
        return self._aws.call("autoscaling", operation, **arguments)

    def group(self, name: str) -> Group:
        if group := self.find(name):
            return group
        raise UsageError(f"{self._aws.name} has no Auto Scaling group {name!r}")

    def find(self, name: str) -> Group | None:
        found = self._call("describe_auto_scaling_groups", AutoScalingGroupNames=[name])["AutoScalingGroups"]
        if not found:
            return None
        raw = found[0]
        if any(instance.get("WeightedCapacity", "1") != "1" for instance in raw["Instances"]):
            raise UsageError(f"{name} weighs its instances, so its size is no count of them")
        current = self._templates(raw)
        present = [i for i in raw["Instances"] if i["LifecycleState"].startswith(("InService", "Pending"))]
        latest = {"AutoScalingGroupName": name, "MaxRecords": 20}
        refreshes = self._call("describe_instance_refreshes", **latest).get("InstanceRefreshes", ())
        activities = self._call("describe_scaling_activities", **latest).get("Activities", ())
        busy = [f"an instance refresh is {r['Status']}" for r in refreshes if r["Status"] in _REFRESHING]
        busy += [a.get("Description", "a scaling activity") for a in activities if a["StatusCode"] not in _ENDED]
        launched_from = {instance["InstanceId"]: template_of(instance) for instance in present}
        return Group(
            name=name,
            desired=raw["DesiredCapacity"],
            maximum=raw["MaxSize"],
            instances=sorted(launched_from),
            stale=sorted(instance for instance, template in launched_from.items() if template not in current),
            busy=next(iter(busy), ""),
            minimum=raw.get("MinSize", 0),
            refreshing=any(refresh["Status"] in _REFRESHING for refresh in refreshes),
            leaving=[i["InstanceId"] for i in raw["Instances"] if i["LifecycleState"].startswith(_LEAVING)],
            templates=current,
            launched_from=launched_from,
            zones=raw.get("AvailabilityZones", ()),
            zone_of={instance["InstanceId"]: instance.get("AvailabilityZone", "") for instance in present},
            suspended=[process["ProcessName"] for process in raw.get("SuspendedProcesses", ())],
            pending=[i["InstanceId"] for i in present if i["LifecycleState"].startswith("Pending")],
            warmed=[i["InstanceId"] for i in raw["Instances"] if i["LifecycleState"].startswith("Warmed")],
        )

    def _templates(self, group: Json) -> set[Template]:
        mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
        given = [part.get("LaunchTemplateSpecification") for part in (mixed, *mixed.get("Overrides", ()))]
        current = {(group["LaunchConfigurationName"], "")} if group.get("LaunchConfigurationName") else set()
        for spec in filter(None, [group.get("LaunchTemplate"), *given]):
            template = spec["LaunchTemplateId"]
            version = spec.get("Version") or "$Default"
            if version.startswith("$"):
                found = self._aws.call("ec2", "describe_launch_templates", LaunchTemplateIds=[template])
                version = str(found["LaunchTemplates"][0][f"{version[1:]}VersionNumber"])
            current.add((template, version))
        return current

    def resize(self, name: str, desired: int, maximum: int) -> None:
        self._call("update_auto_scaling_group", AutoScalingGroupName=name, DesiredCapacity=desired, MaxSize=maximum)

    def terminate(self, instance: str, *, shrink: bool = True) -> None:
        """Unless the group shrinks, it launches another."""
        operation = "terminate_instance_in_auto_scaling_group"
        self._call(operation, InstanceId=instance, ShouldDecrementDesiredCapacity=shrink)

    def suspend_rebalancing(self, name: str) -> None:
        self._call("suspend_processes", AutoScalingGroupName=name, ScalingProcesses=[REBALANCING])

    def resume_rebalancing(self, name: str) -> None:
        self._call("resume_processes", AutoScalingGroupName=name, ScalingProcesses=[REBALANCING])

    def longest_hold(self, hook: Hook) -> float:
        """Seconds for which the hook can hold an instance, with heartbeats."""
        return float(self.hooks(hook.group).get(hook.name, {}).get("GlobalTimeout") or HOOK_LIMIT)

    def heartbeat(self, hook: Hook) -> bool:
        """False if the hook no longer holds the instance."""
        return self._act("record_lifecycle_action_heartbeat", hook)

    def complete(self, hook: Hook) -> bool:
        """False if the hook no longer held the instance."""
        return self._act("complete_lifecycle_action", hook, LifecycleActionResult="CONTINUE")

    def abandon(self, hook: Hook) -> bool:
        """Has a launch's instance terminated. False if the hook no longer held it."""
        return self._act("complete_lifecycle_action", hook, LifecycleActionResult="ABANDON")

    def hooks(self, group: str) -> dict[str, Json]:
        """The group's lifecycle hooks, by name."""
        listed = self._call("describe_lifecycle_hooks", AutoScalingGroupName=group)["LifecycleHooks"]
        return {hook["LifecycleHookName"]: hook for hook in listed}

    def lifecycle_states(self, group: str) -> dict[str, str]:
        """The state of each of the group's instances, in one call."""
        found = self._call("describe_auto_scaling_groups", AutoScalingGroupNames=[group])["AutoScalingGroups"]
        if not found:
            raise RemoteError(f"{self._aws.name} has no Auto Scaling group {group!r}")
        return {instance["InstanceId"]: instance["LifecycleState"] for instance in found[0]["Instances"]}

    def _act(self, operation: str, hook: Hook, **more: str) -> bool:
        names = {"AutoScalingGroupName": hook.group, "LifecycleHookName": hook.name, "LifecycleActionToken": hook.token}
        try:
            self._call(operation, **names, **more)
        except RemoteError as error:
            if error.code != "ValidationError":
                raise
            return False
        return True


def template_of(instance: Json) -> Template:
    if spec := instance.get("LaunchTemplate"):
        return spec["LaunchTemplateId"], spec["Version"]
    return instance.get("LaunchConfigurationName", ""), ""
