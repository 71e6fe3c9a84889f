"""salt-wake: pings the accepted minions until they have re-authenticated after a key rotation."""

from collections.abc import Mapping, Sequence
from functools import partial

from fleetmend.core.config import SaltMaster
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError, UsageError
from fleetmend.core.journal import Journal
from fleetmend.core.machine import Machine, Triggers, Turn
from fleetmend.core.model import Outcome, Plan, Request, Result
from fleetmend.core.state import Cell
from fleetmend.core.steps import Decision, Step
from fleetmend.core.values import stamp
from fleetmend.core.window import closed_for
from fleetmend.core.wording import counted
from fleetmend.core.work import EARLIER_RELEASE
from fleetmend.fixes.salt import outcomes
from fleetmend.fixes.salt.deletions import delete_keys
from fleetmend.fixes.salt.left_behind import LeftBehind
from fleetmend.fixes.salt.look import Observer
from fleetmend.fixes.salt.masters import Location, find_masters, is_over_ssm
from fleetmend.fixes.salt.plan import plan
from fleetmend.fixes.salt.restarts import restart_minions
from fleetmend.fixes.salt.seen import ApprovedRun, SaltSeen
from fleetmend.fixes.salt.spec import TERMINATED
from fleetmend.fixes.salt.state import State
from fleetmend.fixes.salt.steps import DeleteKey, ListKeys, Ping, RestartMinion
from fleetmend.fixes.salt.terminations import Terminations, run_that_wakes
from fleetmend.fixes.salt.told import Told

__all__ = ["SaltWake", "State", "build"]

_NO_OPT_INS = {"restart_minions": False, "delete_keys": False}


class SaltWake(Machine[State, SaltSeen]):
    """One master's wake-up. It asks the other masters about the minions that do not answer this one."""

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
        self.config = config
        self.instance = instance
        self.context = context
        self._observer = Observer(Location(config, cluster=cluster, instance=instance), masters, context)
        self._own = self._observer.own
        self.connection = self._own.connection
        self.master = self.connection.master
        self._window = context.config.limits_for(self.name).window
        self._pass_began = context.clock()
        self._failed_masters: set[str] = set()
        """The other masters that have failed in this pass. Each further step through one would wait in vain."""
        self._last_heard: Mapping[str, float] = {}

    def batch_size(self, action: str) -> int:
        return {ListKeys.name: 1, Ping.name: 1, RestartMinion.name: 8, DeleteKey.name: 1000}[action]

    def is_trigger(self) -> bool:
        return not self._taken_up_by_the_first_release()

    def is_answered_by(self, ended: State, triggers: Triggers) -> bool:
        return ended.triggers >= triggers.count

    def look(self, turn: Turn[State]) -> SaltSeen:
        asked = self.what_is_asked(turn)
        return asked if turn.cancelled else self._observer.look(turn.state, asked)

    def what_is_asked(self, turn: Turn[State]) -> SaltSeen:
        """The part of `SaltSeen` that comes from the request, the config and the store."""
        return SaltSeen(
            now=turn.now,
            pass_began=self._pass_began,
            config=self.config.model_copy(update=_NO_OPT_INS) if self._closed_for(turn.now) else self.config,
            window=self._window,
            run=self.run,
            preview=self.request.mode == "plan",
            by_event=self.request.trigger == "event",
            approval=self._approval(),
            cancelled=turn.cancelled,
            triggers=turn.triggers,
            previous=turn.previous,
        )

    def decide(self, turn: Turn[State], seen: SaltSeen) -> Decision[State]:
        self._last_heard = seen.last_heard
        decision = plan(turn.state, seen)
        if decision.skipped and seen.config != self.config:
            opens = stamp(turn.now + self._closed_for(turn.now))
            decision.end("done", f"restarts and key deletions wait for the window of salt-wake, which opens at {opens}")
        return decision

    def waits_for_its_window(self, plan: Plan) -> bool:
        """It never waits, since the next rotation needs its pings. A sweep inside the window does the rest."""
        return False

    def _closed_for(self, now: float) -> float:
        window = self.context.config.settings_for(self.name).window
        return 0 if self.request.outside_window else closed_for(window, now)

    def report(self, result: Result) -> None:
        """The engine's last call in a pass. Also stores which silences and denied keys have now been told.

        That cannot be stored sooner. People hear only the warnings of a run's last pass, and only now is it known that
        this one has ended the work. A warning that counted as told in an earlier pass would never reach them.
        """
        super().report(result)
        concluded_the_work = result.groups and not self.underway
        if concluded_the_work:
            silent = [skip.target for skip in result.skipped if skip.target in self._last_heard]
            Told(self.context.store, self.cluster, self._own.listing).note(self._last_heard, silent)

    def after(self, state: State, step: Step, outcome: Outcome) -> State:
        return outcomes.after(state, step, outcome)

    def take(self, steps: Sequence[Step]) -> list[Outcome]:
        match steps[0]:
            case RestartMinion():
                restarts = [step for step in steps if isinstance(step, RestartMinion)]
                return restart_minions(restarts, self.cluster, self.context, window=self._window)
            case DeleteKey():
                deletions = [step for step in steps if isinstance(step, DeleteKey)]
                instance = self.instance if is_over_ssm(self.config) else ""
                return delete_keys(deletions, self.master, instance=instance, provider=self.context.provider)
            case Ping(master="") as ping:
                return [self._ping(ping)]
            case Ping() | ListKeys() as question:
                return [self._ask_other_master(question)]
        raise TypeError(f"{steps[0].name} is no step of {self.name}")

    def _ping(self, step: Ping) -> Outcome:
        try:
            return self._own.ping(step, self._own.listing)
        except RemoteError as error:
            return Outcome("waiting", str(error))

    def _ask_other_master(self, step: Ping | ListKeys) -> Outcome:
        if step.master in self._failed_masters:
            return Outcome("unknown", f"the master {step.master} could not be asked")
        other = self._observer.others[step.master]
        try:
            if isinstance(step, Ping):
                return other.ping(step, self._own.listing)
            return Outcome("done", counted(len(other.list_keys().keys), "accepted key"))
        except RemoteError as error:
            self._failed_masters.add(step.master)
            return Outcome("unknown", str(error))

    def _approval(self) -> ApprovedRun | None:
        """A run may go on with work that others ask for after a cancel, but its approval does not."""
        if not self.request.approve:
            return None
        targets = Journal(self.context.store).reviewed(self.request.approve, self.name, self.cluster)
        return ApprovedRun(self.request.approve, targets, cancelled=self.took_part_in_cancelled_work())

    def _taken_up_by_the_first_release(self) -> bool:
        """Whether this run asked before an upgrade, and the work from that time has taken its request up.

        That release counted no triggers. It kept the time of the last one, and the audit record has the run's passes.
        """
        work = self.stored()
        if not work or work.started_by != EARLIER_RELEASE:
            return False
        try:
            passes = Journal(self.context.store).passes(self.run)
        except UsageError:  # A new run has no passes.
            return False
        if not any(earlier["fix"] == self.name and earlier["cluster"] == self.cluster for earlier in passes):
            return False
        if work.ended:
            return work.state.phase == "cancelled"
        last_asked = Cell(self.context.store, "dirty", f"{self.name}/{self.cluster}").read() or 0
        return last_asked <= work.state.asked_at


def build(context: Context, request: Request) -> Sequence[SaltWake | Terminations | LeftBehind]:
    """The fixes for one pass. It is called anew for each pass of a run."""
    if TERMINATED in request.extra and request.trigger == "event":  # An approval repeats the event's request.
        return _after_a_termination(context, request)
    fixes = wake_ups(context, request)
    return _left_behind(context, request, fixes) or fixes


def _left_behind(context: Context, request: Request, fixes: Sequence[SaltWake]) -> list[LeftBehind]:
    """The unfinished work of the cluster that the request names, if no master has that name any more."""
    if not request.cluster or request.options() or any(fix.cluster == request.cluster for fix in fixes):
        return []
    if any(not fix.instance and not fix.config.local for fix in fixes):  # It may be one that was not looked up.
        return []
    run = run_that_wakes(request.cluster, context.store)
    return [] if run is None else [LeftBehind(request.cluster, run)]


def _after_a_termination(context: Context, request: Request) -> Sequence[SaltWake | Terminations]:
    """Such a run has two stages: `Terminations` chooses masters, and the later passes are their wake-ups.

    They are two fixes because the engine leases, caps and records a fix by its cluster, and the first stage has none.
    """
    terminations = Terminations(context, request)
    chosen = terminations.chosen()
    if chosen is None:
        return [terminations]
    # A master that cannot be looked up just now has its entry's name, and its fix says why.
    fixes = wake_ups(context, request)
    return [fix for fix in fixes if fix.cluster in chosen] or fixes


def wake_ups(context: Context, request: Request) -> list[SaltWake]:
    """One fix for each master. Masters that go by tags are looked up here; if that fails, their fix says why."""
    fix_for = partial(SaltWake, context=context, request=request)
    if request.cancel and request.cluster:  # A cancel needs only the store, so the master may be long gone.
        return [fix_for(SaltMaster(), cluster=request.cluster, instance="", masters=())]
    masters = find_masters(context)
    fixes = [fix_for(one.config, cluster=one.cluster, instance=one.instance, masters=masters) for one in masters]
    if not request.instance_ids:
        return fixes
    named = [fix for fix in fixes if fix.instance in request.instance_ids]
    if not named and request.trigger == "event":
        return fixes  # The master that sent it is not known by that id, so it may be any of them.
    return named
