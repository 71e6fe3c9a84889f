"""Keeps `serve` on the state file that it began with. A new one would lack the pause, the cap and the work."""

import secrets
from pathlib import Path

from fleetmend.core.errors import StoreError
from fleetmend.core.settings import Settings
from fleetmend.core.state import Cell, Store
from fleetmend.store import state_path, store_for
from fleetmend.systems.aws import Aws


class StateFileChanged(StoreError):
    """The path has no file, or another one."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"the state file {path} has been deleted or replaced, and with it any pause, the cap and unfinished work. "
            "Move that same file back. Or pause again if need be, and restart serve to go on with what is there"
        )


class OwnStore:
    """The file is known by its inode, which a copy lacks, and by a mark in it, since inodes are used again."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._path = state_path(settings)
        self._inode: int | None = None
        """None until the file is adopted, and for a table."""
        self._name = secrets.token_hex(8)

    def adopt(self) -> None:
        if not self._settings.table:
            self._mark(self.open()).write(True)
            self._inode = self._path.stat().st_ino

    def leave(self, store: Store) -> None:
        self._mark(store).change(lambda _: None)

    def open(self) -> Store:
        """A new connection, since threads share none. Opening the file also drops what has expired."""
        self.check_path()
        store = store_for(self._settings, Aws().client)
        self.check_content(store)
        return store

    def check_path(self) -> None:
        """Call it before the store is opened, which would make a new file."""
        try:
            is_another = self._inode is not None and self._path.stat().st_ino != self._inode
        except FileNotFoundError:
            is_another = True
        except OSError as error:
            raise StoreError(f"cannot open the state file {self._path}: {error}") from error
        if is_another:
            raise StateFileChanged(self._path)

    def check_content(self, store: Store) -> None:
        if self._inode is not None and not self._mark(store).read():
            raise StateFileChanged(self._path)

    def _mark(self, store: Store) -> Cell:
        return Cell(store, "opened", self._name)
