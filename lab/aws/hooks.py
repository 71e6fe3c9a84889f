"""Lifecycle hooks, the holds that they make, and the events that Auto Scaling sends."""

import time
import uuid
from dataclasses import dataclass, field

from lab.aws.cloud import ACCOUNT, REGION
from lab.aws.events import about

LAUNCHING, TERMINATING = "autoscaling:EC2_INSTANCE_LAUNCHING", "autoscaling:EC2_INSTANCE_TERMINATING"
DRAIN_HOOK, JOIN_HOOK = "fleetmend-drain", "fleetmend-join"
EC2, GROUP, WARM_POOL = "EC2", "AutoScalingGroup", "WarmPool"
"""Where an instance comes from, or goes to."""


@dataclass
class Hook:
    """A lifecycle hook. Its timeout is in real seconds, and may be shorter than AWS allows."""

    name: str
    transition: str
    metadata: str
    timeout: float
    default: str

    @property
    def longest_hold(self):
        return min(100 * self.timeout, 48 * 3600)

    def describe(self):
        return {
            "LifecycleHookName": self.name,
            "LifecycleTransition": self.transition,
            "HeartbeatTimeout": int(self.timeout),
            "GlobalTimeout": int(self.longest_hold),
            "DefaultResult": self.default,
        } | ({"NotificationMetadata": self.metadata} if self.metadata else {})


@dataclass
class Hold:
    """One hook's hold on one instance."""

    host: object
    hook: Hook
    origin: str
    destination: str
    token: str = field(default_factory=lambda: str(uuid.uuid4()))
    began: float = field(default_factory=time.monotonic)
    heard: float = field(default_factory=time.monotonic)

    @property
    def launching(self):
        return self.hook.transition == LAUNCHING

    @property
    def expired(self):
        return time.monotonic() > min(self.heard + self.hook.timeout, self.began + self.hook.longest_hold)

    def event(self, group):
        detail = {
            "LifecycleActionToken": self.token,
            "LifecycleHookName": self.hook.name,
            "LifecycleTransition": self.hook.transition,
        } | ({"NotificationMetadata": self.hook.metadata} if self.hook.metadata else {})
        kind = f"EC2 Instance-{'launch' if self.launching else 'terminate'} Lifecycle Action"
        return announcement(kind, group, self.host, origin=self.origin, destination=self.destination, **detail)


def announcement(kind, group, host, *, origin, destination, **detail):
    """An event from Auto Scaling about one instance."""
    arn = f"arn:aws:autoscaling:{REGION}:{ACCOUNT}:autoScalingGroup:id:autoScalingGroupName/{group}"
    detail |= {"AutoScalingGroupName": group, "EC2InstanceId": host.id, "Origin": origin, "Destination": destination}
    envelope = about(host, "autoscaling-lifecycle", now=True)
    return envelope | {"id": str(uuid.uuid4()), "detail-type": kind, "resources": [arn], "detail": detail}
