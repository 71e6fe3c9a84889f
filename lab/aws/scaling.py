"""Auto Scaling's API and its clock, over the lab's groups.

moto's own groups launch at once, do not record an instance's template version, and only store their hooks.
"""

import threading
import time
from functools import partial
from urllib.parse import parse_qsl

from lab.aws.bus import Bus
from lab.aws.cloud import AwsError, xml
from lab.aws.group import Group
from lab.process import repeating

__all__ = ["Group", "Scaling"]


def _invalid(message):
    return AwsError("ValidationError", message)


def _listed(request, name):
    return [value for key, value in request.items() if key.startswith(f"{name}.member.")]


def _instance(group, host):
    return {
        "InstanceId": host.id,
        "AvailabilityZone": group.zone_of[host],
        "LifecycleState": group.state(host),
        "HealthStatus": "Healthy",
        "ProtectedFromScaleIn": "false",
        "LaunchTemplate": {"LaunchTemplateId": group.template, "Version": group.versions[host]},
    }


def _described(group):
    described = {
        "AutoScalingGroupName": group.name,
        "MinSize": group.minimum,
        "DesiredCapacity": group.desired,
        "MaxSize": group.maximum,
        "AvailabilityZones": list(group.zones),
        "TerminationPolicies": [group.termination_policy],
        "SuspendedProcesses": [{"ProcessName": name} for name in sorted(group.suspended)],
        "LaunchTemplate": {"LaunchTemplateId": group.template, "Version": "$Latest"},
        "Instances": [_instance(group, host) for host in group.hosts],
    }
    if group.pool:
        reuse = {"ReuseOnScaleIn": str(group.pool.reuse).lower()}
        described["WarmPoolConfiguration"] = {"PoolState": "Stopped", "InstanceReusePolicy": reuse}
        described["WarmPoolSize"] = len(group.pool.hosts)
    return described


class Scaling:
    """Answers for every group of one lab, and lets each act by itself ten times a second."""

    def __init__(self, lab):
        self.lab, self.groups, self.lock, self.bus = lab, {}, threading.RLock(), Bus()
        self.heartbeats, self.completed, self.timed_out = [], [], []
        self.before_exit = lambda host: None
        operations = {
            "DescribeAutoScalingGroups": self._describe,
            "DescribeAutoScalingInstances": self._instances,
            "DescribeLifecycleHooks": self._hooks,
            "DescribeInstanceRefreshes": self._refreshes,
            "DescribeScalingActivities": self._activities,
            "UpdateAutoScalingGroup": self._update,
            "SuspendProcesses": self._suspend,
            "ResumeProcesses": self._resume,
            "StartInstanceRefresh": self._start_refresh,
            "CancelInstanceRefresh": self._cancel_refresh,
            "TerminateInstanceInAutoScalingGroup": self._terminate,
            "RecordLifecycleActionHeartbeat": self._heartbeat,
            "CompleteLifecycleAction": self._complete,
        }
        for name, operation in operations.items():
            lab.cloud.stand_ins[f"autoscaling:{name}"] = partial(self._answer, name, operation)
        lab.closing.callback(self.bus.flush)
        lab.closing.enter_context(repeating(self._tick, 0.1))

    def _tick(self):
        with self.lock:
            for group in self.groups.values():
                group.tick()

    def _answer(self, name, operation, body, path):
        with self.lock:
            result = operation(dict(parse_qsl(body.decode()))) or {}
        return xml({f"{name}Response": {f"{name}Result": result}}), {}

    def _group(self, request):
        name = request["AutoScalingGroupName"]
        if name not in self.groups:
            raise _invalid(f"AutoScalingGroup name not found - {name}")
        return self.groups[name]

    def _describe(self, request):
        names = _listed(request, "AutoScalingGroupNames") or self.groups
        return {"AutoScalingGroups": [_described(group) for name, group in self.groups.items() if name in names]}

    def _instances(self, request):
        ids = _listed(request, "InstanceIds")
        instances = [
            _instance(group, host) | {"AutoScalingGroupName": name}
            for name, group in self.groups.items()
            for host in group.versions
            if not host.terminated and (not ids or host.id in ids)
        ]
        return {"AutoScalingInstances": instances}

    def _hooks(self, request):
        group = self._group(request)
        names = _listed(request, "LifecycleHookNames") or group.hooks
        hooks = [group.hook(name).describe() for name in group.hooks if name in names]
        return {"LifecycleHooks": [hook | {"AutoScalingGroupName": group.name} for hook in hooks]}

    def _refreshes(self, request):
        status = self._group(request).refresh
        return {"InstanceRefreshes": [{"Status": status}] if status else []}

    def _activities(self, request):
        def activity(hold):
            if hold.launching:
                return {
                    "StatusCode": "MidLifecycleAction",
                    "Description": f"Launching a new EC2 instance: {hold.host.id}",
                }
            description = f"Terminating EC2 instance: {hold.host.id}"
            return {"StatusCode": "MidTerminatingLifecycleAction", "Description": description}

        return {"Activities": [activity(hold) for hold in self._group(request).held.values()]}

    def _update(self, request):
        group = self._group(request)
        minimum, maximum = int(request.get("MinSize", group.minimum)), int(request.get("MaxSize", group.maximum))
        desired = int(request.get("DesiredCapacity", max(minimum, min(group.desired, maximum))))
        if not minimum <= desired <= maximum:
            raise _invalid("Desired capacity must be between the min size and the max size")
        group.minimum, group.desired, group.maximum = minimum, desired, maximum
        group.fill()
        group.trim()

    def _suspend(self, request):
        everything = ("Launch", "Terminate", "AZRebalance", "InstanceRefresh")
        self._group(request).suspended.update(_listed(request, "ScalingProcesses") or everything)

    def _resume(self, request):
        group = self._group(request)
        resumed = group.suspended & set(_listed(request, "ScalingProcesses") or group.suspended)
        group.suspended -= resumed
        if "Launch" in resumed:
            group.fill()
        if "Terminate" in resumed:
            group.trim()

    def _start_refresh(self, request):
        group = self._group(request)
        if group.refreshing:
            raise AwsError("InstanceRefreshInProgress", "An Instance Refresh is already in progress")
        started = group.start_refresh(
            warmup=int(request.get("Preferences.InstanceWarmup", 0)),
            launch_first=request.get("Preferences.MinHealthyPercentage") == "100",
            skip_matching=request.get("Preferences.SkipMatching") == "true",
        )
        return {"InstanceRefreshId": started}

    def _cancel_refresh(self, request):
        group = self._group(request)
        if not group.refreshing:
            raise AwsError("ActiveInstanceRefreshNotFound", "No in progress or pending Instance Refresh found")
        group.refresh = "Cancelling"

    def _terminate(self, request):
        shrink = request["ShouldDecrementDesiredCapacity"] == "true"
        for group in self.groups.values():
            for host in (host for host in group.hosts if host.id == request["InstanceId"]):
                if group.stack and host not in group.members:
                    raise _invalid(f"The instance {host.id} is already leaving its group")
                if shrink and group.desired <= group.minimum:
                    raise _invalid("Terminating instance without replacement will violate group's min size constraint")
                group.desired -= shrink
                group.remove(host)
                return group.fill()
        raise _invalid("Instance Id not found")

    def _hold(self, request):
        """A hold is named by its token, or by its instance."""
        token, instance = request.get("LifecycleActionToken"), request.get("InstanceId")
        for hold in self._group(request).held.values():
            named = (token or instance) and token in (None, hold.token) and instance in (None, hold.host.id)
            if named and hold.hook.name == request["LifecycleHookName"]:
                return hold
        raise _invalid("No active Lifecycle Action found")

    def _heartbeat(self, request):
        hold = self._hold(request)
        hold.heard = time.monotonic()
        self.heartbeats.append(hold.host)

    def _complete(self, request):
        hold, result = self._hold(request), request["LifecycleActionResult"]
        self.completed.append((hold.host, result))
        self._group(request).release(hold, result)
