"""ledger: binds a new instance to its nodes while both are alive. It changes nothing in a cluster."""

from collections.abc import Sequence

from fleetmend.core.context import Context
from fleetmend.core.model import Action, Fix, Outcome, Plan, Request
from fleetmend.fixes.consul.hosts import fix as consul_hosts
from fleetmend.fixes.nomad.clients import fix as nomad_clients
from fleetmend.fixes.nomad.servers import fix as nomad_servers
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
    servers = nomad_servers.build(context, request, manage=False)
    host_fixes = [*consul_hosts.build(context, request), *nomad_clients.build(context, request), *servers]
    return [Record(fix) for fix in host_fixes]
