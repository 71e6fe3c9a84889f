"""What a fix is asked, what it plans, and what the engine reports."""

import secrets
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import Field

from fleetmend.core.public import Mode as Mode
from fleetmend.core.public import PublicAction, PublicReport, PublicResult, PublicSkip, Totals, WorkProgress
from fleetmend.core.public import State as State
from fleetmend.core.public import Status as Status
from fleetmend.core.values import Duration, InstanceId, Name, RunId, Strict, Verbatim, stamp

Json = dict[str, Any]
Seen = TypeVar("Seen")
Transition = Literal["terminate", "launch"]

SEVERITY: tuple[Status, ...] = ("done", "waiting", "refused", "failed")
"""From best to worst."""
MAX_FAILURES = 6
"""How many failed passes in a row a workflow is called again after."""
PLANNED_WAIT = 60
"""A pass that asks for this many seconds or more waits by design, and is not stuck."""
HOOK_LIMIT = 48 * 3600
"""No lifecycle hook holds an instance for longer."""
EVERY_CLUSTER = "all"
"""What a report gives as the cluster of work that belongs to no single one."""
REVIEW_THE_LIST = "Review the list, then run: "
"""Ends a message that asks for an approval, before the command. A report shows that part last."""
_COMMON = {"mode", "cluster", "approve", "trigger", "cancel", "by", "extra", "outside_window"}
"""The fields of a request that every fix takes, and which are therefore no options."""
_MOST_REASONS = 3


class Scope(NamedTuple):
    """What a pass works on."""

    fix: str
    """The name under which its work is stored, so that both names of a workflow mean the same."""
    clusters: Collection[str]


class Hook(Strict):
    """A lifecycle action that holds an instance."""

    group: str
    name: str
    token: str
    metadata: str = ""
    """The hook's `NotificationMetadata`, which names the stack that answers it."""
    transition: Transition = Field("terminate", exclude_if=lambda transition: transition == "terminate")
    """The default stays out of the JSON, which running executions have stored and are named after."""


class Request(Strict):
    """What a person, an event or the schedule asks for. Its JSON is stored, so its fields keep their names."""

    mode: Mode = "plan"
    instance_ids: tuple[InstanceId, ...] = Field((), max_length=1000)
    cluster: Name | None = None
    approve: RunId | None = None
    undo: RunId | None = None
    services: tuple[str, ...] = Field((), max_length=1000)
    critical_for: Duration | None = None
    groups: tuple[Annotated[str, Field(min_length=1, max_length=255)], ...] = Field((), max_length=20)
    hook: Hook | None = None
    notice: Literal["leaving", "spot", "back", "launching", "warming", "lapsed"] | None = None
    """`warming` is a launch into a warm pool. `lapsed` says that the hook no longer holds the instance."""
    noticed: float | None = None
    """When the notice was given."""
    trigger: Literal["person", "event", "schedule"] = "person"
    id: Verbatim | None = None
    """The one service instance that the operator has decided to remove."""
    node: Verbatim | None = None
    cancel: RunId | None = None
    """The work to cancel."""
    by: str = Field("", max_length=300)
    """Who or what asks, in the caller's own word. It is for the record, and grants nothing."""
    extra: dict[str, Any] = Field({})
    """The options that have no field of their own, as they were given. `Option.value` reads one."""
    outside_window: bool = Field(False, strict=True, exclude_if=lambda outside: not outside)
    """A person says that this run need not wait for the fix's window. The default stays out of the stored JSON."""

    def __hash__(self) -> int:
        return hash(frozenset((name, value) for name, value in self if name != "extra"))

    @property
    def caller(self) -> str:
        return self.by or {"person": "a person", "event": "an event", "schedule": "the schedule"}[self.trigger]

    def options(self) -> set[str]:
        """The names of the options that are set. Only some fixes take each."""
        return (self.model_dump(exclude_defaults=True).keys() - _COMMON) | self.extra.keys()

    def option(self, name: str) -> object:
        return self.extra[name] if name in self.extra else getattr(self, name)


class Outcome(NamedTuple):
    """What became of one action, and why."""

    state: State
    detail: str = ""


DONE = Outcome("done")
PAST_THE_CAP = Outcome("refused", "past the cap")
NEEDS_APPROVAL = Outcome("refused", "it needs your approval")


@dataclass(slots=True)
class Action:
    """One change that a fix plans, with the evidence for it. The engine guards it and fills in its outcome."""

    action: str
    target: str
    evidence: str
    key: str = ""
    """The target's identity, which a later holder of its name does not share. Approvals and the cap go by it."""
    weak: bool = False
    """Its evidence is short of proof, so it counts against the cap."""
    voter: str = ""
    """The raft voter that this action takes out."""
    returns: bool = False
    """The voter keeps its seat while it is away, as in a restart."""
    quiet: bool = False
    """It changes nothing that lasts, so it needs no approval and is no news."""
    host: str = ""
    data: Json = field(default_factory=dict)
    """What `apply` needs, and the copy that is stored before it."""
    outcome: State = "planned"
    detail: str = ""

    def __post_init__(self) -> None:
        self.key = self.key or f"{self.action} {self.target}"

    @property
    def awaits_approval(self) -> bool:
        return Outcome(self.outcome, self.detail) in (PAST_THE_CAP, NEEDS_APPROVAL)

    def public(self) -> PublicAction:
        return PublicAction(
            action=self.action,
            target=self.target,
            evidence=self.evidence,
            outcome=self.outcome,
            detail=self.detail,
            weak=self.weak,
            quiet=self.quiet,
            host=self.host,
        )


class Skip(NamedTuple):
    """A target that a fix has looked at and leaves alone."""

    target: str
    reason: str
    host: str = ""


@dataclass(frozen=True)
class Quorum:
    """A raft cluster's voters, as a plan saw them. `leader` is empty if there is none."""

    leader: str
    voters: Mapping[str, bool]
    """Whether each voter is healthy, by id."""


@dataclass(kw_only=True)
class Ending:
    """How a pass ends, and whether another is due. A plan proposes it, and the result has the last word."""

    status: Status = "done"
    message: str = ""
    retry_after: int = 0
    """Seconds until the next pass is due. A refusal or a failure that has it may clear by itself; at 0 it is final."""
    warnings: list[str] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)
    """How a fix sorts the things that it looked at."""
    commands: dict[str, str] = field(default_factory=dict)
    """For a target that was left alone: the command that removes it. It is reported only if the reason ends with it."""

    def ending(self) -> Json:
        """These fields alone, to hand them on."""
        return {own.name: getattr(self, own.name) for own in fields(Ending)}

    def end(self, status: Status, message: str, retry_after: int = 0) -> Self:
        """Keep the worst status with its reason first, and the soonest time to come back."""
        reasons = self.message.split(" | ")
        if SEVERITY.index(status) > SEVERITY.index(self.status):
            self.status = status
            reasons.insert(0, message)
        else:
            reasons.append(message)
        distinct = list(dict.fromkeys(reason for reason in reasons if reason))
        self.message = " | ".join(distinct[:_MOST_REASONS])
        if retry_after:
            self.retry_after = min(self.retry_after or retry_after, retry_after)
        return self

    def wait(self, seconds: int, why: str) -> Self:
        return self.end("waiting", why, seconds)

    def refuse(self, why: str, *, retry_after: int = 0) -> Self:
        return self.end("refused", why, retry_after)


@dataclass
class Plan(Ending):
    """What a fix would do now. Nothing in it happens until the engine's guards have passed it."""

    actions: list[Action] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    population: int = 0
    """How many things of the targets' kind exist; the cap's share is taken of it."""
    quorum: Quorum | None = None
    state: Json | None = None
    """A workflow's next state. It is stored before the actions are taken, and not at all if one is held back."""
    withheld: int = 0
    """How many more weak actions there might be, had every witness answered. The cap counts them too."""
    leases: Sequence[str] = ()
    """Other leases that the actions need. The engine takes them, and then observes and plans again."""
    despite_pause: bool = False
    """A pause does not stop these actions: they back out of cancelled work, or are what a pause calls for."""


class Fix(ABC, Generic[Seen]):
    """One fix for one cluster. Only the engine calls `apply`."""

    name: str
    batch: ClassVar[int] = 1
    """How many actions go between two checks of the pause and the deadline."""
    approves_by_target: ClassVar[bool] = True
    """False for a fix that has no weak evidence and whose steps follow from one another: it takes `--approve` as a
    plain apply."""

    def __init__(self, system: str, cluster: str) -> None:
        self.cluster = cluster
        self.lease = self.raft_lease = f"{system}/{cluster}"

    def batch_size(self, action: str) -> int:
        return self.batch

    def pause_scope(self) -> Scope:
        """A pause of this fix, or of one of these clusters, stops the pass."""
        return Scope(fix=self.name, clusters={self.cluster})

    def waits_for_its_window(self, plan: Plan) -> bool:
        """Whether this plan may be carried out only inside the fix's window, if it has one."""
        return any(action.outcome == "planned" and not action.quiet for action in plan.actions)

    @abstractmethod
    def observe(self) -> Seen: ...

    @abstractmethod
    def plan(self, seen: Seen) -> Plan:
        """Decide from `seen` alone, with no call to anything."""

    @abstractmethod
    def apply(self, actions: Sequence[Action]) -> Sequence[Outcome]:
        """Check each target again, act, and read the result back."""


@dataclass
class Result(Ending):
    """What one pass of one fix did in one cluster."""

    fix: str
    cluster: str
    actions: list[Action] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    work: WorkProgress | None = None
    repeats: str = ""
    """The run that is on record in place of this one, which ended just as it did."""

    def public(self, most: int | None = None) -> PublicResult:
        """Each list is cut to `most` items."""
        public = PublicResult(
            fix=self.fix,
            cluster=self.cluster,
            status=self.status,
            message=self.message,
            retry_after=self.retry_after,
            actions=[action.public() for action in self.actions[:most]],
            skipped=[self._public_skip(skip) for skip in self.skipped[:most]],
            warnings=self.warnings[:most],
            groups={name: members[:most] for name, members in self.groups.items()},
            totals=Totals(
                actions=len(self.actions),
                skipped=len(self.skipped),
                outcomes=dict(Counter(action.outcome for action in self.actions)),
                groups={name: len(members) for name, members in self.groups.items()},
            ),
        )
        if self.work:
            public["work"] = self.work
        return public

    def _public_skip(self, skip: Skip) -> PublicSkip:
        public = PublicSkip(target=skip.target, reason=skip.reason, host=skip.host)
        command = self.commands.get(skip.target)
        if command and skip.reason.endswith(command):
            public["command"] = command
        return public


@dataclass
class Report:
    """One pass of a run, with a result for each fix and cluster. The worst of them is its status."""

    run: str
    mode: Mode
    results: list[Result] = field(default_factory=list)

    @property
    def status(self) -> Status:
        return max((result.status for result in self.results), key=SEVERITY.index, default="done")

    @property
    def why(self) -> str:
        worst = [result for result in self.results if result.status == self.status]
        return "; ".join(f"{result.cluster}: {result.message}" for result in worst)

    @property
    def retry_after(self) -> int:
        return min((result.retry_after for result in self.results if result.retry_after), default=0)

    def public(self, most: int | None = None) -> PublicReport:
        return PublicReport(
            run=self.run,
            mode=self.mode,
            status=self.status,
            retry_after=self.retry_after,
            results=[result.public(most) for result in self.results],
        )


def new_run(now: float) -> str:
    return f"{stamp(now).replace('-', '').replace(':', '')}-{secrets.token_hex(4)}"


def run_time(run: str) -> float:
    """When a run began, rounded down to the second."""
    return datetime.fromisoformat(run.partition("-")[0]).timestamp()
