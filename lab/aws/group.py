"""An Auto Scaling group that starts and kills real agents, with lifecycle hooks that really hold an instance."""

import signal
from dataclasses import dataclass, field

from lab.aws.cloud import REGION
from lab.aws.events import about
from lab.aws.hooks import DRAIN_HOOK, EC2, GROUP, JOIN_HOOK, LAUNCHING, TERMINATING, WARM_POOL, Hold, Hook, announcement
from lab.aws.replacing import Rebalancing, Refresh

ZONES = tuple(f"{REGION}{letter}" for letter in "abc")


@dataclass
class WarmPool:
    """Stopped instances, which a scale-out draws first. An instance starts no agent until it is first drawn."""

    reuse: bool
    hosts: list = field(default_factory=list)


class Group:
    """Until `attach`, its hooks are only listed: nothing is held but by `scale_in`, and no event is sent."""

    def __init__(self, scaling, name, hosts, boot, zones=ZONES[:1]):
        self.scaling, self.name, self.boot, self.zones = scaling, name, boot, zones
        self._cloud = scaling.lab.cloud
        image = {"LaunchTemplateName": name, "LaunchTemplateData": {"ImageId": "ami-12c6146b"}}
        self.template = self._cloud.client("ec2").create_launch_template(**image)["LaunchTemplate"]["LaunchTemplateId"]
        self.version, self.versions, self.zone_of = 1, {}, {}
        self.minimum, self.desired, self.maximum = 0, len(hosts), len(hosts)
        self.termination_policy = "Default" if len(zones) > 1 else "NewestInstance"
        self.hooks = {DRAIN_HOOK: ""}
        """The NotificationMetadata of each. Only `JOIN_HOOK` is a launch hook."""
        self.heartbeat_timeout, self.default_result = 300, "CONTINUE"
        self.held, self.suspended, self.signal = {}, set(), signal.SIGKILL
        self.stack = self.pool = None
        self.refresh = None
        """The status of the latest instance refresh."""
        self._refresh, self._rebalancing = None, Rebalancing(self)
        for host in hosts:
            self._enrol(host)
        with scaling.lock:
            scaling.groups[name] = self

    def attach(self, stack, hooks=(DRAIN_HOOK, JOIN_HOOK)):
        """From now on these hooks hold every launch and termination, and the stack hears the group's events."""
        with self.scaling.lock:
            self.stack, self.hooks = stack, dict.fromkeys(hooks, stack.name)

    def detach(self):
        with self.scaling.lock:
            self.stack, self.hooks = None, {}

    def hook(self, name):
        transition = LAUNCHING if name == JOIN_HOOK else TERMINATING
        return Hook(name, transition, self.hooks.get(name, ""), self.heartbeat_timeout, self.default_result)

    @property
    def hosts(self):
        """All that exist, less those of the warm pool."""
        warm = self.pool.hosts if self.pool else ()
        return [host for host in list(self.versions) if not host.terminated and host not in warm]

    @property
    def members(self):
        """Those that count towards the desired capacity."""
        return [host for host in self.hosts if self.state(host) in ("InService", "Pending:Wait")]

    @property
    def in_service(self):
        return [host for host in self.hosts if self.state(host) == "InService"]

    @property
    def settled(self):
        return len(self.in_service) == len(self.members) >= self.desired

    @property
    def spread(self):
        """How many members each zone has."""
        zones = [self.zone_of[host] for host in self.members]
        return {zone: zones.count(zone) for zone in self.zones}

    @property
    def refreshing(self):
        return self.refresh in ("InProgress", "Cancelling")

    def holds(self, host):
        return [hold for hold in list(self.held.values()) if hold.host is host]

    def state(self, host):
        for hold in self.holds(host):
            if self.pool and hold.destination == WARM_POOL:
                return "Warmed:Pending:Wait"
            return "Pending:Wait" if hold.launching else "Terminating:Wait"
        return "Warmed:Stopped" if self.pool and host in self.pool.hosts else "InService"

    def new_image(self):
        self._cloud.client("ec2").create_launch_template_version(
            LaunchTemplateId=self.template, LaunchTemplateData={"ImageId": "ami-new"}
        )
        self.version += 1

    def outdate(self, old):
        """Makes a new image, which every host but this one already runs."""
        self.new_image()
        self.versions |= {host: self.version for host in self.hosts if host is not old}

    def add_warm_pool(self, size=0, reuse=False):
        """It is filled once, with today's image. With `reuse`, a scale-in sends its instances there."""
        with self.scaling.lock:
            self.pool = WarmPool(reuse)
            for _ in range(size):
                self.pool.hosts.append(host := self._enrol(self.scaling.lab.launch()))
                self._move(host, LAUNCHING, EC2, WARM_POOL)

    def start_refresh(self, **preferences):
        with self.scaling.lock:
            self.refresh, self._refresh = "InProgress", Refresh(self, **preferences)
            return self._refresh.id

    def scale_in(self, host, hook=DRAIN_HOOK, destination=EC2):
        """Hold the host with a hook, and return the event that says so."""
        with self.scaling.lock:
            self.desired -= 1
            return self._hold(host, self.hook(hook), GROUP, destination)

    def fill(self):
        while len(self.members) < self.desired and "Launch" not in self.suspended:
            self.launch()

    def trim(self):
        while len(self.members) > self.desired and "Terminate" not in self.suspended:
            self.remove(self.next_to_go(self.members), WARM_POOL if self.pool and self.pool.reuse else EC2)

    def next_to_go(self, hosts):
        """The fullest zone comes first, and there the termination policy decides."""
        ordered = hosts[::-1] if self.termination_policy == "NewestInstance" else sorted(hosts, key=self.versions.get)
        return max(ordered, key=lambda host: self.spread[self.zone_of[host]])

    def launch(self):
        warm = [host for host in (self.pool.hosts if self.pool else ()) if not self.holds(host)]
        if warm:
            host = min(warm, key=lambda host: self.spread[self.zone_of[host]])
            self.pool.hosts.remove(host)
            host.start()
        else:
            host = self._enrol(self.scaling.lab.launch())
        if not host.processes:
            self.boot(host)
        self._send(about(host, "ec2-running", now=True))
        self._move(host, LAUNCHING, WARM_POOL if warm else EC2, GROUP)

    def remove(self, host, destination=EC2):
        for hold in self.holds(host):
            del self.held[hold.token]
        self._move(host, TERMINATING, GROUP, destination)

    def release(self, hold, result):
        """Ends one hold. The instance goes on when its last hold ends, or at once if it is abandoned."""
        del self.held[hold.token]
        if result == "ABANDON" and hold.launching:
            self.remove(hold.host)
            self.fill()
        elif result == "ABANDON":
            self.held = {token: other for token, other in self.held.items() if other.host is not hold.host}
            self._arrive(hold.host, hold.origin, EC2)
        elif not self.holds(hold.host):
            self._arrive(hold.host, hold.origin, hold.destination)

    def tick(self):
        """What the group does with nobody asking."""
        for hold in list(self.held.values()):
            if hold.expired and hold.token in self.held:
                self.scaling.timed_out.append(hold.host)
                self.release(hold, hold.hook.default)
        if self.stack:
            self.fill()
        if self._refresh and self.refreshing:
            self._refresh.step()
        self._rebalancing.step()

    def _enrol(self, host):
        self.zone_of[host] = min(self.zones, key=self.spread.get)
        self.versions[host] = self.version
        self._cloud.place(host.id, self.zone_of[host], {"aws:autoscaling:groupName": self.name})
        return host

    def _move(self, host, transition, origin, destination):
        hooks = [hook for hook in map(self.hook, self.hooks) if self.stack and hook.transition == transition]
        for hook in hooks:
            self._hold(host, hook, origin, destination)
        if not hooks:
            self._arrive(host, origin, destination)

    def _hold(self, host, hook, origin, destination):
        hold = Hold(host, hook, origin, destination)
        self.held[hold.token] = hold
        self._send(event := hold.event(self.name))
        return event

    def _arrive(self, host, origin, destination):
        if destination == EC2:
            self.scaling.before_exit(host)
            host.terminate(self.signal)
            self._send(about(host, "ec2-terminated", now=True))
        elif destination == WARM_POOL and self.pool:
            host.stop()
            if host not in self.pool.hosts:
                self.pool.hosts.append(host)
        kind = f"EC2 Instance {'Terminate' if origin == GROUP else 'Launch'} Successful"
        self._send(announcement(kind, self.name, host, origin=origin, destination=destination))

    def _send(self, event):
        if self.stack:
            self.scaling.bus.send(self.stack, event)
