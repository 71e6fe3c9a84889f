"""Reads the Nomad cluster whose work a roll moves: its clients, their allocations and their jobs."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.hosts import Instance, instance_in
from fleetmend.core.model import Json
from fleetmend.fixes.lifecycle.roll.drains import work_on
from fleetmend.fixes.lifecycle.roll.records import LABEL
from fleetmend.fixes.lifecycle.roll.seen import NomadSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import TerminateInstance
from fleetmend.fixes.nomad.jobs import jobs_on, read_jobs
from fleetmend.fixes.nomad.leaving import drained_by_another
from fleetmend.fixes.nomad.region import Cluster, RegionReader
from fleetmend.fixes.shared.host_fix import no_leader_in
from fleetmend.systems.calls import each
from fleetmend.systems.nomad import INSTANCE_ID, Nomad

NEWEST_NODES = 200
"""How many of the newest clients are read in search of one that advertises another address than its instance's."""


def objection_of_nomad(cluster: Cluster, step: TerminateInstance) -> str:
    """Nomad's part in the last look before a termination."""
    if not cluster.peers:
        return no_leader_in("nomad", cluster.name)
    host = cluster.hosts[step.target]
    if host.eligible or host.node_id != step.node:
        return "its client has changed since the plan"
    return work_on(host)


class NomadReader:
    """It changes nothing."""

    def __init__(self, nomad: Nomad, context: Context) -> None:
        self.nomad = nomad
        self.region = RegionReader(nomad, context)
        self.key = f"nomad/{nomad.config.name}"

    def is_drained_by_another(self, node: str) -> bool:
        """The last look before a drain is begun or ended. The first release gave its drains no label."""
        found = self.nomad.node(node)
        if not found or not found["Drain"]:
            return False
        return all(drained_by_another(found, label=label, before="") for label in (LABEL, ""))

    def look(self, state: RollState, instances: Sequence[Instance], shared: Collection[str]) -> NomadSeen:
        cluster = self.region.look(instances, leaving=state.batch, shared=shared)
        if not cluster.peers:
            return NomadSeen()
        seen = NomadSeen(cluster=cluster)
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

    def _jobs(self, state: RollState, seen: NomadSeen) -> NomadSeen:
        new = {host.node_id for host in seen.hosts(seen.cluster.hosts.keys() - state.found) if host.node}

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
