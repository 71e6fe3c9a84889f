"""For how long Consul, with its default timings, gives out a terminated host as healthy."""

import time

from benchmarks import figure, spread
from lab.clusters.consul import DEFAULT_TIMINGS
from lab.clusters.mixed_fleet import SERVICE, MixedFleet
from lab.process import until

RUNS = 3


def served_after_termination(fleet):
    """Seconds from a client's kill to the last answer that has it as healthy."""
    group, killed, last_served = fleet.clients, [], float("-inf")
    until(lambda: group.settled and fleet.consul.served(SERVICE) == {host.address for host in group.hosts}, "clients")
    host = group.hosts[0]

    def is_gone_and_not_served():
        nonlocal last_served
        is_gone = host.terminated
        if is_served := host.address in fleet.consul.served(SERVICE):
            last_served = time.monotonic()
        return is_gone and not is_served

    fleet.scaling.before_exit = lambda _: killed.append(time.monotonic())
    fleet.lab.cloud.client("autoscaling").terminate_instance_in_auto_scaling_group(
        InstanceId=host.id, ShouldDecrementDesiredCapacity=False
    )
    until(is_gone_and_not_served, "the host to go", seconds=180, pause=0.02)
    return max(0, last_served - killed[0])


def measure(lab, built):
    lab.pace = 0.2
    fleet = MixedFleet(lab, **DEFAULT_TIMINGS)
    with fleet.deployed() as stack:
        hooked = [served_after_termination(fleet) for _ in range(RUNS)]
        fleet.come_to_rest(stack)
    figure("A terminated host is still served, with the hook", spread(hooked))
    bare = [served_after_termination(fleet) for _ in range(RUNS)]
    figure("A terminated host is still served, without fleetmend", spread(bare))
