"""Reads what a roll's plan needs. Once a roll is under way, an error here is an outage, and the plan waits it out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import NO_ANSWER, RemoteError, explain
from fleetmend.core.work import Origin
from fleetmend.fixes.lifecycle import origins
from fleetmend.fixes.lifecycle.addresses import addresses_shared_by
from fleetmend.fixes.lifecycle.roll.hosts import RolledHost
from fleetmend.fixes.lifecycle.roll.nomad_look import NomadReader, objection_of_nomad
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.services import services_of
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import TerminateInstance
from fleetmend.fixes.lifecycle.roll.successors import next_to_go
from fleetmend.fixes.lifecycle.voters import way_out
from fleetmend.fixes.nomad.participant import NomadView
from fleetmend.fixes.shared.host_fix import no_leader_in
from fleetmend.fixes.shared.leftovers import Leftover
from fleetmend.fixes.shared.participant import Participant, View
from fleetmend.systems.autoscaling import AutoScaling


class RollReader:
    """Reads AWS and every cluster: for the plan, and again just before a termination. It changes nothing.

    `nomad` is the cluster whose work the roll moves, if there is one, and `others` are all the rest.
    """

    def __init__(
        self, nomad: NomadReader | None, others: Sequence[Participant], scaling: AutoScaling, context: Context
    ) -> None:
        self.nomad = nomad
        self.others = others
        self.untouched = [other.key for other in others if other.system == "nomad"]
        self.scaling = scaling
        self.context = context

    def look(self, state: RollState | None, seen: RollSeen) -> RollSeen:
        """Fills in `seen`. Before a roll has begun, an error is raised."""
        known = state or RollState(phase="starting")
        seen = replace(
            seen, untouched=self.untouched, origins=known.origins, cluster_outage=self._missing_cluster(known)
        )
        shared: Collection[str] = ()
        try:
            seen, shared = self._aws(known, seen, groups_must_exist=state is None)
        except NO_ANSWER as error:
            if state is None:
                raise
            seen = replace(seen, aws_outage=explain(error))
        try:
            seen = self._nomad(known, seen, shared)
            for other in self.others:
                with _way_out_of_silence(other) if state is None else nullcontext():
                    seen = self._other(other, known, seen, shared)
            if not seen.wrong_cluster:
                seen = self._services(known, seen)
        except NO_ANSWER as error:
            if state is None:
                raise
            return replace(seen, cluster_outage=explain(error))
        return seen

    def objection_to(self, step: TerminateInstance, noted: Mapping[str, Origin]) -> str:
        """The last look. A plan reads a whole fleet, so its word on one host can be seconds old."""
        instances = self.context.provider.own([step.target])
        shared = addresses_shared_by(instances, self.context)
        views: list[View] = [other.look(instances, leaving=[step.target], shared=shared) for other in self.others]
        region = self.nomad.region.look(instances, leaving=[step.target], shared=shared) if self.nomad else None
        group = self.scaling.find(step.group)
        if not instances or not group or step.target not in group.instances or group.desired != step.desired:
            return "its group has changed since the plan"
        for other, view in zip(self.others, views, strict=True):
            if objection := _objection_to_cluster(other, noted, view, [step.target]):
                return objection
        if region:
            if objection := objection_of_nomad(region, step):
                return objection
            views.insert(0, NomadView(region))
        if RolledHost.of(instances[0], views).exempt:
            return "it has become exempt"
        way = way_out(step.target, views, unable=step.unable, untouched=self.untouched)
        if way.objection or way.step:
            return way.objection or "it has a seat in raft again"
        if any(found.withdraw for _, found in services_of(step.target, views, step.unable)):
            return "it is being sent requests again"
        return ""

    def _services(self, state: RollState, seen: RollSeen) -> RollSeen:
        instance = next_to_go(state, seen)
        if instance not in seen.all_hosts:
            return seen
        others = seen.all_hosts.keys() - {instance}
        serving = {other.key: other.serving(instance, others, seen.view(other.key)) for other in self.others}
        return replace(seen, serving={instance: serving})

    def _missing_cluster(self, state: RollState) -> str:
        """A roll that went on without it would not see that cluster's quorum."""
        configured = {other.key for other in self.others} | ({self.nomad.key} if self.nomad else set())
        needed = {role.cluster for rolled in state.groups for role in rolled.roles or ()}
        missing = sorted(needed.union(state.origins) - configured)
        return f"the roll's hosts are in {missing[0]}, which is not in this config" if missing else ""

    def _aws(self, state: RollState, seen: RollSeen, *, groups_must_exist: bool) -> tuple[RollSeen, set[str]]:
        found = filter(None, map(self.scaling.group if groups_must_exist else self.scaling.find, seen.names))
        groups = {group.name: group for group in found}
        members = {instance for group in groups.values() for instance in (*group.instances, *group.leaving)}
        terminated = {gone.instance for gone in state.all_gone}
        living = [i for i in self.context.provider.own(sorted(members | terminated)) if i.state != "terminated"]
        instances = [instance for instance in living if instance.id in members]
        lingering = terminated & {instance.id for instance in living}
        seen = replace(seen, groups=groups, instances=instances, lingering=lingering)
        return seen, addresses_shared_by(instances, self.context)

    def _nomad(self, state: RollState, seen: RollSeen, shared: Collection[str]) -> RollSeen:
        if self.nomad is None:
            return seen
        found = self.nomad.look(state, seen.instances, shared)
        if not found.was_read:
            return replace(seen, cluster_outage=no_leader_in("nomad", self.nomad.nomad.config.name))
        return replace(seen, nomad=found, views=[NomadView(found.cluster, self.nomad.nomad.config.min_voters)])

    def _other(self, other: Participant, state: RollState, seen: RollSeen, shared: Collection[str]) -> RollSeen:
        leaving = {*state.batch, *(withdrawal.instance for withdrawal in state.withdrawn)}
        view = other.look(seen.instances, leaving=leaving, shared=shared)
        instances = [instance.id for instance in seen.instances]
        if objection := _objection_to_cluster(other, state.origins, view, instances):
            return replace(seen, wrong_cluster=objection)
        if origin := origins.origin_after(state.origins.get(other.key), other.config.address, view, instances):
            seen = replace(seen, origins={**seen.origins, other.key: origin})
        traces = [trace for gone in state.all_gone for trace in gone.traces if trace.cluster == other.key]
        leftovers: Sequence[Leftover] = other.leftovers(traces) if traces else ()
        return replace(seen, views=[*seen.views, view], leftovers=[*seen.leftovers, *leftovers])


@contextmanager
def _way_out_of_silence(participant: Participant) -> Iterator[None]:
    """Adds it to an error. Only a roll that has not begun can do without a cluster."""
    try:
        yield
    except NO_ANSWER as error:
        advice = f"If no host of these groups is in {participant}, roll with a config that does not have it"
        raise RemoteError(f"{explain(error)}. A roll asks every configured cluster. {advice}") from error


def _objection_to_cluster(
    participant: Participant, noted: Mapping[str, Origin], view: View, instances: Collection[str]
) -> str:
    origin = noted.get(participant.key)
    return origins.objection_to_cluster(origin, participant.config.address, view, instances) if origin else ""
