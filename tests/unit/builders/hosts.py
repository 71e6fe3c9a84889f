"""Nodes and what EC2 says of them: `plan("consul-hosts", dead(instance=ID, terminated=DIED))`."""

from ipaddress import IPv4Network
from typing import NamedTuple

from fleetmend.core.hosts import Instance, Interface, Node, Subnet
from fleetmend.core.ledger import Binding, Survey
from fleetmend.fixes.shared.host_fix import Roster
from tests.unit.builders import NOW, build

DIED = NOW - 5000
ID, ADDRESS, LIVE_ADDRESS = "i-0123456789abcdef0", "10.0.0.5", "10.0.0.9"


class Host(NamedTuple):
    node: Node
    binding: Binding


def dead(name="web-1", status="failed", address=ADDRESS, voter=False, **binding):
    """The keywords are what the ledger knows of it."""
    node = Node(f"id-{name}", name, address, alive=False, status=status, voter=voter)
    return Host(node, Binding(address, **{"dead_since": DIED} | binding))


def live(name="web-1", address=ADDRESS, **binding):
    return Host(Node(f"id-{name}", name, address, alive=True, status="alive"), Binding(address, **binding))


def subnet(owner="me"):
    return Subnet(IPv4Network("10.0.0.0/24"), "vpc-1", owner)


def holder(since):
    """Another instance at ADDRESS."""
    return {ADDRESS: [Instance("i-other", "running", ADDRESS, since)]}


def interfaces(*addresses):
    """That of the live member, and one of unknown age at each address."""
    unknown_age = {address: [Interface("eni-task", "vpc-1", "me", since=0)] for address in addresses}
    return {LIVE_ADDRESS: [Interface("eni-live", "vpc-1", "me", since=1)]} | unknown_age


def survey(*hosts, named=(), states=None, **facts):
    """One live member vouches for EC2's listing. `states` is what EC2 says of each instance that it still shows."""
    usual = {"live": {LIVE_ADDRESS}, "subnets": [subnet()], "interfaces": interfaces()}
    instances = {instance: Instance(instance, state) for instance, state in (states or {}).items()}
    bindings = {host.node.id: host.binding for host in hosts}
    return Survey(NOW, [host.node for host in hosts], named, bindings, instances, **usual | facts)


def plan(fix, *hosts, **facts):
    system = fix.partition("-")[0]
    roster = Roster([host.node for host in hosts])
    return build(fix, {system: [{"address": system}]}).plan((roster, survey(*hosts, **facts)))
