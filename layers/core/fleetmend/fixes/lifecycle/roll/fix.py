"""host-roll as the engine runs it: it looks, asks `plan`, and takes the steps."""

from collections.abc import Sequence

from fleetmend.core.config import RollSettings
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.machine import Machine, Turn
from fleetmend.core.model import DONE, Outcome, Request
from fleetmend.core.steps import Decision, Step
from fleetmend.core.work import Origin
from fleetmend.fixes.lifecycle import participants
from fleetmend.fixes.lifecycle.roll import nomad_steps, outcomes
from fleetmend.fixes.lifecycle.roll import origin as origins
from fleetmend.fixes.lifecycle.roll.look import RollReader
from fleetmend.fixes.lifecycle.roll.nomad_look import NomadReader
from fleetmend.fixes.lifecycle.roll.plan import plan
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import ResizeGroup, ResumeRebalancing, SuspendRebalancing, TerminateInstance
from fleetmend.fixes.lifecycle.systems import EVERY_CLUSTER
from fleetmend.fixes.nomad import origin as nomad_origins
from fleetmend.fixes.nomad.region import Cluster
from fleetmend.fixes.shared.participant import ClusterStep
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
        self.others = [other for other in participants.participants(context) if other.key != f"{system}/{cluster}"]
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
        return self.reader.look(turn.state, seen)

    def decide(self, turn: Turn[RollState], seen: RollSeen) -> Decision[RollState]:
        return plan(turn.state, seen)

    def origin_after(self, origin: Origin | None, seen: RollSeen) -> Origin | None:
        if self.nomad:
            return nomad_origins.origin_after(origin, self.nomad, _nomad_in(seen))
        return origins.origin_after(origin, self.others, seen)

    def objection_to_cluster(self, origin: Origin, seen: RollSeen) -> str:
        if self.nomad:
            return nomad_origins.objection_to_cluster(origin, self.nomad, _nomad_in(seen))
        return origins.objection_to_cluster(origin, self.others, seen)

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
        if objection := self.reader.objection_to(step):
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
    regions = [Nomad(cluster, context.references, manage=True) for cluster in context.config.nomad]
    return [HostRoll(nomad, context, request) for nomad in regions] or [HostRoll(None, context, request)]
