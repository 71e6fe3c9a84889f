"""Where the product ends and the simulation begins: the APIs, the store, the config and the clock.

Any call across an edge may fail or crash, before or after its effect, or find that the world has moved.
"""

import io
import json
import logging
import os
import sys
import time
from contextlib import redirect_stdout
from types import SimpleNamespace
from unittest import mock

from fleetmend.app import context, runner
from fleetmend.aws import runtime
from fleetmend.aws.telemetry import logger
from fleetmend.core.errors import RemoteError, StoreError
from fleetmend.store import store_for
from fleetmend.systems import http
from fleetmend.systems.aws import Aws
from fleetmend.systems.consul import Consul
from fleetmend.systems.nomad import Nomad
from lab.simulation.fleet.cloud import AwsApi
from lab.simulation.fleet.consul_api import ConsulApi
from lab.simulation.fleet.nomad_api import NomadApi
from lab.simulation.fleet.peers import PeersAsSeen
from lab.simulation.fleet.setup import FUNCTION_TIMEOUT
from lab.simulation.hosts.run import Crash, MemoryStore
from lab.simulation.patches import patched
from lab.simulation.peers.wire import patches_for

FAULTS = ("error before", "error after", "crash before", "crash after", "move")
WRITES_FAIL_MORE = 15
"""Few calls change a cluster or a group, and a fault at those matters most."""


class Edges:
    """A context manager. No real client can be made inside it."""

    def __init__(self, world, judge, tally):
        self.world = world
        self.judge = judge
        self.tally = tally
        self.store = MemoryStore()
        self.config = world.setup.config()
        self.fault_rate = 0
        self.move = lambda: None
        self.on_execution = lambda state: None
        self.on_report = lambda report: None
        self.before = lambda what: None
        """Told of each call to a cluster or to AWS, for a test that needs one exact interleaving."""
        self._nomad = NomadApi(world, judge)
        self._consul = ConsulApi(world, judge)
        self._aws = AwsApi(world, judge)

    def __enter__(self):
        def nomad(_, method, *path, body=None, via="", **query):
            return self._remote(
                "Nomad", "/".join(path), method != "get", self._nomad.call, method, path, body, via, query
            )

        def consul(client, method, path, body=None, allow=(), **query):
            writes = method != "get" and not path.startswith("internal/")
            return self._remote("Consul", path, writes, self._consul.call, method, path, body, client.config, query)

        def aws(_, service, operation, /, **arguments):
            api = self._start_execution if service == "stepfunctions" else self._aws
            writes = not operation.startswith(("describe", "record"))
            return self._remote(service, operation, writes, api, service, operation, arguments)

        def pages(client, service, operation, key, /, **arguments):
            return iter(aws(client, service, operation, **arguments)[key])

        def run(*arguments, real=runner.run_pass):
            self.on_report(report := real(*arguments))
            return report

        story = self.world.story
        clock = SimpleNamespace(time=lambda: story.now, monotonic=lambda: story.now, sleep=self.world.elapse)
        clock.time_ns = time.time_ns
        store = SimpleNamespace(**{name: self._stored(name) for name in ("get", "scan", "put", "swap")})
        patches = [
            (Nomad, "call", nomad),
            (Consul, "call", consul),
            (Aws, "call", aws),
            (Aws, "pages", pages),
            (Aws, "session", SimpleNamespace(region_name="us-east-1")),
            (runner, "run_pass", run),
            (runtime, "run_pass", run),
            (context, "config_from", lambda *_: self.config),
            (http, "session", lambda *_, **__: None),
        ]
        if self.world.setup.peers:
            patches += patches_for(PeersAsSeen(self.world, self.judge), self._to_the_peers)
        for module in [module for name, module in sys.modules.items() if name.startswith("fleetmend.")]:
            patches += [(module, "time", clock)] if vars(module).get("time") is time else []
            patches += [(module, "store_for", lambda *_: store)] if vars(module).get("store_for") is store_for else []
        self._patches = patched(*patches)
        self._patches.enter_context(mock.patch.dict(os.environ, self.world.setup.environment(), clear=True))
        self._patches.enter_context(redirect_stdout(io.StringIO()))
        self._patches.callback(logger.setLevel, logger.log_level)
        logger.setLevel(logging.CRITICAL)
        return self

    def __exit__(self, *_):
        self._patches.close()

    def _to_the_peers(self, what, effect, *, writes=False):
        def call():
            if self.world.is_out(self.world.setup.peers):
                raise RemoteError(f"{what}: it is out", code="unreachable")
            return effect()

        return self._remote(self.world.setup.peers, what, writes, call)

    def _start_execution(self, service, operation, arguments):
        self.on_execution(json.loads(arguments["input"]))
        return {}

    def _stored(self, name):
        def error():
            return StoreError("injected")

        operation = getattr(self.store, name)
        return lambda *given, **named: self._cross(f"{name} {given[0]}", 1, error, lambda: operation(*given, **named))

    def _remote(self, system, what, writes, api, *arguments):
        def error():
            return RemoteError(f"{system} {what}: injected", code="unreachable")

        def call():
            self.judge.call.troubled |= self.world.is_out(system)
            if system in self.world.setup.systems:
                self.judge.call.asked.add(system)
                self.judge.call.silent |= set() if self.world.raft_of(system).leader else {system}
            return api(*arguments)

        self.before(what)
        return self._cross(f"{system} {what}", WRITES_FAIL_MORE if writes else 1, error, call)

    def _cross(self, what, weight, error, effect):
        call = self.judge.call
        story = self.world.story
        fault = ""
        if call.crashed or story.now > call.time + FUNCTION_TIMEOUT:
            self._crash(call)
        if self.world.random.random() < self.fault_rate * weight:
            fault = self.world.random.choice((*FAULTS, "move", "move"))
            self.tally[f"fault: {fault}"] += 1
            story.tell(f"fault: {fault} {what}")
        if fault == "move":
            self.move()
        if fault in ("", "move"):
            return effect()
        call.troubled = True
        if fault.endswith("after"):
            effect()
        if fault.startswith("crash"):
            self._crash(call)
        raise error()

    def _crash(self, call):
        call.crashed = call.troubled = True
        raise Crash
