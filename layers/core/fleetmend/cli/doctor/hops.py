"""Sends one probe on its ways, and times each hop. No time is the difference between two machines' clocks."""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from fleetmend.app.doctor import CheckRow, row
from fleetmend.aws import probe
from fleetmend.aws.probe_calls import Ask
from fleetmend.cli.doctor.deployment import Deployment, could_not_check, needing
from fleetmend.cli.doctor.functions import call_failed
from fleetmend.cli.doctor.rules import Rule, Target
from fleetmend.cli.stack import Stack
from fleetmend.core.checks import Finding
from fleetmend.core.errors import FleetmendError, RemoteError
from fleetmend.core.model import Json
from fleetmend.core.values import chunks
from fleetmend.core.wording import span
from fleetmend.systems.calls import each, settle

LOOK_EVERY = 0.1
"""Seconds between two looks at the table, and so the precision of a rule's time."""
_EVENTS_IN_A_CALL = 10
_OUTCOMES = ("ExecutionSucceeded", "TaskFailed", "ExecutionFailed", "ExecutionAborted", "ExecutionTimedOut")


class Hops:
    """One probe. `patience` is how many seconds the rules get, and then the state machine."""

    def __init__(self, stack: Stack, deployment: Deployment, *, patience: float) -> None:
        self.id = secrets.token_hex(8)
        self.answering: set[str] = set()
        """The fixes whose functions have taken a direct call."""
        self.noting: set[str] = set()
        """Those that could also write to the table."""
        self._stack = stack
        self._deployment = deployment
        self._patience = patience
        self._unfinished: set[str] = set()
        """Executions."""

    def ask(self, fix: str, ask: Ask) -> Json:
        return self._stack.invoke(fix, {"probe": {"id": self.id, "ask": ask}})

    def to_functions(self) -> list[CheckRow]:
        return [check for checks in each(self._to_function, self._stack.fixes) for check in checks]

    def _to_function(self, fix: str) -> list[CheckRow]:
        began = time.monotonic()
        try:
            (table,) = self.ask(fix, "note")["checks"]
        except FleetmendError as error:
            return [row("function", fix, call_failed(self._stack, error))]
        self.answering.add(fix)
        if table["status"] == "ok":
            self.noting.add(fix)
        return [row("function", fix, Finding("ok"), seconds=time.monotonic() - began), table]

    def through_rules(self, rules: Sequence[Rule]) -> list[CheckRow]:
        rules = [rule for rule in rules if rule.awaited]
        try:
            arrived = self._wait(rules, sent=self._send(rules))
        except FleetmendError as error:
            return [could_not_check("rule", rule.name, error) for rule in rules]
        checks, waits = [], []
        for rule in rules:
            for target in rule.awaited:
                if (rule.name, target.fix) not in arrived:
                    checks.append(row(rule.subject, f"to {target.fix}", self._lost(target)))
                    continue
                seconds, queued = arrived[rule.name, target.fix]
                checks.append(row(rule.subject, f"to {target.fix}", Finding("ok"), seconds=seconds))
                if queued is not None:
                    waits.append(row("wait in queue", f"of {target.fix}", Finding("ok", rule.subject), seconds=queued))
        return checks + waits

    def _send(self, rules: Sequence[Rule]) -> dict[str, float]:
        """When each rule's probe was sent."""
        sent: dict[str, float] = {}
        for some in chunks(rules, _EVENTS_IN_A_CALL):
            sent |= dict.fromkeys((rule.name for rule in some), time.monotonic())
            entries = [
                {
                    "EventBusName": rule.bus,
                    "Source": probe.SOURCE,
                    "DetailType": probe.DETAIL_TYPE,
                    "Detail": json.dumps({"id": self.id, "rule": rule.name}),
                }
                for rule in some
            ]
            for entry in self._deployment.call("events", "put_events", Entries=entries)["Entries"]:
                if code := entry.get("ErrorCode"):
                    raise RemoteError(
                        f"EventBridge did not take the probe: {code}: {entry.get('ErrorMessage')}", code=code
                    )
        return sent

    def _wait(self, rules: Sequence[Rule], sent: dict[str, float]) -> dict[tuple[str, str], tuple[float, float | None]]:
        """By rule and fix: the seconds until its note was seen here, and how many of them it spent in a queue."""
        awaited = {(rule.name, target.fix) for rule in rules for target in rule.awaited}
        arrived: dict[tuple[str, str], tuple[float, float | None]] = {}
        deadline = time.monotonic() + self._patience
        while awaited and time.monotonic() < deadline:
            time.sleep(LOOK_EVERY)
            with needing("dynamodb", "query"):
                notes = probe.arrivals(self._stack.store, self.id)
            for note in notes:
                if (way := (note["rule"], note["fix"])) in awaited:
                    awaited.remove(way)
                    arrived[way] = (time.monotonic() - sent[note["rule"]], note["queued"])
        return arrived

    def _lost(self, target: Target) -> Finding:
        detail = f"the probe did not arrive within {span(self._patience)}, although the rule's settings are right"
        if target.queue_url:
            count = f"sqs get-queue-attributes --queue-url {target.queue_url} --attribute-names All"
            advice = (
                "a long sweep or a backlog may be ahead of it, so try a longer --timeout. "
                f"To see how much waits, {self._deployment.run_aws(count)}"
            )
        else:
            advice = (
                "try again with a longer --timeout, and look in CloudWatch at the rule's FailedInvocations and at "
                "the function's Throttles"
            )
        return Finding("failed", detail, advice)

    def through_machine(self, fixes: Sequence[str]) -> list[CheckRow]:
        """Each of these functions starts an execution, which calls that function back."""
        try:
            started = each(self._start, fixes)
            deadline = time.monotonic() + self._patience
            return [
                check
                for fix, answer in zip(fixes, started, strict=True)
                for check in self._follow(fix, answer, deadline)
            ]
        finally:
            self._stop_unfinished()

    def _start(self, fix: str) -> Json:
        try:
            answer = self.ask(fix, "start-machine")
        except FleetmendError as error:
            return {"checks": [row("function", fix, call_failed(self._stack, error))]}
        if "execution" in answer:
            self._unfinished.add(answer["execution"])
        return answer

    def _follow(self, fix: str, answer: Json, deadline: float) -> Iterator[CheckRow]:
        yield from answer["checks"]
        if not (execution := answer.get("execution")):
            return
        read = partial(
            self._deployment.pages, "stepfunctions", "get_execution_history", "events", executionArn=execution
        )
        try:
            history = settle(read, lambda events: _outcome(events) is not None, deadline - time.monotonic())
        except FleetmendError as error:
            self._unfinished.remove(execution)  # For all that is known, it has succeeded.
            yield could_not_check("state machine", f"to {fix}", error)
            return
        outcome = _outcome(history)
        if outcome and outcome["type"] == "ExecutionSucceeded":
            self._unfinished.remove(execution)
            seconds = (outcome["timestamp"] - history[0]["timestamp"]).total_seconds()
            yield row("state machine", f"to {fix}", Finding("ok"), seconds=seconds)
        else:
            yield row("state machine", f"to {fix}", self._machine_failed(outcome))

    def _machine_failed(self, outcome: Json | None) -> Finding:
        look = f"open the newest executions of {self._deployment.outputs['StateMachine']} in the Step Functions console"
        if outcome is None:
            return Finding("failed", f"the execution did not end within {span(self._patience)}", look)
        details = outcome.get("taskFailedEventDetails") or outcome.get("executionFailedEventDetails") or {}
        error = f"{details.get('error', outcome['type'])}: {details.get('cause', '')}"
        if "AccessDenied" in error or "States.Permissions" in error:  # Step Functions has the cause only as text.
            role = self._deployment.outputs["MachineRoleArn"]
            advice = f"allow lambda:InvokeFunction in {role}, and in its permissions boundary if it has one"
            return Finding("failed", "the state machine's role may not call the function", advice)
        return Finding("failed", f"the execution failed: {error[:300]}", look)

    def _stop_unfinished(self) -> None:
        """Left alone, each would try again for minutes, and then set off the alarm for failed workflows."""
        for execution in sorted(self._unfinished):
            with suppress(FleetmendError):  # It may have ended meanwhile.
                self._deployment.call("stepfunctions", "stop_execution", executionArn=execution, cause="only a probe")

    def to_people(self) -> list[CheckRow]:
        """One function is asked once, so that nobody gets a second notification."""
        sender = next((fix for fix in self._stack.fixes if fix in self.answering), None)
        if sender is None:
            return []
        try:
            return list(self.ask(sender, "notify")["checks"])
        except FleetmendError as error:
            return [row("test notification", f"from {sender}", call_failed(self._stack, error))]


def _outcome(history: Sequence[Json]) -> Json | None:
    return next((event for event in history if event["type"] in _OUTCOMES), None)
