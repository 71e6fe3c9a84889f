"""The status as text for 80 columns. Sentences are wrapped; an id or a command is never broken."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from fleetmend.app.commands import how_to_cancel, with_flags
from fleetmend.app.pausing import PauseRow, resume_command
from fleetmend.app.presence import applied_by
from fleetmend.app.recorder import Sweep
from fleetmend.app.status import MANUAL, ApprovalRow, RunningRow, StatusAnswer, UnderWay
from fleetmend.app.summary import title_of
from fleetmend.app.unfinished import stage
from fleetmend.cli.render import plain, say, state
from fleetmend.core.pauses import what_is_paused
from fleetmend.core.wording import counted
from fleetmend.fixes.registry import find


def status(answer: StatusAnswer, out: Console, flags: str) -> None:
    if answer["stack"]:
        version = f"fleetmend {answer['version']}" if answer["version"] else "version unknown"
        _say(out, f"Stack {answer['stack']}: {version} (this command: {answer['command_version']})", style="bold")
    else:
        _say(out, f"fleetmend {answer['version']}, with local state", style="bold")
    for serve in answer["serving"]:
        _say(out, f"Serving since {serve['since']}: {serve['by']}, pid {serve['pid']}, on {serve['listen']}")
        _say(out, f"It sweeps every {serve['every']:g} s, by default in {serve['mode']} mode.", indent=2)
    if not answer["pauses"]:
        _say(out, "Not paused.")
    pauses(answer["pauses"], out, flags)
    _heading(out, "Running" if answer["running"] else "Nothing is running.")
    _running(answer, out)
    if answer["running"] and not answer["stack"]:
        _say(out, _who_carries_on(answer), indent=2)
    _heading(out, "Awaiting approval" if answer["approvals"] else "Nothing awaits approval.")
    for approval in answer["approvals"]:
        changes = counted(approval["targets"], "change was", "changes were")
        _say(out, f"{_name(approval)}: {changes} refused at {approval['time']}", indent=2)
        _command(out, "Review them:", with_flags(f"fleetmend history {approval['run']}", flags))
        _command(out, "Then approve them:", approval["command"])
    _fixes(answer, out)
    if answer["problems"]:
        _heading(out, "Problems")
    _problems(answer, out, indent=2)


def under_way(answer: UnderWay, out: Console, flags: str) -> None:
    """What a plan mentions."""
    pauses(answer["pauses"], out, flags)
    if answer["running"]:
        _say(out, "Unfinished work:", style="yellow")
    _running(answer, out)
    _problems(answer, out, indent=0)


def _who_carries_on(answer: StatusAnswer) -> str:
    served = applied_by(answer["serving"])
    if all(work["fix"] in served for work in answer["running"]):
        return "`serve` carries this work on."
    return "Local work goes on only while its `apply` or `cancel` runs, or a `serve` has its fix in apply mode."


def pauses(in_force: Sequence[PauseRow], out: Console, flags: str) -> None:
    for pause in in_force:
        is_narrow = pause["fix"] or pause["cluster"]
        what = f" {what_is_paused(pause['fix'], pause['cluster'])}" if is_narrow else ""
        since = f" since {pause['since']}" if pause["since"] else ""
        by = f" by {pause['by']}" if pause["by"] else ""
        _say(out, f"Paused{what}{since}{by}: {pause['reason']}", style="yellow")
        _command(out, "To resume:", with_flags(resume_command(pause["fix"], pause["cluster"]), flags), indent=2)


def _running(answer: UnderWay, out: Console) -> None:
    for work in answer["running"]:
        subject = f", {work['subject']}" if work["subject"] else ""
        _say(out, f"{_name(work)}{subject}: {stage(work)}", indent=2)
        facts = {
            "Run": work["run"],
            "Since": work["since"],
            "Started by": work["started_by"],
            "Cancelled by": work["cancelled_by"],
            "Waits": work["waiting_for"],
            "Until": work["until"],
        }
        for name, value in facts.items():
            if value:
                _say(out, f"{name}: {value}", indent=4)
        if work["cancelled_by"]:
            _command(out, "To go on cancelling it:", work["cancel"])
        else:
            _say(out, how_to_cancel(work, work["cancel"]), indent=4)


def _fixes(answer: StatusAnswer, out: Console) -> None:
    modes, sweeps = answer["modes"], answer["sweeps"]
    names = dict.fromkeys([*modes, *(sweep["fix"] for sweep in sweeps)])
    _heading(out, f"{'Fix':18}{'Mode':9}Last sweep" if names else "No fix is configured.")
    for name in names:
        lines = [_sweep(sweep) for sweep in sweeps if sweep["fix"] == name]
        spec = find(name)
        none = "it has no sweep" if spec and not spec.sweeps else "none on record"
        for number, line in enumerate(lines or [plain(none, "dim")]):
            start = f"  {name:16}{modes.get(name, '-')}" if number == 0 else ""
            out.print(Text.assemble(plain(f"{start:27}"), line), soft_wrap=True)
    for fix, window in answer["windows"].items():
        _say(out, f"{fix} changes things only in its window: {window}", indent=2)
    if modes and not answer["stack"] and not answer["serving"]:
        _say(out, "No `serve` runs, so nothing runs by itself: `plan` reports and `apply` acts.", indent=2, style="dim")
    elif MANUAL in modes.values():
        _say(out, f"{MANUAL}: `serve` does not run it, so only `plan` and `apply` do.", indent=2, style="dim")


def _sweep(sweep: Sweep) -> Text:
    rest = f" ({sweep['mode']}) on {sweep['cluster']}"
    return Text.assemble(plain(f"{sweep['time']} "), state(sweep["status"]), plain(rest))


def _problems(answer: UnderWay, out: Console, indent: int) -> None:
    for problem in answer["problems"]:
        _say(out, problem, indent=indent, style="red")


def _name(record: ApprovalRow | RunningRow) -> str:
    return title_of(record["fix"], record["cluster"])


def _heading(out: Console, text: str) -> None:
    out.print()
    out.print(plain(text, "bold"))


def _command(out: Console, label: str, command: str, indent: int = 4) -> None:
    _say(out, f"{label} {command}", indent=indent)


def _say(out: Console, text: str, *, indent: int = 0, style: str = "") -> None:
    say(out, text, indent=indent, hang=2, style=style)
