"""A deployed stack: its functions do the work, with their own config, network and roles."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

from fleetmend.app.cancel import work_of
from fleetmend.app.plugins import function_of
from fleetmend.app.status import Installation
from fleetmend.cli.render import aside, console
from fleetmend.core.errors import FleetmendError, NothingToRun, RemoteError, UsageError
from fleetmend.core.journal import Journal, reviewed_in
from fleetmend.core.model import SEVERITY, Json, Request, Result
from fleetmend.core.public import PublicReport, PublicResult
from fleetmend.core.settings import Settings
from fleetmend.core.work import fix_of
from fleetmend.fixes.registry import BUILT_IN, all_specs, spec_of
from fleetmend.store import store_for
from fleetmend.systems.aws import Aws
from fleetmend.systems.calls import each

_FUNCTION_TIMEOUT = 200
_NOT_READY = ("ResourceNotReadyException", "ResourceConflictException")
"""With these, Lambda says that it has not run the function."""
_WAKING_SECONDS = 300
_WAKING_PAUSE = 5
_EARLIER_STATUS = (
    "The stack runs an earlier release, which records neither sweeps nor approvals and cannot cancel. "
    "Deploy this version over it."
)


class Stack:
    """The stack of this name, in the account and region of the caller's AWS settings."""

    def __init__(self, name: str) -> None:
        self._aws = Aws()
        try:
            found = self._aws.call("cloudformation", "describe_stacks", StackName=name)["Stacks"][0]
        except RemoteError as error:
            if error.code != "ValidationError":
                raise
            raise UsageError(f"--stack: {self._aws.name} has no stack {name!r}") from None
        outputs = {output["OutputKey"]: output["OutputValue"] for output in found.get("Outputs", ())}
        if not {"Table", "Fixes"} <= outputs.keys():
            raise UsageError(f"--stack: {name} is not a fleetmend stack")
        self.name: str = found["StackName"]
        self.region: str = self._aws.name
        self.fixes: list[str] = outputs["Fixes"].split()[1:]
        self.store = store_for(Settings(table=outputs["Table"]), self._aws.client)
        parameters = {given["ParameterKey"]: given["ParameterValue"] for given in found.get("Parameters", ())}
        self._mode = parameters.get("Mode", "unknown")
        self._earlier: set[str] = set()
        """The fixes whose functions have turned out to be of an earlier release."""
        # A repeated call would be a second run.
        self._aws.client("lambda", read_timeout=_FUNCTION_TIMEOUT, retries={"total_max_attempts": 1})

    def caller(self) -> str:
        """The caller's ARN, or nothing. It is only for the record, so a pause does not wait long for it."""
        try:
            self._aws.client("sts", connect_timeout=2, read_timeout=2, retries={"total_max_attempts": 1})
            return str(self._aws.call("sts", "get_caller_identity")["Arn"])
        except RemoteError:
            return ""

    def installation(self) -> Installation:
        """All functions have the same version, mode and config, so one is asked."""
        unknown = Installation(stack=self.name, version=None, modes=dict.fromkeys(self.fixes, self._mode), problems=[])
        if not self.fixes:
            return unknown
        try:
            about = self._about(self.fixes[0])
        except FleetmendError as error:
            return replace(unknown, problems=[f"The stack's version and config are unknown: {error}"])
        if about is None:
            return replace(unknown, problems=[_EARLIER_STATUS], is_an_earlier_release=True)
        return Installation(
            stack=self.name,
            version=about["version"],
            modes={fix: about["own_modes"].get(fix, about["mode"]) for fix in self.fixes},
            problems=about["problems"],
            windows=about["windows"],
            clusters=about["clusters"],
        )

    def _about(self, fix: str) -> Json | None:
        """None from a function of an earlier release, which refuses the question."""
        try:
            return self.invoke(fix, {"status": True})
        except UsageError:
            return None

    def deployed(self, names: Sequence[str]) -> list[str]:
        for name in names:
            if self._function(name) is None:
                spec_of(name)  # A misspelt name gets a suggestion.
                raise UsageError(f"the stack {self.name} has no {name}; it has: {', '.join(self.fixes) or 'no fix'}")
        return list(dict.fromkeys(names))

    def _function(self, fix: str) -> str | None:
        """A plugin's function may be in a stack of its own, which shares this one's table."""
        return f"{self.name}-{fix}" if fix in self.fixes else function_of(self.store, fix)

    def invoke(self, fix: str, event: object) -> Json:
        answer = self._call_once_awake(fix, event)
        payload: Json = json.load(answer["Payload"])
        if answer.get("FunctionError"):
            raise _error_from(fix, payload)
        return payload

    def _call_once_awake(self, fix: str, event: object) -> Json:
        """Lambda takes the network from an idle function in a VPC. It then refuses calls until that is back."""
        waited = 0
        while True:
            try:
                return self._aws.call("lambda", "invoke", FunctionName=self._function(fix), Payload=json.dumps(event))
            except RemoteError as error:
                if error.code not in _NOT_READY:
                    raise
                if waited >= _WAKING_SECONDS:
                    raise RemoteError(f"{fix} has not become ready, and has run nothing: {error}") from error
            if not waited:
                aside(console(errors=True), f"Lambda is making {fix} ready, which can take a few minutes.")
            time.sleep(_WAKING_PAUSE)
            waited += _WAKING_PAUSE

    def passes(self, names: Sequence[str], request: Request, run: str) -> Callable[[], PublicReport]:
        """The first pass of a workflow also starts the state machine, so the work goes on if this command ends."""
        chosen = self.deployed(self._functions_for(names, request))
        numbers = count()

        def one_pass() -> PublicReport:
            step: Json = {
                "run": run,
                "request": request.model_dump(mode="json", exclude_defaults=True),
                "count": next(numbers),
            }
            if not (names or request.approve or request.cancel or request.undo):
                step["unnamed"] = True
            if len(chosen) == 1:  # Without a thread, which an interrupt would have to wait for.
                answers = [self._step(chosen[0], step)]
            else:
                answers = each(lambda fix: self._step_among_several(fix, step), chosen)
            if not (results := [result for answer in answers for result in answer]):
                raise UsageError(f"the stack {self.name} has no fix and cluster that fit")
            status = max((result["status"] for result in results), key=SEVERITY.index)
            delay = min((result["retry_after"] for result in results if result["retry_after"]), default=0)
            return PublicReport(run=run, mode=request.mode, status=status, retry_after=delay, results=results)

        return one_pass

    def _functions_for(self, names: Sequence[str], request: Request) -> Sequence[str]:
        if request.undo:  # Only the role of a fix that can restore has the rights. Any function can say why not.
            return [spec.name for spec in BUILT_IN if spec.undo and spec.name in self.fixes][:1] or self.fixes[:1]
        if request.cancel:
            return [fix_of(key, work) for key, work in work_of(self.store, request.cancel)]
        if request.approve and not names:
            reviewed = reviewed_in(Journal(self.store).passes(request.approve))
            names = sorted({fix for fix, _ in reviewed} - {"undo"})
        return names or [spec.name for spec in all_specs() if spec.name in self.fixes and spec.sweeps_for(request)]

    def _step(self, fix: str, step: Json) -> list[PublicResult]:
        """A function of an earlier release refuses `by` before it does anything, so it is asked again without."""
        if fix not in self._earlier:
            try:
                return list(self.invoke(fix, {"step": step})["results"])
            except UsageError:
                if self._about(fix) is not None:
                    raise
            self._earlier.add(fix)
        if "cancel" in step["request"]:
            raise UsageError(
                f"the stack {self.name} runs an earlier release, which cannot cancel. "
                "Pause it, deploy this version over it, and then cancel"
            )
        request = {key: value for key, value in step["request"].items() if key != "by"}
        earlier = {"run": step["run"], "request": request, "count": step["count"]}
        return list(self.invoke(fix, {"step": earlier})["results"])

    def _step_among_several(self, fix: str, step: Json) -> list[PublicResult]:
        """A function that fails or lacks the cluster does not stop the others."""
        try:
            return self._step(fix, step)
        except NothingToRun:
            return []
        except (RemoteError, UsageError) as error:
            return [Result(fix, "", status="failed", message=str(error)).public()]


def _error_from(fix: str, payload: Json) -> FleetmendError:
    """Lambda hands on only an error's class name and text. Here it gets its type back."""
    text = str(payload.get("errorMessage"))
    if payload.get("errorType") != "UsageError":
        return RemoteError(f"{fix}: {text}")
    return NothingToRun(f"{fix}: {text}") if text.startswith(NothingToRun.OPENING) else UsageError(f"{fix}: {text}")
