"""etcd-restart: gets new certificates loaded through SSM, one member at a time."""

from collections.abc import Sequence

from fleetmend.core.config import EtcdCluster, Selector
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.model import DONE, Action, Json, Outcome, Plan, Request
from fleetmend.core.workflow import Workflow
from fleetmend.fixes.context import Context
from fleetmend.fixes.etcd_roll import Roll, Seen
from fleetmend.systems.etcd import Etcd
from fleetmend.systems.http import each
from fleetmend.systems.ssm import Ssm


class EtcdRestart(Workflow[Seen]):
    name = "etcd-restart"

    def __init__(self, config: EtcdCluster, context: Context, request: Request) -> None:
        super().__init__("etcd", config.name, context.store, context.run_id)
        self.config, self.context, self.request = config, context, request
        self.etcd = Etcd(config, Ssm(context.aws, f"{context.config.stack}-etcd"))
        self.roll = Roll(config, request, self)
        self.instances: dict[str, Instance] = {}

    def announce(self) -> None:
        if self.request.trigger == "event":
            self.touch(self.asked)

    def observe(self) -> Seen:
        seen = Seen(self.context.clock(), self.recall(), self.dirty.read() or 0)
        if self.roll.settling(seen):
            return seen
        members = self.members()
        for dependant in self.config.dependants:
            hosts = self._find(dependant) if dependant.tags or dependant.instances else members
            seen.dependants += [(host.id, dependant.unit) for host in hosts]
        if exempt := [instance.id for instance in self.instances.values() if instance.ignored]:
            seen.refusal = f"{exempt[0]} is exempt by fleetmend=ignore"
        elif offline := self.etcd.ssm.offline(list(self.instances)):
            seen.refusal = f"the SSM agent of {', '.join(offline)} is not online"
        else:
            roll = seen.state["id"] if self.underway and self.request.mode == "apply" else ""
            seen.members = self.etcd.inspect(members, roll)
        return seen

    def members(self) -> list[Instance]:
        return self._find(self.config, {"fleetmend:etcd": self.config.name})

    def _find(self, selector: Selector, tags: Json | None = None) -> list[Instance]:
        found = self.context.ec2.select(selector.instances, selector.tags or tags or {})
        self.instances |= {instance.id: instance for instance in found}
        return found

    def plan(self, seen: Seen) -> Plan:
        return self.roll.plan(seen)

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        (action,) = actions
        try:
            outcome = self._carry_out(action)
        except RemoteError as error:
            if error.code != "script" or "restore" in action.data:
                raise
            self.remember(failure=self.recall().get("failure") or str(error))
            return [Outcome("failed", str(error))]
        if pending := self.recall().get("pending"):
            self.remember(pending=pending | {"sent": True})
        return [outcome]

    def _carry_out(self, action: Action) -> Outcome:
        data = action.data

        def run(instance: str, operation: str, **parameters: object) -> str:
            return self.etcd.run(
                self.instances[instance], data["roll"], Operation=operation, Epoch=data["epoch"], **parameters
            )

        if "restore" in data:
            for instance in data["restore"]:
                run(instance, "restore")
            self.remember(touched=[], restored=data["restore"])
        elif "unit" in data:
            if run(action.host, "dependant", Unit=data["unit"], Marker=data["marker"]).strip() != "running":
                return Outcome("waiting", "it is starting")
            self.remember(dependants=[*self.recall().get("dependants", ()), action.target])
        else:
            change = {"Install": data["install"], "Restart": str(data["restart"]).lower(), "Marker": data["marker"]}
            each(lambda m: run(m, "change", Expect=data["members"][m]["digest"], **change), data["members"])
        return DONE


def build(context: Context, request: Request) -> list[EtcdRestart]:
    return [EtcdRestart(cluster, context, request) for cluster in context.config.etcd]
