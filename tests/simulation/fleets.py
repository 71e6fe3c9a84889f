"""Drives a simulated fleet by hand, and commits the misdeeds that its invariants must catch."""

from contextlib import contextmanager

import pytest

from fleetmend.app.context import load_context
from fleetmend.core.settings import Settings
from fleetmend.systems.aws import Aws
from fleetmend.systems.consul import Consul
from fleetmend.systems.nomad import Nomad
from lab.simulation.fleet.calls import ROLL, WORKFLOWS
from lab.simulation.fleet.run import Simulation
from lab.simulation.fleet.setup import Setup
from lab.simulation.fleet.world import CLIENTS
from lab.simulation.hosts.world import Violation


@contextmanager
def fleet_with(**setup):
    """Nothing goes wrong by itself. Unless the setup says otherwise, it has three servers and three clients."""
    with Simulation(0, Setup(**setup)) as simulation:
        simulation.stack.pace = 10
        yield simulation


def first(fleet, group):
    return fleet.world.groups[group].hosts[0]


def node_of(fleet, group=CLIENTS):
    return fleet.world.scheduler.nodes[first(fleet, group)]


def scale_in(fleet, group, by=1):
    fleet.events.resize(fleet.world.groups[group], fleet.world.groups[group].desired - by)
    fleet.world.elapse(1)


def start_roll(fleet, *groups, function=ROLL, lacking=None):
    groups = groups or [CLIENTS]
    for group in groups:
        fleet.events.new_image(fleet.world.groups[group], bad=False, lacking=lacking)
    fleet.stack.deliver(function, {"mode": "apply", "group": list(groups)})


def advance_until(fleet, reached, steps=200):
    for _ in range(steps):
        if reached():
            return
        fleet.advance()
    pytest.fail("\n".join(["the fleet never got there:", *fleet.story.lines[-20:]]))


def instead(fleet, fix, misdeed):
    """Calls a faulty function in the place of the fix's own, under each of its names."""
    for function in (function for function, workflow in WORKFLOWS.items() if workflow == fix):
        fleet.stack.handlers[function] = lambda event, _: misdeed(event)


def scaling(operation, **arguments):
    Aws().call("autoscaling", operation, **arguments)


def nomad(method, *path, **more):
    context = load_context(Settings())
    Nomad(context.config.nomad[0], context.references).call(method, *path, **more)


def action_in(event):
    return {key: event["detail"][key] for key in ("AutoScalingGroupName", "LifecycleHookName", "LifecycleActionToken")}


def release(event, result="CONTINUE"):
    scaling("complete_lifecycle_action", LifecycleActionResult=result, **action_in(event))


def terminate(host):
    scaling("terminate_instance_in_auto_scaling_group", InstanceId=host.id, ShouldDecrementDesiredCapacity=True)


def reopen(node):
    nomad("put", "node", node.id, "drain", body={"DrainSpec": None, "MarkEligible": True})


def breaks(fleet, message):
    with pytest.raises(Violation, match=message):
        fleet.calm()


def breaks_unmended(fleet, message):
    with pytest.raises(Violation, match=message):
        advance_until(fleet, lambda: False)


def consul_agent(host, method, path, **query):
    context = load_context(Settings())
    consul = Consul(context.config.consul[0], context.references)
    consul.agent(f"http://{host.address}:8500", timeout=30).call(method, path, **query)
