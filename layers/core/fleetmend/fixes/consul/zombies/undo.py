"""Puts back what consul-zombies removed from the catalog."""

from collections.abc import Sequence

from fleetmend.core.context import Context
from fleetmend.core.journal import Journal, PassHead, SavedCopy
from fleetmend.core.model import Action, Outcome, Plan
from fleetmend.fixes.consul.zombies.restore import restore
from fleetmend.fixes.shared.undo import BaseUndo
from fleetmend.systems.consul import Consul
from fleetmend.systems.consul.catalog import agent_status, parsed


class Undo(BaseUndo):
    """Restores entries and nodes that no live agent owned. `consul` is None if the config has lost the cluster."""

    batch = 100

    def __init__(self, consul: Consul | None, heads: Sequence[PassHead], journal: Journal) -> None:
        super().__init__(heads, journal, reasons={}, system="consul" if consul else "undo")
        self.consul = consul

    def objection(self, copy: SavedCopy) -> str:
        if copy["action"] not in ("remove-service", "remove-node"):
            return super().objection(copy)
        if copy["action"] == "remove-service" and agent_status(parsed(copy["data"]["entries"])[0]) == "passing":
            return "its agent owned it, and without the check definitions it would return as passing"
        return "" if self.consul else f"the config has no Consul cluster named {self.cluster}"

    def plan(self, seen: list[SavedCopy]) -> Plan:
        plan = super().plan(seen)
        if plan.actions:
            plan.message = "the next sweep judges them again; list a service under zombies.ignore to keep it"
        return plan

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        assert self.consul
        return [restore(self.consul, action.data) for action in actions]


def build_undo(context: Context, heads: Sequence[PassHead]) -> Undo:
    config = next((config for config in context.config.consul if config.name == heads[0]["cluster"]), None)
    consul = Consul(config, context.references) if config else None
    return Undo(consul, heads, Journal(context.store))
