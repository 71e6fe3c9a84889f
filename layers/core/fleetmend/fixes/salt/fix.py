"""salt-wake: pings the accepted minions until they have re-authenticated after a key rotation."""

from collections.abc import Sequence
from contextlib import suppress

from fleetmend.core.config import SaltMaster
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.journal import Journal
from fleetmend.core.machine import Machine, Triggers, Turn
from fleetmend.core.model import DONE, Outcome, Request
from fleetmend.core.state import Cell
from fleetmend.core.steps import Decision, Step
from fleetmend.core.work import EARLIER_RELEASE
from fleetmend.fixes.salt import outcomes
from fleetmend.fixes.salt.look import Lookout
from fleetmend.fixes.salt.masters import Location, find_masters
from fleetmend.fixes.salt.plan import plan
from fleetmend.fixes.salt.restarts import restart
from fleetmend.fixes.salt.seen import Approval, RollCall
from fleetmend.fixes.salt.state import State
from fleetmend.fixes.salt.steps import DeleteKey, ListKeys, Ping, RestartMinion
from fleetmend.systems.salt import UNUSABLE

__all__ = ["SaltWake", "State", "build"]


class SaltWake(Machine[State, RollCall]):
    """One master's wake-up. It asks the other masters, its siblings, about the minions that do not answer this one."""

    name = "salt-wake"
    state_type = State
    step_types = (Ping, ListKeys, RestartMinion, DeleteKey)
    approves_by_target = True

    def __init__(
        self,
        config: SaltMaster,
        cluster: str,
        instance: str,
        context: Context,
        request: Request,
        masters: Sequence[Location] | None = None,
    ) -> None:
        """`masters` are all the configured ones, if the caller has looked them up."""
        super().__init__("salt", cluster, store=context.store, clock=context.clock, run=context.run_id, request=request)
        self.config, self.instance, self.context = config, instance, context
        self._lookout = Lookout(Location(config, cluster, instance), masters, context)
        self._own = self._lookout.own
        self.ssm, self.master = self._own.connection.ssm, self._own.connection.master
        self._window, self._pass_began = context.config.limits_for(self.name).window, context.clock()
        self._failed_siblings: set[str] = set()

    def batch_size(self, action: str) -> int:
        return {ListKeys.name: 1, Ping.name: 1, RestartMinion.name: 8, DeleteKey.name: 1000}[action]

    def located(self) -> str:
        """The master's instance. If `build` could not find it, this says why."""
        return self._own.connection.instance()

    def is_trigger(self) -> bool:
        return not self._taken_up_by_the_first_release()

    def is_answered_by(self, ended: State, triggers: Triggers) -> bool:
        return ended.triggers >= triggers.count

    def look(self, turn: Turn[State]) -> RollCall:
        asked = self.what_is_asked(turn)
        return asked if turn.cancelled else self._lookout.look(turn.state, asked)

    def what_is_asked(self, turn: Turn[State]) -> RollCall:
        """The part of a roll call that comes from the request, the config and the store."""
        return RollCall(
            now=turn.now,
            pass_began=self._pass_began,
            config=self.config,
            window=self._window,
            run=self.run,
            preview=self.request.mode == "plan",
            by_event=self.request.trigger == "event",
            approval=self._approval(),
            cancelled=turn.cancelled,
            triggers=turn.triggers,
            previous=turn.previous,
        )

    def decide(self, turn: Turn[State], seen: RollCall) -> Decision[State]:
        return plan(turn.state, seen)

    def after(self, state: State, step: Step, outcome: Outcome) -> State:
        return outcomes.after(state, step, outcome)

    def take(self, steps: Sequence[Step]) -> list[Outcome]:
        match steps[0]:
            case RestartMinion():
                restarts = [step for step in steps if isinstance(step, RestartMinion)]
                return restart(restarts, self.cluster, self.context, window=self._window)
            case DeleteKey():
                return self._delete([step for step in steps if isinstance(step, DeleteKey)])
            case Ping(master="") as ping:
                return [self._ping(ping)]
            case Ping() | ListKeys() as question:
                return [self._ask_sibling(question)]
        raise TypeError(f"{steps[0].name} is no step of {self.name}")

    def _ping(self, step: Ping) -> Outcome:
        try:
            return self._own.ping(step, self._own.listing)
        except RemoteError as error:
            return Outcome("waiting", str(error))

    def _ask_sibling(self, step: Ping | ListKeys) -> Outcome:
        if step.master in self._failed_siblings:
            return Outcome("unknown", f"the master {step.master} could not be asked")
        sibling = self._lookout.siblings[step.master]
        try:
            if isinstance(step, Ping):
                return sibling.ping(step, self._own.listing)
            return Outcome("done", f"{len(sibling.list_keys().keys)} accepted keys")
        except RemoteError as error:
            self._failed_siblings.add(step.master)
            return Outcome("unknown", str(error))

    def _delete(self, steps: Sequence[DeleteKey]) -> list[Outcome]:
        try:
            if self.instance and any(master.ignored for master in self.context.provider.by_id([self.instance])):
                return [Outcome("refused", "the master is exempt by fleetmend=ignore")] * len(steps)
            left = self.master.delete({step.target: step.fingerprint for step in steps})
        except RemoteError as error:
            return [Outcome("unknown", f"{error}; the next wake-up lists the keys again")] * len(steps)
        return [_after_deletion(step, fingerprint=left.get(step.target)) for step in steps]

    def _approval(self) -> Approval | None:
        """A run may go on with work that others ask for after a cancel, but its approval does not."""
        if not self.request.approve:
            return None
        targets = Journal(self.context.store).reviewed(self.request.approve, self.name, self.cluster)
        cancel = self._cancel.read()
        return Approval(self.request.approve, targets, cancelled=bool(cancel) and cancel["work"] == self._joined_work())

    def _taken_up_by_the_first_release(self) -> bool:
        """Whether this run asked before an upgrade, and the work from that time has taken its request up.

        That release counted no triggers. It kept the time of the last one, and the audit record has the run's passes.
        """
        work, heads = self.stored(), []
        if not work or work.started_by != EARLIER_RELEASE:
            return False
        with suppress(UsageError):  # A new run has no passes.
            heads = Journal(self.context.store).passes(self.run)
        if not any((head["fix"], head["cluster"]) == (self.name, self.cluster) for head in heads):
            return False
        if work.ended:
            return work.state.phase == "cancelled"
        last_asked = Cell(self.context.store, "dirty", f"{self.name}/{self.cluster}").read() or 0
        return last_asked <= work.state.asked_at


def _after_deletion(step: DeleteKey, *, fingerprint: str | None) -> Outcome:
    """`fingerprint` is that of the key which the master has under that name now."""
    if fingerprint == step.fingerprint:
        return Outcome("failed", "the master still has the key")
    if fingerprint == UNUSABLE:
        return Outcome("kept", "its key file has gone bad")
    return Outcome("kept", "another key has taken its name") if fingerprint else DONE


def build(context: Context, request: Request) -> list[SaltWake]:
    """One fix for each master. Masters that go by tags are looked up here; if that fails, their fix says why."""
    if request.cancel and request.cluster:  # A cancel needs only the store, so the master may be long gone.
        return [SaltWake(SaltMaster(), request.cluster, "", context, request, masters=())]
    masters = find_masters(context)
    fixes = [SaltWake(config, cluster, instance, context, request, masters) for config, cluster, instance in masters]
    # A master that cannot say which it is, or that is not known by that id, wakes them all.
    named = [fix for fix in fixes if fix.instance in request.instance_ids]
    return named or (fixes if request.trigger == "event" or not request.instance_ids else [])
