"""EC2's word on a world's hosts, as a `Provider`."""

from ipaddress import IPv4Network

from fleetmend.core.hosts import Instance, Interface, Subnet

TAGS_STAY_FOR = 600
TERMINATED_SHOWS_FOR = 3600


class Ec2:
    """A terminated instance loses its address at once, then its tags, and then it vanishes."""

    def __init__(self, world, judge):
        self._world = world
        self._judge = judge

    def _instances(self):
        now = self._world.story.now
        for host in self._world.hosts:
            gone_for = 0 if host.ended is None else now - host.ended
            tags = {"fleetmend": "ignore"} if host.tagged and gone_for < TAGS_STAY_FOR else {}
            address = "" if host.state == "terminated" else host.address
            if gone_for < TERMINATED_SHOWS_FOR:
                yield Instance(host.id, host.state, address, host.since, tags, started=host.since)

    def by_id(self, ids):
        found = [instance for instance in self._instances() if instance.id in ids]
        self._judge.shown(found)
        return found

    def by_address(self, addresses):
        return [instance for instance in self._instances() if instance.address and instance.address in addresses]

    def select(self, ids, tags):
        """The cluster's tag is on each host that has a node."""
        ours = {node.host.id for node in self._world.raft.nodes}
        return [instance for instance in self._instances() if instance.id in ours]

    def subnets(self):
        return [Subnet(IPv4Network("10.0.0.0/16"), "vpc", "account")]

    def interfaces(self):
        held = [instance for instance in self._instances() if instance.address]
        return {one.address: [Interface(f"eni-{one.id}", "vpc", "account", one.since)] for one in held}
