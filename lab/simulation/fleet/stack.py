"""Calls the product as Lambda, the state machine and the command do, each with its own retries."""

import json
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace

from fleetmend.app import runner
from fleetmend.app.context import load_context
from fleetmend.aws.runtime import handler_for
from fleetmend.core.errors import FleetmendError
from fleetmend.core.model import MAX_FAILURES, Request, new_run
from fleetmend.core.settings import Settings
from fleetmend.core.state import Pause, unpack
from fleetmend.core.values import stamp
from lab.simulation.fleet.calls import DRAIN, ROLL, WORKFLOWS, Call
from lab.simulation.fleet.groups import Hold
from lab.simulation.fleet.setup import FUNCTION_TIMEOUT
from lab.simulation.hosts.run import Crash
from lab.simulation.story import broken

LAMBDA_RETRIES = (60, 120)
MACHINE_RETRIES = tuple(2**attempt for attempt in range(1, 9))
LAMBDA = SimpleNamespace(aws_request_id="simulated", get_remaining_time_in_millis=lambda: FUNCTION_TIMEOUT * 1000)

_handler = cache(handler_for)


@dataclass(eq=False, kw_only=True)
class Caller:
    """Something that will call a fix. `subject` is the instance that a drain is about."""

    fix: str
    subject: str = ""
    due: float
    hold: Hold | None = None
    failures: int = 0


@dataclass(eq=False, kw_only=True)
class Delivery(Caller):
    """An event, or an invoke from the console."""

    event: dict


@dataclass(eq=False, kw_only=True)
class Execution(Caller):
    """The state machine's."""

    state: dict


@dataclass(eq=False, kw_only=True)
class Command(Caller):
    """`fleetmend apply` or `fleetmend cancel`, run locally on the stack's store."""

    request: Request
    run: str


@dataclass(frozen=True)
class Work:
    """A row of `fleetmend status`."""

    fix: str
    began_as: str
    subject: str
    run: str
    phase: str


class Stack:
    """`pace` is the shortest wait between two passes: a longer one stands for many passes that find nothing new."""

    def __init__(self, world, judge, edges, tally):
        self.world = world
        self.story = world.story
        self.judge = judge
        self.edges = edges
        self.tally = tally
        self.callers = []
        self.running = {}
        self.given_up = set()
        self.pace = 1
        self.paused = False
        self.reports = []
        self._active = []
        self._stored = {}
        self.handlers = {fix: _handler(fix) for fix in WORKFLOWS}
        edges.on_execution = self._start_execution
        edges.on_report = self._read_report

    def deliver(self, fix, event, *, after=0, hold=None):
        detail = event.get("detail", {})
        subject = detail.get("EC2InstanceId") or detail.get("instance-id", "")
        self.callers.append(Delivery(fix=fix, subject=subject, due=self.story.now + after, hold=hold, event=event))

    def command(self, fix, subject="", *, after=0, **fields):
        """Returns the run's id."""
        request = Request(mode="apply", by="an operator", **fields)
        now = self.story.now
        self.story.tell(f"an operator runs {fix} with {fields}")
        self.callers.append(Command(fix=fix, subject=subject, due=now + after, request=request, run=new_run(now)))
        return self.callers[-1].run

    def interrupt(self, command):
        self.story.tell(f"an operator interrupts the command for {command.fix}")
        self.callers.remove(command)
        self._give_up(command)

    def pause(self, paused):
        self.story.tell(f"an operator {'pauses' if paused else 'resumes'}")
        pause = Pause(self.edges.store)
        self.paused = paused
        pause.set("simulated", stamp(self.story.now)) if paused else pause.clear()
        for call in self.judge.calls:
            call.paused = True

    def next_due(self):
        return min(self.callers, key=lambda caller: caller.due, default=None)

    def is_late_for(self, hold):
        """Invocations run one after another here, so a slow one can make another miss its heartbeat."""
        return any(caller.hold is hold and caller.due < self.story.now for caller in self.callers)

    def call(self, caller):
        """One invocation, and whatever its caller does next."""
        call = Call(
            function=caller.fix,
            began=self.story.moment,
            time=self.story.now,
            hold=caller.hold,
            by_hand=isinstance(caller, Command),
            paused=self.paused,
        )
        self.callers.remove(caller)
        self._active.append(caller)
        self.judge.begin(call)
        try:
            wait = self._invoke(caller)
        except (Crash, FleetmendError) as error:
            self.story.tell(f"{_named(caller)} ends with {error!r}")
            wait = self._retry(caller, error)
        self._read_work()
        self.judge.end(call)
        self._active.pop()
        if wait:
            caller.due = max(self.story.now + wait, call.time + self.pace)
            self.callers.append(caller)

    def _invoke(self, caller):
        """The seconds until the next call, or 0."""
        match caller:
            case Delivery():
                self.handlers[caller.fix](caller.event, LAMBDA)
                return 0
            case Execution():
                caller.state = json.loads(json.dumps(self.handlers[caller.fix](caller.state, LAMBDA)))
                caller.failures = 0
                if caller.state["status"] in ("failed", "refused") and not caller.state["retry_after"]:
                    self._give_up(caller)
                return caller.state["retry_after"]
            case Command():
                return self._one_pass(caller)

    def _one_pass(self, command):
        request = command.request
        now = self.story.now
        if WORKFLOWS.get(command.fix) == DRAIN and not request.cancel:
            host = self.world.hosts[command.subject]
            host.deadlines.setdefault("by hand", now + self.world.setup.drain_deadline)
            self.judge.drained_by_hand(host, command.fix)
        names = [] if request.cancel else [command.fix]
        report = runner.run_pass(load_context(Settings()), names, request, command.run, now + FUNCTION_TIMEOUT)
        command.failures = command.failures + 1 if report.status == "failed" else 0
        over = report.status == "refused" or command.failures > MAX_FAILURES or command.fix not in self.handlers
        if over or not report.retry_after:
            if report.status != "done":
                self._give_up(command)
            return 0
        return report.retry_after

    def _retry(self, caller, error):
        """A crash is a timeout, or else sudden, as when the memory runs out."""
        retries = {Delivery: LAMBDA_RETRIES, Execution: MACHINE_RETRIES, Command: ()}[type(caller)]
        if caller.failures >= len(retries):
            self._give_up(caller)
            return 0
        caller.failures += 1
        hangs = isinstance(error, Crash) and self.world.random.random() < 0.3
        return retries[caller.failures - 1] + (FUNCTION_TIMEOUT if hangs else 0)

    def _give_up(self, caller):
        """A person sees that, and must repeat or cancel the work."""
        self.given_up.add((WORKFLOWS.get(caller.fix), caller.subject))

    def _start_execution(self, state):
        starter = self._active[-1]
        due = self.story.now + max(state["retry_after"], self.pace)
        self.callers.append(
            Execution(fix=starter.fix, subject=starter.subject, due=due, hold=starter.hold, state=state)
        )

    def _read_report(self, report):
        self.reports.append(report)
        for result in report.results:
            if "unexpected" in result.message:
                raise broken("unexpected", result.message)
            self.tally[f"a pass of {result.fix}"] += 1
            self.tally.update(f"{action.action}: {action.outcome}" for action in result.actions)
            phase = result.work["phase"] if result.work else "-"
            self.story.tell(f"  {_named(self._active[-1])} [{phase}] {result.status}: {result.message}")

    def _read_work(self):
        """From the store, since a crash can swallow the report that tells of a beginning or an ending."""
        for key, raw in list(self.edges.store.spaces.get("work", {}).items()):
            fix, _, subject = [*key.split("/", 2), "", ""][:3]
            if fix not in WORKFLOWS or self._stored.get(key) is raw:
                continue
            self._stored[key] = raw
            stored = unpack(raw)
            if "version" not in stored:
                continue
            work = Work(fix, stored.get("began_as") or fix, subject, stored["run"], stored["state"]["phase"])
            ended = stored["ended"]
            if self.running.get(key) == work or (ended and self._stored.get((key, "ended")) == ended):
                continue
            if work.phase == "cancelled" and key in self.running and self.running[key].phase == "released":
                work = replace(work, phase="done")  # It was let go, so putting it back is the job of its return.
            self.running[key] = work
            self.tally[f"{fix}: {work.phase}"] += 1
            if ended:
                self._stored[key, "ended"] = ended
                self._ended(self.running.pop(key), " ".join([ended["message"], *ended["warnings"]]))
        self.judge.ownership.rolling = any(work.fix == ROLL for work in self.running.values())

    def _ended(self, work, report):
        self.given_up.discard((work.fix, work.subject))
        if work.subject:
            self.world.hosts[work.subject].deadlines.pop("by hand", None)
        self.judge.work_ended(work.fix, work.subject, work.phase, report)


def _named(caller):
    about = f" {int(caller.subject[2:], 16)}" if caller.subject else ""
    cancels = " (cancel)" if isinstance(caller, Command) and caller.request.cancel else ""
    return f"{type(caller).__name__.lower()} of {caller.fix}{about}{cancels}"
