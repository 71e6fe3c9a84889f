"""ledger: binds a new instance to its nodes while both are alive. It changes nothing in a cluster."""

from collections.abc import Sequence

from fleetmend.core.context import Context
from fleetmend.core.model import Action, Fix, Outcome, Plan, Request
from fleetmend.fixes.registry import BUILT_IN
from fleetmend.fixes.shared.host_fix import HostFix, HostsSeen

JOIN_TIME = 300
"""Seconds after its launch for which an instance is expected to join. A later one is bound by the next sweep."""


class Record(Fix[HostsSeen]):
    """Takes a host fix's survey, which writes the ledger, and comes back while a new instance has no node yet."""

    name = "ledger"

    def __init__(self, hosts: HostFix) -> None:
        super().__init__(f"ledger/{hosts.name}", hosts.cluster)
        self.hosts = hosts

    def observe(self) -> HostsSeen:
        return self.hosts.survey()

    def plan(self, seen: HostsSeen) -> Plan:
        roster, survey = seen
        if roster.nothing_to_do:
            return Plan()
        if survey is None:
            return Plan().refuse(roster.refusal, retry_after=60)
        bound = {binding.instance for binding in survey.bindings.values()}
        for instance in survey.instances.values():
            booting = instance.state in ("pending", "running") and survey.now - instance.since < JOIN_TIME
            if booting and instance.id not in bound:
                return Plan().wait(60, "a new instance may still join")
        return Plan()

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        return []


def build(context: Context, request: Request) -> list[Record]:
    modules = [spec.load() for spec in BUILT_IN if spec.binds_hosts and spec.is_configured(context.config)]
    builders = [getattr(module, "build_for_reading", module.build) for module in modules]
    return [Record(fix) for build_fixes in builders for fix in build_fixes(context, request)]
