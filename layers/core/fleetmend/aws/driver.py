"""Hands an unfinished workflow to the state machine, which calls the function again until it ends.

One execution drives each request. Its claim is a lease that it holds only while it waits, so a request that
arrives during a step starts an execution of its own, and is never left to one that is about to end.
"""

import hashlib
import json
import secrets
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic import Field

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError, StoreError
from fleetmend.core.model import HOOK_LIMIT, MAX_FAILURES, PLANNED_WAIT, Json, Report, Request, new_run
from fleetmend.core.state import Lease
from fleetmend.core.values import RunId, Strict
from fleetmend.moved import superseded_in

if not TYPE_CHECKING:
    __getattr__ = superseded_in(__name__)

MAX_STEPS = 2000
"""An execution's history holds 25,000 events, and a step makes nine."""
_SLACK = 60


class Step(Strict):
    """One pass of a run, as the state machine or the command asks for it."""

    run: RunId
    request: Request
    count: int = 0
    failures: int = 0
    again: bool = True
    """The caller will ask for another pass if this one is waiting."""
    reason: str = ""
    since: float = 0
    """Since when the run has waited for that reason."""
    awaits_its_mode: bool = Field(False, exclude_if=lambda awaits: not awaits)
    """The config may give the fix another mode than the request has, and has not been read yet."""
    unnamed: bool = Field(False, exclude_if=lambda unnamed: not unnamed)
    """The command has named no fix. An earlier release refuses these two keys, so their defaults are left out."""

    @classmethod
    def first(cls, request: Request) -> "Step":
        return cls(run=new_run(time.time()), request=request, again=False)

    @property
    def holds_a_host(self) -> bool:
        """Then no number of errors ends the run, since nothing else would answer the hook."""
        request = self.request
        if request.mode == "plan" or request.hook is None or request.notice == "lapsed":
            return False
        return request.noticed is None or time.time() < request.noticed + HOOK_LIMIT

    def after(self, report: Report) -> "Step | None":
        """The next step, if there is one."""
        # One cluster that has failed for good must not end the run for another that is still at work.
        failing = all(result.status == "failed" for result in report.results if result.retry_after)
        failures = self.failures + 1 if failing else 0
        reason = report.why[:200]
        if self.request.mode == "plan" or not report.retry_after or (failures > MAX_FAILURES and not self.holds_a_host):
            return None
        since = self.since if reason == self.reason else time.time()
        if report.retry_after >= PLANNED_WAIT:  # Or the last seconds before a window opens would look like a long wait.
            since = time.time() + report.retry_after
        return self.model_copy(update={"count": self.count + 1, "failures": failures, "reason": reason, "since": since})

    def waiting(self, delay: int, function: str) -> Json:
        """The state machine's state, which has it call the function with this step after the delay."""
        return {"status": "waiting", "retry_after": delay, "function": function, "step": self.model_dump(mode="json")}


class Driver:
    """Starts the execution for one request, unless another already waits to do the same."""

    def __init__(self, context: Context, fix: str, step: Step) -> None:
        self._context, self._machine = context, context.settings.state_machine
        self._lease = Lease(context.store, f"driver/{fix}/{_identity(step.request)}", context.clock, step.run)

    @property
    def exists(self) -> bool:
        """There is no state machine outside a stack."""
        return bool(self._machine)

    def release(self) -> None:
        with suppress(StoreError):  # It expires by itself.
            self._lease.release()

    def claim(self, delay: int) -> bool:
        """False if another execution is waiting to do the same."""
        try:
            return self.exists and self._lease.take(self._context.clock() + delay + _SLACK)
        except StoreError:  # Two executions do no harm, and none would leave the work undone.
            return True

    def start(self, step: Step, delay: int) -> None:
        name = f"{step.run}-{secrets.token_hex(2)}"
        state = step.model_copy(update={"count": 1}).waiting(delay, self._context.settings.function)
        try:
            self._context.aws.call(
                "stepfunctions", "start_execution", stateMachineArn=self._machine, name=name, input=json.dumps(state)
            )
        except RemoteError:
            self.release()
            raise


def _identity(request: Request) -> str:
    """Running executions hold leases under this name, so the fields that later releases added stay out of it."""
    left_out: Json = {"trigger": True, "id": True, "node": True, "by": True, "hook": {"metadata"}}
    left_out |= {name: True for name in ("cancel", "extra") if not getattr(request, name)}
    return hashlib.sha256(request.model_dump_json(exclude=left_out).encode()).hexdigest()[:16]


def ended(status: str, message: str) -> Json:
    """The state that ends an execution."""
    return {"status": status, "retry_after": 0, "message": message[:2000]}
