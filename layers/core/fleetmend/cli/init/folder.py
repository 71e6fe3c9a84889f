"""The current directory: whether it is a checkout, what is in the way, and writing all of the files or none."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from fleetmend.core.errors import FleetmendError, UsageError
from fleetmend.core.wording import listed

CONFIG = Path("config/fleetmend.yaml")
SAMCONFIG = Path("samconfig.toml")
_OTHER_SAMCONFIGS = (Path("samconfig.yaml"), Path("samconfig.yml"))
"""SAM reads one of these only while there is no samconfig.toml."""


def is_checkout(folder: Path) -> bool:
    return os.path.isfile(folder / "template.yaml") and os.path.isdir(folder / "layers/core/fleetmend")


def require_checkout() -> None:
    if is_checkout(Path()):
        return
    if root := next(filter(is_checkout, Path.cwd().parents), None):
        raise UsageError(f"the stack is built at the top of the checkout. Run init in {root}")
    raise UsageError(
        "a stack is built from fleetmend's source, which is not in this directory. Run init in a clone, beside "
        "template.yaml. For a config with no stack, run `fleetmend init --no-aws`."
    )


def refuse_to_overwrite(*, with_stack: bool) -> None:
    paths = (CONFIG, SAMCONFIG, *_OTHER_SAMCONFIGS) if with_stack else (CONFIG,)
    if there := [str(path) for path in paths if os.path.lexists(path)]:
        verb = "exists" if len(there) == 1 else "exist"
        raise UsageError(f"{listed(there)} {verb} already, so nothing was written. To start afresh, add --force.")


def refuse_to_rename(stack: str) -> None:
    """With another name in samconfig.toml, the next deploy would make a second stack beside the first."""
    try:
        earlier = tomllib.loads(SAMCONFIG.read_text(encoding="utf-8"))["default"]["deploy"]["parameters"]["stack_name"]
    except (OSError, ValueError, LookupError, TypeError):  # It names none.
        return
    if earlier != stack:
        raise UsageError(
            f"{SAMCONFIG} deploys the stack {earlier!r}, so nothing was written. To keep that name, or to choose "
            "another, add --stack NAME."
        )


def write_all(files: Mapping[Path, str], *, replace: bool) -> None:
    """After a failure or a Ctrl-C, every file is as it was."""
    set_aside = []
    with ExitStack() as undo:
        for path, text in files.items():
            try:
                if not path.parent.is_dir():
                    path.parent.mkdir()
                    undo.callback(path.parent.rmdir)
                if replace and (path.is_file() or path.is_symlink()):
                    old = path.rename(path.with_name(f".{path.name}.{os.getpid()}"))
                    undo.callback(old.replace, path)
                    set_aside.append(old)
                with path.open("x", encoding="utf-8") as file:
                    undo.callback(path.unlink)
                    file.write(text)
            except FileExistsError as error:
                raise FleetmendError(
                    f"cannot write {path}, because {error.filename} is in the way. Nothing was changed. "
                    "Move it, and run init again."
                ) from None
            except OSError as error:
                raise FleetmendError(f"cannot write {path}: {error.strerror}. Nothing was changed.") from None
        undo.pop_all()
    for old in set_aside:
        old.unlink()
