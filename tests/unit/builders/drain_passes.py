"""A drain over many passes: through the engine, on a Consul in memory and with no Nomad."""

from dataclasses import replace
from types import SimpleNamespace

from fleetmend.app.runner import run_pass
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Request, new_run
from tests.unit.builders.consul_api import HOST, Datacenter, other_servers


class Drains:
    """Plays EC2, Auto Scaling and the function that asks for each pass."""

    def __init__(self, monkeypatch, node, **settings):
        self.node = node
        self.consul = Datacenter(monkeypatch, node, *other_servers(), **settings)
        self.released = False
        self.group_error = None
        context = self.consul.context
        context.provider = SimpleNamespace(own=self._instances, by_id=self._instances, by_address=lambda _: [])
        context.aws = SimpleNamespace(call=self._auto_scaling, region="us-east-1")

    def _instances(self, _):
        return [self.consul.instance]

    def _auto_scaling(self, _, operation, **__):
        if operation == "describe_auto_scaling_groups" and self.group_error:
            raise self.group_error
        if self.released:
            raise RemoteError("No active Lifecycle Action found", code="ValidationError")
        self.released = operation == "complete_lifecycle_action"
        return {"AutoScalingGroups": [], "LifecycleHooks": []}

    def ask(self, **request):
        self.run = new_run(self.consul.now)
        self.request = Request(**{"mode": "apply", "instance_ids": [HOST]} | request)
        return self.go_on(after=0)

    def notify(self, notice, **more):
        return self.ask(notice=notice, noticed=self.consul.now, trigger="event", **more)

    def go_on(self, after=2):
        self.consul.now += after
        if self.released and self.request.hook:
            self.request = self.request.model_copy(update={"notice": "lapsed"})
        (result,) = run_pass(self.consul.context, ["host-drain"], self.request, self.run, self.consul.now + 300).results
        return result

    def go_on_for(self, passes):
        """Stops early if the run has ended."""
        while (result := self.go_on()).retry_after and (passes := passes - 1):
            pass
        return result

    def ec2_says(self, **changes):
        self.consul.instance = replace(self.consul.instance, **changes)
