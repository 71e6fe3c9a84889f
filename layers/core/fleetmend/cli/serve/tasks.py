"""Threads by name. Whatever can wait or hang has its own, so that it holds up nothing else."""

import logging
import threading
import time
from collections.abc import Callable, Hashable

log = logging.getLogger("fleetmend")


class Tasks:
    """At most one task of each name runs at a time."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._busy_since: dict[Hashable, float | None] = {}
        """For each task that runs. None while it rests."""
        self._changed = threading.Condition()

    def start(self, name: Hashable, work: Callable[[], None]) -> bool:
        """False if it did not start."""
        with self._changed:
            if name in self._busy_since or self.stopping.is_set():
                return False
            self._busy_since[name] = time.monotonic()
            threading.Thread(target=self._run, args=(name, work), daemon=True).start()
            return True

    def rest(self, name: Hashable, seconds: float) -> bool:
        """For a task between two of its passes. False if it must end."""
        with self._changed:
            self._busy_since[name] = None
        stopping = self.stopping.wait(seconds)
        with self._changed:
            self._busy_since[name] = time.monotonic()
        return not stopping

    def longest_busy(self) -> float:
        """Seconds since the task that has not rested for the longest did so."""
        with self._changed:
            now = time.monotonic()
            return max((now - since for since in self._busy_since.values() if since is not None), default=0)

    def wait(self, seconds: float) -> bool:
        """Whether every task has ended by then."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._busy_since, seconds)

    def _run(self, name: Hashable, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception:
            log.exception("%s failed unexpectedly", name)
        finally:
            with self._changed:
                del self._busy_since[name]
                self._changed.notify_all()
