"""The commands."""

import os
import sys
import time
import uuid
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from fleetmend.app.commands import with_flags
from fleetmend.app.doctor import DoctorAnswer
from fleetmend.app.plugins import function_of
from fleetmend.app.schema import config_schema
from fleetmend.app.status import status, this_command
from fleetmend.aws.events import MAX_EVENT_BYTES, loads
from fleetmend.cli import history, render, render_status
from fleetmend.cli.arguments import parse
from fleetmend.cli.doctor.command import doctor, show_checks
from fleetmend.cli.passes import PASS_SECONDS
from fleetmend.cli.pause import pause, resume
from fleetmend.cli.place import Place, flags_of
from fleetmend.cli.running import Run, RunAnswer, apply_command
from fleetmend.cli.signals import exit_status, stoppable
from fleetmend.core.errors import FleetmendError, UsageError
from fleetmend.core.journal import Journal
from fleetmend.core.public import PublicReport
from fleetmend.core.settings import Settings
from fleetmend.core.values import decoded
from fleetmend.fixes.registry import find, spec_of

EXIT = {"done": 0, "waiting": 0, "failed": 1, "refused": 3}


def main(argv: list[str] | None = None) -> int:
    args = parse(argv)
    flags = flags_of(stack=args.stack, config=args.config, state_file=args.state_file, region=args.region)
    if args.region:
        os.environ["AWS_REGION"] = args.region  # Every AWS client of this process goes by it.
    try:
        place = Place(stack=args.stack, flags=flags, settings=_settings(args))
        with stoppable():
            return _COMMANDS[args.command](args, place)
    except FleetmendError as error:
        problem = with_flags(str(error), flags)
        render.aside(render.console(errors=True), f"fleetmend: {problem}")
        if args.json:
            render.as_json({"status": "failed", "error": problem})
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as interrupt:
        return _interrupted(interrupt)


def _settings(args: Namespace) -> Settings:
    settings = Settings.read(os.environ)
    if args.config is not None:
        if not args.config.strip():
            raise UsageError("--config: has no value")
        settings = replace(settings, config=args.config.strip())
    if args.stack is not None and (args.config or not args.stack.strip()):
        raise UsageError("--stack takes a name, and no --config: a stack has its own")
    if args.state_file is not None:
        if args.stack is not None or not args.state_file.strip():
            raise UsageError("--state-file takes a path, and no --stack: a stack has its own state")
        settings = replace(settings, state_file=Path(args.state_file), table="")
    for spec in map(find, vars(args).get("fixes", ())):
        if spec and spec.when_named:
            settings = spec.when_named(settings)
        if spec and len(spec.systems) == 1:
            settings = replace(settings, named_systems=settings.named_systems | set(spec.systems))
    return settings


def _interrupted(interrupt: KeyboardInterrupt, advice: str = "") -> int:
    with suppress(OSError):  # After SIGHUP there may be no terminal.
        render.aside(
            render.console(errors=True), f"fleetmend: interrupted. {advice or 'The same command goes on from here.'}"
        )
    return exit_status(interrupt)


def _show_run(args: Namespace, place: Place, answer: RunAnswer) -> int:
    # A stack of an earlier release suggests its commands without --stack. What the state machine gets has no results.
    for result in answer.report.get("results", ()):
        result["message"] = with_flags(result["message"], place.flags)
    if args.json:
        render.as_json(answer.public())
    else:
        render.report(answer.report, render.console(), place.flags, cancelling=answer.cancel is not None)
        render.left_out(answer.left_out, render.console())
        if answer.under_way:
            render_status.under_way(answer.under_way, render.console(), place.flags)
        render.ending(answer.report, render.console(), place.flags, apply_command=apply_command(args))
    return EXIT[answer.report["status"]]


def _run(args: Namespace, place: Place) -> int:
    run = Run(args, place)
    try:
        answer = run.to_its_end()
    except KeyboardInterrupt as interrupt:
        return _interrupted(interrupt, run.how_to_go_on())
    return _show_run(args, place, answer)


def _init(args: Namespace, place: Place) -> int:
    from fleetmend.cli.init.command import show, write_files  # It loads YAML, which a command may do without.

    try:
        answer = write_files(args, place.settings.environ)
    except KeyboardInterrupt as interrupt:
        return _interrupted(interrupt, "Nothing was written.")
    if args.json:
        render.as_json(answer)
    else:
        show(answer)
    return 0


def _serve(args: Namespace, place: Place) -> int:
    from fleetmend.cli.serve.command import serve  # It loads a library that no other command needs.

    return serve(args, place)


def _status(args: Namespace, place: Place) -> int:
    store = place.store
    answer = status(store, place.stack.installation() if place.stack else this_command(place.settings), place.flags)
    if args.json:
        render.as_json(answer)
    else:
        render_status.status(answer, render.console(), place.flags)
    return 0


class LocalContext:
    """The part of Lambda's context object that the handlers use."""

    def __init__(self, seconds: float = PASS_SECONDS) -> None:
        self.aws_request_id = str(uuid.uuid4())
        self._deadline = time.time() + seconds

    def get_remaining_time_in_millis(self) -> int:
        return int((self._deadline - time.time()) * 1000)


def _read_event(path: str) -> object:
    try:
        with open(0 if path == "-" else path, "rb") as file:  # 0 is standard input.
            raw = file.read(MAX_EVENT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_EVENT_BYTES:
        raise UsageError(f"{path}: larger than {MAX_EVENT_BYTES // 1024} KiB")
    return loads(decoded(raw, path), path)


def _invoke(args: Namespace, place: Place) -> int:
    event = _read_event(args.event)
    if stack := place.stack:
        answer = stack.invoke(stack.deployed([args.fix])[0], event)
    else:
        with redirect_stdout(sys.stderr):  # A function logs to standard output.
            from fleetmend.aws.runtime import handler_for

            answer = handler_for(args.fix, settings=place.settings)(event, cast(Any, LocalContext()))
    # The event may be any that a function takes, so only here must an answer's keys tell what it is.
    if "checks" in answer:
        return show_checks(args, place, cast(DoctorAnswer, answer))
    if "results" in answer:
        return _show_run(args, place, RunAnswer(cast(PublicReport, answer)))
    render.as_json(answer)
    return 1 if answer.get("batchItemFailures") else EXIT[answer.get("status", "done")]


def _history(args: Namespace, place: Place) -> int:
    query = history.Query(
        run=args.run, fix=args.fix, cluster=args.cluster, host=args.host, since=args.since, until=args.until
    )
    answer = history.newest(Journal(place.store), query, args.limit)
    if not answer["history"] and args.fix not in (None, "undo") and not function_of(place.store, args.fix):
        spec_of(args.fix)  # A misspelt name gets a suggestion.
    for entry in answer["history"]:  # The record has its commands without --stack or --config.
        entry["why"] = with_flags(entry["why"], place.flags)
    if args.json:
        render.as_json(answer)
    else:
        render.history(answer, render.console())
    return 0


def _schema(args: Namespace, place: Place) -> int:
    render.as_json(config_schema())
    return 0


def _demo(args: Namespace, place: Place) -> int:
    roots = (*Path(__file__).resolve().parents[4:5], Path.cwd())
    checkout = next((root for root in roots if (root / "lab/demo").is_dir()), None)
    hint = "the demo needs the lab, which comes with the source: run `make demo` in a checkout"
    if checkout is None:
        raise UsageError(hint)
    sys.path.insert(0, str(checkout))
    try:
        demo = import_module("lab.demo")
    except ModuleNotFoundError as error:
        raise UsageError(f"{error.name} is not installed; {hint}") from None
    return int(demo.main(args.scenes))


_COMMANDS: dict[str, Callable[[Namespace, Place], int]] = {
    "init": _init,
    "plan": _run,
    "apply": _run,
    "undo": _run,
    "cancel": _run,
    "serve": _serve,
    "status": _status,
    "invoke": _invoke,
    "pause": pause,
    "resume": resume,
    "doctor": doctor,
    "history": _history,
    "schema": _schema,
    "demo": _demo,
}
