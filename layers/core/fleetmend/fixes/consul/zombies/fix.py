"""consul-zombies: removes service instances whose workload is gone. `ZombiePlanner` decides which."""

from collections import defaultdict
from collections.abc import Sequence

from fleetmend.core.context import Context
from fleetmend.core.errors import UsageError
from fleetmend.core.listing import Listing
from fleetmend.core.model import Action, Fix, Outcome, Plan, Request, run_time
from fleetmend.core.state import Sheet
from fleetmend.core.testimony import weigh
from fleetmend.core.values import canonical
from fleetmend.fixes.consul.pods.memory import PodLedger
from fleetmend.fixes.consul.pods.witness import PodWitness
from fleetmend.fixes.consul.strangers import Strangers
from fleetmend.fixes.consul.zombies.advice import Advice
from fleetmend.fixes.consul.zombies.agent_witness import ask_agents
from fleetmend.fixes.consul.zombies.allocation_witness import AllocationLedger, AllocationWitness
from fleetmend.fixes.consul.zombies.allocations import read_allocations
from fleetmend.fixes.consul.zombies.deregister import Deregister
from fleetmend.fixes.consul.zombies.entries import Entry, read_entries
from fleetmend.fixes.consul.zombies.new_pods import kept_for_new_pods
from fleetmend.fixes.consul.zombies.plan import ZombiePlanner
from fleetmend.fixes.consul.zombies.seen import Catalog, clock_key
from fleetmend.fixes.consul.zombies.witnesses import Witnesses, claims_of
from fleetmend.fixes.shared.host_fix import NO_LEADER
from fleetmend.systems.calls import each
from fleetmend.systems.consul import Consul
from fleetmend.systems.consul.catalog import parsed, synthetic_nodes
from fleetmend.systems.kubernetes import read_listings

PATIENCE = 300
"""Seconds after which a run leaves second looks to the next one. In a busy fleet there is always another."""


class ConsulZombies(Fix[Catalog | None]):
    """The fix for one Consul cluster."""

    name = "consul-zombies"
    batch = 1000
    batch_without_agents = 5000
    """Transactions alone take about a second for this many."""

    def __init__(self, consul: Consul, context: Context, request: Request) -> None:
        super().__init__("consul", consul.config.name)
        self.consul = consul
        self.context = context
        self.request = request
        self.config = consul.config.zombies
        self.deregister = Deregister(consul)
        self._calls_agents = True
        self._seen: Catalog | None = None
        self.planner = ZombiePlanner(
            cluster=consul.config,
            request=request,
            deregister=self.deregister,
            advice=Advice(consul.config, request, several_clusters=len(context.config.consul) > 1),
            waits_until=run_time(context.run_id) + PATIENCE,
        )

    def batch_size(self, action: str) -> int:
        if action == "remove-service" and not self._calls_agents:
            return self.batch_without_agents
        return self.batch

    def observe(self) -> Catalog | None:
        """None if the cluster has no leader."""
        if not self.consul.leader():
            return None
        # Consul comes first. A workload exists before its entry does, so the later listings must show it.
        synthetic = synthetic_nodes(self.consul)
        entries, unreadable = read_entries(self.consul)
        hidden = self.consul.hides_results()
        witnesses = Witnesses(
            entries, pods=self._ask_kubernetes(entries, hidden), allocations=self._ask_nomad(entries, hidden)
        )
        seen = Catalog(
            now=self.context.clock(),
            entries=entries,
            unreadable=unreadable,
            synthetic=synthetic,
            hidden=hidden,
            workloads=witnesses,
            problems=witnesses.failures,
        )
        self._ask_agents(seen)
        self._keep_the_clocks(seen)
        self._seen = seen
        return seen

    def _ask_kubernetes(self, entries: Sequence[Entry], hidden: bool) -> PodWitness | None:
        if not self.consul.config.kubernetes:
            return None
        nodes = {canonical(node[key]) for node in self.consul.get("catalog/nodes") or () for key in ("Node", "Address")}
        ledger = PodLedger(self.context.store, f"{self.name}/{self.cluster}")
        asked = self.context.clock()
        listings, failure = self._list_pods()
        witness = PodWitness(
            listings,
            claims_of(entries, self.config.ignore),
            asked=asked,
            answered=self.context.clock(),
            known=ledger.known,
            failure=failure,
            consul_nodes=nodes,
            hidden=hidden,
        )
        ledger.save(witness.learnt)
        return witness

    def _list_pods(self) -> tuple[list[Listing], str]:
        return read_listings(self.consul.config.kubernetes, self.context.references)

    def _ask_nomad(self, entries: Sequence[Entry], hidden: bool) -> AllocationWitness | None:
        wanted = {entry.allocation for entry in entries} - {""}
        if not wanted or not self.context.config.nomad:
            return None
        ledger = AllocationLedger(self.context.store, self.cluster)
        listing = read_allocations(self.context.config.nomad, self.context.references, wanted)
        strangers = Strangers(ledger.strangers, self.context.clock(), hidden=hidden)
        witness = AllocationWitness(listing, entries, known=ledger.known, strangers=strangers, hidden=hidden)
        ledger.save(witness.learnt, strangers.learnt)
        return witness

    def _ask_agents(self, seen: Catalog) -> None:
        """The servers are asked, and the agents of suspects and of named services."""
        owned: dict[str, list[Entry]] = defaultdict(list)
        for entry in seen.entries:
            if entry.agent == "passing" and entry.service != "consul":
                owned[entry.node].append(entry)

        def worth_asking(entry: Entry) -> bool:
            on_a_server = entry.node_address in self.deregister.agents.servers
            return self.planner.in_scope(entry) and (on_a_server or self.planner.is_suspect(seen, entry))

        asked = {node: entries for node, entries in owned.items() if any(map(worth_asking, entries))}
        self._calls_agents = bool(asked)
        if asked:
            seen.agents = ask_agents(self.deregister.agents, asked)
            seen.workloads.forgotten = seen.agents.forgotten

    def _keep_the_clocks(self, seen: Catalog) -> None:
        """Stores since when each entry has been critical, for row 9. One that is proven dead needs no clock."""
        clocks = Sheet(self.context.store, f"critical/{self.cluster}")
        started = clocks.read()
        for entry in seen.entries:
            if entry.failing and weigh(seen.workloads.testimony(entry)).kind != "proven":
                seen.since[clock_key(entry)] = started.get(clock_key(entry), seen.now)
        clocks.save(started, seen.since)

    def plan(self, seen: Catalog | None) -> Plan:
        if seen is None:
            return Plan().refuse(NO_LEADER, retry_after=15)
        return self.planner.plan(seen)

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        kept = self._last_look_at_pods({action.target for action in actions})
        outcomes = iter(self._remove([action for action in actions if action.target not in kept]))
        return [kept[action.target] if action.target in kept else next(outcomes) for action in actions]

    def _last_look_at_pods(self, targets: set[str]) -> dict[str, Outcome]:
        """What the operator has named goes on their word."""
        if self._seen is None or self._seen.workloads.pods is None or self.request.id:
            return {}
        entries = [entry for entry in self._seen.entries if entry.target in targets]
        return kept_for_new_pods(entries, self._seen.workloads.pods, self._list_pods, self.context, self.pause_scope())

    def _remove(self, actions: Sequence[Action]) -> list[Outcome]:
        """The plan lists nodes after their services, so the outcomes are in the order of the actions."""
        services = [action for action in actions if action.action == "remove-service"]
        nodes = [action.data["node"] for action in actions[len(services) :]]
        groups = [parsed(action.data["entries"]) for action in services]
        forgotten = {index for index, action in enumerate(services) if action.data.get("forgotten")}
        outcomes = self.deregister.instances(groups, forgotten) if groups else []
        return outcomes + each(self.deregister.empty_node, nodes)


def build(context: Context, request: Request) -> list[ConsulZombies]:
    if request.node and not request.id:
        raise UsageError("node says where an id is: also give the id of the service instance")
    if request.id and not request.cluster and len(context.config.consul) > 1:
        raise UsageError("several Consul clusters are configured: say which one has this id, with cluster")
    return [ConsulZombies(Consul(cluster, context.references), context, request) for cluster in context.config.consul]
