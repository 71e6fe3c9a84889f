"""Asks a stack's functions for their checks."""

from collections.abc import Callable, Sequence

from fleetmend.app.doctor import CheckRow, failure, row
from fleetmend.cli.stack import Stack
from fleetmend.core.checks import Finding
from fleetmend.core.errors import FleetmendError
from fleetmend.core.model import Json
from fleetmend.fixes.registry import stored_name_of
from fleetmend.systems.aws import Trouble, refusal_behind, trouble_behind
from fleetmend.systems.calls import each


def distinct(fixes: Sequence[str]) -> list[str]:
    """Two names of one workflow share a role and a network, so one function answers for both."""
    return [fix for fix in fixes if stored_name_of(fix) == fix or stored_name_of(fix) not in fixes]


def checks_of(stack: Stack, fixes: Sequence[str], ask: Callable[[str], Json]) -> list[CheckRow]:
    def of_one(fix: str) -> list[CheckRow]:
        try:
            checks: list[CheckRow] = ask(fix)["checks"]
        except FleetmendError as error:
            checks = [row("function", "invoked", call_failed(stack, error))]
        return [{**check, "subject": f"{fix}: {check['subject']}", "function": fix} for check in checks]

    return [check for checks in each(of_one, fixes) for check in checks]


def call_failed(stack: Stack, error: FleetmendError) -> Finding:
    refusal, trouble = refusal_behind(error), trouble_behind(error)
    if trouble is Trouble.DENIED:
        advice = f"ask for the right lambda:InvokeFunction on the functions {stack.name}-*"
        return Finding("failed", "you may not call it", advice)
    if refusal and refusal.code == "ResourceNotFoundException":
        advice = "deploy the stack once with that system turned off, and once with it on, to create it anew"
        return Finding("failed", "it has been deleted", advice)
    if refusal and refusal.code == "TooManyRequestsException":
        advice = "remove a reserved concurrency of 0 from the function, or raise the account's limit"
        return Finding("failed", "Lambda throttles it", advice)
    if refusal or trouble:
        return failure(error, subject="Lambda")
    advice = (
        "read its log, in the group that the stack's output Logs names. After a timeout, check that its subnets "
        "reach AWS; after a failed import, run: sam build && sam deploy"
    )
    return Finding("failed", str(error), advice)
