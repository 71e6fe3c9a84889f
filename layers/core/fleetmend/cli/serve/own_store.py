"""Keeps `serve` on the store that it began with. Another would lack the pause, the cap and the work."""

import secrets
from pathlib import Path

from fleetmend.core.errors import StoreError
from fleetmend.core.settings import Settings
from fleetmend.core.state import Cell, Store
from fleetmend.store import state_path, store_for
from fleetmend.systems.aws import Aws


class StoreChanged(StoreError):
    """The store is gone, is another one, or has been set back to an older copy."""

    def __init__(self, table: str | None, path: Path) -> None:
        store = f"the table {table}" if table else f"the state file {path}"
        super().__init__(
            f"{store} has been deleted or replaced, and with it any pause, the cap and unfinished work. "
            "Put that same one back. Or pause again if need be, and restart serve to go on with what is there"
        )


class OwnStore:
    """The store is known by a count in it, which is lower in an older copy. A file is also known by its inode."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._path = state_path(settings)
        self._inode: int | None = None
        """None until the file is adopted, and for a table."""
        self._name = secrets.token_hex(8)
        self._count = 0
        """The store's count is at least this."""

    def adopt(self) -> None:
        self.count_up(self.open())
        if not self._settings.table:
            self._inode = self._path.stat().st_ino

    def count_up(self, store: Store) -> None:
        """Raises if the store takes no write, or has been set back since it was checked."""
        at_least = self._count
        self._count = self._counter(store).change(lambda stored: self._checked(stored, at_least) + 1)

    def leave(self, store: Store) -> None:
        self._counter(store).change(lambda _: None)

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
            raise StoreChanged(self._settings.table, self._path)

    def check_content(self, store: Store) -> None:
        at_least = self._count  # Before the read, since another thread may count up meanwhile.
        self._checked(self._counter(store).read(), at_least)

    def _checked(self, stored: int | None, at_least: int) -> int:
        count = stored or 0
        if count < at_least:
            raise StoreChanged(self._settings.table, self._path)
        return count

    def _counter(self, store: Store) -> Cell:
        return Cell(store, "opened", self._name)
