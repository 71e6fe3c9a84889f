"""The store as one local file, safe for several processes."""

import sqlite3
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fleetmend.core.errors import StoreError

FORMAT = 1
_APPLICATION = 0x464C4D44
"""FLMD in ASCII: the `application_id` that tells our files from other programs'."""


class _Reply(NamedTuple):
    rows: list[Any]
    changed: int
    """How many rows the statement wrote or deleted."""


class SqliteStore:
    """The `Store` where there is no stack. Opening it creates the file if need be, and drops what has expired."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            self._db = sqlite3.connect(path, timeout=20, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot open the state file {path}: {error}") from error
        weakref.finalize(self, self._db.close)
        self._prepare()

    def _prepare(self) -> None:
        with self._db:
            self._run("BEGIN IMMEDIATE")
            if not self._run("SELECT 1 FROM sqlite_master").rows:
                self._run(
                    "CREATE TABLE items (space TEXT, key TEXT, value BLOB NOT NULL, expires REAL,"
                    " PRIMARY KEY (space, key))"
                )
                self._run("CREATE INDEX by_expiry ON items (expires)")
                self._run(f"PRAGMA application_id = {_APPLICATION}")
                self._run(f"PRAGMA user_version = {FORMAT}")
            if self._run("PRAGMA application_id").rows != [(_APPLICATION,)]:
                raise StoreError(f"{self._path} is another program's database")
            if self._run("PRAGMA user_version").rows != [(FORMAT,)]:
                raise StoreError(f"{self._path} was written by a newer fleetmend; upgrade to open it")
            self._run("DELETE FROM items WHERE expires < ?", time.time())

    def get(self, space: str, key: str) -> bytes | None:
        rows = self._run("SELECT value FROM items WHERE space = ? AND key = ?", space, key).rows
        return rows[0][0] if rows else None

    def scan(self, space: str, start: str = "") -> Iterator[tuple[str, bytes]]:
        query = "SELECT key, value FROM items WHERE space = ? AND key >= ? ORDER BY key LIMIT 50"
        while rows := self._run(query, space, start).rows:
            yield from rows
            last_key, _ = rows[-1]
            start = last_key + "\x01"  # The first key that can follow it.

    def put(self, space: str, key: str, value: bytes, expires: float | None = None) -> None:
        self._run("INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?)", space, key, value, expires)

    def swap(self, space: str, key: str, old: bytes | None, new: bytes | None, expires: float | None = None) -> bool:
        where = "WHERE space = ? AND key = ? AND value = ?"
        if old is None and new is None:
            return self.get(space, key) is None
        if old is None:
            reply = self._run("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?)", space, key, new, expires)
        elif new is None:
            reply = self._run(f"DELETE FROM items {where}", space, key, old)
        else:
            reply = self._run(f"UPDATE items SET value = ?, expires = ? {where}", new, expires, space, key, old)
        return reply.changed == 1

    def _run(self, query: str, *values: object) -> _Reply:
        try:
            cursor = self._db.execute(query, values)
            return _Reply(rows=cursor.fetchall(), changed=cursor.rowcount)
        except sqlite3.Error as error:
            raise StoreError(f"the state file {self._path}: {error}") from error
