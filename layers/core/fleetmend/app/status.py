"""`fleetmend status`: what the store knows. It changes nothing, and asks no cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleetmend.app.commands import approve_command, cancel_command, with_flags
from fleetmend.app.context import load_context
from fleetmend.app.recorder import APPROVALS, SWEEPS, Approval, Sweep
from fleetmend.app.unfinished import running, tolerating
from fleetmend.core.errors import FleetmendError
from fleetmend.core.model import Json
from fleetmend.core.settings import Settings
from fleetmend.core.state import Pause, Paused, Store, unpack
from fleetmend.core.version import VERSION
from fleetmend.fixes.registry import all_specs, installed

MANUAL = "manual"
"""The mode of a fix that runs only when a person runs the command."""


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
    return [spec.name for spec in all_specs() if spec.is_configured(config)], problems


def this_command(settings: Settings) -> Installation:
    fixes, problems = configured_fixes(settings)
    return Installation(stack=None, version=VERSION, modes=dict.fromkeys(fixes, MANUAL), problems=problems)


def under_way(store: Store, flags: str) -> Json:
    """The pause and the unfinished work: what anybody should know before they change something."""
    problems: list[str] = []
    # A pause that cannot be read stops every change too.
    pause: Paused | None = Paused(since="", reason="its record cannot be read")
    with tolerating(problems, "control/pause"):
        pause = Pause(store).current()
    rows = [
        work
        | {"waiting_for": with_flags(work["waiting_for"], flags)}
        | {"cancel": with_flags(cancel_command(work["run"]), flags)}
        for work in running(store, problems)
    ]
    return {"paused": pause is not None, "pause": pause and pause._asdict(), "running": rows, "problems": problems}


def status(store: Store, installation: Installation, flags: str) -> Json:
    """`flags` are those that lead to this store, for the commands in the answer."""
    now = under_way(store, flags)
    problems = [*installation.problems, *now["problems"]]
    approvals = [
        approval | {"command": with_flags(approve_command(approval["run"]), flags)}
        for approval in _records(store, APPROVALS, Approval._fields, problems)
    ]
    return {
        "stack": installation.stack,
        "version": installation.version,
        "command_version": VERSION,
        "modes": dict(installation.modes),
        **now,
        "approvals": sorted(approvals, key=lambda approval: approval["time"]),
        "sweeps": _records(store, SWEEPS, Sweep._fields, problems),
        "problems": problems,
    }


def _records(store: Store, space: str, fields: Sequence[str], problems: list[str]) -> list[Json]:
    records = []
    for key, raw in store.scan(space):
        with tolerating(problems, f"{space}/{key}"):
            stored = unpack(raw)
            records.append({name: stored[name] for name in fields})
    return records
