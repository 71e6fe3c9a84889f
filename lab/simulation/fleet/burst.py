"""Hundreds of clients scale in at once, in an account whose EC2 and Parameter Store throttle.

The function runs in as many processes as there are hosts, and any call may land on any of them. That is the worst case
for what a process keeps: Lambda prefers one that it has just used.
"""

import os
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from types import SimpleNamespace
from unittest import mock

from aws_lambda_powertools.utilities.parameters import SSMProvider, base

from fleetmend.aws import pacing, runtime
from fleetmend.core.errors import RemoteError
from fleetmend.systems import parameters as parameter_store
from fleetmend.systems.aws import Aws
from lab.aws.template import EVERYTHING, Template
from lab.simulation.fleet.run import Simulation
from lab.simulation.fleet.setup import Setup
from lab.simulation.fleet.world import CLIENTS

PARAMETERS = 10
"""The config, and every token and TLS file of a Nomad and a Consul."""
STAYING = 10


@dataclass
class Throttle:
    """Counts the calls of each second, and refuses those past the limit."""

    story: object
    per_second: int
    calls: Counter = field(default_factory=Counter)

    def call(self):
        self.calls[int(self.story.now)] += 1
        if self.calls[int(self.story.now)] > self.per_second:
            raise RemoteError("Rate exceeded", code="Throttling")

    @property
    def peak(self):
        return max(self.calls.values())


def burst(hosts, ec2_limit, parameter_limit):
    """Returns each service's throttle, how many hosts fleetmend released, and the seconds until the last one."""
    with Simulation(0, Setup(clients=hosts + STAYING)) as simulation, ExitStack() as patches:
        story = simulation.story
        stack = simulation.stack
        ec2 = Throttle(story, ec2_limit)
        parameters = Throttle(story, parameter_limit)
        simulation.edges.before = lambda what: what == "describe_instances" and ec2.call()
        _in_processes(hosts, simulation, parameters, patches)
        began = story.now
        simulation.events.resize(simulation.world.groups[CLIENTS], STAYING)
        simulation.world.elapse(1)
        while stack.callers and story.now < began + 3600:
            simulation.advance()
        released = [report for report in stack.reports if _releases(report)]
        return SimpleNamespace(ec2=ec2, parameters=parameters, released=len(released), seconds=story.now - began)


def _releases(report):
    return any(a.action == "release-host" and a.outcome == "done" for r in report.results for a in r.actions)


def _in_processes(count, simulation, throttle, patches):
    """Gives each invocation the memory of one process, and makes it read its parameters."""

    def get_parameter(**_):
        throttle.call()
        return {"Parameter": {"Value": "value"}}

    def load(settings, real=runtime.load_context):
        context = real(settings)
        for number in range(PARAMETERS):
            context.references.file(f"ssm:/parameter-{number}", "a parameter")
        return context

    def call(caller, real=simulation.stack.call):
        turns, provider = simulation.random.choice(processes)
        with (
            mock.patch.object(pacing, "_had_its_turn", turns),
            mock.patch.object(parameter_store, "_lasting_provider", lambda *_: provider),
        ):
            real(caller)

    client = SimpleNamespace(get_parameter=get_parameter)
    processes = [({}, SSMProvider(boto3_client=client)) for _ in range(count)]
    clock = SimpleNamespace(now=lambda: datetime.fromtimestamp(simulation.story.now))  # noqa: DTZ006 - as Powertools
    deployed = Template(EVERYTHING).resources["NomadDrainFunction"]["Environment"]["Variables"]
    patches.enter_context(mock.patch.dict(os.environ, FLEETMEND_PARAMETER_CACHE=deployed["FLEETMEND_PARAMETER_CACHE"]))
    for target, name, value in (
        (Aws, "client", lambda *_: client),
        (runtime, "load_context", load),
        (base, "datetime", clock),
        (simulation.stack, "call", call),
    ):
        patches.enter_context(mock.patch.object(target, name, value))
