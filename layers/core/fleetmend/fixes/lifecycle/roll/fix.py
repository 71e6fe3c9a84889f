"""host-roll as the engine runs it: it looks, asks `plan`, and takes the steps."""

from collections.abc import Sequence

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.machine import Machine, Turn
from fleetmend.core.model import DONE, Outcome, Request
from fleetmend.core.steps import Decision, Step
from fleetmend.core.work import Origin
from fleetmend.fixes.lifecycle.roll.cleaning import without_retired
from fleetmend.fixes.lifecycle.roll.look import RollReader
from fleetmend.fixes.lifecycle.roll.plan import plan
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import PruneServer, PurgeNode, RemoveServer, ResizeGroup, TerminateInstance
from fleetmend.fixes.nomad import leaving
from fleetmend.fixes.nomad.leaving import DrainNode, MakeEligible, NomadStep, StopDrain, TransferLeadership
from fleetmend.fixes.nomad.origin import objection_to_cluster, origin_after
from fleetmend.fixes.nomad.region import Cluster, RegionReader
from fleetmend.fixes.shared.dead_members import erase
from fleetmend.fixes.shared.seats import CountAgain, CountAsDead
from fleetmend.systems.autoscaling import AutoScaling
from fleetmend.systems.nomad import Nomad

State = RollState


class HostRoll(Machine[RollState, RollSeen]):
    """Replaces the old hosts of some Auto Scaling groups. A Nomad cluster has one roll at a time."""

    name = "host-roll"
    stored_as = "nomad-roll"
    state_type = RollState
    step_types = (
        *leaving.STEPS,
        CountAsDead,
        CountAgain,
        ResizeGroup,
        TerminateInstance,
        PurgeNode,
        RemoveServer,
        PruneServer,
    )

    def __init__(self, nomad: Nomad, context: Context, request: Request) -> None:
        super().__init__(
            "nomad", nomad.config.name, store=context.store, clock=context.clock, run=context.run_id, request=request
        )
        self.nomad = nomad
        self.context = context
        self.participant = RegionReader(nomad, context)
        self.scaling = AutoScaling(context.aws)
        self.reader = RollReader(self.participant, self.scaling, context)
        self.names = sorted(set(request.groups))

    def carries_on(self, state: RollState) -> bool:
        return state.names == self.names

    def look(self, turn: Turn[RollState]) -> RollSeen:
        work = self.stored()
        seen = RollSeen(
            now=turn.now,
            settings=self.nomad.config.roll,
            names=self.names,
            run=work.run if work else "",
            cancelled=turn.cancelled,
        )
        if turn.state and not self.carries_on(turn.state):
            return seen
        return self.reader.look(turn.state, seen)

    def decide(self, turn: Turn[RollState], seen: RollSeen) -> Decision[RollState]:
        return plan(turn.state, seen)

    def origin_after(self, origin: Origin | None, seen: RollSeen) -> Origin | None:
        return origin_after(origin, self.participant.nomad, _nomad_in(seen))

    def objection_to_cluster(self, origin: Origin, seen: RollSeen) -> str:
        return objection_to_cluster(origin, self.participant.nomad, _nomad_in(seen))

    def take(self, steps: Sequence[Step]) -> list[Outcome]:
        return [self._try(step) for step in steps]

    def after(self, state: RollState, step: Step, outcome: Outcome) -> RollState:
        match step, outcome.state:
            case ResizeGroup() | TerminateInstance(), "done" if state.change:
                return state.changed(change=state.change.changed(accepted=True, at=self.context.clock()))
            case ResizeGroup() | TerminateInstance(), "kept":
                return state.changed(change=None)
            case TransferLeadership(), "kept":
                return state.changed(transfer_unsupported=True)
            case PurgeNode(), "kept":
                return state.changed(gone=[gone for gone in state.gone if gone.instance != step.host])
            case PruneServer(), "done":
                return without_retired(state, step.target)
            case CountAgain() as again, "done":
                return state.changed(counted=[seat for seat in state.counted if seat.server != again.server])
        return state

    def _try(self, step: Step) -> Outcome:
        """The next pass reads back what came of an error, and the plan limits the attempts. A denial is raised."""
        try:
            return self._take(step)
        except RemoteError as error:
            if error.status == 403 or error.code.startswith("AccessDenied"):
                raise
            return Outcome("waiting", str(error))

    def _take(self, step: Step) -> Outcome:
        match step:
            case ResizeGroup():
                return self._resize(step)
            case TerminateInstance():
                return self._terminate(step)
            case DrainNode() | MakeEligible() | StopDrain() if self.reader.is_drained_by_another(step.node):
                return Outcome("kept", "somebody else has begun to drain it")
            case CountAsDead() | CountAgain():
                return step.take(self.context)
            case PurgeNode():
                from fleetmend.fixes.nomad.clients.fix import purge  # Few passes need that other fix.

                return _retried(purge(self.nomad, step.node["ID"], step.node))
            case RemoveServer():
                return _retried(erase(self.nomad, [step.record], prune=step.prune)[0])
            case PruneServer():
                return self._prune(step)
            case leaving.RetireServer():  # A roll needs the prune, so a token that lacks it must be mended first.
                outcome = leaving.take(self.participant, step)
                return Outcome("failed", outcome.detail) if outcome.state == "kept" else outcome
            case _:
                assert isinstance(step, NomadStep)
                return leaving.take(self.participant, step)

    def _terminate(self, step: TerminateInstance) -> Outcome:
        if objection := self.reader.objection_to(step):
            return Outcome("kept", objection)
        self.scaling.terminate(step.target, shrink=step.shrink)
        return DONE

    def _prune(self, step: PruneServer) -> Outcome:
        """A prune goes by name and cannot be refuted, and a new server may have taken the name since the plan."""
        namesake = self.nomad.members().get(step.target)
        if namesake and namesake.alive:
            return Outcome("kept", "a live server has this name")
        self.nomad.force_leave(step.target, prune=True)
        return DONE

    def _resize(self, step: ResizeGroup) -> Outcome:
        group = self.scaling.find(step.target)
        if group is None or step.seen not in (None, (group.desired, group.maximum)):
            return Outcome("kept", "the group has changed since the plan")
        if step.desired < min(group.desired, len(group.instances)):
            return Outcome("kept", "it has launched an instance since the plan")
        self.scaling.resize(step.target, step.desired, step.maximum)
        return DONE


def _nomad_in(seen: RollSeen) -> Cluster | None:
    """None if this pass has not read it."""
    return seen.cluster if seen.cluster.peers else None


def _retried(outcome: Outcome) -> Outcome:
    """A clean-up that fails must not end the run and leave the groups half replaced."""
    return Outcome("waiting", outcome.detail) if outcome.state == "failed" else outcome


def build(context: Context, request: Request) -> list[HostRoll]:
    if not request.groups and not request.cancel:
        raise UsageError("host-roll has no sweep: name the Auto Scaling groups with --group, or `group` in an event")
    if len(context.config.nomad) > 1 and not request.cluster:
        raise UsageError("several Nomad clusters are configured: name the one to roll")
    return [
        HostRoll(Nomad(cluster, context.references, manage=True), context, request) for cluster in context.config.nomad
    ]
