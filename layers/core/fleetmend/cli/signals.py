"""Ctrl-C, SIGTERM and SIGHUP end the command in good order: it releases its leases and closes its record."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fleetmend.core.errors import Stopped


def exit_status(interrupt: KeyboardInterrupt) -> int:
    return 128 + (interrupt.number if isinstance(interrupt, Stopped) else signal.SIGINT)


@contextmanager
def stoppable() -> Iterator[None]:
    """A signal that `nohup` ignores, or that a calling program handles, is left as it is."""
    terminating = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    usual: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, **dict.fromkeys(terminating, signal.SIG_DFL)}
    main_thread = threading.current_thread() is threading.main_thread()
    taken = [number for number in usual if main_thread and signal.getsignal(number) == usual[number]]

    def stop(number: int, frame: object) -> None:
        # A terminal that closes sends two hangups, and the second must not cut the tidying short.
        for other in set(taken) - {signal.SIGINT}:
            signal.signal(other, signal.SIG_IGN)
        raise Stopped(number)

    for number in taken:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, usual[number])
