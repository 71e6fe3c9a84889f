"""EventBridge and Lambda's pollers: they call a stack's functions by themselves, from threads of their own."""

import threading
from contextlib import contextmanager

from lab.aws.stack import Crash

ATTEMPTS = 3
"""Lambda tries an asynchronous call again twice."""


class Bus:
    """Whoever sends an event does not wait for it, so a function may cause an event for another."""

    def __init__(self):
        self.sent, self.errors, self._threads = [], [], []

    def send(self, stack, event):
        self.sent.append(event)
        thread = threading.Thread(target=self._deliver, args=(stack, event), daemon=True)
        thread.start()
        self._threads.append(thread)

    def flush(self):
        """Waits until every event has been delivered, or given up."""
        while self._threads:
            self._threads.pop().join()

    def _deliver(self, stack, event):
        for _ in range(ATTEMPTS):
            try:
                stack.emit(event)
                return
            except (Exception, Crash) as error:
                self.errors.append(error)

    @contextmanager
    def polling(self, stack):
        """Meanwhile the stack's queues are delivered, so its clean-ups run beside its workflows."""
        over = threading.Event()

        def poll():
            while not over.wait(1):
                for fix in stack.queued:
                    try:
                        stack.poll(fix)
                    except (Exception, Crash) as error:
                        self.errors.append(error)

        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
