"""Makes a timeout cover a whole HTTP call: connecting, the retries, the headers and the body.

The HTTP library's own timeout starts again with each byte and each retry, so a reply that trickles never meets it.
"""

import http.client
import io
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import Retry

STREAM_RATE = 1 << 20
"""Bytes that earn a streamed reply one more second."""
STREAM_EXTRA = 110
"""The most seconds that it can earn."""


class _Limit:
    """The time that one call has left."""

    def __init__(self, seconds: float, *, streamed: bool) -> None:
        self._until = time.monotonic() + seconds
        self._latest = self._until + (STREAM_EXTRA if streamed else 0)

    def left(self) -> float:
        return self._until - time.monotonic()

    def earn(self, seconds: float) -> None:
        self._until = min(self._until + seconds, self._latest)

    def timeout(self) -> float:
        """For the socket's next operation."""
        if (left := self.left()) <= 0:
            raise TimeoutError("timed out")
        return left


_current: ContextVar[_Limit | None] = ContextVar("limit", default=None)
"""The library has no way to hand a value from a call down to its connection."""


@contextmanager
def limited(seconds: float | None, *, streamed: bool) -> Iterator[None]:
    """A reply that begins inside this block keeps the limit until it has been read."""
    token = _current.set(None if seconds is None else _Limit(seconds, streamed=streamed))
    try:
        yield
    finally:
        _current.reset(token)


class _Reader(io.RawIOBase):
    """A large listing is not a slow one: it earns time for what has arrived, and for the caller's work on that."""

    def __init__(self, raw: io.RawIOBase, sock: socket.socket, limit: _Limit) -> None:
        self._raw = raw
        self._socket = sock
        self._limit = limit
        self._last_read = time.monotonic()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._limit.earn(time.monotonic() - self._last_read)
        self._socket.settimeout(self._limit.timeout())
        count = self._raw.readinto(buffer)
        self._limit.earn((count or 0) / STREAM_RATE)
        self._last_read = time.monotonic()
        return count

    def fileno(self) -> int:
        return self._raw.fileno()

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Response(http.client.HTTPResponse):
    """Reads its headers and its body within the limit."""

    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        if limit := _current.get():
            self.fp = io.BufferedReader(_Reader(self.fp.detach(), sock, limit))


class _Connection(HTTPConnection):
    """Connects within the limit."""

    response_class = _Response

    def _new_conn(self) -> socket.socket:
        if (limit := _current.get()) is None:
            return super()._new_conn()
        self.timeout = limit.timeout()
        sock = super()._new_conn()
        sock.settimeout(max(limit.left(), 0.001))  # For the TLS handshake.
        return sock


class _TlsConnection(_Connection, HTTPSConnection):
    pass


class _Pool(HTTPConnectionPool):
    ConnectionCls = _Connection


class _TlsPool(HTTPSConnectionPool):
    ConnectionCls = _TlsConnection


POOLS = {"http": _Pool, "https": _TlsPool}


class RetryInTime(Retry):
    """Tries again only if the call has time left after the pause between two tries."""

    def is_exhausted(self) -> bool:
        limit = _current.get()
        return super().is_exhausted() or (limit is not None and limit.left() <= self.get_backoff_time())
