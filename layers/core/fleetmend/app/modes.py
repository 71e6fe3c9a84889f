"""Each fix's mode, and the news that one has changed."""

from collections.abc import Iterable, Mapping

from fleetmend.app.without_aws import LeftOut
from fleetmend.core.config import Config, FixMode, FixSettings
from fleetmend.core.errors import UsageError
from fleetmend.core.journal import Journal, Note, position
from fleetmend.core.model import Mode, new_run
from fleetmend.core.pauses import Pauses, Selection
from fleetmend.core.spec import Spec
from fleetmend.core.state import Cell, Store
from fleetmend.core.wording import counted
from fleetmend.fixes.registry import BUILT_IN, stored_name_of

Modes = dict[str, FixMode]
"""By the name of a fix."""

MEANINGS: Mapping[FixMode, str] = {
    "apply": "A fix in apply mode acts by itself.",
    "plan": "A fix in plan mode only reports, unless a person names it.",
    "off": "A fix that is off does not run, unless a person names it.",
}


def mode_of(fix: str, config: Config, default: Mode) -> FixMode:
    """`default` is the mode of the stack, or of `serve`."""
    return config.settings_for(fix).mode or default


def modes_of(specs: Iterable[Spec], config: Config, default: Mode) -> Modes:
    return {spec.name: mode_of(spec.name, config, default) for spec in specs}


def left_out_unless_named(fix: str, config: Config, asked: Mode) -> LeftOut | None:
    """For a `plan` or an `apply` that names no fix. None if this one runs."""
    mode = mode_of(fix, config, default=asked)
    if mode in ("apply", asked):
        return None
    why = "the config has turned it off" if mode == "off" else "the config has it in plan mode"
    return LeftOut(fix=fix, why=why, remedy=f"name it: fleetmend {asked} {fix}")


def with_both_names_alike(config: Config, source: str) -> Config:
    """A mode or a window that is given to one name of a workflow holds for its other name too."""
    fixes = dict(config.fixes)
    for spec in BUILT_IN:
        names = [other.name for other in BUILT_IN if other.stored_name == spec.stored_name]
        for key in ("mode", "window"):
            values = {getattr(config.settings_for(name), key) for name in names} - {None}
            if len(values) > 1:
                raise UsageError(f"{source}: fixes: {' and '.join(names)} are one fix, so give them one {key}")
            if values:
                fixes[spec.name] = fixes.get(spec.name, FixSettings()).model_copy(update={key: values.pop()})
    return config.model_copy(update={"fixes": fixes})


class KnownModes:
    """The modes that a stack, or `serve`, last ran in."""

    def __init__(self, store: Store, runner: str) -> None:
        self._store = store
        self._cell = Cell(store, "modes", runner)

    def read(self) -> Modes:
        return self._cell.read() or {}

    def note(self, modes: Modes, *, by: str, now: float, keep: float) -> Modes:
        """The earlier mode of each fix whose mode has changed. Of several callers at once, only one gets it."""
        earlier: Modes = {}

        def edit(stored: Modes | None) -> Modes:
            earlier.clear()
            earlier.update({fix: mode for fix, mode in (stored or {}).items() if modes.get(fix, mode) != mode})
            return (stored or {}) | modes

        self._cell.change(edit)
        for fix, was in earlier.items():
            # Work that a mode has stopped must not find its deadlines used up when it goes on.
            Pauses(self._store).count_a_stop(Selection(fix=stored_name_of(fix)))
            why = f"from {was} to {modes[fix]}"
            note = Note("mode-changed", run=new_run(now), by=by, order=position(now), fix=fix, why=why)
            Journal(self._store).note(note, now + keep)
        return earlier


def news_of(earlier: Modes, modes: Modes) -> tuple[str, str]:
    """The headline and the text that announce a change."""
    changes: dict[tuple[FixMode, FixMode], list[str]] = {}
    for fix, was in earlier.items():
        changes.setdefault((was, modes[fix]), []).append(fix)
    lines = [f"From {was} to {mode}: {', '.join(fixes)}. {MEANINGS[mode]}" for (was, mode), fixes in changes.items()]
    who = next(iter(earlier)) if len(earlier) == 1 else counted(len(earlier), "fix", "fixes")
    advice = "If that was not meant, set the mode back. To see the mode of every fix, run: fleetmend status"
    return f"the mode of {who} has changed", "\n".join([*lines, advice])
