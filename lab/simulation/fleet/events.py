"""What befalls a fleet, how it is mended, and how likely each event is."""

from lab.simulation.fleet.operators import Operators

WEIGHTS = {
    "scale_in": 5,
    "scale_out": 4,
    "spot_warning": 2,
    "host_dies": 1,
    "cut_off": 2,
    "voter_hangs": 2,
    "heal": 4,
    "outage": 2,
    "no_capacity": 0.5,
    "job_cannot_be_placed": 1,
    "new_image": 1,
    "roll": 5,
    "drain_by_hand": 2,
    "cancel": 3,
    "interrupt": 1,
    "pause": 1,
    "resume": 3,
    "exempt": 2,
    "operator_drains": 1.5,
    "operator_cancels_a_drain": 3,
    "operator_sets_eligibility": 2,
    "delete_group": 0.3,
    "record": 2,
    "instance_refresh": 1.5,
    "operator_sets_rebalancing": 1.5,
    "operator_sets_maintenance": 2,
    "consul_restarts": 1,
    "warm_up": 1,
    "bad_launch": 1,
    "zone_fails": 0.5,
}


class Events(Operators):
    """The mishaps, beside all that operators do."""

    def spot_warning(self):
        if (host := self._host()) and host.spot_ends is None and self._is_chosen(host):
            self.world.warn(host)

    def host_dies(self):
        if host := self._host():
            self.world.stop(host, "terminated")

    def cut_off(self):
        if host := self._host():
            self.world.cut_off(host)

    def voter_hangs(self):
        """Often just as the servers scale in, when only a probe can tell."""
        raft = self.random.choice(self.world.rafts)
        if voter := self._pick(voter for voter in raft.voters if voter.up and voter is not raft.leader):
            voter.goes_down(self.story.now, self.story.tell(f"{raft.system} hangs on {voter.host}"))
            voter.hangs = True
            if self.random.random() < 0.6:
                self.scale_in(self._pick(self.world.server_groups(raft.system)))

    def heal(self):
        for raft in self.world.rafts:
            for server in (server for server in raft.servers.values() if server.hangs):
                server.hangs = False
                self.story.tell(f"{raft.system} goes on again on {server.host}")
        for host, server in self.world.consul.servers.items():
            if server.exited and host.up and not host.leaving and self.random.random() < 0.3:
                self.consul_restarts(host)
        for host in self.world.hosts.values():
            if host.cut_off:
                host.cut_off = False
                self.story.tell(f"{host} is in reach again")
        for job in self.scheduler.jobs:
            job.placeable = True
        for group in self.world.groups.values():
            group.launches = True
            group.failed_zone = ""

    def outage(self, system=None, seconds=None):
        system = system or self.random.choice((*self.world.setup.systems * 2, "ec2", "autoscaling"))
        seconds = seconds or self.random.choice((3, 20, 90, 400))
        self.world.outages[system] = self.story.now + seconds
        self.story.tell(f"{system} is out for {seconds} s")

    def no_capacity(self):
        (group := self._group()).launches = False
        self.story.tell(f"{group.name} cannot launch")

    def zone_fails(self):
        """For one group, which loses a host there and ends up uneven."""
        group = self._group()
        if len(group.zones) > 1 and not group.failed_zone and (host := self._pick(group.in_service)):
            group.failed_zone = host.zone
            self.story.tell(f"the zone {host.zone} fails for {group.name}")
            self.world.stop(host, "terminated")

    def job_cannot_be_placed(self):
        (job := self._pick(self.scheduler.jobs)).placeable = False
        self.story.tell(f"{job.name} cannot be placed")

    def repair(self):
        """Hosts that can never join are terminated, servers that have left are started, and a cluster gets three."""
        for group in self.world.groups.values():
            for host in group.in_service:
                if host.version in group.lacking or host.version in group.bad_versions:
                    self.world.stop(host, "terminated")
                elif host.up:
                    self._rejoin(host)
            if group.server_of:
                self.resize(group, max(group.desired, 3 - self._size_of_others(group)))

    def _rejoin(self, host):
        nomad, consul = self.world.nomad, self.world.consul
        if host in nomad.servers and not nomad.servers[host].status:
            self.story.tell(f"an operator restarts Nomad on {host}")
            nomad.join(host)
        if host in consul.servers and consul.servers[host].exited:
            self.consul_restarts(host)

    def mend_everything(self):
        self.heal()
        self.resume()
        self.world.outages.clear()
        self.repair()
        for group in self.world.groups.values():
            if group.version in group.bad_versions or group.version in group.lacking:
                self.new_image(group, bad=False)
