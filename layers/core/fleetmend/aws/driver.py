"""Hands an unfinished workflow to the state machine, which calls the function again until it ends.

One execution drives each request. Its claim is a lease that it holds only while it waits, so a request that
arrives during a step starts an execution of its own, and is never left to one that is about to end.
"""

import hashlib
import json
import os
import secrets

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import MAX_FAILURES, Json, Report, Request
from fleetmend.core.state import Lease
from fleetmend.core.values import RunId, Strict
from fleetmend.fixes.context import Context

MAX_STEPS = 2000
"""An execution's history holds 25,000 events, and a step makes nine."""
_SLACK = 60


class Step(Strict):
    run: RunId
    request: Request
    count: int = 0
    failures: int = 0

    def after(self, report: Report) -> "Step | None":
        """The next step, if there is one."""
        failures = self.failures + 1 if report.status == "failed" else 0
        if self.request.mode == "plan" or not report.retry_after or failures > MAX_FAILURES:
            return None
        return self.model_copy(update={"count": self.count + 1, "failures": failures})


class Driver:
    def __init__(self, context: Context, fix: str, step: Step) -> None:
        self._context, self._machine = context, os.environ.get("FLEETMEND_MACHINE")
        wish = hashlib.sha256(step.request.model_dump_json(exclude={"trigger"}).encode()).hexdigest()[:16]
        self._lease = Lease(context.store, f"driver/{fix}/{wish}", context.clock, step.run)

    def release(self) -> None:
        self._lease.release()

    def claim(self, delay: int) -> bool:
        """False if another execution is waiting to do the same."""
        return bool(self._machine) and self._lease.take(self._context.clock() + delay + _SLACK)

    def start(self, step: Step, delay: int) -> None:
        # With `Name` left to AWS, a run could not be found in the console.
        name, state = f"{step.run}-{secrets.token_hex(2)}", waiting(step.model_copy(update={"count": 1}), delay)
        try:
            self._context.aws.call(
                "stepfunctions", "start_execution", stateMachineArn=self._machine, name=name, input=json.dumps(state)
            )
        except RemoteError:
            self.release()
            raise


def waiting(step: Step, delay: int) -> Json:
    """The state machine's state while there is more to do."""
    function = os.environ.get("AWS_LAMBDA_FUNCTION_NAME", "")
    return {"status": "waiting", "retry_after": delay, "function": function, "step": step.model_dump(mode="json")}
