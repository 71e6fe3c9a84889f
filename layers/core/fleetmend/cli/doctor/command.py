"""The command: it examines here, or asks a stack's functions to."""

from argparse import Namespace
from contextlib import suppress

from fleetmend.app.commands import with_flags
from fleetmend.app.context import load_context
from fleetmend.app.doctor import Doctor, DoctorAnswer, summary
from fleetmend.cli import render
from fleetmend.cli.doctor import page
from fleetmend.cli.doctor.functions import checks_of, distinct
from fleetmend.cli.place import Place
from fleetmend.cli.signals import exit_status
from fleetmend.core.errors import UsageError

PATIENCE = 60


def doctor(args: Namespace, place: Place) -> int:
    if args.deep:
        return _deep(args, place)
    if args.timeout is not None:
        raise UsageError("--timeout is how long --deep waits for its probe: add --deep, or leave it out")
    if stack := place.stack:
        fixes = stack.deployed(args.fixes or distinct(stack.fixes))
        checks = checks_of(stack, fixes, lambda fix: stack.invoke(fix, {"doctor": True}))
    else:
        here = Doctor(load_context(place.settings), args.fixes)
        here.examine()
        checks = here.checks
    return show_checks(args, place, summary(checks))


def _deep(args: Namespace, place: Place) -> int:
    from fleetmend.cli.doctor.deep import examine_deeply  # It loads the functions' logging, which is slow.

    if args.fixes:
        raise UsageError("--deep follows the whole stack, whose fixes share their rules: name no fix")
    if place.stack is None:
        raise UsageError("--deep follows a probe through a deployed stack: add --stack NAME")
    try:
        with render.progress() as progress:
            answer = examine_deeply(place.stack, patience=args.timeout or PATIENCE, say=progress.show)
    except KeyboardInterrupt as interrupt:
        with suppress(OSError):  # After SIGHUP there may be no terminal.
            advice = "No cluster was changed, and a probe that is on its way needs no clean-up."
            render.say(render.console(errors=True), f"fleetmend: interrupted. {advice}")
        return exit_status(interrupt)
    return show_checks(args, place, answer)


def show_checks(args: Namespace, place: Place, answer: DoctorAnswer) -> int:
    for check in answer["checks"]:
        check["detail"] = with_flags(check["detail"], place.flags)
        check["remedy"] = with_flags(check["remedy"], place.flags)
    if "not_proven" in answer:
        answer["not_proven"] = [with_flags(text, place.flags) for text in answer["not_proven"]]
    if args.json:
        render.as_json(answer)
    else:
        page.checks(answer, render.console())
    return 1 if answer["status"] == "failed" else 0
