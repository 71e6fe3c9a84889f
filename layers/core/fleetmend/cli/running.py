"""`plan`, `apply`, `undo` and `cancel`: one run, followed to its end."""

import shlex
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pydantic import SecretStr

from fleetmend.app.cancel import work_of
from fleetmend.app.commands import WHERE_FLAGS, cancel_command, with_flags
from fleetmend.app.context import load_context
from fleetmend.app.presence import carried_on, follow, stop_following
from fleetmend.app.runner import left_out_of, run_pass
from fleetmend.app.status import UnderWay, under_way
from fleetmend.app.unfinished import is_unfinished
from fleetmend.app.without_aws import LeftOut
from fleetmend.cli import render
from fleetmend.cli.messenger import Messenger
from fleetmend.cli.passes import PASS_SECONDS, needs_another_pass, until_ended
from fleetmend.cli.place import Place
from fleetmend.core.errors import FleetmendError, StoreError, UsageError
from fleetmend.core.journal import Journal
from fleetmend.core.model import Json, Request, new_run
from fleetmend.core.options import request_fields
from fleetmend.core.public import PublicReport
from fleetmend.core.values import validated
from fleetmend.core.work import fix_of
from fleetmend.fixes.registry import all_specs, is_workflow, options_of

CLEAN_UP_TIMEOUT = 900
WORKFLOW_TIMEOUT = 86400


def _request(args: Namespace) -> Request:
    given = vars(args)
    # The other commands have no fix's options, and a plugin that hangs while it loads must not hold up a cancel.
    options = options_of(all_specs()) if args.command in ("plan", "apply") else []
    fields = {key: given[key] for key in ("cluster", "approve", "undo", "cancel") if given.get(key) is not None}
    fields["outside_window"] = given.get("outside_window", False)
    fields |= request_fields(options, {option.name: given.get(option.key) for option in options})
    return validated(Request, {"mode": "plan" if args.command == "plan" else "apply", **fields}, "arguments")


def apply_command(args: Namespace) -> str:
    """A `plan` as it was typed, turned into the command that carries it out. Empty for any other command."""
    if args.command != "plan":
        return ""
    words = ["fleetmend", *args.typed]
    at = next(at for at, word in enumerate(words) if word == "plan" and words[at - 1] not in WHERE_FLAGS)
    return shlex.join([*words[:at], "apply", *words[at + 1 :]])


@dataclass(frozen=True)
class RunAnswer:
    """A run's report, and what the command shows beside it."""

    report: PublicReport
    under_way: UnderWay | None = None
    """Only for a plan."""
    cancel: str | None = None
    """The run that this one cancels."""
    left_out: Sequence[LeftOut] = ()

    def public(self) -> Json:
        answer: Json = dict(self.report)
        if self.under_way:
            answer.update(self.under_way)
        if self.cancel:
            answer["cancel"] = self.cancel
        if self.left_out:
            answer["left_out"] = self.left_out
        return answer


class Run:
    """One run of the command."""

    def __init__(self, args: Namespace, place: Place) -> None:
        request = _request(args)
        self._request = request.model_copy(update={"by": place.caller()})
        self._id = new_run(time.time())
        self._place = place
        self._fixes = args.fixes
        workflow = request.cancel or any(map(is_workflow, args.fixes))
        usual = WORKFLOW_TIMEOUT if workflow else CLEAN_UP_TIMEOUT
        self._timeout = usual if args.timeout is None else args.timeout
        self._announced: set[str] = set()
        self._left_out: list[LeftOut] = []
        self._webhook: SecretStr | None = None
        self._is_following = False

    def to_its_end(self) -> RunAnswer:
        stack = self._place.stack
        if self._request.cancel:
            self._refuse_ended_work(self._request.cancel)
        through_stack = stack.passes(self._fixes, self._request, self._id) if stack else None
        with render.progress() as progress, self._messenger(progress) as messenger, self._following():

            def one_pass() -> PublicReport:
                report = through_stack() if through_stack else self._local_pass(progress)
                self._name_cancel_command(report, progress)
                if any(map(needs_another_pass, report["results"])):
                    self._tell(messenger, report, ended=False)
                return report

            report = until_ended(one_pass, self._timeout, progress.waiting, self.how_to_go_on)
            self._tell(messenger, report, ended=True)
        if stack:  # The state machine may have taken some of the steps.
            report = Journal(stack.store).whole(report)
        if self._request.mode == "plan":
            with suppress(FleetmendError):  # A store that fails has failed the plan, which says so.
                now = under_way(self._place.store, self._place.flags)
                return RunAnswer(report, under_way=now, left_out=self._left_out)
        return RunAnswer(report, cancel=self._request.cancel, left_out=self._left_out)

    def how_to_go_on(self) -> str:
        """For a command that ends before its work does. It asks the store, as a pass may have been cut short."""
        unfinished: list[str] = []
        with suppress(FleetmendError):
            found = work_of(self._place.store, self._request.cancel or self._id)
            unfinished = [work.run for _, work in found if not work.ended]
        if not unfinished:
            return ""
        if self._place.stack:
            advice = "The work is unfinished, and the stack goes on with it. To watch it, run `fleetmend status`."
        else:
            advice = "The work is unfinished, and stays as it is. To go on with it, run the same command again."
            with suppress(FleetmendError):
                fixes = {fix_of(key, work) for key, work in found if not work.ended}
                if fixes <= carried_on(self._place.store, time.time()):
                    advice = "The work is unfinished, and `serve` goes on with it. To watch it, run `fleetmend status`."
        if not self._request.cancel:
            # Only this run's own id reaches all the work that it joined, if different runs began that.
            run = self._id if len(set(unfinished)) > 1 else unfinished[0]
            advice += f" To cancel it: {cancel_command(run)}"
        return with_flags(advice, self._place.flags)

    def _local_pass(self, progress: render.Progress) -> PublicReport:
        context = load_context(self._place.settings)
        context.progress = progress.show
        context.flags = self._place.flags
        request = self._request
        self._webhook = context.config.notify.webhook
        if not (self._fixes or request.approve or request.cancel or request.undo):
            self._left_out = left_out_of(request, context)
        self._keep_serve_aside(PASS_SECONDS)
        report = run_pass(context, self._fixes, request, self._id, time.time() + PASS_SECONDS)
        if report.retry_after:
            self._keep_serve_aside(report.retry_after + PASS_SECONDS)
        return report.public()

    def _keep_serve_aside(self, seconds: float) -> None:
        if self._request.mode == "apply":
            with suppress(StoreError):  # The pass meets the same error, and reports it.
                follow(self._place.store, self._id, until=time.time() + seconds)
                self._is_following = True

    @contextmanager
    def _following(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._is_following:
                with suppress(StoreError):  # It expires by itself.
                    stop_following(self._place.store, self._id)

    def _messenger(self, progress: render.Progress) -> Messenger:
        return Messenger(self._place, on_failure=lambda why: progress.say(f"A notification was not sent: {why}"))

    def _tell(self, messenger: Messenger, report: PublicReport, *, ended: bool) -> None:
        """A stack tells of its own runs, and a plan that a person asks for is no news."""
        request = self._request
        if self._webhook and request.mode == "apply":
            swept = not (request.options() or request.approve or request.cancel or request.undo)
            messenger.tell(report, self._webhook, ended=ended, swept=swept)

    def _refuse_ended_work(self, run: str) -> None:
        """To cancel twice is no error."""
        works = [work for _, work in work_of(self._place.store, run)]
        if all(work.ended and work.state.phase != "cancelled" for work in works):
            raise UsageError(f"run {run} has no work to cancel: it has ended, in the phase {works[0].state.phase}")

    def _name_cancel_command(self, report: PublicReport, progress: render.Progress) -> None:
        if self._request.mode == "plan" or self._request.cancel:
            return
        for result in filter(is_unfinished, report["results"]):
            if (run := result["work"]["run"]) not in self._announced:
                self._announced.add(run)
                progress.say(with_flags(f"To cancel {result['fix']}: {cancel_command(run)}", self._place.flags))
