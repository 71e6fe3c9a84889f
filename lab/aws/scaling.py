"""Auto Scaling groups that start and kill real agents, with lifecycle hooks that really hold an instance.

moto's own groups launch at once, do not record an instance's template version, and only store their hooks.
"""

import signal
import threading
import uuid
from urllib.parse import parse_qsl

from lab.aws.cloud import AwsError, xml
from lab.aws.events import sample


class Group:
    def __init__(self, scaling, name, hosts, boot):
        self.scaling, self.name, self.boot = scaling, name, boot
        self._ec2 = scaling.lab.cloud.client("ec2")
        made = self._ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData={"ImageId": "ami-12c6146b"})
        self.template, self.version = made["LaunchTemplate"]["LaunchTemplateId"], 1
        self.versions = dict.fromkeys(hosts, 1)
        self.desired = self.maximum = len(hosts)
        self.refresh, self.held, self.signal = None, {}, signal.SIGKILL
        self.hooks = {"fleetmend-drain": ""}
        """The NotificationMetadata of each."""
        scaling.groups[name] = self

    @property
    def hosts(self):
        return [host for host in self.versions if not host.terminated]

    @property
    def in_service(self):
        leaving = [host for host, _, _ in self.held.values()]
        return [host for host in self.hosts if host not in leaving]

    def fill(self):
        while len(self.in_service) < self.desired:
            host = self.scaling.lab.launch()
            self.versions[host] = self.version
            self.boot(host)

    def new_image(self):
        self._ec2.create_launch_template_version(
            LaunchTemplateId=self.template, LaunchTemplateData={"ImageId": "ami-new"}
        )
        self.version += 1

    def outdate(self, old):
        """Makes a new image, which every host but this one already runs."""
        self.new_image()
        self.versions |= {host: self.version for host in self.hosts if host is not old}

    def scale_in(self, host, hook="fleetmend-drain", destination="EC2"):
        """Hold the host with a hook, and return the event that says so."""
        token, event = str(uuid.uuid4()), sample("autoscaling-lifecycle", now=True)
        self.held[token] = (host, hook, destination)
        self.desired -= 1
        fields = {"AutoScalingGroupName": self.name, "LifecycleHookName": hook, "Destination": destination}
        event["detail"] |= fields | {"EC2InstanceId": host.id, "LifecycleActionToken": token}
        return event

    def describe(self):
        instances = [
            {
                "InstanceId": host.id,
                "LifecycleState": "InService" if host in self.in_service else "Terminating:Wait",
                "LaunchTemplate": {"LaunchTemplateId": self.template, "Version": self.versions[host]},
            }
            for host in self.hosts
        ]
        template = {"LaunchTemplateId": self.template, "Version": "$Latest"}
        return {
            "MinSize": 0,
            "AutoScalingGroupName": self.name,
            "DesiredCapacity": self.desired,
            "MaxSize": self.maximum,
            "LaunchTemplate": template,
            "Instances": instances,
        }


class Scaling:
    def __init__(self, lab):
        self.lab, self.groups, self._lock = lab, {}, threading.RLock()
        self.heartbeats, self.completed = [], []
        self.before_exit = lambda host: None
        operations = {
            "DescribeAutoScalingGroups": self._describe,
            "DescribeLifecycleHooks": self._hooks,
            "DescribeInstanceRefreshes": self._refreshes,
            "DescribeScalingActivities": self._activities,
            "UpdateAutoScalingGroup": self._update,
            "TerminateInstanceInAutoScalingGroup": self._terminate,
            "RecordLifecycleActionHeartbeat": lambda request: self.heartbeats.append(self._held(request)[0]),
            "CompleteLifecycleAction": self._complete,
        }
        for name, operation in operations.items():

            def answer(body, path, name=name, operation=operation):
                with self._lock:
                    result = operation(dict(parse_qsl(body.decode()))) or {}
                return xml({f"{name}Response": {f"{name}Result": result}}), {}

            lab.cloud.stand_ins[f"autoscaling:{name}"] = answer

    def _describe(self, request):
        named = request.get("AutoScalingGroupNames.member.1")
        return {"AutoScalingGroups": [group.describe() for name, group in self.groups.items() if named in (None, name)]}

    def _hooks(self, request):
        hooks = self.groups[request["AutoScalingGroupName"]].hooks.items()
        return {"LifecycleHooks": [{"LifecycleHookName": name, "NotificationMetadata": text} for name, text in hooks]}

    def _refreshes(self, request):
        status = self.groups[request["AutoScalingGroupName"]].refresh
        return {"InstanceRefreshes": [{"Status": status}] if status else []}

    def _activities(self, request):
        held = self.groups[request["AutoScalingGroupName"]].held.values()
        status = {"StatusCode": "MidTerminatingLifecycleAction"}
        return {"Activities": [status | {"Description": f"Terminating EC2 instance: {host.id}"} for host, _, _ in held]}

    def _update(self, request):
        group = self.groups[request["AutoScalingGroupName"]]
        desired, maximum = int(request["DesiredCapacity"]), int(request["MaxSize"])
        if desired > maximum:
            raise AwsError("ValidationError", "Desired capacity must be between the min size and the max size")
        group.desired, group.maximum = desired, maximum
        group.fill()
        for host in group.in_service[desired:]:
            self._exit(group, host)

    def _terminate(self, request):
        for group in self.groups.values():
            for host in (host for host in group.hosts if host.id == request["InstanceId"]):
                group.desired -= request["ShouldDecrementDesiredCapacity"] == "true"
                self._exit(group, host)
                return group.fill()
        raise AwsError("ValidationError", "Instance Id not found")

    def _exit(self, group, host):
        self.before_exit(host)
        host.terminate(group.signal)

    def _held(self, request):
        group = self.groups.get(request["AutoScalingGroupName"])
        held = group and group.held.get(request["LifecycleActionToken"])
        if not held or held[1] != request["LifecycleHookName"]:
            raise AwsError("ValidationError", "No active Lifecycle Action found")
        return held

    def _complete(self, request):
        (host, _, destination), group = self._held(request), self.groups[request["AutoScalingGroupName"]]
        del group.held[request["LifecycleActionToken"]]
        self.completed.append((host, request["LifecycleActionResult"]))
        if destination == "EC2":
            self._exit(group, host)
