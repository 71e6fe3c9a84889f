"""Reads what a roll's plan needs. Once a roll is under way, an error here is an outage, and the plan waits it out."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import NO_ANSWER, explain
from fleetmend.core.hosts import Instance, instance_in
from fleetmend.core.model import Json
from fleetmend.fixes.consul.participant import ConsulParticipant
from fleetmend.fixes.lifecycle.roll.batch import work_on
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import LABEL, RollState
from fleetmend.fixes.lifecycle.roll.steps import TerminateInstance
from fleetmend.fixes.nomad.leaving import drained_by_another
from fleetmend.fixes.nomad.participant import Cluster, NomadParticipant, jobs_on, shared_addresses
from fleetmend.fixes.shared.host_fix import NO_LEADER
from fleetmend.systems.autoscaling import AutoScaling
from fleetmend.systems.http import each
from fleetmend.systems.nomad import Nomad

NEWEST_NODES = 200
"""How many of the newest clients are read in search of one that advertises another address than its instance's."""


class Reader:
    """It changes nothing."""

    def __init__(self, nomad: Nomad, context: Context) -> None:
        self.nomad, self.context = nomad, context
        self.participant, self.scaling = NomadParticipant(nomad, context), AutoScaling(context.aws)

    def look(self, state: RollState | None, seen: RollSeen) -> RollSeen:
        """Fills in `seen`. Before a roll has begun, an error is raised."""
        known = state or RollState(phase="starting")
        instances: Sequence[Instance] = ()
        shared: Collection[str] = ()
        try:
            seen, instances, shared = self._aws(known, seen, find=state is not None)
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
        cluster = self.participant.look(instances, leaving=[step.target], shared=self._shared(instances))
        host, group = cluster.hosts.get(step.target), self.scaling.find(step.group)
        if not host or not group or step.target not in group.instances or group.desired != step.desired:
            return "its group has changed since the plan"
        if not cluster.peers:
            return NO_LEADER
        if host.exempt:
            return "it has become exempt"
        if host.eligible or (host.node["ID"] if host.node else "") != step.node:
            return "its client has changed since the plan"
        return work_on(host)

    def is_drained_by_another(self, node: str) -> bool:
        """The last look before a drain is begun or ended. The first release gave its drains no label."""
        found = self.nomad.node(node)
        if not found or not found["Drain"]:
            return False
        return all(drained_by_another(found, label=label, before="") for label in (LABEL, ""))

    def _aws(self, state: RollState, seen: RollSeen, *, find: bool) -> tuple[RollSeen, list[Instance], set[str]]:
        found = filter(None, map(self.scaling.find if find else self.scaling.group, seen.names))
        groups = {group.name: group for group in found}
        members = {instance for group in groups.values() for instance in (*group.instances, *group.leaving)}
        terminated = {gone.instance for gone in state.all_gone}
        living = [i for i in self.context.provider.own(sorted(members | terminated)) if i.state != "terminated"]
        instances = [instance for instance in living if instance.id in members]
        lingering = terminated & {instance.id for instance in living}
        return replace(seen, groups=groups, lingering=lingering), instances, self._shared(instances)

    def _shared(self, instances: Sequence[Instance]) -> set[str]:
        addresses = {address for instance in instances for address in instance.addresses}
        return shared_addresses(instances, self.context.provider.by_address(addresses))

    def _nomad(
        self, state: RollState, seen: RollSeen, instances: Sequence[Instance], shared: Collection[str]
    ) -> RollSeen:
        cluster = self.participant.look(instances, leaving=state.batch, shared=shared)
        if not cluster.peers:
            return replace(seen, nomad_outage=NO_LEADER)
        seen = replace(seen, cluster=cluster)
        batch, has_clients = seen.hosts(state.batch), any(host.node for host in cluster.hosts.values())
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
        """Nomad judges an allocation's health only as it starts, so on an old host the verdict says nothing."""
        new = {host.node["ID"] for host in seen.newcomers(state) if host.node}

        def counts(allocation: Json) -> bool:
            unhealthy = (allocation.get("DeploymentStatus") or {}).get("Healthy") is False
            runs = allocation["ClientStatus"] == "running" and allocation["DesiredStatus"] == "run"
            return runs and not (unhealthy and allocation["NodeID"] in new)

        def read(job: str) -> tuple[Json, list[str]] | None:
            namespace, _, name = job.partition("/")
            spec = self.nomad.find("job", "job", name, namespace=namespace)
            if not spec or spec["Stop"] or spec["Type"] not in ("service", "system"):
                return None
            allocations = self.nomad.call("get", "job", name, "allocations", namespace=namespace)
            return spec, [allocation["NodeID"] for allocation in allocations if counts(allocation)]

        watched = {job for rolled in state.groups for job in rolled.system_jobs} | state.jobs.keys()
        jobs = sorted(watched.union(jobs_on(seen.hosts(state.batch))))
        running, system_jobs = {}, {}
        for job, answer in zip(jobs, each(read, jobs), strict=True):
            match answer:
                case {"Type": "system"}, nodes:
                    system_jobs[job] = nodes
                case spec, nodes:
                    running[job] = len(nodes), sum(group["Count"] for group in spec["TaskGroups"])
        return replace(seen, running=running, system_jobs=system_jobs)

    def _untraced_work(self, cluster: Cluster, instances: Sequence[Instance]) -> set[str]:
        """A `lost` allocation counts: its task may still run. So does a live client, which may be given work."""
        if not instances:
            return set()
        known = {host.node["ID"] for host in cluster.hosts.values() if host.node}
        ids, by_address = {i.id for i in instances}, {a: i.id for i in instances for a in i.addresses}
        stubs = [stub for stub in self.nomad.nodes() if stub["ID"] not in known]
        stubs.sort(key=lambda stub: -stub.get("CreateIndex", 0))
        suspects = [s for place, s in enumerate(stubs) if place < NEWEST_NODES or s["Address"] in by_address]
        found = set()
        for stub, node in zip(suspects, each(lambda stub: self.nomad.node(stub["ID"]), suspects), strict=True):
            carried = instance_in(((node or {}).get("Attributes") or {}).get("unique.platform.aws.instance-id"))
            instance = carried or by_address.get(stub["Address"], "")
            if node and instance in ids and (node["Status"] != "down" or self._may_run_work(node["ID"])):
                found.add(instance)
        return found

    def _may_run_work(self, node: str) -> bool:
        unfinished = any(a["ClientStatus"] not in ("complete", "failed") for a in self.nomad.allocations_on(node))
        return unfinished or not self.nomad.reads_every_namespace()

    def _consul(self, state: RollState, seen: RollSeen) -> RollSeen:
        addresses = {address for host in seen.hosts(state.batch) for address in host.instance.addresses}
        if not addresses:
            return seen
        try:
            rafts = [ConsulParticipant(config, self.context).look(addresses) for config in self.context.config.consul]
        except NO_ANSWER as error:
            return replace(seen, consul_outage=f"it may be a Consul server, and Consul cannot say: {explain(error)}")
        return replace(seen, consul=[raft for raft in rafts if raft])
