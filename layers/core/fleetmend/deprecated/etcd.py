"""`Roll` and `Seen` of etcd-restart. Use `fixes.etcd.plan.plan` and `fixes.etcd.seen.SeenCluster`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fleetmend.core.config import EtcdCluster
from fleetmend.core.context import Context
from fleetmend.core.machine import Observed
from fleetmend.core.model import Json, Plan, Request
from fleetmend.core.work import Ended, Key, Work, read_work
from fleetmend.core.workflow import Workflow
from fleetmend.fixes.etcd import fix
from fleetmend.fixes.etcd.plan import plan
from fleetmend.fixes.etcd.seen import DependantUnit, SeenCluster, settling
from fleetmend.fixes.etcd.state import State
from fleetmend.systems.etcd import Member


@dataclass
class Seen:
    """`state` is empty, or what an earlier plan or the first release stored."""

    now: float
    state: Json
    uploaded: float = 0
    refusal: str = ""
    members: Sequence[Member] = ()
    dependants: list[tuple[str, str]] = field(default_factory=list)
    """The instance and unit of each."""


@dataclass
class Roll:
    """Plans by today's rules. The state of its plans is in today's form."""

    config: EtcdCluster
    request: Request
    workflow: Workflow[Seen] | fix.EtcdRestart

    def settling(self, seen: Seen) -> int:
        work = self._work(seen)
        if work and not work.ended:
            return 0
        return settling(self.config, self.request, last_event=seen.uploaded, now=seen.now)

    def plan(self, seen: Seen) -> Plan:
        stored = self._work(seen)
        work = stored if stored and not stored.ended else None
        decision = plan(work.state if work else None, self._cluster(seen, previous=None if work else stored))
        preview = self.request.mode == "plan"
        steps = decision.remaining if preview and decision.remaining is not None else decision.steps
        made = Plan([step.action() for step in steps], decision.skipped, quorum=decision.quorum, **decision.ending())
        if preview and made.status == "waiting":
            made.status = "done"
            made.retry_after = 0
        if not preview and decision.state:
            made.state = self._to_store(decision.state, work=work, made=made, now=seen.now)
        return made

    def _cluster(self, seen: Seen, *, previous: Work[State] | None) -> SeenCluster:
        ended_by_this_run = previous and previous.ended and previous.ended.run == self.workflow.run
        return SeenCluster(
            now=seen.now,
            config=self.config,
            run=self.workflow.run,
            by_person=self.request.trigger == "person" and not ended_by_this_run,
            previous=previous,
            settling=self.settling(seen),
            members=seen.members,
            dependants=[DependantUnit(host, unit) for host, unit in seen.dependants],
            problem=seen.refusal,
        )

    def _to_store(self, state: State, *, work: Work[State] | None, made: Plan, now: float) -> Json:
        run = self.workflow.run
        if state.phase == "cleaning-up":  # Such a caller tells no outcomes, and the clean-up needs none.
            state = state.changed(phase="done")
        work = work or Work(run=run, since=now, started_by=self.request.caller, state=state)
        if not state.ended:
            return work.changed(state=state).model_dump(mode="json", exclude={"ended"})
        ended = Ended(at=now, run=run, status=made.status, message=made.message)
        return work.changed(state=state, ended=ended).model_dump(mode="json")

    def _work(self, seen: Seen) -> Work[State] | None:
        return read_work(Key("etcd-restart", self.config.name, ""), seen.state, State) if seen.state else None


class EtcdRestart(fix.EtcdRestart):
    """Its `plan` also takes a `Seen`."""

    def plan(self, seen: Observed[State, SeenCluster] | Seen) -> Plan:
        return Roll(self.config, self.request, self).plan(seen) if isinstance(seen, Seen) else super().plan(seen)


def build(context: Context, request: Request) -> list[EtcdRestart]:
    return [EtcdRestart(cluster, context, request) for cluster in context.config.etcd]
