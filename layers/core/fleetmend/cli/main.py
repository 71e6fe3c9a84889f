"""The commands."""

import os
import shlex
import sys
import time
import uuid
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, cast

from fleetmend.aws.events import MAX_EVENT_BYTES, loads
from fleetmend.cli import history, render
from fleetmend.cli.arguments import parser
from fleetmend.cli.passes import PASS_SECONDS, until_ended
from fleetmend.cli.stack import Stack
from fleetmend.core.config import Config
from fleetmend.core.errors import FleetmendError, UsageError
from fleetmend.core.journal import Journal
from fleetmend.core.model import Json, Request, new_run
from fleetmend.core.state import Pause, Store
from fleetmend.core.values import decoded, stamp, validated
from fleetmend.fixes import FIXES
from fleetmend.fixes.context import Context
from fleetmend.fixes.doctor import Doctor, remedy, row, summary
from fleetmend.store import open_store
from fleetmend.systems.aws import Aws
from fleetmend.systems.http import each

EXIT = {"done": 0, "waiting": 0, "failed": 1, "refused": 3}
CLEAN_UP_TIMEOUT = 900
WORKFLOW_TIMEOUT = 86400


def main(argv: list[str] | None = None) -> int:
    args = parser().parse_args(argv)
    try:
        if args.config is not None:
            if not args.config.strip():
                raise UsageError("--config: has no value")
            os.environ["FLEETMEND_CONFIG"] = args.config
        if args.stack is not None and (args.config or not args.stack.strip()):
            raise UsageError("--stack takes a name, and no --config: a stack has its own")
        if "salt-wake" in vars(args).get("fixes", ()) and Path("/etc/salt/pki/master").exists():
            os.environ.setdefault("FLEETMEND_SALT", "local")
        return _COMMANDS[args.command](args)
    except FleetmendError as error:
        render.console(errors=True).print(render.plain(f"fleetmend: {error}"), soft_wrap=True)
        if args.json:
            render.as_json({"status": "failed", "error": str(error)})
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("fleetmend: interrupted; the same command goes on from here", file=sys.stderr)
        return 130


def _show(args: Namespace, report: Json) -> int:
    if args.json:
        render.as_json(report)
    elif "checks" in report:
        render.checks(report, render.console())
    elif "history" in report:
        render.history(report, render.console())
    else:
        given = {"--config": args.config, "--stack": args.stack}
        flags = " ".join(f"{flag} {shlex.quote(value)}" for flag, value in given.items() if value)
        render.report(report, render.console(), flags)
    return EXIT[report["status"]]


def _run(args: Namespace) -> int:
    given = vars(args) | {"mode": "plan" if args.command == "plan" else "apply"}
    fields = {key: given[key] for key in Request.model_fields if given.get(key) is not None}
    request = validated(Request, fields, "arguments")
    run = new_run(time.time())
    stack, usual = args.stack and Stack(args.stack), CLEAN_UP_TIMEOUT
    if any(kind.workflow for name, kind in FIXES.items() if name in args.fixes):
        usual = WORKFLOW_TIMEOUT
    with render.progress() as progress:

        def local_pass() -> Json:
            context = Context.load(os.environ)
            context.progress = progress
            return context.run(args.fixes, request, run, time.time() + PASS_SECONDS).public()

        one_pass = stack.passes(args.fixes, request, run) if stack else local_pass
        report = until_ended(one_pass, usual if args.timeout is None else args.timeout, progress)
    if stack:  # The state machine may have taken some of the steps.
        report = Journal(stack.store).whole(report)
    return _show(args, report)


class LocalContext:
    """The part of Lambda's context object that the handlers use."""

    def __init__(self, seconds: float = PASS_SECONDS) -> None:
        self.aws_request_id, self._deadline = str(uuid.uuid4()), time.time() + seconds

    def get_remaining_time_in_millis(self) -> int:
        return int((self._deadline - time.time()) * 1000)


def _invoke(args: Namespace) -> int:
    try:
        with open(0 if args.event == "-" else args.event, "rb") as file:
            raw = file.read(MAX_EVENT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {args.event}: {error.strerror}") from None
    if len(raw) > MAX_EVENT_BYTES:
        raise UsageError(f"{args.event}: larger than {MAX_EVENT_BYTES // 1024} KiB")
    event = loads(decoded(raw, args.event), args.event)
    if args.stack:
        stack = Stack(args.stack)
        answer = stack.invoke(stack.deployed([args.fix])[0], event)
    else:
        with redirect_stdout(sys.stderr):  # A function logs to standard output.
            from fleetmend.aws.runtime import handler_for

            answer = handler_for(args.fix)(event, cast(Any, LocalContext()))
    if "status" in answer:
        return _show(args, answer)
    render.as_json(answer)
    return 1 if answer["batchItemFailures"] else 0


def _doctor(args: Namespace) -> int:
    if not args.stack:
        doctor = Doctor(Context.load(os.environ), args.fixes)
        doctor.examine()
        return _show(args, summary(doctor.checks))
    stack = Stack(args.stack)

    def ask(fix: str) -> list[Json]:
        try:
            checks = stack.invoke(fix, {"doctor": True})["checks"]
        except FleetmendError as error:
            checks = [row("function", "invoked", ("failed", str(error), remedy(error)))]
        return [check | {"subject": f"{fix}: {check['subject']}"} for check in checks]

    return _show(
        args, summary([check for checks in each(ask, stack.deployed(args.fixes or stack.fixes)) for check in checks])
    )


def _store(args: Namespace) -> Store:
    """The config is not read: a broken one must not stand in the way of a pause, or of the record."""
    return Stack(args.stack).store if args.stack else open_store(os.environ, Aws().client)


def _history(args: Namespace) -> int:
    if args.limit < 0:
        raise UsageError("--limit: expected 0 or more")
    query = history.Query(args.run, args.fix, args.cluster, args.host, args.since, args.until)
    found = list(islice(history.rows(Journal(_store(args)), query), args.limit + 1 if args.limit else None))
    answer = {
        "history": sorted(found[: args.limit or None], key=lambda row: row["time"]),
        "more": 0 < args.limit < len(found),
    }
    return _show(args, answer | {"status": "done"})


def _schema(args: Namespace) -> int:
    render.as_json({"$schema": "https://json-schema.org/draft/2020-12/schema"} | Config.model_json_schema())
    return 0


def _pause(args: Namespace) -> int:
    pause = Pause(_store(args))
    if args.command == "resume":
        pause.clear()
    elif reason := (args.reason or " ".join(args.words)).strip():
        pause.set(reason[:500], stamp(time.time()))
    else:
        raise UsageError('say why, for whoever meets the pause: fleetmend pause "network maintenance"')
    now = pause.reason()
    if args.json:
        render.as_json({"paused": now is not None, "reason": now})
    else:
        render.console().print(render.plain(now or "not paused"), soft_wrap=True)
    return 0


def _demo(args: Namespace) -> int:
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


_COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "plan": _run,
    "apply": _run,
    "undo": _run,
    "invoke": _invoke,
    "pause": _pause,
    "resume": _pause,
    "doctor": _doctor,
    "history": _history,
    "schema": _schema,
    "demo": _demo,
}
