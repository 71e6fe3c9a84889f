"""etcd-restart: gets new certificates loaded through SSM or SSH, one member at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fleetmend.core.config import EtcdCluster
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.machine import Machine, Triggers, Turn
from fleetmend.core.model import DONE, Outcome, Plan, Request
from fleetmend.core.steps import Decision, Step
from fleetmend.fixes.etcd.look import Hosts, exemption
from fleetmend.fixes.etcd.plan import plan
from fleetmend.fixes.etcd.seen import SeenCluster, settling
from fleetmend.fixes.etcd.state import Fate, State
from fleetmend.fixes.etcd.steps import (
    STEPS,
    CleanUp,
    Command,
    MemberChange,
    Restage,
    RestartDependant,
    RestartMember,
    RestoreFiles,
)
from fleetmend.fixes.shared.raft import Departures, latest_host, released_in
from fleetmend.systems.calls import each
from fleetmend.systems.etcd import MEMBER_SCRIPT, ChangeCommand, Etcd, FailedPartWay, OutcomeUnknown, Restart
from fleetmend.systems.remote.ssh import Ssh

__all__ = ["EtcdRestart", "State", "build"]


class EtcdRestart(Machine[State, SeenCluster]):
    """The roll of one cluster.

    No outcome of a command fails the pass, because the next look decides what it means: `kept` if it changed
    nothing, `waiting` if it has begun and not finished, and `unknown` if it may yet run.
    """

    name = "etcd-restart"
    state_type = State
    step_types = STEPS

    def __init__(self, config: EtcdCluster, context: Context, request: Request) -> None:
        super().__init__(
            "etcd", config.name, store=context.store, clock=context.clock, run=context.run_id, request=request
        )
        self.config = config
        self.context = context
        self.etcd = Etcd(config, Ssh(MEMBER_SCRIPT, config.ssh) if config.ssh else context.transport(MEMBER_SCRIPT))
        self.hosts = Hosts(config, context.provider, self.etcd)

    def members(self) -> list[Instance]:
        return self.hosts.members()

    def waits_for_its_window(self, plan: Plan) -> bool:
        return False  # Its plan does.

    def is_trigger(self) -> bool:
        return self.request.trigger == "event"

    def is_answered_by(self, ended: State, triggers: Triggers) -> bool:
        """An upload after the roll's last look needs another look."""
        return ended.phase != "done" or not self.is_trigger() or ended.triggers >= triggers.count

    def look(self, turn: Turn[State]) -> SeenCluster:
        seen = SeenCluster(
            now=turn.now,
            config=self.config,
            run=self.run,
            by_person=self.request.trigger == "person",
            cancelled=turn.cancelled,
            previous=turn.previous,
            triggers=turn.triggers.count,
            let_go=self._let_go(),
        )
        if turn.state:
            seen = self.hosts.in_a_roll(seen, turn.state)
            return replace(seen, took=self.context.clock() - turn.now)
        if seconds := settling(self.config, self.request, last_event=turn.triggers.last_event, now=turn.now):
            return replace(seen, settling=seconds)
        return self.hosts.before_a_roll(seen)

    def decide(self, turn: Turn[State], seen: SeenCluster) -> Decision[State]:
        return plan(turn.state, seen)

    def take(self, steps: Sequence[Step]) -> list[Outcome]:
        return [self._take(step) for step in steps]

    def after(self, state: State, step: Step, outcome: Outcome) -> State:
        match step, outcome.state:
            case CleanUp(), _:
                return state.changed(phase="done")
            case RestartDependant(), "done" if state.pending:
                now = self.context.clock()
                state = state.changed(pending=state.pending.answered(outcome)).seeing_it_run(outcome.detail, now)
                return state.past_its_step() if state.unstable_for(now, self.config.stable_for) <= 0 else state
            case Command(), _ if state.pending:
                return state.changed(pending=state.pending.answered(outcome))
            case RestoreFiles(), "done":
                fate: Fate = "left" if outcome.detail else "restored"
                return state.with_fate(fate, member=step.host, epoch=step.epoch, why=outcome.detail).advanced()
            case RestoreFiles(), _:
                return state.with_fate("installed", member=step.host, epoch=step.epoch, why=outcome.detail)
        return state

    def _take(self, step: Step) -> Outcome:
        match step:
            case MemberChange():
                return self._change(step)
            case RestartDependant():
                return self._on_hosts([step.host], lambda host: self._restart_dependant(host, step))
            case RestoreFiles():
                return self._on_hosts([step.host], lambda host: self._restore(host, step))
            case Restage(roll=roll, source_digest=digest):
                return self._on_hosts([step.host], lambda host: self.etcd.restage(host, roll, source_digest=digest))
            case CleanUp(roll=roll):
                return self._on_hosts(step.hosts, lambda host: self.etcd.clean_up(host, roll))
        raise TypeError(f"{step.name} is not a step of {self.name}")

    def _change(self, step: MemberChange) -> Outcome:
        inspected = {entry.member: entry for entry in step.members}
        if_healthy = step.if_healthy if isinstance(step, RestartMember) else ()
        try:
            voters = self.hosts.existing(if_healthy)
        except RemoteError as error:
            return Outcome("kept", str(error))
        if len(voters) < len(if_healthy):
            return Outcome("kept", "another member is gone")

        def change(host: Instance) -> None:
            wanted = ChangeCommand(
                marker=step.marker,
                epoch=step.number,
                digest=inspected[host.id].digest,
                staged_digest=inspected[host.id].staged_digest,
                install=step.install,
                restart=Restart(if_healthy=voters) if step.restarts else None,
            )
            self.etcd.change(host, step.roll, wanted)

        return self._on_hosts(list(inspected), change)

    def _restart_dependant(self, host: Instance, step: RestartDependant) -> Outcome:
        running = self.etcd.restart_dependant(host, step.roll, unit=step.unit, marker=step.marker, new_ca=step.new_ca)
        return Outcome("done", running) if running else Outcome("waiting", "it is starting")

    def _restore(self, host: Instance, step: RestoreFiles) -> Outcome:
        """The detail names each file that was left."""
        left = self.etcd.restore(host, step.roll, epoch=step.epoch).left
        return Outcome("done", "; ".join(f"{path}: {why.reason}" for path, why in left.items()))

    def _let_go(self) -> dict[str, str]:
        departures = Departures(self.context.store, self.context.clock, "etcd", self.cluster).read()
        return {server: latest_host(departures[server]) for server in released_in(departures)}

    def _on_hosts(self, ids: Sequence[str], command: Callable[[Instance], Outcome | None]) -> Outcome:
        """Runs the command on each host. A look takes time, so exemptions are read once more."""

        def attempt(host: Instance) -> Outcome:
            try:
                return command(host) or DONE
            except OutcomeUnknown as error:
                return Outcome("unknown", str(error))
            except FailedPartWay as error:
                return Outcome("waiting", str(error))
            except RemoteError as error:
                return Outcome("kept", str(error))

        try:
            hosts = self.hosts.existing(ids)
        except RemoteError as error:
            return Outcome("kept", str(error))
        if exempt := [host for host in hosts if host.ignored]:
            return Outcome("kept", exemption(exempt[0]))
        least_certain_first = ("unknown", "waiting", "kept", "done")
        outcomes = each(attempt, hosts) or [Outcome("kept", "its host is gone")]
        return min(outcomes, key=lambda outcome: least_certain_first.index(outcome.state))


def build(context: Context, request: Request) -> list[EtcdRestart]:
    return [
        EtcdRestart(_with_its_window(cluster, context, request), context, request) for cluster in context.config.etcd
    ]


def _with_its_window(cluster: EtcdCluster, context: Context, request: Request) -> EtcdCluster:
    """A cluster's own window wins over the fix's. The plan waits for it between two members."""
    window = cluster.window or context.config.settings_for(EtcdRestart.name).window
    return cluster.model_copy(update={"window": None if request.outside_window else window})
