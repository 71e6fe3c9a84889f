"""The Lambda handler that every fix shares."""

import gc
import json
import os
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from fleetmend.app.context import context_without_config, load_context
from fleetmend.app.notifications import Notifier
from fleetmend.app.runner import run_pass
from fleetmend.aws import events, hooks, modes, probe, queue
from fleetmend.aws.driver import MAX_STEPS, Driver, Step, ended
from fleetmend.aws.pacing import may_read_parameters
from fleetmend.aws.telemetry import Telemetry, logger
from fleetmend.core.context import Context
from fleetmend.core.errors import FleetmendError, UsageError
from fleetmend.core.model import MAX_FAILURES, PLANNED_WAIT, Json, Report, Request, Result
from fleetmend.core.settings import Settings
from fleetmend.core.spec import Spec
from fleetmend.core.values import validated
from fleetmend.core.work import ENDINGS
from fleetmend.fixes.registry import register, spec_of

if TYPE_CHECKING:
    from aws_lambda_powertools.utilities.typing import LambdaContext

REPLY_BYTES = 200_000
RETRY_AFTER_ERROR = 5
HEARTBEAT_EVERY = 10
"""A hook's heartbeat timeout can be as short as 30 seconds."""


class EventFailed(FleetmendError):
    """Lambda counts any returned value as success, so a failed event has to raise."""


def handler_for(fix: str | Spec, *, settings: Settings | None = None) -> Callable[[Any, "LambdaContext"], Json]:
    """The Lambda handler of a fix, given by its name or its spec. By default the settings are the environment's."""
    spec = spec_of(fix) if isinstance(fix, str) else fix
    register(spec)
    spec.load()  # While the function starts, and not inside its first invocation.
    # A sweep makes many objects and few cycles. By default, the collector would walk them all again and again.
    gc.set_threshold(50_000)

    def handler(event: Any, lambda_context: "LambdaContext") -> Json:
        try:
            return _Invocation(spec, settings or Settings.read(os.environ), lambda_context).handle(event)
        except UsageError as error:  # Lambda gives a caller only the name of the class, so it is always this one.
            raise UsageError(str(error)) from error.__cause__

    return handler


def reply(report: Report) -> Json:
    """The report, with its lists cut until it fits."""
    most = 1000
    while len(json.dumps(answer := report.public(most))) > REPLY_BYTES and most:
        most //= 2
    return dict(answer)


class _Invocation:
    def __init__(self, spec: Spec, settings: Settings, lambda_context: "LambdaContext") -> None:
        self.spec, self.fix, self.settings = spec, spec.name, settings
        self.deadline = time.time() + lambda_context.get_remaining_time_in_millis() / 1000
        self.telemetry = Telemetry(settings.stack)
        self._webhook: SecretStr | None = None
        """The config's, once a pass has read that."""
        logger.append_keys(fix=spec.name, request_id=lambda_context.aws_request_id)

    @property
    def notifier(self) -> Notifier:
        on_failure = partial(self.telemetry.failure, "a notification was not sent")
        return Notifier(self.fix, self.settings, on_failure, webhook=self._webhook if self.settings.topic else None)

    @cached_property
    def context(self) -> Context:
        return load_context(self.settings)

    @cached_property
    def without_config(self) -> Context:
        """A config that cannot be read must not stop the retries."""
        return context_without_config(self.settings)

    def handle(self, event: Any) -> Json:
        if events.is_to_keep_awake(event):
            return {}
        try:
            return self.answer(event)
        except FleetmendError as error:
            is_a_workflows_sweep = self.spec.workflow and self.spec.sweeps and events.is_scheduled(event)
            if not (is_a_workflows_sweep and self.settings.stack):
                raise
            # Lambda would make a dead letter of it, though the schedule brings the next sweep anyway.
            self.telemetry.failure("the sweep failed", str(error))
            return ended("failed", str(error))

    def answer(self, event: Any) -> Json:
        keys = event.keys() if isinstance(event, dict) else set()
        if probe.is_probe(event):
            return probe.receive(self.fix, event, self.settings)
        if "probe" in keys:
            from fleetmend.aws.probe_calls import answer_probe

            return answer_probe(self.spec, event, self.settings)
        if "Records" in keys:
            return queue.handle_batch(self.fix, event, self.settings, self._run_from_the_queue)
        if "step" in keys and "doctor" not in keys:  # Before `status`, which the state machine's state has too.
            step = validated(Step, event["step"], "event: step")
            return self.driven(step) if "function" in keys else self.direct(step)
        if keys & {"doctor", "status"}:
            from fleetmend.aws.checkup import answer_doctor, answer_status

            if "doctor" in keys:
                return answer_doctor(self.spec, event, self.settings)
            return answer_status(event, self.settings)
        request = events.request_for(self.fix, event, self.settings.mode)
        states_its_mode = request.trigger == "person" and bool(keys & {"mode", "cancel"})
        return self.direct(modes.first_step(request, self.settings, states_its_mode=states_its_mode))

    def _run_from_the_queue(self, request: Request) -> Report:
        return self.run(modes.first_step(request, self.settings))[0]

    def direct(self, step: Step) -> Json:
        """An event, a console invoke, or a pass that the command asks for."""
        if objection := hooks.why_not_ours(step, self.spec, self.settings):
            return dict(Report(step.run, step.request.mode, [Result(self.fix, "", message=objection)]).public())
        report, following = self.run(hooks.after_heartbeat(step, self.fix, self.settings))
        if following and not step.count:
            driver = Driver(self.without_config, self.fix, following)
            # A claim could outlive a crash before the start, and only a sweep would make up for that.
            if driver.exists if _is_urgent(step) or not self.spec.sweeps else driver.claim(report.retry_after):
                driver.start(following, report.retry_after)
        if report.status == "failed" and step.request.trigger != "person" and not following:
            raise EventFailed(report.why)
        return reply(report)

    def driven(self, step: Step) -> Json:
        """A pass for the state machine, which gets its next state."""
        if objection := hooks.why_not_ours(step, self.spec, self.settings):
            return ended("done", objection)
        driver = Driver(self.without_config, self.fix, step)
        driver.release()
        report, following = self.run(hooks.after_heartbeat(step, self.fix, self.settings))
        if following is None:
            return ended(report.status, report.why)
        if report.retry_after < PLANNED_WAIT:
            self.telemetry.count(WaitSeconds=time.time() - following.since)
        if not driver.claim(report.retry_after):
            self.notifier.notify(report.public(), ended=True, swept=False, had_earlier_passes=True)
        elif following.count < MAX_STEPS:
            return following.waiting(report.retry_after, self.settings.function)
        else:
            driver.start(following, report.retry_after)
        return ended("waiting", "another execution goes on with this")

    def run(self, step: Step) -> tuple[Report, Step | None]:
        """One pass, and the step that follows it in a workflow."""
        # One that fails counts too, or it would also raise the alarm about sweeps that have stopped.
        self.telemetry.count(self.fix, Sweeps=step.request.trigger == "schedule")
        try:
            if _is_urgent(step) and not may_read_parameters(self.without_config):
                report = self._waiting_its_turn(step)
            else:
                step, why_not_run = self._in_its_mode(step)
                report = self._pass(step, why_not_run)
        except FleetmendError as error:
            if step.request.trigger == "person" and isinstance(error, UsageError):
                raise
            if step.awaits_its_mode and not modes.may_be_in_apply_mode(self.fix, self.without_config):
                step = modes.in_mode(step, "plan")
                hooks.release_at_once(step, self.fix, self.settings)
            report = Report(step.run, step.request.mode, [Result(self.fix, "", status="failed", message=str(error))])
            if not _is_urgent(step):
                self.telemetry.record(report)
                self.notifier.notify(report.public(), ended=True, swept=False, had_earlier_passes=False)
                raise
        request = step.request
        if _is_urgent(step):
            _come_back_soon(report, request)
        self.telemetry.record(report)
        following = step.after(report) if self.spec.workflow else None
        if request.mode == "apply" or request.trigger != "person":
            self.notifier.notify(
                report.public(),
                ended=_is_time_to_tell(step, report, following),
                swept=request.trigger != "event" and not (request.options() or request.approve or request.cancel),
                had_earlier_passes=step.count > 0,
            )
        return report, following

    def _waiting_its_turn(self, step: Step) -> Report:
        moving = "joining" if _is_a_launch(step.request) else "leaving"
        waits = Result(self.fix, "").end("waiting", f"many hosts are {moving} at once; this one waits its turn", 1)
        return Report(step.run, step.request.mode, [waits])

    def _in_its_mode(self, step: Step) -> tuple[Step, str]:
        """Reads the config. The text says why the fix does not run at all, or is empty."""
        self._webhook = self.context.config.notify.webhook
        if step.request.trigger == "schedule":
            modes.announce_changes(self.spec, self.context, self.notifier)
        settled, why_not_run = modes.with_its_mode(step, self.fix, self.context)
        if step.awaits_its_mode and settled.request.mode == "plan":
            hooks.release_at_once(settled, self.fix, self.settings)
        is_first_in_its_mode = step.awaits_its_mode or not step.count
        if step.request.hook and settled.request.mode == "apply" and is_first_in_its_mode:
            hooks.take_on(step.request.hook, self.context.store)
        return settled, why_not_run

    def _pass(self, step: Step, why_not_run: str) -> Report:
        if why_not_run:
            return Report(step.run, step.request.mode, [Result(self.fix, "", message=why_not_run)])
        return run_pass(self.context, [self.fix], step.request, step.run, self.deadline)


def _is_urgent(step: Step) -> bool:
    """AWS is taking or launching a host, and will not send the event again."""
    return step.request.mode == "apply" and (step.request.hook is not None or step.request.notice == "spot")


def _is_a_launch(request: Request) -> bool:
    return request.hook is not None and request.hook.transition == "launch"


def _is_time_to_tell(step: Step, report: Report, following: Step | None) -> bool:
    """Whether people hear of this pass as of a run's last."""
    if following:  # A run that holds a host outlasts any number of failures, so they are told while it goes on.
        return step.holds_a_host and following.failures == MAX_FAILURES
    # The queue makes each delivery a run of its own, while the command calls again under the same id.
    command_calls_again = step.request.trigger == "person" and step.again and report.status == "waiting"
    return not command_calls_again


def _come_back_soon(report: Report, request: Request) -> None:
    """An error is tried again, unless it has ended the work. No wait outlasts a heartbeat.

    A join reads its hook's heartbeat timeout and sets its own pace, since hundreds may wait for minutes.
    """
    for result in report.results:
        has_ended = result.work is not None and result.work["phase"] in ENDINGS
        if result.status == "failed" and not result.retry_after and not has_ended:
            result.retry_after = RETRY_AFTER_ERROR
        if not _is_a_launch(request):
            result.retry_after = min(result.retry_after, HEARTBEAT_EVERY)
