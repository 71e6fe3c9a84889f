"""`fleetmend status`: what the store knows. It changes nothing, and asks no cluster."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict, TypeVar, cast

from fleetmend.app.commands import approve_command, cancel_command, with_flags
from fleetmend.app.context import load_context
from fleetmend.app.plugins import objection_to_section
from fleetmend.app.presence import SERVING, Serving, is_alive
from fleetmend.app.recorder import APPROVALS, SWEEPS, Approval, Sweep
from fleetmend.app.unfinished import RunningWork, running, tolerating
from fleetmend.core.errors import FleetmendError
from fleetmend.core.settings import Settings
from fleetmend.core.state import Pause, Store, unpack
from fleetmend.core.version import VERSION
from fleetmend.fixes.registry import all_specs, installed

MANUAL = "manual"
"""The mode of a fix that runs only when a person runs the command."""


_Stored = TypeVar("_Stored", Approval, Serving, Sweep)


class PublicPause(TypedDict):
    """A pause in force."""

    since: str
    reason: str
    by: str


class RunningRow(RunningWork):
    """Work that has not ended, and the command that cancels it."""

    cancel: str


class ApprovalRow(Approval):
    """A run that awaits approval, and the command that gives it."""

    command: str


class UnderWay(TypedDict):
    """The pause and the unfinished work: what anybody should know before they change something."""

    paused: bool
    pause: PublicPause | None
    running: list[RunningRow]
    problems: list[str]


class StatusAnswer(UnderWay):
    """All that `fleetmend status` shows."""

    stack: str | None
    version: str | None
    command_version: str
    modes: dict[str, str]
    approvals: list[ApprovalRow]
    sweeps: list[Sweep]
    serving: list[Serving]


@dataclass(frozen=True, kw_only=True)
class Installation:
    """What runs the fixes: a stack, or the command itself."""

    stack: str | None
    version: str | None
    """None if a stack does not say."""
    modes: Mapping[str, str]
    problems: Sequence[str]


def configured_fixes(settings: Settings) -> tuple[list[str], list[str]]:
    """The fixes that have a cluster, and what is wrong with the config."""
    try:
        config = load_context(settings).config
    except FleetmendError as error:
        return [], [f"No fix can run: {error}"]
    problems = [f"{name} cannot run: {why}" for name, why in installed().broken.items() if name in config.plugins]
    specs = [spec for spec in all_specs() if spec.is_configured(config)]
    problems += [f"{spec.name} cannot run: {why}" for spec in specs if (why := objection_to_section(spec, config))]
    return [spec.name for spec in specs], problems


def this_command(settings: Settings) -> Installation:
    fixes, problems = configured_fixes(settings)
    return Installation(stack=None, version=VERSION, modes=dict.fromkeys(fixes, MANUAL), problems=problems)


def under_way(store: Store, flags: str) -> UnderWay:
    problems: list[str] = []
    pause = _pause(store, problems)
    rows = [_running_row(work, flags) for work in running(store, problems)]
    return UnderWay(paused=pause is not None, pause=pause, running=rows, problems=problems)


def status(store: Store, installation: Installation, flags: str) -> StatusAnswer:
    """`flags` are those that lead to this store, for the commands in the answer."""
    now = under_way(store, flags)
    problems = [*installation.problems, *now["problems"]]
    approvals = [
        ApprovalRow(**approval, command=with_flags(approve_command(approval["run"], approval["fix"]), flags))
        for approval in _records(store, APPROVALS, Approval, problems)
    ]
    sweeps = _records(store, SWEEPS, Sweep, problems)
    serving = _serving(store, problems)
    modes = dict(installation.modes)
    if installation.stack is None:
        for serve in sorted(serving, key=lambda serve: serve["mode"] == "apply"):  # One that acts has the last word.
            modes |= dict.fromkeys(serve["fixes"], serve["mode"])
    return StatusAnswer(
        stack=installation.stack,
        version=installation.version,
        command_version=VERSION,
        modes=modes,
        paused=now["paused"],
        pause=now["pause"],
        running=now["running"],
        problems=problems,
        approvals=sorted(approvals, key=lambda approval: approval["time"]),
        sweeps=sweeps,
        serving=serving,
    )


def _serving(store: Store, problems: list[str]) -> list[Serving]:
    """One that has vanished is a problem, unless another has taken its place."""
    known = _records(store, SERVING, Serving, problems)
    alive = [serve for serve in known if is_alive(serve, time.time())]
    if known and not alive:
        last = max(known, key=lambda serve: serve["seen"])
        problems.append(f"The serve of {last['by']} has given no sign of life since {last['seen']}.")
    return alive


def _pause(store: Store, problems: list[str]) -> PublicPause | None:
    with tolerating(problems, "control/pause"):
        paused = Pause(store).current()
        return None if paused is None else PublicPause(since=paused.since, reason=paused.reason, by=paused.by)
    # A pause that cannot be read stops every change too.
    return PublicPause(since="", reason="its record cannot be read", by="")


def _running_row(work: RunningWork, flags: str) -> RunningRow:
    row = RunningRow(**work, cancel=with_flags(cancel_command(work["run"]), flags))
    row["waiting_for"] = with_flags(work["waiting_for"], flags)
    return row


def _records(store: Store, space: str, kind: type[_Stored], problems: list[str]) -> list[_Stored]:
    """A record that lacks one of the keys of its kind is a problem. Keys that a later release adds are left out."""
    records = []
    for key, raw in store.scan(space):
        with tolerating(problems, f"{space}/{key}"):
            stored = unpack(raw)
            records.append(cast(_Stored, {name: stored[name] for name in kind.__annotations__}))
    return records
