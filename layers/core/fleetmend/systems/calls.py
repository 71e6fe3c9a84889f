"""Making many calls at once, and repeating a read. Neither needs the HTTP library, which is slow to load."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREADS = 8


def each(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Like `map`, in threads. It raises the earliest error in the items' order, and drops what has not begun."""
    pool = ThreadPoolExecutor(THREADS)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def settle(read: Callable[[], T], settled: Callable[[T], bool], seconds: float = 4) -> T:
    """Read until the answer is settled or a short time is up, and return the last answer."""
    deadline = time.monotonic() + seconds
    pause = 0.02
    while not settled(answer := read()) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 2, 0.5)
    return answer
