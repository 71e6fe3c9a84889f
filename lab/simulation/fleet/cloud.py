"""The APIs of EC2 and Auto Scaling, as far as a drain or a roll needs them. The judge sees each write."""

from datetime import UTC, datetime

from fleetmend.core.errors import RemoteError
from lab.simulation.fleet.scaling import MAX_HEARTBEATS
from lab.simulation.hosts.world import Violation
from lab.simulation.peers.setup import ETCD
from lab.simulation.story import broken

TERMINATED_SHOWS_FOR = 3600
ETCD_TAG = "tag:fleetmend:etcd"


def _invalid(text):
    return RemoteError(f"ValidationError: {text}", code="ValidationError")


class AwsApi:
    """Each public method is an operation, and takes boto3's arguments."""

    def __init__(self, world, judge):
        self._world = world
        self._judge = judge
        self._scaling = world.scaling

    def __call__(self, service, operation, arguments):
        if self._world.is_out(service):
            raise RemoteError(f"{service} {operation}: RequestLimitExceeded", code="RequestLimitExceeded")
        if not hasattr(self, operation):
            raise Violation(f"the simulated AWS has no {service} {operation}")
        return getattr(self, operation)(**arguments) or {}

    def describe_instances(self, Filters, **_):
        now = self._world.story.now
        wanted = {part["Name"]: part["Values"] for part in Filters}
        if unknown := wanted.keys() - {"instance-id", "private-ip-address", ETCD_TAG}:
            raise Violation(f"the simulated EC2 has no filter {unknown}")
        hosts = [
            host
            for host in self._world.hosts.values()
            if host.id in wanted.get("instance-id", [host.id])
            and host.address in wanted.get("private-ip-address", [host.address])
            and (ETCD_TAG not in wanted or ETCD in self._world.groups[host.group].server_of)
            and (host.state != "terminated" or now < max(host.down_at, host.launched) + TERMINATED_SHOWS_FOR)
        ]
        return {"Reservations": [{"Instances": [_instance(host) for host in hosts]}]}

    def describe_launch_templates(self, LaunchTemplateIds):
        groups = [group for group in self._scaling.groups.values() if group.template in LaunchTemplateIds]
        return {"LaunchTemplates": [{"LatestVersionNumber": g.version, "DefaultVersionNumber": 1} for g in groups]}

    def describe_auto_scaling_groups(self, AutoScalingGroupNames):
        groups = [group for name in AutoScalingGroupNames if (group := self._scaling.groups[name]).exists]
        return {"AutoScalingGroups": [self._describe(group) for group in groups]}

    def _describe(self, group):
        self._judge.ownership.read_size(group)
        version = "$Latest" if self._world.setup.follows_latest else str(group.version)
        return {
            "AutoScalingGroupName": group.name,
            "MinSize": 0,
            "DesiredCapacity": group.desired,
            "MaxSize": group.maximum,
            "LaunchTemplate": {"LaunchTemplateId": group.template, "Version": version},
            "AvailabilityZones": list(group.zones),
            "SuspendedProcesses": [{"ProcessName": "AZRebalance"}] if group.suspended_by else [],
            "Instances": [
                {
                    "InstanceId": host.id,
                    "LifecycleState": host.lifecycle,
                    "AvailabilityZone": host.zone,
                    "LaunchTemplate": {"LaunchTemplateId": group.template, "Version": str(host.version)},
                }
                for host in group.hosts
                if host.lifecycle != "Warmed:Stopped"
            ],
        }

    def describe_instance_refreshes(self, AutoScalingGroupName, **_):
        return {"InstanceRefreshes": [{"Status": "InProgress"}] if self._group(AutoScalingGroupName).refresh else []}

    def describe_scaling_activities(self, AutoScalingGroupName, **_):
        hosts = self._group(AutoScalingGroupName).hosts
        moving = [host for host in hosts if host.lifecycle not in ("InService", "Warmed:Stopped")]
        return {"Activities": [_activity(host) for host in moving]}

    def describe_lifecycle_hooks(self, AutoScalingGroupName, **_):
        hooks = self._group(AutoScalingGroupName).hooks
        return {"LifecycleHooks": [self._hook(hook) for hook in hooks]}

    def _hook(self, hook):
        return {
            "LifecycleHookName": hook.name,
            "NotificationMetadata": hook.metadata,
            "LifecycleTransition": f"autoscaling:EC2_INSTANCE_{'LAUNCHING' if hook.at_launch else 'TERMINATING'}",
            "HeartbeatTimeout": self._world.setup.heartbeat_timeout,
            "GlobalTimeout": self._world.setup.heartbeat_timeout * MAX_HEARTBEATS,
        }

    def suspend_processes(self, AutoScalingGroupName, ScalingProcesses=None):
        group = self._rebalancing_of(AutoScalingGroupName, ScalingProcesses)
        self._scaling.suspend(group, by=self._judge.call.fix)

    def resume_processes(self, AutoScalingGroupName, ScalingProcesses=None):
        group = self._rebalancing_of(AutoScalingGroupName, ScalingProcesses)
        self._judge.capacity.resume(group)
        self._scaling.resume(group, by=self._judge.call.fix)

    def _rebalancing_of(self, name, processes):
        if processes != ["AZRebalance"]:
            raise broken("theirs", f"fleetmend changed {processes or 'every process'} of {name}")
        return self._group(name)

    def update_auto_scaling_group(self, AutoScalingGroupName, DesiredCapacity=None, MaxSize=None):
        group = self._group(AutoScalingGroupName)
        maximum = group.maximum if MaxSize is None else MaxSize
        desired = min(group.desired, maximum) if DesiredCapacity is None else DesiredCapacity
        if not 0 <= desired <= maximum:
            raise _invalid("Desired capacity must be between the min size and the max size")
        growth = desired - group.desired
        group.desired = desired
        group.maximum = maximum
        self._world.story.tell(f"fleetmend resizes {group.name} to {desired}, of {maximum} at most")
        self._judge.resized(group, growth=growth)

    def terminate_instance_in_auto_scaling_group(self, InstanceId, ShouldDecrementDesiredCapacity):
        host = self._world.hosts[InstanceId]
        group = self._scaling.groups[host.group]
        if not host.in_service or group.desired < ShouldDecrementDesiredCapacity:
            raise _invalid("the instance is not in service, or its group is at its min size")
        self._judge.terminate(host)
        group.desired -= ShouldDecrementDesiredCapacity
        self._scaling.take_away(host)

    def record_lifecycle_action_heartbeat(self, **action):
        self._scaling.heartbeat(self._answered(completes=False, **action))

    def complete_lifecycle_action(self, LifecycleActionResult, **action):
        hold = self._answered(completes=True, **action)
        if hold.hook.at_launch:
            self._judge.end_launch(hold, LifecycleActionResult)
        else:
            self._judge.release(hold)
        self._scaling.complete(hold, LifecycleActionResult)

    def _answered(self, completes, AutoScalingGroupName, LifecycleHookName, LifecycleActionToken, InstanceId=None):
        for hold in self._scaling.holds:
            if (hold.host.group, hold.hook.name, hold.token) == (
                AutoScalingGroupName,
                LifecycleHookName,
                LifecycleActionToken,
            ):
                self._judge.hooks.answer(hold, completes=completes)
                return hold
        raise _invalid("No active Lifecycle Action found")

    def _group(self, name):
        if not self._scaling.groups[name].exists:
            raise _invalid(f"AutoScalingGroup name not found - {name}")
        return self._scaling.groups[name]


def _instance(host):
    tags = {"aws:autoscaling:groupName": host.group} | ({} if host.tagged is None else {"fleetmend": "ignore"})
    return {
        "InstanceId": host.id,
        "State": {"Name": host.state},
        "LaunchTime": datetime.fromtimestamp(host.launched, UTC),
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
    } | ({} if host.state == "terminated" else {"PrivateIpAddress": host.address})


def _activity(host):
    if host.in_service:
        return {"StatusCode": "PreInService", "Description": f"Launching a new EC2 instance: {host.id}"}
    status = "MidTerminatingLifecycleAction" if host.lifecycle.endswith("Wait") else "InProgress"
    return {"StatusCode": status, "Description": f"Terminating EC2 instance: {host.id}"}
