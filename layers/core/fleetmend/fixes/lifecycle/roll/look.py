"""Reads what a roll's plan needs. Once a roll is under way, an error here is an outage, and the plan waits it out."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import NO_ANSWER, explain
from fleetmend.core.hosts import Instance, instance_in
from fleetmend.core.model import Json
from fleetmend.fixes.lifecycle.participants import participants
from fleetmend.fixes.lifecycle.roll.batch import work_on
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import LABEL, RollState
from fleetmend.fixes.lifecycle.roll.steps import TerminateInstance
from fleetmend.fixes.lifecycle.voters import is_server
from fleetmend.fixes.nomad.jobs import jobs_on, read_jobs
from fleetmend.fixes.nomad.leaving import drained_by_another
from fleetmend.fixes.nomad.region import Cluster, RegionReader, addresses_shared_by
from fleetmend.fixes.shared.host_fix import NO_LEADER
from fleetmend.systems.autoscaling import AutoScaling
from fleetmend.systems.calls import each
from fleetmend.systems.nomad import INSTANCE_ID

NEWEST_NODES = 200
"""How many of the newest clients are read in search of one that advertises another address than its instance's."""


class RollReader:
    """Reads AWS, Nomad and Consul: for the plan, and again just before a step. It changes nothing."""

    def __init__(self, participant: RegionReader, scaling: AutoScaling, context: Context) -> None:
        self.participant = participant
        self.nomad = participant.nomad
        self.scaling = scaling
        self.context = context

    def look(self, state: RollState | None, seen: RollSeen) -> RollSeen:
        """Fills in `seen`. Before a roll has begun, an error is raised."""
        known = state or RollState(phase="starting")
        instances: Sequence[Instance] = ()
        shared: Collection[str] = ()
        try:
            seen, instances, shared = self._aws(known, seen, groups_must_exist=state is None)
        except NO_ANSWER as error:
            if state is None:
                raise
            seen = replace(seen, aws_outage=explain(error))
        try:
            seen = self._nomad(known, seen, instances, shared)
        except NO_ANSWER as error:
            if state is None:
                raise
            return replace(seen, nomad_outage=explain(error))
        return self._consul(known, seen)

    def objection_to(self, step: TerminateInstance) -> str:
        """The last look. A plan reads a whole fleet, so its word on one host can be seconds old."""
        instances = self.context.provider.own([step.target])
        shared = addresses_shared_by(instances, self.context)
        cluster = self.participant.look(instances, leaving=[step.target], shared=shared)
        host = cluster.hosts.get(step.target)
        group = self.scaling.find(step.group)
        if not host or not group or step.target not in group.instances or group.desired != step.desired:
            return "its group has changed since the plan"
        if not cluster.peers:
            return NO_LEADER
        if host.exempt:
            return "it has become exempt"
        if host.eligible or host.node_id != step.node:
            return "its client has changed since the plan"
        return work_on(host)

    def is_drained_by_another(self, node: str) -> bool:
        """The last look before a drain is begun or ended. The first release gave its drains no label."""
        found = self.nomad.node(node)
        if not found or not found["Drain"]:
            return False
        return all(drained_by_another(found, label=label, before="") for label in (LABEL, ""))

    def _aws(
        self, state: RollState, seen: RollSeen, *, groups_must_exist: bool
    ) -> tuple[RollSeen, list[Instance], set[str]]:
        found = filter(None, map(self.scaling.group if groups_must_exist else self.scaling.find, seen.names))
        groups = {group.name: group for group in found}
        members = {instance for group in groups.values() for instance in (*group.instances, *group.leaving)}
        terminated = {gone.instance for gone in state.all_gone}
        living = [i for i in self.context.provider.own(sorted(members | terminated)) if i.state != "terminated"]
        instances = [instance for instance in living if instance.id in members]
        lingering = terminated & {instance.id for instance in living}
        return (
            replace(seen, groups=groups, lingering=lingering),
            instances,
            addresses_shared_by(instances, self.context),
        )

    def _nomad(
        self, state: RollState, seen: RollSeen, instances: Sequence[Instance], shared: Collection[str]
    ) -> RollSeen:
        cluster = self.participant.look(instances, leaving=state.batch, shared=shared)
        if not cluster.peers:
            return replace(seen, nomad_outage=NO_LEADER)
        seen = replace(seen, cluster=cluster)
        batch = seen.hosts(state.batch)
        has_clients = any(host.node for host in cluster.hosts.values())
        nodes = {host.node["ID"]: host.node for host in cluster.hosts.values() if host.node}
        wanted = {closed.node for closed in state.closed} | {gone.node for gone in state.all_gone if gone.node}
        unread = sorted(wanted - nodes.keys())
        return replace(
            self._jobs(state, seen),
            nodes=nodes | dict(zip(unread, each(self.nomad.node, unread), strict=True)),
            untraced_work=self._untraced_work(cluster, [host.instance for host in batch if not host.node]),
            hides_namespaces=state.phase == "starting" and has_clients and not self.nomad.reads_every_namespace(),
        )

    def _jobs(self, state: RollState, seen: RollSeen) -> RollSeen:
        new = {host.node["ID"] for host in seen.newcomers(state) if host.node}

        def has_failed_on_a_new_host(allocation: Json) -> bool:
            """Nomad judges an allocation's health only as it starts, so on an old host that says nothing."""
            unhealthy = (allocation.get("DeploymentStatus") or {}).get("Healthy") is False
            return unhealthy and allocation["NodeID"] in new

        watched = {job for rolled in state.groups for job in rolled.system_jobs} | state.jobs.keys()
        names = sorted(watched.union(jobs_on(seen.hosts(state.batch))))
        running = {}
        system_jobs = {}
        for name, job in read_jobs(self.nomad, names, types=["service", "system"]).items():
            nodes = [allocation["NodeID"] for allocation in job.running if not has_failed_on_a_new_host(allocation)]
            if job.spec["Type"] == "system":
                system_jobs[name] = nodes
            else:
                running[name] = (len(nodes), job.wanted)
        return replace(seen, running=running, system_jobs=system_jobs)

    def _untraced_work(self, cluster: Cluster, instances: Sequence[Instance]) -> set[str]:
        """A `lost` allocation counts: its task may still run. So does a live client, which may be given work."""
        if not instances:
            return set()
        known = {host.node["ID"] for host in cluster.hosts.values() if host.node}
        ids = {instance.id for instance in instances}
        by_address = {address: instance.id for instance in instances for address in instance.addresses}
        stubs = [stub for stub in self.nomad.nodes() if stub["ID"] not in known]
        stubs.sort(key=lambda stub: -stub.get("CreateIndex", 0))
        suspects = stubs[:NEWEST_NODES] + [stub for stub in stubs[NEWEST_NODES:] if stub["Address"] in by_address]
        found = set()
        for stub, node in zip(suspects, each(lambda stub: self.nomad.node(stub["ID"]), suspects), strict=True):
            attributes = (node or {}).get("Attributes") or {}
            instance = instance_in(attributes.get(INSTANCE_ID)) or by_address.get(stub["Address"], "")
            if node and instance in ids and (node["Status"] != "down" or self._may_run_work(node["ID"])):
                found.add(instance)
        return found

    def _may_run_work(self, node: str) -> bool:
        unfinished = any(a["ClientStatus"] not in ("complete", "failed") for a in self.nomad.allocations_on(node))
        return unfinished or not self.nomad.reads_every_namespace()

    def _consul(self, state: RollState, seen: RollSeen) -> RollSeen:
        batch = [host.instance for host in seen.hosts(state.batch)]
        if not batch:
            return seen
        try:
            others = participants(self.context, without=["nomad"])
            views = [other.look(batch, leaving=state.batch, shared=()) for other in others]
        except NO_ANSWER as error:
            return replace(seen, consul_outage=f"it may be a Consul server, and Consul cannot say: {explain(error)}")
        return replace(seen, consul=[view for view in views if any(is_server(i, [view]) for i in state.batch)])
