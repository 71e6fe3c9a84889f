"""EventBridge and Lambda's pollers: they call a stack's functions by themselves, from threads of their own."""

import threading

from lab.aws.stack import Crash
from lab.process import repeating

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

    def polling(self, stack):
        """A context in which the stack's queues are delivered, so that its clean-ups run beside its workflows."""

        def poll():
            for fix in stack.queued:
                try:
                    stack.poll(fix)
                except (Exception, Crash) as error:
                    self.errors.append(error)

        return repeating(poll, 1)
