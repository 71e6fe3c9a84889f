"""What lasts between invocations, on top of a small key-value protocol."""

import hashlib
import json
import secrets
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from fleetmend.core.errors import StoreError
from fleetmend.core.model import Json

Clock = Callable[[], float]


class Store(Protocol):
    """Reads are strongly consistent. A value takes up to 350 kB. `expires` only permits a later clean-up."""

    def get(self, space: str, key: str) -> bytes | None: ...

    def scan(self, space: str, start: str = "") -> Iterator[tuple[str, bytes]]:
        """The items from `start` on, in the order of their keys."""

    def put(self, space: str, key: str, value: bytes, expires: float | None = None) -> None: ...

    def swap(self, space: str, key: str, old: bytes | None, new: bytes | None, expires: float | None = None) -> bool:
        """Replace `old` with `new` in one step, or answer False. None stands for no item."""


def pack(value: object) -> bytes:
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode(), 3)


def unpack(raw: bytes | None) -> Any:
    try:
        return None if raw is None else json.loads(zlib.decompress(raw))
    except (zlib.error, ValueError) as error:
        raise StoreError(f"a stored record is damaged: {error}") from error


def digest(value: object) -> str:
    """A short key for a `Sheet`, so that an item's size does not depend on the length of names."""
    return hashlib.blake2b(ascii(value).encode(), digest_size=8).hexdigest()


class Cell:
    """One stored JSON value."""

    def __init__(self, store: Store, space: str, key: str) -> None:
        self._store = store
        self._space = space
        self._key = key

    def read(self) -> Any:
        return unpack(self._store.get(self._space, self._key))

    def write(self, value: object, expires: float | None = None) -> None:
        self._store.put(self._space, self._key, pack(value), expires)

    def change(self, edit: Callable[[Any], Any], expires: float | None = None) -> Any:
        """Store `edit(value)` without losing a concurrent change, and return it. None deletes."""
        for _ in range(20):
            old = self._store.get(self._space, self._key)
            value = edit(unpack(old))
            new = None if value is None else pack(value)
            if new == old or self._store.swap(self._space, self._key, old, new, expires):
                return value
        raise StoreError(f"{self._space}/{self._key} keeps changing under this invocation")


class Sheet:
    """A large map, kept in a fixed number of items so that reading it costs pages and not entries."""

    SHARDS = 16

    def __init__(self, store: Store, space: str, shards: int = SHARDS) -> None:
        """The number of shards is part of the stored format."""
        self._store = store
        self._space = space
        self._shards = shards

    def read(self) -> Json:
        return {key: value for _, raw in self._store.scan(self._space) for key, value in unpack(raw).items()}

    def save(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        """Write only what differs. An entry that someone else has changed since `before` keeps their value."""
        shards: dict[int, list[str]] = defaultdict(list)
        for key in before.keys() | after.keys():
            if before.get(key) != after.get(key):
                shards[zlib.crc32(key.encode(errors="replace")) % self._shards].append(key)

        def merge(keys: list[str], stored: Json | None) -> Json | None:
            entries = stored or {}
            for key in keys:
                if entries.get(key) == before.get(key):
                    entries[key] = after.get(key)
            return {key: value for key, value in entries.items() if value is not None} or None

        for shard, keys in shards.items():
            Cell(self._store, self._space, f"{shard:02}").change(partial(merge, keys))


class Lease:
    """The right to act alone until a given time. A holder that crashes loses it by expiry."""

    def __init__(self, store: Store, name: str, clock: Clock, owner: str = "") -> None:
        self._cell = Cell(store, "lease", name)
        self._clock = clock
        self._owner = owner or secrets.token_hex(8)
        self.ends = 0.0
        """When it expires, as the last `take` found it, whoever holds it."""

    def take(self, until: float) -> bool:
        def claim(held: Json | None) -> Json:
            if held and held["owner"] != self._owner and held["until"] > self._clock():
                return held
            return {"owner": self._owner, "until": until}

        holder = self._cell.change(claim, until + 86400)
        self.ends = holder["until"]
        return bool(holder["owner"] == self._owner)

    def release(self) -> None:
        self._cell.change(lambda held: None if held and held["owner"] == self._owner else held)

    @contextmanager
    def held(self, until: float) -> Iterator[bool]:
        taken = self.take(until)
        try:
            yield taken
        finally:
            if taken:
                with suppress(StoreError):  # It expires by itself.
                    self.release()


class Paused(NamedTuple):
    """A pause in force. The first release did not store who set it."""

    since: str
    reason: str
    by: str = ""


def take_turn(store: Store, name: str, per_second: int, now: float) -> bool:
    """Whether this invocation is one of the few that may do a thing in this second."""
    turns = (f"{name}/{int(now)}/{turn}" for turn in range(per_second))
    return any(store.swap("turn", turn, None, pack(True), now + 60) for turn in turns)


class Pause:
    """The switch that stops every change."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cell = Cell(store, "control", "pause")
        self._count = Cell(store, "control", "pauses")

    def count(self) -> int:
        """How many pauses there have been. A workflow learns from it that one fell between two of its passes."""
        return int(self._count.read() or 0)

    def current(self) -> Paused | None:
        stored = self._cell.read()
        return None if stored is None else Paused(stored["since"], stored["reason"], stored.get("by", ""))

    def reason(self) -> str | None:
        paused = self.current()
        return None if paused is None else f"paused since {paused.since}: {paused.reason}"

    def set(self, reason: str, since: str, by: str = "") -> None:
        self._cell.write(Paused(since, reason, by)._asdict())
        self._count.change(lambda count: (count or 0) + 1)

    def clear(self) -> bool:
        """Whether there was a pause. Its record is not read, so a damaged one can be cleared too."""
        stored = self._store.get("control", "pause")
        if stored is not None and not self._store.swap("control", "pause", stored, None):
            raise StoreError("somebody has just changed the pause; see `fleetmend status`")
        return stored is not None
