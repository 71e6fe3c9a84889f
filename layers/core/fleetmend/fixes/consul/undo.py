"""undo: puts back what a run removed from Consul's catalog, from the copies in the audit record."""

from collections.abc import Sequence

from fleetmend.core.journal import Journal
from fleetmend.core.model import Action, Fix, Json, Outcome, Plan, Request, Skip
from fleetmend.fixes.context import Context
from fleetmend.systems.consul import Consul
from fleetmend.systems.consul.catalog import parsed
from fleetmend.systems.consul.deregister import agent_status
from fleetmend.systems.consul.restore import restore

_RETURNS = "only its agent can bring it back, by starting again"
_FINAL = {
    "remove-host": _RETURNS,
    "purge-node": _RETURNS,
    "remove-server": _RETURNS,
    "delete-key": "the minion must offer its key again",
}


class Undo(Fix[list[Json]]):
    name = "undo"
    batch = 100

    def __init__(self, consul: Consul | None, heads: Sequence[Json], journal: Journal) -> None:
        super().__init__("consul" if consul else "undo", heads[0]["cluster"])
        self.consul, self.heads, self.journal = consul, heads, journal

    def observe(self) -> list[Json]:
        removed: dict[str, Json] = {}
        for head in self.heads:
            taken = {a["key"] for a in self.journal.result(head)["actions"] if a["outcome"] in ("done", "unknown")}
            removed |= {row["key"]: row for row in self.journal.copies(head) if row["key"] in taken}
        return list(removed.values())

    def plan(self, seen: list[Json]) -> Plan:
        plan = Plan()
        for row in seen:
            action, target, data = row["action"], row["target"], row["data"]
            why = _FINAL.get(action, f"a {action} cannot be taken back")
            if action == "remove-service" and agent_status(parsed(data["entries"])[0]) == "passing":
                why = "its agent owned it, and without the check definitions it would return as passing"
            elif action in ("remove-service", "remove-node"):
                why = "" if self.consul else f"the config has no Consul cluster named {self.cluster}"
            if why:
                plan.skipped.append(Skip(target, why, row["host"]))
            else:
                plan.actions.append(Action("restore", target, f"removed by run {self.heads[0]['run']}", data=data))
        if plan.actions:
            plan.message = "the next sweep judges them again; list a service under zombies.ignore to keep it"
        return plan

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        assert self.consul
        return [restore(self.consul, action.data) for action in actions]


def build(context: Context, request: Request) -> list[Undo]:
    journal, passes = Journal(context.store), dict[tuple[str, str], list[Json]]()
    for head in journal.passes(request.undo or ""):
        passes.setdefault((head["fix"], head["cluster"]), []).append(head)
    clusters = {("consul-zombies", c.name): Consul(c, context.references) for c in context.config.consul}
    return [Undo(clusters.get(key), heads, journal) for key, heads in passes.items()]
