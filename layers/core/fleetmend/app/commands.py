"""The commands that reports suggest. Each must work as it is printed, so it needs the --stack or --config in use."""

import re
import shlex
from typing import Literal

from fleetmend.core.config_source import ONLY_WHEN_NAMED
from fleetmend.core.public import WorkProgress
from fleetmend.core.settings import Settings
from fleetmend.fixes.registry import BUILT_IN, all_names

WHERE_FLAGS = ("--config", "--stack", "--state-file", "--region")
"""The flags that say where a command works. Each takes a value."""
_RUN = r"\d{8}T\d{6}Z-[0-9a-f]{8}"
_VALUE = r"""(?:'[^']*'|"'")+|[\w@%+=:,./-]*[\w/]"""
_SWITCH = r"--(?:deep|json|outside-window)\b"
_OTHER_PROGRAM = (
    r"aws (?:autoscaling|cloudformation|ec2|lambda|logs|sns|sqs|ssm)|consul (?:maint|services|operator)|curl -X"
    r"|etcdctl (?:member|move-leader)|nomad (?:node|operator|server)(?= [a-z-]+ -)|sam (?:build|deploy|delete)"
    r"|vault operator"
)
_SHELL_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'"|.;,)]|[.;,)](?![.;,)]*(?:\s|$)))+"""
"""It ends before the punctuation of the sentence around it."""


def cancel_command(run: str) -> str:
    return f"fleetmend cancel {run}"


def how_to_cancel(work: WorkProgress, command: str) -> str:
    if not work["can_be_cancelled"]:
        return "AWS is taking the host, so this cannot be cancelled."
    return f"To cancel it: {command}"


def approve_command(run: str, fix: str = "") -> str:
    """It names the fix if its cluster may come from variables that count only then."""
    must_be_named = fix in fixes_that_must_be_named()
    return f"fleetmend apply {fix} --approve {run}" if must_be_named else f"fleetmend apply --approve {run}"


def fixes_that_must_be_named() -> dict[str, str]:
    """Each with the variable that gives its address."""
    return {
        spec.name: variable
        for spec in BUILT_IN
        for system, variable in ONLY_WHEN_NAMED.items()
        if spec.systems == (system,)
    }


def commands_in(text: str) -> list[str]:
    return _command().findall(text)


def with_flags(text: str, flags: str) -> str:
    """Complete each command in the text, unless it says where to work already."""

    def complete(command: re.Match[str]) -> str:
        return command[0] if any(f" {flag} " in command[0] for flag in WHERE_FLAGS) else f"{command[0]} {flags}"

    if region := re.search(r"--region \S+$", flags):
        text = re.sub(r"\baws autoscaling [a-z-]+ (?=--(?!region ))", lambda aws: f"{aws[0]}{region[0]} ", text)
    return _command().sub(complete, text) if flags and "fleetmend " in text else text


def flags_in_function(settings: Settings) -> str:
    """Outside Lambda, FLEETMEND_STACK only names the SSM documents, and the store is not the stack's."""
    return flags_of_stack(settings) if settings.stack and settings.function else ""


def flags_of_stack(settings: Settings) -> str:
    """With the region, since the reader's default may be another."""
    stack = f"--stack {shlex.quote(settings.stack or 'fleetmend')}"
    region = region_of(settings)
    return f"{stack} --region {shlex.quote(region)}" if region else stack


def region_of(settings: Settings) -> str:
    """The region of the stack's topic, or else the one that a variable gives. Empty if there is none."""
    if settings.topic:
        return topic_part(settings, "region")
    return settings.environ.get("AWS_REGION") or settings.environ.get("AWS_DEFAULT_REGION", "")


def topic_part(settings: Settings, part: Literal["region", "account"]) -> str:
    found = re.fullmatch(r"arn:[^:]*:sns:(?P<region>[^:]*):(?P<account>[^:]*):.*", settings.topic)
    return found[part] if found else ""


def any_command() -> re.Pattern[str]:
    """Finds what a reader may copy: a command of fleetmend or of a cluster's own tool, or anything in backticks."""
    return re.compile(rf"`[^`]+`|{_command().pattern}|\b(?:{_OTHER_PROGRAM})\b(?: {_SHELL_WORD})*")


def _command() -> re.Pattern[str]:
    """Finds a command in a sentence. Every release stores its messages as text, so nothing else marks it."""
    fixes = "|".join(map(re.escape, sorted(all_names(), key=len, reverse=True)))
    argument = rf"(?:{_RUN}|RUN|{fixes})\b|{_SWITCH}|--[a-z-]+[ =](?:{_VALUE})"
    return re.compile(rf"\bfleetmend (?:plan|apply|cancel|undo|resume|status|doctor|history)\b(?: (?:{argument}))*")


def how_to_configure(settings: Settings) -> str:
    """For a command that has found no cluster."""
    passed_over = [
        f"; {variable} counts only if you name {fix}"
        for fix, variable in fixes_that_must_be_named().items()
        if settings.environ.get(variable)
    ]
    return "set CONSUL_HTTP_ADDR or NOMAD_ADDR, or pass --config" + "".join(passed_over)
