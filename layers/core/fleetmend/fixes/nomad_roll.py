"""nomad-roll: replaces the hosts of Auto Scaling groups that are not on the current launch template."""

from collections.abc import Sequence

from fleetmend.core.errors import UsageError
from fleetmend.core.model import DONE, Action, Outcome, Plan, Request, Skip
from fleetmend.core.workflow import Workflow
from fleetmend.fixes.context import Context
from fleetmend.fixes.hosts import NO_LEADER
from fleetmend.fixes.nomad.clients import purge
from fleetmend.fixes.nomad_leaving import NO_PRUNE, NO_TRANSFER, Leaving, jobs_on
from fleetmend.fixes.nomad_roll_steps import Seen, Steps, begin, preview
from fleetmend.systems.autoscaling import AutoScaling
from fleetmend.systems.gossip import erase
from fleetmend.systems.http import each
from fleetmend.systems.nomad import Nomad


class NomadRoll(Workflow[Seen]):
    name = "nomad-roll"

    def __init__(self, nomad: Nomad, context: Context, request: Request) -> None:
        super().__init__("nomad", nomad.config.name, context.store, context.run_id)
        self.nomad, self.context, self.request = nomad, context, request
        self.leaving, self.scaling = Leaving(nomad, context), AutoScaling(context.aws)
        self.prunes = True

    def observe(self) -> Seen:
        last = self.recall()
        state = last if self.underway else {}
        groups = [self.scaling.group(name) for name in sorted(set(self.request.groups))]
        ids = [instance for group in groups for instance in group.instances]
        found = {i.id: i for i in self.context.ec2.own([*ids, *state.get("gone", ())]) if i.state != "terminated"}
        cluster = self.leaving.look([found[instance] for instance in ids if instance in found], state.get("batch", ()))
        seen, self.prunes = Seen(self.context.clock(), last, groups, cluster), cluster.prunes
        if cluster.peers and state:
            seen.running = self.leaving.running(state.get("jobs") or jobs_on(seen.hosts(state["batch"])))
            nodes = [was["node"] for was in state["gone"].values() if was["node"]] + state["marked"] * bool(
                state.get("undo")
            )
            seen.nodes = dict(zip(nodes, each(self.nomad.node, nodes), strict=True))
            seen.lingering = [instance for instance in state["gone"] if instance in found]
        return seen

    def plan(self, seen: Seen) -> Plan:
        last, names = seen.state, [group.name for group in seen.groups]
        if self.witnessed(last):
            return Plan(warnings=last["warnings"]).end(last["status"], last["message"])
        if self.underway and sorted(last["sizes"]) != names:
            return Plan().refuse(f"a roll of {', '.join(last['sizes'])} is unfinished; apply that one first")
        if not seen.cluster.peers:
            return Plan().wait(2, NO_LEADER) if self.underway else Plan().refuse(NO_LEADER)
        hosts = [host for group in seen.groups for host in seen.hosts(group.stale)]
        skipped = [Skip(host.name, "exempt by fleetmend=ignore", host.instance.id) for host in hosts if host.exempt]
        if not self.underway:
            seen.state = begin(seen)
            if busy := next((group for group in seen.groups if group.busy), None):
                return Plan().wait(5, f"{busy.name} is busy: {busy.busy}")
            if strangers := [host.name for host in hosts if not (host.exempt or host.server or host.node)]:
                return Plan().refuse(
                    f"{strangers[0]} is no live server or client of {self.cluster}; is the group right?"
                )
            if len(skipped) == len(hosts):
                return Plan(skipped=skipped, message="every other instance is on its group's launch template")
        if self.request.mode == "plan":
            return Plan(list(preview(seen, self.nomad.config.roll)), skipped)
        return Steps(seen, self.nomad.config.roll).next() or self._end(seen, skipped)

    def _end(self, seen: Seen, skipped: list[Skip]) -> Plan:
        state, plan = seen.state, Plan(skipped=skipped)
        servers = any(size["servers"] for size in state["sizes"].values())
        plan.warnings = [NO_TRANSFER] * bool(state.get("no_transfer")) + [NO_PRUNE] * (
            servers and not seen.cluster.prunes
        )
        summary = f"replaced {state['replaced']} instances"
        if state.get("failure"):
            larger = [group.name for group in seen.groups if group.desired > state["sizes"][group.name]["desired"]]
            sizes = (
                f"{', '.join(larger)} stays larger: {state.get('stuck')}" if larger else "group sizes are as they were"
            )
            plan.end("failed", f"stopped: {state['failure']}; {summary}; {sizes}")
        else:
            plan.message = summary
        return self.finish(plan, seen.now, warnings=plan.warnings)

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        (action,) = actions
        if action.action == "resize-group":
            self.scaling.resize(action.target, **action.data)
        elif action.action == "terminate-instance":
            self.scaling.terminate(action.target)
        elif action.action == "purge-node":
            outcome = purge(self.nomad, action.data["node"]["ID"], action.data["node"])
            if outcome.state == "kept":  # The roll does not wait for it: nomad-clients purges it later.
                self.remember(gone={host: was for host, was in self.recall()["gone"].items() if host != action.host})
            return [outcome]
        elif action.action == "prune-server":
            self.nomad.force_leave(action.target, prune=True)
            self.remember(retired={k: v for k, v in self.recall()["retired"].items() if k != action.target})
        elif action.action == "remove-server":
            return erase(self.nomad, [action.data], prune=self.prunes)
        else:
            outcome = self.leaving.apply(action)
            if action.action == "transfer-leadership" and outcome.state == "kept":
                self.remember(no_transfer=True)
            return [outcome]
        return [DONE]


def build(context: Context, request: Request) -> list[NomadRoll]:
    if not request.groups:
        raise UsageError("nomad-roll has no sweep: name the Auto Scaling groups with --group, or `group` in an event")
    if len(context.config.nomad) > 1 and not request.cluster:
        raise UsageError("several Nomad clusters are configured: name the one to roll")
    return [
        NomadRoll(Nomad(cluster, context.references, manage=True), context, request) for cluster in context.config.nomad
    ]
