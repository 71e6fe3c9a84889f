"""The command line's grammar."""

import argparse
import re
import sys
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence

from fleetmend.app.commands import WHERE_FLAGS
from fleetmend.cli.history import moment
from fleetmend.cli.init.flags import add_flags as add_init_flags
from fleetmend.core.options import Option
from fleetmend.core.values import seconds
from fleetmend.core.version import VERSION
from fleetmend.fixes.registry import BUILT_IN, all_specs, options_of

_EPILOG = "Exit status: 0 done or nothing to do, 1 failed, 2 bad usage or config, 3 a guard refused."
_HELPS = {
    "--config": "the YAML config, as a path or a reference",
    "--stack": "work through this deployed stack",
    "--region": "the AWS region, in place of AWS_REGION",
    "--state-file": "the local state, in place of FLEETMEND_STATE",
    "--json": "print JSON instead of text",
}
_HELPS_OF_INIT = _HELPS | {
    "--config": argparse.SUPPRESS,
    "--stack": "the name of the stack to deploy; default: fleetmend",
    "--state-file": argparse.SUPPRESS,
}


def _explained(read: Callable[[str], object]) -> Callable[[str], object]:
    """argparse would replace a ValueError's text with its own."""

    def convert(text: str) -> object:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


class _WholeNames(argparse.HelpFormatter):
    """argparse would break the name of a fix at its hyphen."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(" ".join(text.split()), width, break_long_words=False, break_on_hyphens=False)


class _Once(argparse.Action):
    """argparse would take the last of several values in silence."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: object, flag: str | None = None
    ) -> None:
        if getattr(args, self.dest) is not None:
            parser.error(f"{flag} takes one value; run the command once for each")
        setattr(args, self.dest, value)


def _some_seconds(text: str) -> float:
    if not (length := seconds(text)):
        raise ValueError("expected a duration above 0, such as 5m")
    return length


def _region(text: str) -> str:
    if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", text, re.ASCII):
        raise argparse.ArgumentTypeError("expected an AWS region, such as eu-west-1")
    return text


def _host_and_port(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})", text, re.ASCII)
    if not found or int(found["port"]) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:9464, [::1]:9464, or 0.0.0.0:9464 for every address")
    return found["ipv6"] or found["host"], int(found["port"])


_duration = _explained(seconds)
_interval = _explained(_some_seconds)
_address = _explained(_host_and_port)
_moment = _explained(lambda text: moment(text, time.time()))


def _add_option(command: argparse.ArgumentParser, option: Option, fixes: Sequence[str]) -> None:
    single = _Once if option.only_once else "store"
    summary = f"{fixes[0]}: {option.help}" if len(fixes) == 1 else option.help
    command.add_argument(
        "--" + option.name.replace("_", "-"),
        dest=option.key,
        action="append" if option.many else single,
        type=_explained(option.parse) if option.parse else str,
        metavar=option.metavar,
        help=summary.replace("%", "%%"),
    )


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Plugins are imported only for the options of `plan` and `apply`, so none can stand in the way of a pause."""
    start = argparse.ArgumentParser(prog="fleetmend", add_help=False, allow_abbrev=False)
    for flag in (*WHERE_FLAGS, "command"):
        start.add_argument(flag, nargs="?")
    with_plugins = start.parse_known_args(argv)[0].command in ("plan", "apply")
    typed = list(sys.argv[1:] if argv is None else argv)
    return parser(with_plugins=with_plugins).parse_args(typed, argparse.Namespace(typed=typed))


def parser(*, with_plugins: bool = True) -> argparse.ArgumentParser:
    specs = all_specs() if with_plugins else BUILT_IN
    names = [spec.name for spec in specs]

    def shared(default: object, helps: Mapping[str, str] = _HELPS) -> argparse.ArgumentParser:
        common = argparse.ArgumentParser(add_help=False, argument_default=default)
        common.add_argument("--config", metavar="FILE", help=helps["--config"])
        common.add_argument("--stack", metavar="NAME", help=helps["--stack"])
        common.add_argument("--region", type=_region, help=helps["--region"])
        common.add_argument("--state-file", metavar="FILE", help=helps["--state-file"])
        common.add_argument("--json", action="store_true", help=helps["--json"])
        return common

    root = argparse.ArgumentParser(
        prog="fleetmend",
        description="Repairs what routine infrastructure events leave broken.",
        epilog=_EPILOG,
        parents=[shared(None)],
        formatter_class=_WholeNames,
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=f"fleetmend {VERSION}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, helps: Mapping[str, str] = _HELPS) -> argparse.ArgumentParser:
        # Suppressed defaults let a shared option stand before or after the command.
        parents = [shared(argparse.SUPPRESS, helps)]
        return commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=_EPILOG,
            parents=parents,
            allow_abbrev=False,
            formatter_class=_WholeNames,
        )

    add_init_flags(command("init", "write a config and a samconfig.toml, from at most five answers", _HELPS_OF_INIT))

    for name, summary in (("plan", "show what would be done, and why"), ("apply", "do it, without a prompt")):
        run = command(name, summary)
        run.add_argument("fixes", nargs="*", metavar="FIX", help=f"{', '.join(names)}; default: all that have a sweep")
        run.add_argument("--cluster", metavar="NAME", help="look only at clusters of this name")
        for option in options_of(specs):
            _add_option(run, option, [spec.name for spec in specs if option in spec.options])
        run.add_argument("--approve", metavar="RUN", help="lift the cap for exactly the targets of that run")
        run.add_argument("--outside-window", action="store_true", help="do not wait for a fix's window")
        run.add_argument("--timeout", type=_duration, metavar="TIME", help="give up waiting after this long")

    serve = command("serve", "keep running: sweep on a schedule, carry workflows on, and answer /healthz and /metrics")
    serve.add_argument("fixes", nargs="*", metavar="FIX", help="default: all that are configured")
    serve.add_argument("--every", type=_interval, default="5m", metavar="TIME", help="between sweeps; default: 5m")
    serve.add_argument(
        "--mode",
        choices=("plan", "apply"),
        default="plan",
        help="for the fixes that have no mode in the config; default: plan, which changes nothing",
    )
    serve.add_argument(
        "--listen", type=_address, default="127.0.0.1:9464", metavar="HOST:PORT", help="default: 127.0.0.1:9464"
    )

    command("status", "show what runs, what awaits approval, the pause, and each fix's mode and last sweep")

    cancel = command("cancel", "stop a workflow at a safe point, and put back what it changed")
    cancel.add_argument("cancel", metavar="RUN", help="the run that `fleetmend status` shows")
    cancel.add_argument("--cluster", metavar="NAME", help="only in this cluster, even if the config no longer has it")
    cancel.add_argument("--timeout", type=_duration, metavar="TIME", help="give up waiting after this long")
    cancel.set_defaults(fixes=[])

    undo = command("undo", "restore what a run removed, where that can be done")
    undo.add_argument("undo", metavar="RUN")
    undo.set_defaults(fixes=[], timeout=None)

    invoke = command("invoke", "run a function's real handler once: locally, or in the stack")
    invoke.add_argument("fix", metavar="FIX")
    invoke.add_argument("event", metavar="EVENT.json", help="a file, or - for standard input")

    pause = command("pause", "stop every change at its next step, or those of one fix or cluster")
    pause.add_argument("words", nargs="*", metavar="REASON", help="why; it is shown with every refusal")
    pause.add_argument("--reason", help="the same, as an option")
    resume = command("resume", "end the pause that was set with the same --fix and --cluster")
    for either in (pause, resume):
        either.add_argument("--fix", action=_Once, metavar="FIX", help="only this fix")
        either.add_argument("--cluster", action=_Once, metavar="NAME", help="only the clusters of this name")

    doctor = command("doctor", "check each system's reach, TLS, version and rights")
    doctor.add_argument("fixes", nargs="*", metavar="FIX", help="default: all that are configured")
    doctor.add_argument(
        "--deep", action="store_true", help="with --stack: also follow a harmless probe through it to a notification"
    )
    doctor.add_argument("--timeout", type=_interval, metavar="TIME", help="the wait for that probe; default: 60s")

    history = command("history", "show what was done or kept, why, and who asked")
    history.add_argument("run", nargs="?", metavar="RUN", help="only this run")
    history.add_argument("--host", "--instance-id", metavar="HOST", help="an instance id, or part of a target's name")
    history.add_argument("--fix", metavar="FIX")
    history.add_argument("--cluster", metavar="NAME")
    history.add_argument("--since", type=_moment, default="7d", metavar="TIME", help="a span or a time; default: 7d")
    history.add_argument("--until", type=_moment, metavar="TIME")
    history.add_argument(
        "--limit", type=int, default=100, metavar="ROWS", help="the newest rows; 0 for all; default: 100"
    )

    command("schema", "print the config's JSON Schema")

    demo = command("demo", "break real local clusters and mend them")
    demo.add_argument("scenes", nargs="*", metavar="SCENE", help="default: hosts; `all` plays every scene")
    return root
