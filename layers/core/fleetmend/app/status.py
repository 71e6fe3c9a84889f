"""`fleetmend status`: what the store knows. It changes nothing, and asks no cluster."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict, TypeVar, cast

from fleetmend.app.commands import approve_command, cancel_command, with_flags
from fleetmend.app.context import load_context
from fleetmend.app.pausing import PauseRow, PublicPause, pauses_in_force
from fleetmend.app.plugins import objection_to_section
from fleetmend.app.presence import SERVING, Serving, is_alive
from fleetmend.app.recorder import APPROVALS, SWEEPS, Approval, Sweep
from fleetmend.app.unfinished import RunningWork, running, tolerating
from fleetmend.core.errors import FleetmendError
from fleetmend.core.settings import Settings
from fleetmend.core.state import Store, unpack
from fleetmend.core.version import VERSION
from fleetmend.fixes.registry import all_specs, installed

MANUAL = "manual"
"""The mode of a fix that runs only when a person runs the command."""


_Stored = TypeVar("_Stored", Approval, Serving, Sweep)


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
    """These two are about the pause of everything."""
    pauses: list[PauseRow]
    running: list[RunningRow]
    problems: list[str]


class StatusAnswer(UnderWay):
    """All that `fleetmend status` shows."""

    stack: str | None
    version: str | None
    command_version: str
    modes: dict[str, str]
    windows: dict[str, str]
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
    windows: Mapping[str, str] = field(default_factory=dict)
    clusters: Mapping[str, Sequence[str]] = field(default_factory=dict)
    is_an_earlier_release: bool = False


class Configured(TypedDict):
    """What the config says of the fixes that have a cluster. All are by the name of a fix."""

    own_modes: dict[str, str]
    """Only of those that have one."""
    windows: dict[str, str]
    clusters: dict[str, list[str]]
    problems: list[str]


def configured_fixes(settings: Settings) -> Configured:
    try:
        config = load_context(settings).config
    except FleetmendError as error:
        return Configured(own_modes={}, windows={}, clusters={}, problems=[f"No fix can run: {error}"])
    problems = [f"{name} cannot run: {why}" for name, why in installed().broken.items() if name in config.plugins]
    specs = [spec for spec in all_specs() if spec.is_configured(config)]
    problems += [f"{spec.name} cannot run: {why}" for spec in specs if (why := objection_to_section(spec, config))]
    return Configured(
        own_modes={fix: own.mode for fix, own in config.fixes.items() if own.mode},
        windows={fix: own.window for fix, own in config.fixes.items() if own.window},
        clusters={spec.name: spec.cluster_names(config) for spec in specs},
        problems=problems,
    )


def this_command(settings: Settings) -> Installation:
    """With no `serve`, nothing runs by itself. A mode in the config still says what a command leaves out."""
    configured = configured_fixes(settings)
    own_modes = configured["own_modes"]
    return Installation(
        stack=None,
        version=VERSION,
        modes={fix: own_modes.get(fix, MANUAL) for fix in configured["clusters"]},
        problems=configured["problems"],
        windows=configured["windows"],
        clusters=configured["clusters"],
    )


def under_way(store: Store, flags: str) -> UnderWay:
    problems: list[str] = []
    pauses = pauses_in_force(store, problems)
    whole = [PublicPause(since=one["since"], reason=one["reason"], by=one["by"]) for one in pauses if _is_whole(one)]
    rows = [_running_row(work, flags) for work in running(store, problems)]
    return UnderWay(paused=bool(whole), pause=next(iter(whole), None), pauses=pauses, running=rows, problems=problems)


def _is_whole(pause: PauseRow) -> bool:
    return not pause["fix"] and not pause["cluster"]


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
        served = [fix_and_mode for serve in serving for fix_and_mode in serve["modes"].items()]
        modes |= dict(sorted(served, key=lambda fix_and_mode: fix_and_mode[1] == "apply"))  # One that acts counts.
    return StatusAnswer(
        stack=installation.stack,
        version=installation.version,
        command_version=VERSION,
        modes=modes,
        windows={fix: window for fix, window in installation.windows.items() if fix in modes},
        paused=now["paused"],
        pause=now["pause"],
        pauses=now["pauses"],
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
