"""The command: it examines here, or asks a stack's functions to."""

from argparse import Namespace

from fleetmend.app.commands import with_flags
from fleetmend.app.context import load_context
from fleetmend.app.doctor import CheckRow, Doctor, DoctorAnswer, failure, row, summary
from fleetmend.cli import render
from fleetmend.cli.doctor.page import checks
from fleetmend.cli.place import Place
from fleetmend.core.errors import FleetmendError, UsageError
from fleetmend.fixes.registry import stored_name_of
from fleetmend.systems.calls import each


def doctor(args: Namespace, place: Place) -> int:
    if args.deep and place.stack is None:
        raise UsageError("--deep follows a probe through a deployed stack: add --stack NAME")
    if (stack := place.stack) is None:
        doctor = Doctor(load_context(place.settings), args.fixes)
        doctor.examine()
        return show_checks(args, place, summary(doctor.checks))

    def ask(fix: str) -> list[CheckRow]:
        try:
            checks: list[CheckRow] = stack.invoke(fix, {"doctor": True})["checks"]
        except FleetmendError as error:
            checks = [row("function", "invoked", failure(error))]
        return [{**check, "subject": f"{fix}: {check['subject']}"} for check in checks]

    # Two names of one workflow share a role and a network, so one function answers for both.
    distinct = [fix for fix in stack.fixes if stored_name_of(fix) == fix or stored_name_of(fix) not in stack.fixes]
    answers = each(ask, stack.deployed(args.fixes or distinct))
    return show_checks(args, place, summary([check for checks in answers for check in checks]))


def show_checks(args: Namespace, place: Place, answer: DoctorAnswer) -> int:
    for check in answer["checks"]:
        check["detail"] = with_flags(check["detail"], place.flags)
        check["remedy"] = with_flags(check["remedy"], place.flags)
    if args.json:
        render.as_json(answer)
    else:
        checks(answer, render.console())
    return 1 if answer["status"] == "failed" else 0
