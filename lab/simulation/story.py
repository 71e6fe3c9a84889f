"""What has happened in a simulated world, and how a judge says that it should not have."""

import re
from contextlib import contextmanager

from lab.simulation.hosts.world import Violation

START = 1_800_000_000
LINES_SHOWN = 60


class Story:
    """The clock, and what has happened. A *moment* is a line's number: it orders what happens in the same second."""

    def __init__(self):
        self.now = float(START)
        self.lines = []

    @property
    def moment(self):
        return len(self.lines)

    def tell(self, line):
        """Returns the line's moment."""
        self.lines.append(f"{self.now - START:7.0f} {line}")
        return self.moment - 1

    @contextmanager
    def shown_on_failure(self, setup):
        try:
            yield
        except AssertionError as error:
            error.add_note("\n".join([str(setup), *self.lines[-LINES_SHOWN:]]))
            raise


def names(report, *wanted):
    """Whether the report has any of these as a whole word."""
    return any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", report) for name in wanted)


def broken(invariant, what):
    return Violation(f"[{invariant}] {what}")
