"""host-roll as the engine runs it: it looks, asks `plan`, and takes the steps."""

from collections.abc import Sequence
from dataclasses import replace

from fleetmend.core.config import RollSettings
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.machine import Machine, Turn
from fleetmend.core.model import DONE, EVERY_CLUSTER, Outcome, Request
from fleetmend.core.steps import Decision, Step
from fleetmend.core.work import Origin
from fleetmend.fixes.lifecycle import participants
from fleetmend.fixes.lifecycle.half_out import HalfOut
from fleetmend.fixes.lifecycle.roll import elsewhere, nomad_steps, outcomes
from fleetmend.fixes.lifecycle.roll.look import RollReader
from fleetmend.fixes.lifecycle.roll.nomad_look import NomadReader
from fleetmend.fixes.lifecycle.roll.plan import plan
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import ResizeGroup, ResumeRebalancing, SuspendRebalancing, TerminateInstance
from fleetmend.fixes.lifecycle.systems import SYSTEMS, cluster_names
from fleetmend.fixes.nomad import origin as nomad_origins
from fleetmend.fixes.nomad.region import Cluster
from fleetmend.fixes.shared.participant import ClusterStep, SeatStep
from fleetmend.systems.autoscaling import REBALANCING, AutoScaling
from fleetmend.systems.nomad import Nomad

State = RollState
GROUP_STEPS: tuple[type[Step], ...] = (ResizeGroup, TerminateInstance, SuspendRebalancing, ResumeRebalancing)


class HostRoll(Machine[RollState, RollSeen]):
    """Replaces the old hosts of some Auto Scaling groups.

    `nomad` is the cluster whose work it moves. Each has one roll at a time, and so has a stack with no Nomad.
    """

    name = "host-roll"
    stored_as = "nomad-roll"
    state_type = RollState
    only_nomad_hosts = False

    def __init__(self, nomad: Nomad | None, context: Context, request: Request) -> None:
        system, cluster = ("nomad", nomad.config.name) if nomad else ("host", EVERY_CLUSTER)
        super().__init__(system, cluster, store=context.store, clock=context.clock, run=context.run_id, request=request)
        self.nomad = nomad
        self.context = context
        self.participants = participants.participants(context)
        self.others = [other for other in self.participants if other.key != f"{system}/{cluster}"]
        self.step_types = (*GROUP_STEPS, *nomad_steps.STEPS, *participants.step_types_of(self.others))
        self.scaling = AutoScaling(context.aws)
        self.reader = RollReader(NomadReader(nomad, context) if nomad else None, self.others, self.scaling, context)
        self.names = sorted(set(request.groups))

    @property
    def settings(self) -> RollSettings:
        """A Nomad cluster's own win, key by key."""
        shared = self.context.config.roll
        own = self.nomad.config.roll if self.nomad else shared
        return shared.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})

    def carries_on(self, state: RollState) -> bool:
        return state.names == self.names

    def clusters_of(self, state: RollState | None) -> set[str]:
        return {self.cluster} | cluster_names(state.origins if state else ())

    def may_rest_between(self, before: RollState, after: RollState) -> bool:
        """Before it takes on the next hosts. A roll that backs out does not wait."""
        return not set(after.batch) <= set(before.batch) and not after.stopped

    def look(self, turn: Turn[RollState]) -> RollSeen:
        work = self.stored()
        seen = RollSeen(
            now=turn.now,
            settings=self.settings,
            names=self.names,
            run=work.run if work else "",
            cancelled=turn.cancelled,
            only_nomad_hosts=self.only_nomad_hosts,
        )
        if turn.state and not self.carries_on(turn.state):
            return seen
        store = self.context.store
        if turn.state is None and (objection := elsewhere.objection_of_other_rolls(store, self.key, self.names)):
            return replace(seen, objection_on_record=objection)
        seen = self.reader.look(turn.state, seen)
        self.clusters |= cluster_names(seen.origins)
        if turn.state and turn.state.batch:
            seen = replace(seen, half_out=HalfOut(store, self.context.clock).read())
        if turn.state and (turn.state.has_noted_its_clusters or (turn.cancelled and turn.state.phase == "starting")):
            return seen
        return replace(seen, objection_on_record=elsewhere.objection_of_the_sweeps(store, self.participants, seen))

    def decide(self, turn: Turn[RollState], seen: RollSeen) -> Decision[RollState]:
        return plan(turn.state, seen)

    def origin_after(self, origin: Origin | None, seen: RollSeen) -> Origin | None:
        """The other clusters' are in `RollState.origins`."""
        return nomad_origins.origin_after(origin, self.nomad, _nomad_in(seen)) if self.nomad else None

    def objection_to_cluster(self, origin: Origin, seen: RollSeen) -> str:
        if self.nomad is None:
            return ""
        knows_a_host = any(host.server or host.node for host in seen.nomad.cluster.hosts.values())
        if knows_a_host and nomad_origins.is_at_its_address(origin, self.nomad):
            return ""  # Something else, such as an instance refresh, may have replaced every server since.
        return nomad_origins.objection_to_cluster(origin, self.nomad, _nomad_in(seen))

    def take(self, steps: Sequence[Step]) -> list[Outcome]:
        return [self._try(step) for step in steps]

    def after(self, state: RollState, step: Step, outcome: Outcome) -> RollState:
        return outcomes.after(state, step, outcome, self.context.clock())

    def _try(self, step: Step) -> Outcome:
        """The next pass reads back what came of an error, and the plan limits the attempts. A denial is raised."""
        try:
            return self._take(step)
        except RemoteError as error:
            if _is_denial(error):
                raise
            return Outcome("waiting", str(error))

    def _take(self, step: Step) -> Outcome:
        if isinstance(step, SeatStep):
            assert self._work
            HalfOut(self.context.store, self.context.clock).note(step.host, self._work.state.later_seats)
        match step:
            case ResizeGroup():
                return self._resize(step)
            case TerminateInstance():
                return self._terminate(step)
            case SuspendRebalancing() | ResumeRebalancing():
                return self._switch_rebalancing(step)
            case ClusterStep():
                return participants.take(step, self.others, self.context)
            case _:
                assert self.reader.nomad
                return nomad_steps.take_in_nomad(self.reader.nomad, step)

    def _terminate(self, step: TerminateInstance) -> Outcome:
        work = self.stored()
        if objection := self.reader.objection_to(step, work.state.origins if work else {}):
            return Outcome("kept", objection)
        self.scaling.terminate(step.target, shrink=step.shrink)
        return DONE

    def _resize(self, step: ResizeGroup) -> Outcome:
        group = self.scaling.find(step.target)
        if group is None or step.seen not in (None, (group.desired, group.maximum)):
            return Outcome("kept", "the group has changed since the plan")
        if step.desired < min(group.desired, len(group.instances)):
            return Outcome("kept", "it has launched an instance since the plan")
        self.scaling.resize(step.target, step.desired, step.maximum)
        return DONE

    def _switch_rebalancing(self, step: SuspendRebalancing | ResumeRebalancing) -> Outcome:
        """The rights to do this came with a later release than the roll, so a caller may lack them."""
        try:
            if isinstance(step, SuspendRebalancing):
                self.scaling.suspend_rebalancing(step.target)
            else:
                self.scaling.resume_rebalancing(step.target)
        except RemoteError as error:
            if not _is_denial(error):
                raise
            rights = "autoscaling:SuspendProcesses and autoscaling:ResumeProcesses"
            return Outcome("kept", f"{REBALANCING} of {step.target} was left as it was; the caller needs {rights}")
        return DONE


def _is_denial(error: RemoteError) -> bool:
    return error.status == 403 or error.code.startswith("AccessDenied")


def _nomad_in(seen: RollSeen) -> Cluster | None:
    """None if this pass has not read it."""
    return seen.nomad.cluster if seen.nomad.was_read else None


def build(context: Context, request: Request) -> list[HostRoll]:
    if not request.groups and not request.cancel:
        raise UsageError("host-roll has no sweep: name the Auto Scaling groups with --group, or `group` in an event")
    if len(context.config.nomad) > 1 and not request.cluster:
        raise UsageError("several Nomad clusters are configured: name the one to roll")
    names = [cluster.name for cluster in context.config.nomad]
    if request.cancel and request.cluster == EVERY_CLUSTER and EVERY_CLUSTER not in names:
        return [HostRoll(None, context, request)]  # It may have begun before the config had a Nomad.
    configured = [cluster.name for system in SYSTEMS for cluster in getattr(context.config, system)]
    if not request.cancel and request.cluster in configured and request.cluster not in (names or [EVERY_CLUSTER]):
        advice = f"name {' or '.join(names)}" if len(names) > 1 else "leave it out"
        raise UsageError(
            f"for a roll, --cluster names the Nomad cluster whose work it moves, and {request.cluster!r} is not one. "
            f"Every other configured cluster takes part anyway, so {advice}"
        )
    regions = [Nomad(cluster, context.references, manage=True) for cluster in context.config.nomad]
    return [HostRoll(nomad, context, request) for nomad in regions] or [HostRoll(None, context, request)]
