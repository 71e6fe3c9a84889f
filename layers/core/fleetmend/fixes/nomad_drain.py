"""nomad-drain: drains a client, or retires a server, before its host goes. `aws/hooks.py` answers the hook."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fleetmend.core.errors import UsageError
from fleetmend.core.model import Action, Json, Outcome, Plan, Request, Skip
from fleetmend.core.workflow import Workflow
from fleetmend.fixes.context import Context
from fleetmend.fixes.hosts import NO_LEADER
from fleetmend.fixes.nomad_leaving import NO_TRANSFER, Cluster, Host, Leaving, drain, eligibility, jobs_on, shortfall
from fleetmend.systems.nomad import Nomad

SPOT_NOTICE = 120
SPOT_MARGIN = 30
"""Of a Spot warning's two minutes, this much is left for tasks to stop."""
OVERTIME = 60
"""How long after the deadline a forced drain is waited for."""


@dataclass
class Seen:
    now: float
    state: Json
    cluster: Cluster | None = None
    host: Host | None = None
    running: dict[str, tuple[int, int]] = field(default_factory=dict)
    returned: Json | None = None


class NomadDrain(Workflow[Seen]):
    name = "nomad-drain"

    def __init__(self, nomad: Nomad, instance: str, context: Context, request: Request) -> None:
        super().__init__("nomad", nomad.config.name, context.store, context.run_id, instance)
        self.outlasts_pause = request.notice == "back"
        self.lease = f"{self.raft_lease}/{instance}"
        self.instance, self.context, self.request, self.leaving = instance, context, request, Leaving(nomad, context)

    def observe(self) -> Seen:
        seen, request = Seen(self.context.clock(), self.recall()), self.request
        if request.notice == "back":
            if seen.state.get("eligible") and (request.noticed or seen.now) >= seen.state["since"]:
                seen.returned = self.leaving.nomad.node(seen.state["node"])
            return seen
        stale = request.notice == "spot" and seen.now > (request.noticed or seen.now) + SPOT_NOTICE + OVERTIME
        instances = [] if stale else [i for i in self.context.ec2.by_id([self.instance]) if i.state == "running"]
        if instances:
            seen.cluster = self.leaving.look(instances, [self.instance])
            seen.host = seen.cluster.hosts[self.instance]
            if seen.host.server and request.mode == "apply":
                self.leaving.note(seen.host.server.id)
            if seen.cluster.peers:
                known = seen.state.get("jobs") if self.underway else None
                seen.running = self.leaving.running(known or jobs_on([seen.host]))
        return seen

    def plan(self, seen: Seen) -> Plan:
        cluster, host, last = seen.cluster, seen.host, seen.state
        if self.request.notice == "back":
            if not seen.returned:
                return Plan()
            action = eligibility(seen.returned, True, "its host is back, and fleetmend had drained it", self.instance)
            return Plan([action])
        if self.witnessed(last):
            return Plan(warnings=last.get("warnings", [])).end(last["status"], last["message"])
        if not cluster or not host:
            return self._end(
                seen, Plan(skipped=[Skip(self.instance, "it is not running, or the warning is old", self.instance)])
            )
        if host.exempt:
            return self._end(seen, Plan(skipped=[Skip(host.name, "exempt by fleetmend=ignore", self.instance)]))
        if not cluster.peers:
            patient = host.server or (self.underway and seen.now < last["deadline"])
            danger = f"; {host.name} is held, because its exit could make that last" if host.server else ""
            return Plan().refuse(NO_LEADER + danger, retry_after=5 if patient else 0)
        if not host.server and not host.node and not self.underway:
            return Plan(skipped=[Skip(self.instance, "Nomad does not know this host", self.instance)])
        state = last if self.underway else self._begin(seen, host)
        why = {"spot": "a Spot interruption is coming", "leaving": "Auto Scaling is taking it away"}.get(
            self.request.notice or "", "asked for"
        )
        draining = [drain(host, why, max(1, state["deadline"] - seen.now))] if host.node else []
        retiring = cluster.retirement(host, (), not state.get("no_transfer"))
        if self.request.mode == "plan":
            return Plan([*draining, *filter(None, [retiring])], quorum=cluster.quorum)
        if not self.underway or (draining and not state.get("drained")):
            return Plan(draining, state=state).wait(1, f"{host.name} is leaving")
        short, warnings = shortfall(state["jobs"], seen.running), [NO_TRANSFER] * bool(state.get("no_transfer"))
        if host.node and host.node["Drain"] and seen.now < state["deadline"] + OVERTIME:
            return Plan().wait(2, f"{len(host.allocations)} allocations are still on {host.name}")
        if short and seen.now < state["deadline"]:
            return Plan().wait(2, f"waiting for {short[0]} to run elsewhere")
        if retiring:
            return Plan([retiring], quorum=cluster.quorum).wait(1, f"{host.name} is leaving raft")
        voters = cluster.quorum.voters
        if state["server"] and sum(voters.values()) <= len(voters) // 2:
            return Plan().refuse(f"{host.name} is held: the remaining voters are no healthy majority", retry_after=5)
        warnings += [f"the deadline passed before {job} ran elsewhere" for job in short]
        return self._end(seen, Plan(message=f"{self.instance} may go", warnings=warnings))

    def _begin(self, seen: Seen, host: Host) -> Json:
        deadline = seen.now + self.leaving.nomad.config.drain_deadline
        if self.request.notice == "spot":
            deadline = min(deadline, (self.request.noticed or seen.now) + SPOT_NOTICE - SPOT_MARGIN)
        node = host.node or {}
        return {
            "since": self.request.noticed or seen.now,
            "deadline": deadline,
            "server": bool(host.server),
            "node": node.get("ID"),
            # A node that an operator had made ineligible stays so when its host returns.
            "eligible": node.get("SchedulingEligibility") == "eligible" or bool(seen.state.get("eligible")),
            "jobs": {job: running for job, (running, _) in seen.running.items()},
        }

    def _end(self, seen: Seen, plan: Plan) -> Plan:
        kept = {key: seen.state[key] for key in ("since", "node", "eligible") if key in seen.state}
        return self.finish(plan, seen.now, warnings=plan.warnings, **kept) if self.underway else plan

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        (action,) = actions
        outcome = self.leaving.apply(action)
        if action.action == "drain-node":
            self.remember(drained=True)
        elif action.action == "make-eligible":
            self.memory.change(lambda _: None)
        elif action.action == "transfer-leadership" and outcome.state == "kept":
            self.remember(no_transfer=True)
        return [outcome]


def build(context: Context, request: Request) -> list[NomadDrain]:
    if not request.instance_ids:
        raise UsageError("nomad-drain has no sweep: name an instance")
    clusters = [Nomad(cluster, context.references, manage=True) for cluster in context.config.nomad]
    return [NomadDrain(nomad, instance, context, request) for nomad in clusters for instance in request.instance_ids]
