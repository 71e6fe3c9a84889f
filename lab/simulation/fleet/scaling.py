"""Auto Scaling: launches and terminations with their hooks, warm pools, health checks, rebalancing and refreshes."""

from itertools import count

from lab.simulation.fleet.groups import Hold
from lab.simulation.fleet.hosts import Host

PENDING_FOR = 10
UNHEALTHY_AFTER = 70
"""Seconds after which a group replaces a host whose agents never started."""
MAX_HEARTBEATS = 100
STRANGER_ANSWERS_IN = (5, 60, 400)
GROUP = "AutoScalingGroup"
POOL = "WarmPool"


class Scaling:
    """The groups of one account. It tells `world` of hosts that start and stop, and of holds."""

    def __init__(self, world):
        self.world = world
        self.story = world.story
        self.random = world.random
        self.groups = {}
        self.holds = []
        self._numbers = count(1)

    def launch(self, group, destination=GROUP):
        """A warm host comes first, however old its template."""
        warm = [host for host in group.hosts if host.lifecycle == "Warmed:Stopped" and destination == GROUP]
        host = warm[0] if warm else self._new_host(group)
        self.world.start(host)
        host.lifecycle = "Pending" if destination == GROUP else "Warmed:Pending"
        host.origin = POOL if warm else "EC2"
        host.destination = destination
        host.lifecycle_until = self.story.now + PENDING_FOR
        line = f"{group.name} launches {host}, on version {host.version}, in zone {host.zone}, to {destination}"
        group.moment = self.story.tell(line)
        return host

    def _new_host(self, group):
        number = next(self._numbers)
        counts = group.hosts_by_zone(group.in_service)
        counts.pop(group.failed_zone, None)
        host = Host(
            id=f"i-{number:017x}",
            address=f"10.0.{number // 250}.{number % 250 + 1}",
            group=group.name,
            zone=min(counts, key=counts.get),
            version=group.version,
            launched=self.story.now,
            boots_at=None,
        )
        group.hosts.append(host)
        self.world.hosts[host.id] = host
        return host

    def take_away(self, host, destination="EC2"):
        """Every termination runs the hooks. It ends a launch that a hook still holds."""
        self.holds = [hold for hold in self.holds if hold.host is not host]
        host.lifecycle = "Terminating:Wait" if destination == "EC2" else "Warmed:Pending:Wait"
        host.origin = GROUP if host.destination == GROUP else POOL
        host.destination = destination
        self.story.tell(f"{host} is on its way out, to {destination}")
        self._hold(host, at_launch=False)

    def _hold(self, host, *, at_launch):
        now = self.story.now
        timeout = self.world.setup.heartbeat_timeout
        for hook in self.groups[host.group].hooks:
            if hook.at_launch == at_launch:
                hold = Hold(
                    hook=hook,
                    host=host,
                    token=f"token-{self.story.moment}-{len(self.holds)}",
                    since=now,
                    lapses=now + (timeout if hook.ours else self.random.choice(STRANGER_ANSWERS_IN)),
                    limit=now + timeout * MAX_HEARTBEATS,
                    origin=host.origin,
                    destination=host.destination,
                )
                self.holds.append(hold)
                self.world.announce_hold(hold)

    def heartbeat(self, hold):
        hold.lapses = min(self.story.now + self.world.setup.heartbeat_timeout, hold.limit)

    def complete(self, hold, result):
        self.holds.remove(hold)
        if hold.hook.at_launch and result == "ABANDON":
            self.groups[hold.host.group].moment = self.story.moment
            self.take_away(hold.host)

    def suspend(self, group, *, by):
        group.suspended_by = group.suspended_by or by
        self.story.tell(f"{by} suspends AZRebalance in {group.name}")

    def resume(self, group, *, by):
        group.suspended_by = ""
        self.story.tell(f"{by} resumes AZRebalance in {group.name}")

    def delete(self, group):
        """By force, which drops the lifecycle actions too."""
        group.exists = False
        group.refresh = None
        group.moment = self.story.tell(f"an operator deletes {group.name}")
        self.holds = [hold for hold in self.holds if hold.host.group != group.name]
        for host in list(group.hosts):
            self._end(group, host)

    def tick(self):
        for hold in [hold for hold in self.holds if self.story.now >= hold.lapses]:
            self.story.tell(
                f"the hook {hold.hook.name} {'lapses' if hold.hook.ours else 'is completed'} for {hold.host}"
            )
            self.world.on_lapse(hold)
            self.holds.remove(hold)
        for group in self.groups.values():
            for host in list(group.hosts):
                self._advance(group, host)
            self._replace(group)
            for host in group.surplus:
                self.take_away(host, POOL if group.warm_pool and host.up else "EC2")
            while group.exists and group.launches and len(group.in_service) < group.desired + bool(group.replacing):
                self.launch(group)

    def _replace(self, group):
        """One step of a refresh or of AZRebalance. The group's size does not show the extra host."""
        if group.replacing and not group.replacing.in_service:
            group.replacing = None
        if not group.is_at_rest or len(group.in_service) != group.desired + bool(group.replacing):
            return
        if group.replacing:
            group.moment = self.story.moment
            self.take_away(group.replacing)
            group.replacing = None
        elif group.refresh:
            self._refresh_next(group)
        elif not (group.suspended_by or group.failed_zone):
            counts = group.hosts_by_zone(group.in_service).values()
            if max(counts) - min(counts) > 1 and not any(host.lifecycle == "Warmed:Stopped" for host in group.hosts):
                group.replacing = group.next_to_go(group.in_service)
                group.moment = self.story.tell(f"AZRebalance replaces {group.replacing}")
                self.world.tally["AZRebalance replaces a host"] += 1

    def _refresh_next(self, group):
        host = next((host for host in group.refresh.left if host.in_service), None)
        group.moment = self.story.tell(f"the refresh of {group.name} {f'replaces {host}' if host else 'is over'}")
        if host is None:
            group.refresh = None
            self.world.tally["a refresh is over"] += 1
            return
        group.refresh.left.remove(host)
        if group.refresh.launches_first:
            group.replacing = host
        else:
            self.take_away(host)

    def _advance(self, group, host):
        now = self.story.now
        (phase, _, stage) = host.lifecycle.rpartition(":")
        broken = host.version in group.bad_versions and now >= host.launched + UNHEALTHY_AFTER
        is_checked = host.lifecycle != "Pending:Wait"
        if host.in_service and ((broken and is_checked) or host.state == "terminated"):
            group.moment = self.story.moment
            self.take_away(host)
        elif stage == "Pending" and now >= host.lifecycle_until:
            host.lifecycle += ":Wait"
            self._hold(host, at_launch=True)
            self._advance(group, host)
        elif stage == "Wait" and all(hold.host is not host for hold in self.holds):
            if phase == "Pending":
                host.lifecycle = "InService"
                self.world.announce_launch(host)
            else:
                host.lifecycle = f"{phase}:Proceed"
                host.lifecycle_until = now + self.random.choice((1, 10, 45))
        elif stage == "Proceed" and now >= host.lifecycle_until:
            if host.destination == POOL and host.state != "terminated":
                host.lifecycle = "Warmed:Stopped"
                self.world.stop(host, "stopped")
            else:
                self._end(group, host)

    def _end(self, group, host):
        host.lifecycle = "Terminated"
        group.hosts.remove(host)
        self.world.stop(host, "terminated")
